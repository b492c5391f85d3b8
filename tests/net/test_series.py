"""Round after round in the same sessions."""

import asyncio
import gc
import logging
import weakref
from contextlib import suppress

import numpy as np
import pytest

import secagg
from secagg.codecs import ModelMean, Weighted
from secagg.drivers.http.series.round_runner import RoundRunner
from secagg.net import Hub, Limits, Session
from secagg.privacy.ledger import MemoryLedger
from tests.net.kit import LOOPBACK, PATIENT, Group, federation, leave_at, serving


async def test_a_round_takes_one_exchange_once_under_way():
    group = Group()
    async with federation(group) as parties:
        for phases in (["keys", "input"], ["input"], ["input"]):
            group.check(await parties.play(), [0, 1, 2, 3])
            assert list(parties.phases.values()) == [phases] * 4


async def test_that_exchange_is_one_request_when_rounds_follow_at_once(monkeypatch):
    monkeypatch.setattr("secagg.drivers.http.series.link._LINGER_SECONDS", 100)
    group, requests = Group(), []
    hub = Hub(group.roster, port=None)

    async def counted(scope, receive, send):
        requests.append(scope["path"])
        await hub.app(scope, receive, send)

    async def client(url, index):
        async with Session(url, group.identities[index], silence=100) as session:
            async for offer in session:
                await offer.contribute(group.policy, group.values[index])

    async with serving(counted) as url, asyncio.TaskGroup() as clients, hub:
        for index in range(4):
            clients.create_task(client(url, index))
        await group.run(hub)
        requests.clear()
        for _ in range(3):
            group.check(await group.run(hub), [0, 1, 2, 3])
    assert requests == ["/series/reply"] * 3 * 4


async def test_with_a_dropout_it_takes_two_or_three_with_someone_missing():
    group = Group(dropout=0.25)
    async with federation(group, Limits(reconnect=0.05, grace=100)) as parties:
        await parties.play()
        group.check(await parties.play(), [0, 1, 2, 3])
        assert parties.phases[0] == ["input", "confirm"]
        await parties.crash(3)
        group.check(await parties.play(), [0, 1, 2])
        assert parties.phases[0] == ["input", "confirm", "unmask"]
        group.check(await parties.play(), [0, 1, 2])
        assert parties.phases[0] == ["input", "confirm"]
        await parties.restart(3)
        group.check(await parties.play(), [0, 1, 2, 3])


async def test_a_restart_between_rounds_costs_an_exchange_and_no_round():
    group = Group()
    async with federation(group) as parties:
        await parties.play()
        await parties.restart(2)
        for phases in (["keys", "input"], ["input"]):
            group.check(await parties.play(), [0, 1, 2, 3])
            assert parties.phases[0] == phases


async def test_clients_may_open_a_session_for_each_round():
    group = Group()
    async with Hub(group.roster, port=0, limits=PATIENT) as hub:
        for _ in range(3):
            result, _ = await asyncio.gather(group.run(hub), group.start(range(4), hub.url))
            group.check(result, [0, 1, 2, 3])


async def test_a_range_that_proves_small_is_asked_again_and_other_terms_keep_the_memory():
    group, model, trainings = Group(), np.ones(50_000, np.float32), []
    group.codec = ModelMean(model)
    group.policy = secagg.Policy(group.roster, group.codec)
    group.values = [Weighted(model + 0.01, 1)] * 4
    async with federation(group) as parties:
        await parties.play()
        group.values[0] = lambda: trainings.append(1) or Weighted(model + 4e6, 1)
        result = await parties.play(min_contributors=4)
    np.testing.assert_allclose(result.value.value, 1e6 + 1, rtol=1e-6)
    assert parties.phases[0] == ["keys", "input", "input"] and trainings == [1]


async def test_an_offer_gives_another_codec_its_value_once_only(monkeypatch):
    real = RoundRunner.run

    async def twice(runner, on_open):
        await real(runner, on_open)
        runner._round._begin()
        with monkeypatch.context() as patch:
            patch.setattr(runner._round, "advance", lambda: patch.undo())
            return await real(runner, on_open)

    monkeypatch.setattr(RoundRunner, "run", twice)
    async with federation(Group()) as parties:
        assert isinstance(await parties.play(), secagg.TooFewClients)
    assert all("a second time" in str(ending) for ending in parties.endings)


def fail():
    raise ZeroDivisionError


async def fail_later():
    fail()


@pytest.mark.parametrize("dropout", [None, 0.25])
@pytest.mark.parametrize(
    ("value", "error"),
    [
        (np.zeros(7_777, np.int32), secagg.InputError),
        (fail, ZeroDivisionError),
        (fail_later, ZeroDivisionError),
    ],
)
async def test_a_client_with_no_usable_value_answers_like_any_other(caplog, dropout, value, error):
    caplog.set_level(logging.DEBUG)
    group = Group(dropout=dropout)
    group.values[3] = value
    async with federation(group) as parties:
        outcome = await parties.play()
    assert not outcome.dropped and parties.phases[3] == parties.phases[0]
    assert isinstance(parties.endings[3], error)
    if dropout:
        assert outcome.unusable == 1 and outcome.value[0] == 111
    else:
        assert "1 of 4 clients had no usable input" in str(outcome)
    assert "7777" not in "".join(r.getMessage() for r in caplog.records if r.name == "secagg.net")
    caplog.clear()


async def test_an_abort_names_the_missing_to_the_server_alone():
    group = Group()
    async with federation(group) as parties:
        error = await parties.play(hooks={2: leave_at("keys")})
        assert f"client 2 ({group.roster[2]}): declined" in str(error)
        assert "Threat.malicious(dropout=)" in str(error) and error.dropped == {2: "declined"}
        assert str(parties.endings[0]) == "only 3 clients advertised keys; 4 are needed"
        group.check(await parties.play(), [0, 1, 2, 3])


async def test_a_straggler_gets_only_the_grace_once_the_sum_can_be_unmasked():
    group, thaw, loop = Group(dropout=0.25), asyncio.Event(), asyncio.get_running_loop()
    async with federation(group, Limits(deadline=10_000, grace=0.01)) as parties:
        result = await parties.play(
            hooks={3: lambda phase: thaw.wait() if phase == "confirm" else None},
            share=lambda _: loop.call_soon_threadsafe(thaw.set) and b"",
        )
    group.check(result, [0, 1, 2, 3])
    assert result.dropped == {3: "no reply in phase 'confirm'"}


async def test_a_first_request_for_the_input_allows_for_training():
    group = Group()

    async def train():
        await asyncio.sleep(0.1)
        return np.ones(3, np.int32)

    async with federation(group) as parties:
        await parties.play()
        parties.hub._limits = Limits(deadline={"input": 1e-3}, staging_bytes=1)
        group.values[0] = train
        assert (await parties.play()).value[0] == 1_111


async def test_a_client_that_still_trains_has_not_stalled(monkeypatch):
    group, real, faults = Group(), RoundRunner._next_limit, []

    def next_limit(runner, seat, deadline):
        faults.append((bool(seat.parts), real(runner, seat, deadline)[1]))
        return real(runner, seat, deadline)

    async with federation(group, Limits(staging_bytes=1, stall=100)) as parties:
        await parties.play()
        monkeypatch.setattr(RoundRunner, "_next_limit", next_limit)
        await parties.play()
    assert (False, "no reply") in faults and (False, "stalled") not in faults


async def test_a_task_is_answered_once_under_a_dropout_even_after_a_restart():
    group = Group(dropout=0.25)
    async with federation(group) as parties:
        await parties.play(b"task")
        for index in range(4):
            await parties.restart(index)
        assert isinstance(await parties.play(b"task"), secagg.TooFewClients)
    assert all("the same task before" in str(ending) for ending in parties.endings)


@pytest.mark.parametrize("reads", [False, True])
async def test_only_a_payload_that_the_client_reads_makes_a_new_task(reads):
    group = Group(dropout=0.25)

    async def client(url, index):
        async with Session(url, group.identities[index]) as session:
            offer = await session.next_offer()
            await offer.contribute(
                group.policy, lambda: group.values[index] * (int(offer.payload) if reads else 1)
            )

    async with Hub(group.roster, port=0) as hub:
        for payload in (b"1", b"2"):
            clients = [client(hub.url, index) for index in range(4)]
            last, *_ = await asyncio.gather(
                group.run(hub, payload=payload), *clients, return_exceptions=True
            )
            if payload == b"1":
                group.check(last, [0, 1, 2, 3])
    assert last.value[0] == 2222 if reads else isinstance(last, secagg.TooFewClients)


async def test_a_ledger_in_memory_stays_there(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    group, ledgers = Group(dropout=0.25), [MemoryLedger() for _ in range(4)]
    async with Hub(group.roster, port=0) as hub:
        clients = (group.client(i, hub.url, ledger=own) for i, own in enumerate(ledgers))
        await asyncio.gather(group.run(hub), *clients)
    assert all(own._tasks for own in ledgers) and not list(tmp_path.iterdir())


async def test_the_ledger_goes_where_the_session_says(tmp_path):
    group = Group(dropout=0.25)
    async with Hub(group.roster, port=0) as hub:
        await asyncio.gather(group.run(hub), group.start(range(4), hub.url, ledger=tmp_path))
    assert list(tmp_path.iterdir())


@pytest.fixture
def no_collector():
    """A server may not make a full collection for hundreds of rounds."""
    gc.disable()
    yield
    gc.enable()


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


async def test_an_aborted_round_is_freed(no_collector):
    group, rounds = Group(), weakref.WeakSet()
    async with Hub(group.roster, port=0, limits=Limits(deadline=0.01)) as hub:
        with suppress(secagg.TooFewClients):
            await group.run(hub, on_progress=lambda _: rounds.add(hub._board.runner._round))
        assert hub._board.ending.abort == "TooFewClients"
        await until(lambda: not rounds)


async def test_a_connection_that_fails_its_handshake_is_forgotten(certificate):
    async with Hub(Group().roster, port=0, certificate=certificate[0], key=certificate[1]) as hub:
        _, writer = await asyncio.open_connection(LOOPBACK, int(hub.url.rsplit(":", 1)[1]))
        await until(lambda: hub._listener._server.idle)
        writer.write(b"not TLS at all" * 30)
        await until(lambda: not hub._listener._server.idle)
        writer.close()

import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pytest

import secagg
from secagg.codecs import ClippedSum, Sum
from secagg.drivers.websocket import door, wire
from secagg.drivers.websocket.dialler import Dialler
from secagg.net import CommitteeHub, Courier, Disconnected, Hub, Limits, Session, serve_as_member
from secagg.protocol.committee.member import CommitteeMember
from tests.net.crowd import crowd
from tests.net.kit import LOOPBACK, Group, Relay

MEMBERS = [secagg.Identity.generate() for _ in range(2)]
SENDERS = [MEMBERS[0], *(secagg.Identity.generate() for _ in range(4))]
COMMITTEE, ROSTER = [me.public for me in MEMBERS], [me.public for me in SENDERS]
CODEC = Sum(0)


@asynccontextmanager
async def committee(members=MEMBERS, **limits):
    hub = CommitteeHub(COMMITTEE, ROSTER, port=0, limits=Limits(**limits))
    async with asyncio.TaskGroup() as group, hub:
        for me in members:
            group.create_task(serve_as_member(hub.url, me, ROSTER))
        yield hub


def courier(hub, place, **options):
    return Courier(hub.url, SENDERS[place], COMMITTEE, **{"min_senders": 1, **options})


def start(hub, codec=CODEC, **options):
    return asyncio.create_task(hub.run(codec, min_senders=1, **options))


async def with_turn(hub, place):
    connection = await Dialler(hub.url, SENDERS[place], wire.SENDER, None, False, 9, 99).connect()
    await connection.send(wire.Fetch(None))
    request = (await connection.expect(wire.Begin), await connection.expect(wire.Request))[1]
    await connection.send(wire.Knock(request.round))
    await connection.expect(wire.Turn)
    return connection, request


@pytest.fixture(autouse=True)
def _new_ledgers(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


async def test_a_small_crowd(tmp_path):
    assert await crowd(30, tmp_path) == 27


async def test_senders_train_on_each_payload_and_queue_for_little_room():
    async def train(own):
        return [await own.send(lambda _: CODEC, lambda payload: int(payload)) for _ in range(2)]

    async with committee(senders=2, staging_bytes=1) as hub:
        early = asyncio.gather(*(train(courier(hub, place)) for place in range(5)))
        assert [(await start(hub, payload=x)).value for x in (b"1", b"10")] == [5, 50]
        assert all(receipt.included for receipts in await early for receipt in receipts)


async def test_a_payload_that_a_sender_does_not_use_makes_no_new_task():
    async with committee() as hub:
        round = start(hub, payload=b"1", wanted=1)
        await courier(hub, 1).send(CODEC, 7)
        assert (await round).value == 7
        round = start(hub, payload=b"2", wanted=1)
        with pytest.raises(secagg.Refusal, match="same task before"):
            await courier(hub, 1).send(CODEC, 7)
        await courier(hub, 2).send(CODEC, 5)
        assert (await round).value == 5


async def test_a_restarted_sender_counts_once_and_a_late_one_spends_nothing():
    async with committee() as hub:
        round, again, late = start(hub, wanted=2), courier(hub, 0), courier(hub, 2)
        assert (await courier(hub, 0).send(CODEC, 1)).included
        assert (await again.send(CODEC, 1)).included and not again.sent

        async def slowly(_):
            await courier(hub, 1).send(CODEC, 10)
            await round
            return 100

        assert (await late.send(CODEC, slowly)).included is False and not late.sent
        assert round.result().value == 11


async def test_a_stalled_upload_gives_up_its_turn():
    async with committee(staging_bytes=1, stall=0.2) as hub:
        round = start(hub, wanted=1)
        stalled, _ = await with_turn(hub, 0)
        await courier(hub, 1).send(CODEC, 7)
        assert (await round).included == [1]
        stalled.cut()


async def test_nobody_uploads_under_anothers_header():
    async with committee() as hub:
        round = start(hub, wanted=1)
        connection, request = await with_turn(hub, 0)
        other = secagg.Sender(SENDERS[1], COMMITTEE, min_senders=1)
        context = secagg.parties.admission.task_context(b"", b"")
        message = other.respond(request.frame, CODEC, lambda: 5, context=context)
        await connection.send(wire.Reply(request.round, 0, 0, message))
        with pytest.raises(Exception, match="4003"):
            await connection.receive()
        await courier(hub, 2).send(CODEC, 7)
        assert (await round).value == 7


async def test_a_member_that_is_cut_off_resends_without_answering_twice(monkeypatch):
    requests, real = [], CommitteeMember.stream
    monkeypatch.setattr(CommitteeMember, "stream", lambda *a: requests.append(1) or real(*a))
    monkeypatch.setattr(wire, "CHUNK_BYTES", 200)  # so that the list comes in chunks
    codec = Sum(value := np.arange(5_000))
    async with committee(MEMBERS[:1]) as hub, Relay(hub.url) as relay:
        relay.on_data = lambda *_: relay.connections == 1 and relay.uploaded > 9_000 and relay.cut()
        member = asyncio.create_task(serve_as_member(relay.url, MEMBERS[1], ROSTER))
        round = start(hub, codec, wanted=1)
        await courier(hub, 1).send(codec, value)
        np.testing.assert_array_equal((await round).value, value)
        assert relay.connections == 2 and len(requests) == 4
        member.cancel()


async def test_an_abort_names_its_cause(caplog):
    async with committee(MEMBERS[:1]) as hub:
        member = asyncio.create_task(serve_as_member(hub.url, MEMBERS[1], ROSTER[1:]))
        with pytest.raises(secagg.TooFewClients, match="member 1: declined"):
            await start(hub)
    await member
    assert "roster of senders is not this member's" in caplog.text
    async with committee() as hub:
        with pytest.raises(secagg.TooFewClients, match="only 0 sent"):
            await start(hub, wait=0.01)
        round = start(hub)
        with pytest.raises(secagg.Refusal, match="asks for 3"):
            await courier(hub, 1, min_senders=3).send(CODEC, 1)
        with pytest.raises(secagg.net.NotAdmitted):
            await Courier(hub.url, MEMBERS[1], COMMITTEE).send(CODEC, 1)
        with pytest.raises(Disconnected, match="this kind of round"):
            await Session(hub.url, SENDERS[1]).__aenter__()
    with pytest.raises(secagg.RoundAborted, match="closed"):
        await round


async def test_unfinished_tls_handshakes_are_bounded(monkeypatch, certificate):
    monkeypatch.setattr(door, "_SPARE_HANDSHAKES", 1)
    async with Hub([], port=0, certificate=certificate[0], key=certificate[1]) as hub:
        port = int(hub.url.rsplit(":", 1)[1])
        idle = [await asyncio.open_connection(LOOPBACK, port) for _ in range(2)]
        await idle[0][0].read()
        assert len(hub._door._strangers) == 1 and not idle[1][0].at_eof()
        for _, writer in idle:
            writer.close()


async def test_sessions_pay_for_a_noised_sum_from_their_budgets():
    group, privacy = Group(4), secagg.Privacy(2, 1e-6)
    group.values = [np.zeros(2_000)] * 4
    group.codec = ClippedSum(group.values[0], 1, privacy=privacy)
    group.policy = secagg.Policy(group.roster, group.codec)
    budgets = [secagg.Budget(None, 2, 1e-6) for _ in range(4)]

    async def play():
        async with Hub(group.roster, port=0) as hub:
            clients = (group.client(i, hub.url, budget=budgets[i]) for i in range(4))
            return await asyncio.gather(group.run(hub), *clients, return_exceptions=True)

    assert 2.2 < (await play())[0].value.std() < 3.2
    assert [round(budget.epsilon_spent, 3) for budget in budgets] == [2] * 4
    abort, *refusals = await play()
    assert isinstance(abort, secagg.RoundAborted)
    assert any(isinstance(refusal, secagg.BudgetSpent) for refusal in refusals)

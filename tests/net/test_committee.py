"""Committee rounds over HTTP while nothing crashes: places, verdicts, admission and limits."""

import asyncio

import httpx
import numpy as np
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import secagg
from secagg.drivers.http.listener import Listener
from secagg.drivers.http.signing import signed_headers
from secagg.net import CommitteeHub, Limits, NotAdmitted, serve_as_member
from secagg.protocol.committee import terms
from secagg.protocol.committee.batch import Batch
from secagg.testing.cheats import Forcer, forced_message
from tests.net.committee_kit import (
    CODEC,
    COMMITTEE,
    CONTEXT,
    MEMBERS,
    PROVED,
    ROSTER,
    SENDERS,
    ByHand,
    Clock,
    committee,
    courier,
    outcome_of,
    placed,
    serving,
    start,
)
from tests.net.crowd import crowd
from tests.net.kit import LOOPBACK, Relay


@pytest.fixture(autouse=True)
def _new_ledgers(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def forged(sender):
    def lanes(_):
        return np.full(4, 2**20)

    return forced_message(sender.call.call, sender.me, PROVED, CONTEXT, lanes, Forcer)


async def test_a_small_crowd(tmp_path):
    assert await crowd(30, tmp_path) == 27


async def test_senders_train_on_each_payload_and_queue_for_little_room():
    async def train(own):
        return [await own.send(lambda _: CODEC, lambda payload: int(payload)) for _ in range(2)]

    async with committee(limits={"senders": 2, "staging_bytes": 1}) as hub:
        early = asyncio.gather(*(train(courier(hub, place)) for place in range(5)))
        assert [(await start(hub, payload=x)).value for x in (b"1", b"10")] == [5, 50]
        assert all(receipt.included for receipts in await early for receipt in receipts)


async def test_a_sender_that_refuses_its_task_gives_its_place_back():
    async with committee() as hub:
        round = start(hub, payload=b"1", wanted=1)
        await courier(hub, 1, ledger=None).send(CODEC, 7)
        assert (await round).value == 7
        round = start(hub, payload=b"2", wanted=1)  # a payload that it does not use
        with pytest.raises(secagg.Refusal, match="same task before"):
            await courier(hub, 1, ledger=None).send(CODEC, 7)
        assert await (await ByHand(hub.url, SENDERS[2]).fetch()).place() == "placed"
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


async def test_of_120_senders_for_30_places_those_who_paid_are_those_who_were_summed():
    senders = [secagg.Identity.generate() for _ in range(120)]
    budgets, all_here = [secagg.Budget(None, 2, 1e-6) for _ in senders], asyncio.Barrier(120)

    def send(place):
        async def value(_):
            await all_here.wait()
            return [place, 1]

        return courier(hub, senders[place], budget=budgets[place]).send(PROVED, value)

    async with committee(roster=[me.public for me in senders]) as hub:
        result, *receipts = await asyncio.gather(
            start(hub, PROVED, wanted=30), *map(send, range(120))
        )
    paid = [place for place, budget in enumerate(budgets) if budget.spent]
    assert paid == result.included == [n for n, own in enumerate(receipts) if own.included]
    assert list(result.value[:4]) == [sum(paid), 30, 0, 0]


async def test_places_expire_by_the_hubs_clock_and_the_list_waits_for_them():
    async with committee(clock=(clock := Clock())) as hub:
        round = start(hub, wanted=2, wait=100)
        gone, slow = await placed(hub, 0), await placed(hub, 1)
        waiting = await ByHand(hub.url, SENDERS[2]).fetch()
        assert await waiting.place() == (429, "no-room")
        await clock.advance(70)
        assert await waiting.place() == "placed"
        assert await slow.upload(slow.message(CODEC, 1)) == "included"  # there was a free place
        assert await gone.upload(gone.message(CODEC, 100)) == (429, "no-room")
        await clock.advance(40)
        assert await gone.place() == "late" and not round.done()
        assert await waiting.upload(waiting.message(CODEC, 10)) == "included"
        assert (await round).value == 11


async def test_no_place_is_given_and_no_time_passes_while_a_member_is_away(tmp_path):
    options = {"limits": {"reconnect": 0.5}, "clock": (clock := Clock())}
    async with committee(MEMBERS[:1], **options) as hub:
        async with serving(hub.url, MEMBERS[1:], state=tmp_path):
            round = start(hub, PROVED, wanted=2, wait=10)
            first = await placed(hub, 0)
        assert await first.upload(message := first.message(PROVED, [1]), wait=0.8) == (
            429,
            "not-verified",
        )
        assert await (await ByHand(hub.url, SENDERS[1]).fetch()).place() == (429, "no-room")
        await clock.advance(1000)
        async with serving(hub.url, MEMBERS[1:], state=tmp_path):
            assert await first.upload(message) == "included"
            assert (await courier(hub, 1).send(PROVED, [10])).included
            assert (await round).value[0] == 11


async def test_an_identity_has_one_verdict_on_every_worker(tmp_path):
    async with (
        committee(database=tmp_path / "rounds") as hub,
        committee([], database=tmp_path / "rounds") as other,
    ):
        round = start(hub, PROVED, wanted=2)
        cheat, twice = await placed(other, 0), await placed(hub, 1)
        assert await cheat.upload(forged(cheat)) == "rejected"
        cheat.url = hub.url
        assert await cheat.upload(cheat.message(PROVED, [1])) == await cheat.place() == "rejected"
        assert not (await (again := courier(hub, 0)).send(PROVED, [1])).included
        assert again.rejected == "its lanes are far over the bound"
        elsewhere = await placed(other, 1)
        uploads = (own.upload(own.message(PROVED, [10])) for own in (twice, elsewhere))
        assert await asyncio.gather(*uploads) == ["included"] * 2
        await courier(other, 2).send(PROVED, [100])
        result = await round
    assert result.value[0] == 110 and result.left_out == {0: "its lanes are far over the bound"}


async def test_uploads_are_verified_in_batches_and_a_repeat_is_not_verified(monkeypatch):
    sizes, real = [], Batch.verdicts
    monkeypatch.setattr(terms, "_BATCH_UPLOADS", 2)
    monkeypatch.setattr(Batch, "verdicts", lambda own: sizes.append(len(own.uploads)) or real(own))
    async with committee() as hub:
        round = start(hub, PROVED)
        senders = [await placed(hub, place) for place in range(5)]
        messages = [sender.message(PROVED, [1]) for sender in senders]
        for _ in range(2):
            uploads = map(ByHand.upload, senders[:4], messages)
            assert await asyncio.gather(*uploads) == ["included"] * 4
        await senders[4].upload(messages[4])
        assert (await round).value[0] == sum(sizes) == 5 and max(sizes) == 2


async def test_bad_requests_name_their_cause_and_change_nothing():
    async with committee() as hub:
        round = start(hub, wanted=2)
        own, other = await placed(hub, 0), await placed(hub, 1)
        message, stranger = own.message(CODEC, 7), ByHand(hub.url, secagg.Identity.generate())
        for body in b"", b"junk", message[:-1], message[:-40] + bytes(40), other.message(CODEC, 5):
            assert await own.upload(body) == (400, "bad-message")
        assert await own.upload(bytes(10_000)) == (413, "too-large")
        for asker, method, target, expected in [
            (other, "POST", f"{own.round}/upload?ticket={own.ticket}", (409, "no-place")),
            (other, "DELETE", f"{own.round}/place?ticket=%C3%A9", (409, "no-place")),
            (own, "POST", "/rounds/0/place", (404, "no-round")),
            (own, "PUT", f"{own.round}/place", (404, "no-endpoint")),
            (other, "GET", "/duties", (403, "not-admitted")),
            (stranger, "GET", "/calls/default", (403, "not-admitted")),
            (stranger, "POST", f"{own.round}/place", (403, "not-admitted")),
        ]:
            assert outcome_of(await asker.ask(method, target)) == expected
        assert await own.upload(message) == "included"
        assert await other.upload(other.message(CODEC, 5)) == "included"
        assert (await round).value == 12


async def test_one_senders_stalled_uploads_keep_out_neither_others_nor_itself():
    async def stall(sender):
        target = f"{sender.round}/upload?ticket={sender.ticket}"
        headers = signed_headers(sender.me, "127.0.0.1", "POST", target, bytes(32))
        headers |= {"content-length": "9", "expect": "100-continue"}
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(sender.url).port)
        lines = [f"POST {target} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
        writer.write("\r\n".join(lines).encode())
        await reader.readuntil(b"\r\n\r\n")  # the hub has begun to read
        return writer

    async with committee(limits={"senders": 2}) as hub:
        round = start(hub, wanted=2)
        slow, other = await placed(hub, 0), await placed(hub, 1)
        stalled = [await stall(slow) for _ in range(3)]
        for sender in other, slow:
            assert await sender.upload(sender.message(CODEC, 7)) == "included"
        assert (await round).value == 14
        for writer in stalled:
            writer.close()


async def test_with_no_roster_the_hook_admits_one_upload_for_each_account():
    async def admit(identity, headers):
        return {"Bearer a": "ann", "Bearer b": "bo"}.get(headers.get("authorization"))

    def send(place, token, value):
        return courier(hub, place, headers={"authorization": token}).send(PROVED, [value])

    async with committee(roster=None, admit=admit, clock=(clock := Clock())) as hub:
        with pytest.raises(secagg.UsageError, match="exact sum needs a roster"):
            await start(hub, wanted=2)
        round = start(hub, PROVED, min_senders=2, wanted=2)
        await send(0, "Bearer a", 1)
        with pytest.raises(NotAdmitted, match="another identity of this account"):
            await send(1, "Bearer a", 10)
        with pytest.raises(NotAdmitted, match="no account"):
            await send(2, "Bearer c", 100)
        await send(3, "Bearer b", 1000)
        result = await round
        assert result.value[0] == 1001
        assert {result.roster[place] for place in result.included} == {ROSTER[0], ROSTER[3]}
        round = start(hub, PROVED, min_senders=2, wanted=2, wait=10)
        await send(0, "Bearer a", 1)
        moving = asyncio.create_task(clock.advance(11))  # the round may end before it returns
        with pytest.raises(secagg.TooFewClients, match="only 1 sent; 2 are needed"):
            await round
        moving.cancel()
    with pytest.raises(secagg.UsageError, match="no port speaks no TLS"):
        CommitteeHub(COMMITTEE, ROSTER, port=None, certificate="hub.pem", key="hub-key.pem")
    with pytest.raises(secagg.UsageError, match="admit must be"):
        CommitteeHub(COMMITTEE, None)


async def test_two_rounds_run_at_once_in_a_mounted_app():
    hub = CommitteeHub(COMMITTEE, ROSTER, port=None)
    listener = Listener(LOOPBACK, 0, None, None, False, Limits())
    await listener.open(Starlette(routes=[Mount("/team/sums", hub.app)]))
    url = f"{listener.url}/team/sums"
    async with hub, serving(url), httpx.AsyncClient(trust_env=False, verify=False) as raw:
        slow, quick = start(hub, name="slow", wanted=1), start(hub, PROVED, name="quick", wanted=1)
        await courier(url, 1, name="quick").send(PROVED, [3])
        assert (await quick).value[0] == 3 and not slow.done()
        assert (await raw.get(f"{url}/health")).is_success
        metrics = (await raw.get(f"{url}/metrics")).text
        assert 'secagg_round_senders{kind="accepted",name="quick"} 1.0' in metrics
        assert not any(who.key.hex()[:16] in metrics for who in (*ROSTER, *COMMITTEE))
        await courier(url, 1, name="slow").send(CODEC, 4)
        assert (await slow).value == 4
    await listener.close()


async def test_a_member_that_is_cut_off_resends_without_answering_twice():
    codec = secagg.codecs.Sum(value := np.arange(5_000))
    async with committee(MEMBERS[:1]) as hub, Relay(hub.url) as relay:
        cuts = []

        def cut_once(*_):
            if relay.uploaded > 9_000 and not cuts:
                cuts.append(relay.cut())

        relay.on_data = cut_once
        async with serving(relay.url, MEMBERS[1:]):
            round = start(hub, codec, wanted=1)
            await courier(hub, 1).send(codec, value)
            np.testing.assert_array_equal((await round).value, value)
        assert cuts


async def test_an_abort_names_its_cause(caplog):
    async with committee(MEMBERS[:1], limits={"deadline": 0.5}) as hub:
        with pytest.raises(secagg.TooFewClients, match="member 1: no reply in phase 'keys'"):
            await start(hub)
    async with committee(MEMBERS[:1]) as hub:
        member = asyncio.create_task(serve_as_member(hub.url, MEMBERS[1], ROSTER[1:]))
        with pytest.raises(secagg.TooFewClients, match="member 1: declined"):
            await start(hub)
    await member
    assert "roster of senders is not this committee member's" in caplog.text
    async with committee() as hub:
        with pytest.raises(secagg.TooFewClients, match="only 0 sent"):
            await start(hub, wait=0.01)
        round = start(hub)
        with pytest.raises(secagg.Refusal, match="asks for 3"):
            await courier(hub, 1, min_senders=3).send(CODEC, 1)
        with pytest.raises(NotAdmitted):
            await courier(hub, MEMBERS[1]).send(CODEC, 1)
    with pytest.raises(secagg.RoundAborted, match="closed"):
        await round

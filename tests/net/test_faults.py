"""Short limits fall only on clients that never answer, so load cannot change an outcome."""

import asyncio
import tracemalloc
from contextlib import AsyncExitStack

import pytest
from starlette.responses import JSONResponse, Response

import secagg
from secagg.drivers.http.series import wire
from secagg.drivers.http.series.round_runner import RoundRunner
from secagg.net import Hub, Limits, Receipt, Session
from secagg.protocol.framing import write_frame
from secagg.protocol.messages import Unprepared
from secagg.protocol.vector import Vector
from tests.net.kit import PATIENT, Group, Relay, by_hand, serving

PHASES = ["keys", "shares", "input", "confirm"]


@pytest.fixture
def hurry(monkeypatch):
    """Make all limits run a thousand times faster for the chosen clients and phase."""

    def choose(indices, phase):
        real = RoundRunner._next_limit

        def next_limit(self, seat, deadline):
            when, fault = real(self, seat, deadline)
            if seat.index in indices and self._phase == phase and when > seat.heard_at > 0:
                when = min(when, seat.heard_at + (when - seat.heard_at) / 1_000)
            return when, fault

        monkeypatch.setattr(RoundRunner, "_next_limit", next_limit)

    return choose


def freeze(at, thaw):
    return lambda phase: thaw.wait() if phase == at else None


@pytest.mark.parametrize("phase", PHASES)
async def test_a_frozen_client_is_a_dropout(hurry, phase):
    group, thaw = Group(dropout=0.3), asyncio.Event()
    hurry([3], phase)
    async with Hub(
        group.roster, port=0, limits=Limits(deadline=50, reconnect=100, grace=100)
    ) as hub:
        frozen = asyncio.create_task(group.client(3, hub.url, freeze(phase, thaw)))
        clients = group.start(range(3), hub.url)
        await hub.wait_for_clients()
        report = await group.run(hub, share=lambda report: b"result")
        thaw.set()
    outcome, _ = await asyncio.gather(frozen, clients)
    late = phase == "confirm"
    group.check(report, [0, 1, 2, 3][: 3 + late])
    assert report.dropped == {3: f"no reply in phase '{phase}'"}
    if phase != "keys":  # there, the round may be over before the offer is taken
        assert outcome == Receipt(late, 3 + late, b"result" * late)


async def test_deadlines_and_absence_end_a_round_on_the_real_clock():
    group, seen = Group(), []
    async with (
        Hub(group.roster, port=0, limits=Limits(deadline=0.1, reconnect=0.01)) as hub,
        by_hand(hub.url, group.identities[0]),
    ):
        with pytest.raises(secagg.TooFewClients):
            await group.run(hub, on_progress=seen.append)
    absent = dict.fromkeys([1, 2, 3], "not connected in phase 'keys'")
    assert seen[-1].dropped == {0: "no reply in phase 'keys'", **absent}


@pytest.mark.parametrize("upward", [False, True])
async def test_a_client_reconnects_in_every_phase_whichever_message_is_lost(upward):
    group, cut_in = Group(dropout=0.3), []

    def on_data(direction, size):
        if direction == upward and phases and cut_in[-1:] != phases[-1:]:
            cut_in.append(phases[-1])
            relay.cut()

    phases = []
    async with Hub(group.roster, port=0, limits=PATIENT) as hub, Relay(hub.url) as relay:
        relay.on_data = on_data
        flaky = group.client(0, relay.url, phases.append)
        report, outcome, _ = await asyncio.gather(
            group.run(hub, share=lambda _: b"sum"), flaky, group.start([1, 2, 3], hub.url)
        )
    group.check(report, [0, 1, 2, 3])
    assert cut_in == phases == PHASES and outcome == Receipt(True, 4, b"sum")


async def test_a_broken_upload_resumes_without_masking_again(monkeypatch):
    group, maskings, real = Group(3, size=3 * 2**20), [], Vector.masked_blocks
    monkeypatch.setattr(Vector, "masked_blocks", lambda *a: maskings.append(1) or real(*a))
    upload, cuts = 3 * 2**20 * 34 // 8, []

    def on_data(upward, size):
        if not cuts and relay.uploaded > 0.9 * upload:
            cuts.append(1)
            relay.cut()

    async with Hub(group.roster, port=0, limits=PATIENT) as hub, Relay(hub.url) as relay:
        relay.on_data = on_data
        clients = asyncio.gather(group.client(0, relay.url), group.start([1, 2], hub.url))
        report, _ = await asyncio.gather(group.run(hub), clients)
    group.check(report, [0, 1, 2])
    assert cuts and len(maskings) == 3
    assert relay.uploaded < 1.4 * upload


async def test_a_client_notices_a_silent_line_and_dials_again():
    group = Group(3)

    async def go_silent(phase):
        if phase == "input":
            relay.flowing.clear()
            before = relay.connections
            while relay.connections < before + 2:
                await asyncio.sleep(0.01)
            relay.flowing.set()

    async with Hub(group.roster, port=0, limits=PATIENT) as hub, Relay(hub.url) as relay:
        flaky = group.client(0, relay.url, go_silent, silence=0.5)
        report, *_ = await asyncio.gather(group.run(hub), flaky, group.start([1, 2], hub.url))
    group.check(report, [0, 1, 2])


async def test_uploads_take_turns_and_frozen_ones_starve_nobody(hurry):
    group, thaw, turns, done = Group(7, dropout=0.3), asyncio.Event(), [], []
    hurry([0, 1], "input")

    def on_phase(phase):
        if phase == "input":
            turns.append(len(done) - 1)

    def on_progress(progress):
        if progress.phase == "input":
            done.append(progress)

    async with Hub(
        group.roster, port=0, limits=Limits(staging_bytes=1, reconnect=100, grace=100)
    ) as hub:
        frozen = group.start([0, 1], hub.url, on_phase=freeze("input", thaw))
        clients = group.start(range(2, 7), hub.url, on_phase=on_phase)
        report = await group.run(hub, on_progress=on_progress)
        thaw.set()
        await asyncio.gather(frozen, clients)
    group.check(report, [2, 3, 4, 5, 6])
    assert report.dropped == dict.fromkeys([0, 1], "stalled in phase 'input'")
    assert turns == [2, 3, 4, 5, 6]


async def test_a_rude_member_loses_only_its_own_place():
    body = write_frame(Unprepared(), 3, bytes(32))
    group = Group(dropout=0.3)
    async with Hub(group.roster, port=0) as hub, by_hand(hub.url, group.identities[3]) as rude:
        running, clients = asyncio.create_task(group.run(hub)), group.start(range(3), hub.url)
        await rude.hear()
        assert await rude.reply(1, 1, 0, body) == (400, "bad-reply")
        report, _ = await asyncio.gather(running, clients)
        hub.set_roster([])
    group.check(report, [0, 1, 2])
    assert report.dropped == {3: "the reply belongs to another round"}


async def test_repeats_and_stale_replies_do_nothing_and_a_restart_loses_the_place():
    group = Group(dropout=0.3)
    member = secagg.Member(group.identities[3])
    async with Hub(group.roster, port=0, limits=PATIENT) as hub:
        running, clients = asyncio.create_task(group.run(hub)), group.start(range(3), hub.url)
        async with by_hand(hub.url, group.identities[3]) as party:
            news = await party.hear()
            assert await party.hear() == news
            keys = member.respond(news.frames, group.policy, list)
            await party.send("POST", wire.InRound(party.session, 7).at(wire.DECLINE))
            for _ in range(2):
                assert await party.reply(1, 1, 0, keys) == (204, None)
            assert (await party.hear(1, 1)).head.request.step == 2
            assert await party.reply(1, 1, 0, keys) == (204, None)
            assert await party.reply(1, 1, 1, keys) == (409, "not-awaited")
            await party.open()
            report, _ = await asyncio.gather(running, clients)
        hub.set_roster([])
    assert report.dropped == {3: "restarted during the round"}


async def test_members_that_never_read_share_one_payload_and_are_cut_off():
    group, payload = Group(9), bytes(2**25)
    limits = Limits(stall=0.3, reconnect=0.05)
    async with Hub(group.roster, port=0, limits=limits) as hub, AsyncExitStack() as stack:
        deaf = [await stack.enter_async_context(by_hand(hub.url, me)) for me in group.identities]
        running = asyncio.create_task(group.run(hub, payload=payload))
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for party in deaf:
            asking = party.build("GET", wire.Heard(party.session, 0, 0).at(wire.NEWS), wait=20)
            stack.push_async_callback((await party.client.send(asking, stream=True)).aclose)
        with pytest.raises(secagg.TooFewClients) as caught:
            await running
        assert tracemalloc.get_traced_memory()[1] < len(payload) / 2
    assert set(caught.value.dropped.values()) == {"not connected in phase 'keys'"}


async def test_a_client_that_dies_while_it_trains_is_not_waited_for():
    group = Group(dropout=0.3)
    async with Hub(group.roster, port=0, limits=Limits(reconnect=1)) as hub:
        async with Relay(hub.url) as relay:
            session = await Session(relay.url, group.identities[3]).__aenter__()
            clients = group.start(range(3), hub.url)
            await hub.wait_for_clients()  # so that the short limit falls on the dead one alone
            running = asyncio.create_task(group.run(hub))
            await session.next_offer()
            await hub._board.wait_until(lambda: hub._board.clients[group.roster[3]].requests, 60)
        report, *_ = await asyncio.gather(running, clients, session.__aexit__())
    assert report.dropped == {3: "not connected in phase 'keys'"}


async def test_a_client_that_is_silent_while_it_trains_keeps_its_place(monkeypatch):
    """As when its training blocks its loop."""
    monkeypatch.setattr("secagg.drivers.http.series.link._LINGER_SECONDS", 100)
    group = Group(3)
    group.values[0], value = lambda: asyncio.sleep(0.3, value), group.values[0]
    async with Hub(group.roster, port=0, limits=Limits(reconnect=0.01)) as hub:
        clients = group.start(range(3), hub.url)
        await hub.wait_for_clients()
        assert (await group.run(hub)).value[0] == 111
        await clients


async def test_clients_go_on_with_a_hub_that_has_restarted():
    group, asked = Group(3), asyncio.Event()
    hubs = [Hub(group.roster, port=None) for _ in range(2)]

    async def client(index, url):
        async with Session(url, group.identities[index], silence=0.6) as session:
            return [
                await offer.contribute(group.policy, group.values[index], on_phase=asked_now)
                async for offer in session
            ]

    def asked_now(phase):
        asked.set()

    async def newest(scope, receive, send):
        await hubs[0].app(scope, receive, send)

    async with serving(newest) as url:
        async with hubs[0] as first, hubs[1] as second:
            clients = [asyncio.create_task(client(0, url))]
            lost = asyncio.create_task(group.run(first))
            await asked.wait()
            del hubs[0]
            clients += [asyncio.create_task(client(index, url)) for index in (1, 2)]
            group.check(await group.run(second), [0, 1, 2])
            lost.cancel()
            first.set_roster([])
        receipts = await asyncio.gather(*clients)
    assert receipts[0] == [Receipt(None, 0, b""), Receipt(True, 3, b"")]


async def test_a_client_that_misses_the_end_is_told_so(hurry):
    group = Group(dropout=0.3)
    hurry([3], "confirm")

    def cut_off(phase):
        if phase == "confirm":
            relay.on_data = lambda upward, size: relay.cut()

    async with AsyncExitStack() as stack:
        hub = await stack.enter_async_context(Hub(group.roster, port=0, limits=PATIENT))
        relay = await stack.enter_async_context(Relay(hub.url))
        session = await stack.enter_async_context(Session(relay.url, group.identities[3]))
        running, clients = asyncio.create_task(group.run(hub)), group.start(range(3), hub.url)
        offer = await session.next_offer()
        away = asyncio.create_task(
            offer.contribute(group.policy, group.values[3], on_phase=cut_off)
        )
        await asyncio.gather(running, clients)
        with pytest.raises(secagg.TooFewClients):
            await asyncio.gather(
                group.run(hub, clients=group.roster[:3]), group.start(range(3), hub.url)
            )
        relay.on_data = lambda upward, size: None
        assert (await away).included is None


async def test_closing_the_hub_aborts_a_running_round():
    group = Group()
    async with Hub(group.roster, port=0, limits=Limits(reconnect=0.1)) as hub:
        running = asyncio.create_task(group.run(hub))
        await asyncio.sleep(0)
    with pytest.raises(secagg.TooFewClients):
        await running


OFFER = wire.Head(offer=wire.Begin(1, "", "0" * 64, 1))


@pytest.mark.parametrize(
    "body", [b"", b"\xc1" * 9, *(b"".join(wire.News(OFFER, b"", x).pieces()) for x in (b"", b"xx"))]
)
async def test_a_client_leaves_a_server_that_talks_nonsense(body):
    async def babble(scope, receive, send):
        named = JSONResponse({"session": "0" * 32 + "-1"})
        await (named if scope["path"] == wire.SESSION else Response(body))(scope, receive, send)

    async with serving(babble) as url:
        assert isinstance(await Group().client(0, url), secagg.BadMessage)

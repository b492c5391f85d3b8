import asyncio

import pytest
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount

import secagg
from secagg.drivers.http import tls
from secagg.drivers.http.series import wire
from secagg.drivers.http.series.presence import MOST_REQUESTS
from secagg.net import Disconnected, Hub, Limits, NotAdmitted, Session
from secagg.protocol.framing import write_frame
from secagg.protocol.messages import Unprepared
from tests.net.kit import LOOPBACK, Group, Relay, by_hand, make_certificate, outcome_of, serving

ME = secagg.Identity.generate()
BRIEF = Limits(reconnect=0.05)


async def test_bad_requests_name_their_cause_and_change_nothing():
    group, checked = Group(), []
    frames = [write_frame(Unprepared(), client, bytes(32)) for client in (0, 1)]

    async def intrude(phase):
        """Client 0 is waited for meanwhile, and most of these are in its own name."""
        with pytest.raises(NotAdmitted):
            await Session(hub.url, ME).__aenter__()
        step = len(checked) + 1
        async with (
            by_hand(hub.url, ME, opens=False) as stranger,
            by_hand(hub.url, group.identities[0], opens=False) as own,
        ):
            own.session = token = session._link._session
            due = wire.Part(token, 1, step, 0).at(wire.REPLY)
            forged, swapped = stranger.build("POST", due, b"x"), own.build("POST", due, frames[0])
            forged.headers["secagg-identity"] = group.roster[0].key.hex()
            swapped = own.client.build_request(
                "POST", due, content=frames[1], headers=swapped.headers
            )
            foreign = wire.InRound("0" * 32 + "-1", 1).at(wire.DECLINE)
            unnamed = wire.Query(token.split("-")[0] + "-999").at(wire.SESSION)
            cases = [
                (own.client.build_request("POST", due), 401, "unsigned"),
                (forged, 401, "wrong-signature"),
                (stranger.build("POST", due, b"x"), 403, "not-admitted"),
                (swapped, 400, "wrong-digest"),
                (own.build("POST", due, b"\xc1" + frames[0]), 400, "bad-message"),
                (
                    own.build("POST", due, frames[0].replace(bytes(32), b"1" * 32)),
                    400,
                    "bad-message",
                ),
                (own.build("POST", due), 400, "bad-message"),
                (own.build("POST", due, bytes(wire.MAX_PART_BYTES + 1)), 413, "too-large"),
                (own.build("POST", due.replace("part=0", "part=1"), b"x"), 409, "out-of-order"),
                (own.build("POST", due.replace("round=1", "round=2"), b"x"), 409, "not-awaited"),
                (own.build("POST", due.replace("step=", "step=9"), b"x"), 409, "not-awaited"),
                (own.build("POST", due.replace("part=0", "part=-1"), b"x"), 400, "bad-query"),
                (own.build("POST", due + "&other=1", b"x"), 400, "bad-query"),
                (own.build("GET", wire.NEWS), 400, "bad-query"),
                (own.build("POST", foreign), 404, "unknown-session"),
                (own.build("PUT", unnamed), 404, "unknown-session"),
                (own.build("GET", "/series"), 404, "no-endpoint"),
            ]
            for request, *expected in cases:
                assert outcome_of(await own.client.send(request)) == tuple(expected)
        checked.append(phase)

    async with Hub(group.roster, port=0) as hub, Session(hub.url, group.identities[0]) as session:
        running, others = asyncio.create_task(group.run(hub)), group.start([1, 2, 3], hub.url)
        offer = await session.next_offer()
        await offer.contribute(group.policy, group.values[0], on_phase=intrude)
        report, _ = await asyncio.gather(running, others)
    group.check(report, [0, 1, 2, 3])
    assert not report.dropped and checked == ["keys", "input"]


async def test_recorded_requests_do_not_displace_a_later_session():
    async with Hub([ME.public], port=0) as hub, by_hand(hub.url, ME) as old:
        target = wire.Query(old.session).at(wire.SESSION)
        async with Session(hub.url, ME):
            assert outcome_of(await old.send("POST", wire.SESSION)) == (200, None)
            assert outcome_of(await old.send("PUT", target)) == (409, "replaced")
            assert outcome_of(await old.send("DELETE", target)) == (204, None)
            assert hub.connected == (ME.public,)
        assert not hub.connected
    async with Hub([ME.public], port=0) as hub, by_hand(hub.url, ME, opens=False) as again:
        await again.send("POST", wire.SESSION)
        assert outcome_of(await again.send("PUT", target)) == (404, "unknown-session")
        assert not hub.connected


async def test_one_identity_has_few_requests_under_way():
    async with Hub([ME.public], port=0, limits=BRIEF) as hub, by_hand(hub.url, ME) as greedy:
        target = wire.Heard(greedy.session, 0, 0).at(wire.NEWS)
        asked = [
            asyncio.create_task(greedy.send("GET", target, wait=20))
            for _ in range(MOST_REQUESTS + 1)
        ]
        (refused,), held = await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED)
        assert outcome_of(refused.result()) == (429, "busy")
        hub.set_roster([])
        assert set(map(outcome_of, await asyncio.gather(*held))) == {(403, "not-admitted")}


async def test_a_hub_can_be_mounted_in_another_app():
    group = Group()
    hub = Hub(group.roster, port=None)
    async with serving(Starlette(routes=[Mount("/team/sums", hub.app)])) as url, hub:
        report, _ = await asyncio.gather(group.run(hub), group.start(range(4), f"{url}/team/sums"))
        async with by_hand(url, ME, opens=False) as anyone:
            metrics = (await anyone.client.get("/team/sums/metrics")).text
    group.check(report, [0, 1, 2, 3])
    assert "secagg_rounds_ended 1.0" in metrics and group.roster[0].key.hex() not in metrics


@pytest.mark.parametrize("expected", [False, True])
async def test_requests_pass_only_through_a_proxy_that_the_hub_expects(tmp_path, expected):
    own, key = make_certificate(tmp_path)
    other = make_certificate(tmp_path, "localhost")
    proxy = other[0] if expected else None
    hub = Hub([ME.public], port=0, certificate=own, key=key, proxy_certificate=proxy)
    contexts = {"tls_down": tls.server_context(*other), "tls_up": tls.client_context(own)}
    async with hub, Relay(hub.url, **contexts) as relay:
        try:
            async with Session(relay.url.replace(LOOPBACK, "localhost"), ME, ca=other[0]):
                admitted = hub.connected == (ME.public,)
        except NotAdmitted:
            admitted = False
    assert admitted == expected


async def test_an_untrusted_certificate_is_final(certificate):
    async with Hub([ME.public], port=0, certificate=certificate[0], key=certificate[1]) as hub:
        with pytest.raises(Disconnected, match="not trusted"):
            await Session(hub.url, ME).__aenter__()


def test_plain_text_is_for_loopback_or_an_explicit_choice(monkeypatch, certificate):
    # Nothing is opened before 'async with', so loopback can stand in for another host.
    assert tls.is_loopback("::1") and tls.is_loopback("localhost")
    assert not any(map(tls.is_loopback, ["", "0.0.0.0", "::", "localhost.invalid"]))
    monkeypatch.setattr(tls, "is_loopback", lambda host: False)
    with pytest.raises(secagg.UsageError, match="allow_plaintext"):
        Hub([ME.public])
    with pytest.raises(secagg.UsageError, match="allow_plaintext"):
        Session(f"http://{LOOPBACK}", ME)
    assert Hub([ME.public], allow_plaintext=True).url.startswith("http://")
    assert Hub([ME.public], certificate=certificate[0], key=certificate[1]).url.startswith(
        "https://"
    )
    Session(f"http://{LOOPBACK}", ME, allow_plaintext=True)


def test_bad_settings_name_their_cause(tmp_path, certificate):
    own, other_key = certificate[0], make_certificate(tmp_path, "other")[1]
    mistakes = {
        "both a certificate and its key": lambda: Hub([], certificate=own),
        "PEM key of": lambda: Hub([], certificate=own, key=other_key),
        "not a PEM certificate": lambda: Hub([], certificate=other_key, key=other_key),
        "must start https": lambda: Session(f"http://{LOOPBACK}", ME, ca=own),
        "not an address": lambda: Session(f"{LOOPBACK}:1", ME),
        "write http://": lambda: Session(f"ws://{LOOPBACK}", ME),
        "no port speaks no TLS": lambda: Hub([], port=None, certificate=own),
        "not a phase": lambda: Limits(deadline={"upload": 1}),
        "not 'false'": lambda: Hub([], allow_plaintext="false"),
        "not '0'": lambda: Session(f"http://{LOOPBACK}", ME, allow_plaintext="0"),
        "positive": lambda: Limits(deadline=0),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(secagg.UsageError, match=cause):
            mistake()


async def test_a_redirect_is_not_followed():
    async with Hub([ME.public], port=0) as hub, serving(RedirectResponse(hub.url)) as url:
        with pytest.raises(Disconnected, match="HTTP 307"):
            await Session(url, ME).__aenter__()


async def test_idle_strangers_make_way_for_a_member():
    async with Hub([ME.public], port=0, limits=Limits(idle_connections=1)) as hub:
        port = int(hub.url.rsplit(":", 1)[1])
        idle = [await asyncio.open_connection(LOOPBACK, port) for _ in range(3)]
        async with Session(hub.url, ME):
            assert await idle[0][0].read() == b"" and hub.connected == (ME.public,)
    for _, writer in idle:
        writer.close()


async def test_a_key_is_rotated_between_rounds():
    group = Group(4)
    async with Hub(group.roster[:3], port=0) as hub, Session(hub.url, group.identities[0]) as old:
        assert isinstance(await group.client(3, hub.url), NotAdmitted)
        hub.set_roster(group.roster[1:])
        with pytest.raises(NotAdmitted):
            await old.next_offer()
        assert isinstance(await group.client(0, hub.url), NotAdmitted)
        group.policy = secagg.Policy(group.roster[1:], group.codec)
        report, _ = await asyncio.gather(group.run(hub), group.start([1, 2, 3], hub.url))
    assert report.value[0] == 1_110


async def test_a_key_is_revoked_within_a_round():
    group = Group(dropout=0.3)

    def revoke(phase):
        if phase == "input":
            hub.set_roster(group.roster[:3])

    async with Hub(group.roster, port=0) as hub:
        clients = asyncio.gather(group.start(range(3), hub.url), group.client(3, hub.url, revoke))
        report = await group.run(hub)
        assert isinstance((await clients)[1], NotAdmitted)
    group.check(report, [0, 1, 2])
    assert report.dropped == {3: "taken off the roster"}


async def test_the_newer_of_two_sessions_stays():
    async with Hub([ME.public], port=0) as hub, Session(hub.url, ME) as older, Session(hub.url, ME):
        with pytest.raises(Disconnected, match="another client"):
            await older.next_offer()
        assert hub.connected == (ME.public,)

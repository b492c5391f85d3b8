import asyncio

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import InvalidStatus

import secagg
from secagg.drivers.websocket import door, tls, wire
from secagg.net import Disconnected, Hub, Limits, NotAdmitted, Session
from secagg.parties.admission import prove
from tests.net.kit import LOOPBACK, Group, Relay, by_hand, close_code_after, make_certificate

ME = secagg.Identity.generate()


async def test_strangers_and_garbage_are_refused_during_a_round():
    group = Group()
    forged = wire.Hello(
        group.roster[0].key, prove(ME, bytes(32), wire.DRIVER, b""), bytes(16), None
    )
    refusals = {
        wire.encode(forged): wire.Close.NOT_ADMITTED,
        wire.encode(wire.Decline(bytes(16))): wire.Close.MALFORMED,
        b"\xc1": wire.Close.MALFORMED,
        "text": wire.Close.MALFORMED,
        bytes(wire.MAX_HELLO_BYTES + 1): 1009,
    }

    async def intrude(phase):
        with pytest.raises(NotAdmitted):
            await Session(hub.url, ME).__aenter__()
        for data, code in refusals.items():
            async with by_hand(hub.url) as socket:
                assert await close_code_after(socket, data) == code

    async with Hub(group.roster, port=0) as hub:
        clients = asyncio.gather(group.client(0, hub.url, intrude), group.start([1, 2, 3], hub.url))
        report, _ = await asyncio.gather(group.run(hub), clients)
    group.check(report, [0, 1, 2, 3])
    assert not report.dropped


async def test_a_greeting_cannot_be_replayed():
    async with Hub([ME.public], port=0) as hub:
        async with connect(hub.url, subprotocols=[wire.SUBPROTOCOL], proxy=None) as first:
            nonce = wire.from_server.decode(await first.recv()).nonce
            hello = wire.encode(
                wire.Hello(ME.public.key, prove(ME, nonce, wire.DRIVER, b""), bytes(16), None)
            )
            await first.send(hello)
            assert wire.from_server.decode(await first.recv()) == wire.Welcome()
        async with by_hand(hub.url) as second:
            assert await close_code_after(second, hello) == wire.Close.NOT_ADMITTED


@pytest.mark.parametrize("expected", [False, True])
async def test_a_challenge_passes_only_through_a_proxy_that_the_hub_expects(tmp_path, expected):
    (own, key), other = make_certificate(tmp_path), make_certificate(tmp_path, "other")
    proxy = other[0] if expected else None
    hub = Hub([ME.public], port=0, certificate=own, key=key, proxy_certificate=proxy)
    contexts = {"tls_down": tls.server_context(*other), "tls_up": tls.client_context(own)}
    async with hub, Relay(hub.url, **contexts) as relay:
        try:
            async with Session(relay.url, ME, ca=other[0]):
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
        Session(f"ws://{LOOPBACK}", ME)
    assert Hub([ME.public], allow_plaintext=True).url.startswith("ws://")
    assert Hub([ME.public], certificate=certificate[0], key=certificate[1]).url.startswith("wss://")
    Session(f"ws://{LOOPBACK}", ME, allow_plaintext=True)


def test_bad_settings_name_their_cause(tmp_path, certificate):
    own, other_key = certificate[0], make_certificate(tmp_path, "other")[1]
    mistakes = {
        "both a certificate and its key": lambda: Hub([], certificate=own),
        "PEM key of": lambda: Hub([], certificate=own, key=other_key),
        "not a PEM certificate": lambda: Hub([], certificate=other_key, key=other_key),
        "must start wss": lambda: Session(f"ws://{LOOPBACK}", ME, ca=own),
        "not an address": lambda: Session(f"{LOOPBACK}:1", ME),
        "not a phase": lambda: Limits(deadline={"upload": 1}),
        "not 'false'": lambda: Hub([], allow_plaintext="false"),
        "not '0'": lambda: Session(f"ws://{LOOPBACK}", ME, allow_plaintext="0"),
        "positive": lambda: Limits(deadline=0),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(secagg.UsageError, match=cause):
            mistake()


async def test_a_redirect_is_not_followed():
    def redirect(socket, request):
        response = socket.respond(302, "")
        response.headers["Location"] = hub.url
        return response

    hub = Hub([ME.public], port=0)
    async with hub, serve(None, LOOPBACK, 0, process_request=redirect) as other:
        with pytest.raises(Disconnected, match="HTTP 302"):
            await Session(f"ws://{LOOPBACK}:{other.sockets[0].getsockname()[1]}", ME).__aenter__()


@pytest.mark.parametrize("options", [{}, {"subprotocols": [wire.SUBPROTOCOL], "origin": "null"}])
async def test_other_protocols_and_browsers_are_turned_away(options):
    async with Hub([ME.public], port=0) as hub:
        with pytest.raises(InvalidStatus):
            await connect(hub.url, proxy=None, **options)


async def test_idle_strangers_make_way_for_a_member(monkeypatch):
    monkeypatch.setattr(door, "_SPARE_HANDSHAKES", 0)
    async with Hub([ME.public], port=0) as hub, by_hand(hub.url) as idle, Session(hub.url, ME):
        await idle.wait_closed()
        assert hub.connected == (ME.public,)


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


async def test_the_newer_of_two_connections_stays():
    async with Hub([ME.public], port=0) as hub, Session(hub.url, ME) as older, Session(hub.url, ME):
        with pytest.raises(Disconnected, match="another client"):
            await older.next_offer()
        assert hub.connected == (ME.public,)

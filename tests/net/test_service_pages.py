"""The Python in docs/service.md and docs/http.md, and a sender behind a SOCKS proxy."""

import asyncio
import base64
import re
from pathlib import Path

import httpx
import pytest
from nacl.signing import SigningKey

import secagg
from secagg.drivers.http import tls
from secagg.drivers.http.listener import Listener
from secagg.net import Disconnected, Limits
from secagg.privacy import MemoryLedger
from tests.net.committee_kit import (
    CODEC,
    COMMITTEE,
    CONTEXT,
    PROVED,
    SENDERS,
    committee,
    courier,
    serving,
    start,
)
from tests.net.kit import LOOPBACK, Relay


def page(name):
    text = (Path(__file__).parents[2] / "docs" / name).read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    exec(code.replace("wanted=5000", "wanted=2"), names := {})
    return names


async def test_a_sender_that_follows_the_interface(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    ask, key = page("http.md")["ask"], SigningKey(SENDERS[1]._seed)

    def send(url):
        while (call := ask(url, key, "GET", "/calls/default")) is None:
            pass
        round = f"/rounds/{call['round']}"
        ticket = ask(url, key, "POST", f"{round}/place")["ticket"]
        sender = secagg.Sender(SENDERS[1], COMMITTEE, min_senders=1, ledger=MemoryLedger())
        upload = sender.respond(base64.b64decode(call["call"]), CODEC, lambda: 7, context=CONTEXT)
        return ask(url, key, "POST", f"{round}/upload?ticket={ticket}", upload)

    async with committee() as hub:
        round = start(hub, wanted=1)
        assert await asyncio.to_thread(send, hub.url) == {"standing": "included", "contributors": 1}
        assert (await round).value == 7


async def test_the_service_in_a_website(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    names, codec, results = page("service.md"), PROVED, asyncio.Queue()
    app = names["website"](COMMITTEE, codec, {"a": "ann", "b": "bo"}, results.put_nowait)
    listener = Listener(LOOPBACK, 0, None, None, False, Limits())
    await listener.open(app)
    async with app.router.lifespan_context(app), serving(f"{listener.url}/sums", roster=None):
        for me, token in zip(SENDERS, "ab", strict=False):
            await names["reader"](listener.url, me, COMMITTEE, codec, token, [3])
        assert (await results.get()).value[0] == 6
    await listener.close()


class Socks(Relay):
    """A SOCKS 5 proxy that takes every client to the one hub."""

    async def _carry(self, reader, writer):
        await reader.readexactly(3)
        writer.write(b"\5\0")
        self.asked = await reader.read(300)
        writer.write(b"\5\0\0\1" + bytes(6))
        await super()._carry(reader, writer)


async def test_a_sender_reaches_the_hub_through_a_socks_proxy(certificate, monkeypatch):
    options = {"certificate": certificate[0], "key": certificate[1]}
    async with committee([], **options) as hub, Socks(hub.url) as proxy:
        monkeypatch.setattr(tls, "is_loopback", lambda host: False)
        monkeypatch.setenv("https_proxy", f"socks5://{LOOPBACK}:{httpx.URL(proxy.url).port}")
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        stranger = courier(hub, secagg.Identity.generate(), ca=certificate[0], patience=0.01)
        with pytest.raises(secagg.net.NotAdmitted):
            await stranger.send(CODEC, 1)
        assert httpx.URL(hub.url).port.to_bytes(2) in proxy.asked
        proxy._server.close()
        with pytest.raises(Disconnected, match=r"through the proxy socks5://127\.0\.0\.1"):
            await stranger.send(CODEC, 1)


@pytest.mark.parametrize("headers", [{"token": "secret\nmore"}, {"to ken": "secret"}, {"a": 1}])
def test_a_header_that_cannot_be_sent_is_refused_and_not_quoted(headers):
    with pytest.raises(secagg.UsageError, match="headers must") as caught:
        courier(f"http://{LOOPBACK}:1", 0, headers=headers)
    assert "secret" not in str(caught.value)

"""The Python in docs/network.md, on loopback and with three parties."""

import asyncio
import re
from contextlib import asynccontextmanager
from pathlib import Path

import secagg
from secagg.drivers.http.listener import Listener
from secagg.net import Limits
from tests.net.kit import LOOPBACK, Group, on_loopback

PAGE = Path(__file__).parents[2] / "docs/network.md"


async def test_the_page(certificate, monkeypatch):
    monkeypatch.chdir(certificate[0].parent)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    code = re.sub(r"=(100|5000)\b", "=3", code).replace('{"host"', '{"port": 8765, "host"')
    exec(on_loopback(code), page := {})
    group, codec = Group(3), secagg.codecs.Sum(0)
    everyone, roster = group.identities, group.roster
    clients = (page["client"](me, roster, codec, int) for me in everyone)
    result, *_ = await asyncio.gather(page["server"](roster, codec, b"7"), *clients)
    assert result.value == 21
    clients = asyncio.gather(*(page["client"](me, roster, codec, int) for me in everyone))
    page["URL"] += "/sums"

    @asynccontextmanager
    async def serve(app):
        files = page["TLS"]["certificate"], page["TLS"]["key"]
        listener = Listener(LOOPBACK, page["TLS"]["port"], *files, False, Limits())
        await listener.open(app)
        yield
        await listener.close()

    assert (await page["mounted"](roster, codec, serve)).value == 21
    await clients
    page["URL"] = page["URL"].removesuffix("/sums")
    result, *_ = await asyncio.gather(
        page["committee_server"](roster[:2], roster, codec, b"5"),
        *(page["member"](me, roster) for me in everyone[:2]),
        *(page["sender"](me, roster[:2], codec, int) for me in everyone),
    )
    assert result.value == 15

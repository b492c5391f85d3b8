"""A committee round over TLS on loopback, with half of the roster absent and uploads cut off."""

import asyncio
import resource
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

import secagg
from secagg.drivers.http.client import HttpClient
from secagg.net import CommitteeHub, Courier, Limits, serve_as_member
from tests.net.kit import LOOPBACK, make_certificate

VALUES = 1_000


class Gone(Exception):
    """The sender's process has died."""


def value_of(place):
    return np.random.default_rng(place).integers(-(2**31), 2**31, VALUES)


async def cut_off(client, target, headers, body):
    """Send half of an upload, and hang up."""
    port = int(client.url.rsplit(":", 1)[1])
    _, writer = await asyncio.open_connection(LOOPBACK, port, ssl=client._tls)
    lines = [f"POST {target} HTTP/1.1", *map(": ".join, headers.items())]
    head = "\r\n".join([*lines, f"content-length: {len(body)}", "", ""])
    writer.write(head.encode() + body[: len(body) // 2])
    await writer.drain()
    writer.transport.abort()


async def crowd(senders, folder, at_once=200):
    """Of every ten senders, one is cut off for good and one is cut off and sends again."""
    certificate, key = make_certificate(folder)
    members, enrolled = ([secagg.Identity.generate() for _ in range(n)] for n in (3, 2 * senders))
    committee, roster = [me.public for me in members], [me.public for me in enrolled]
    present = range(0, 2 * senders, 2)
    lost, interrupted = set(present[::10]), set(present[1::10])
    expected = [place for place in present if place not in lost]
    codec, places = secagg.codecs.Sum(value_of(0)), asyncio.Semaphore(at_once)
    to_cut, real_send = lost | interrupted, HttpClient._try_once

    async def send(client, method, target, headers, body, most):
        place = getattr(asyncio.current_task(), "place", None)
        if place in to_cut and body:
            to_cut.remove(place)
            await cut_off(client, target, headers, body)
            if place in lost:
                raise Gone
        return await real_send(client, method, target, headers, body, most)

    async def sender(place):
        asyncio.current_task().place = place
        async with places:
            options = {"min_senders": senders // 2, "ledger": folder / "sent", "ca": certificate}
            courier = Courier(hub.url, enrolled[place], committee, **options)
            with suppress(Gone):
                assert (await courier.send(codec, value_of(place))).included

    HttpClient._try_once = send
    # The places of those who are gone must expire, or the last senders would find none.
    options = {"database": folder / "round.sqlite", "limits": Limits(place=1 + senders / 500)}
    hub = CommitteeHub(committee, roster, port=0, certificate=certificate, key=key, **options)
    try:
        async with asyncio.TaskGroup() as parties, hub:
            for me in members:
                parties.create_task(serve_as_member(hub.url, me, roster, ca=certificate))
            for place in present:
                parties.create_task(sender(place))
            result = await hub.run(codec, min_senders=senders // 2, wanted=len(expected))
    finally:
        HttpClient._try_once = real_send
    assert result.included == expected and not to_cut
    np.testing.assert_array_equal(result.value, sum(map(value_of, expected)))
    return len(expected)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start = time.monotonic()
        included = asyncio.run(crowd(5_000, Path(scratch)))
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(
        f"the exact sum of {included:,} inputs in {time.monotonic() - start:.0f} s, with "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU and {usage.ru_maxrss // 1024} MiB at most"
    )

"""A large upload to a `Hub` that is cut, and resumes."""

import asyncio
import time
from collections.abc import Iterator

import numpy as np

import secagg
from benchmarks.figures import Figure
from secagg.net import Hub
from tests.net.kit import Group, Relay

# Each value of a sum of three takes 34 bits.
_VALUES_IN_A_GIB = 2**33 // 34 + 1


def cut_upload() -> Iterator[Figure]:
    yield from asyncio.run(_cut_upload(_VALUES_IN_A_GIB))


async def _cut_upload(values: int) -> list[Figure]:
    """Cut one client's connections after each quarter of its upload."""
    group, upload = Group(3, size=1), values * 34 / 8
    group.values = [np.ones(values, np.int32)] * 3
    group.codec = secagg.codecs.Sum(group.values[0])
    group.policy = secagg.Policy(group.roster, group.codec)
    cuts_due, began = [upload * share for share in (0.75, 0.5, 0.25)], time.process_time()

    def on_data(upward: bool, size: int) -> None:
        if cuts_due and relay.uploaded > cuts_due[-1]:
            cuts_due.pop()
            relay.cut()

    async with Hub(group.roster, port=0) as hub, Relay(hub.url) as relay:
        relay.on_data = on_data
        clients = asyncio.gather(group.client(0, relay.url), group.start([1, 2], hub.url))
        result, _ = await asyncio.gather(group.run(hub), clients)
    if cuts_due or not (result.value == 3).all():
        raise SystemExit("a benchmark gave a wrong sum, or made too few cuts")
    name = f"an upload of {upload / 2**30:.2f} GiB, cut three times"
    return [
        Figure(f"{name}: bytes sent / its size", relay.uploaded / upload, at_most=1.03),
        Figure(f"{name}: CPU s of all parties", time.process_time() - began),
    ]

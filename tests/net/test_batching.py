"""When a batch of senders leaves, on a clock that the test moves."""

import asyncio

import pytest

from secagg.drivers.http.committee.batching import Batcher, Pace
from secagg.drivers.http.committee.stored_senders import Standing, Standings


@pytest.mark.parametrize(
    ("arrivals", "size", "leaves_at"),
    [
        ([0], 1, 1),
        ([0, 0, 0, 2, 5], 5, 12),
        ([0] * 10 + list(range(5, 100, 5)), 18, 42),
        ([0] * 10 + [3] * 45, 50, 3),
    ],
    ids=["a lone sender", "a few", "a stream", "a full batch"],
)
async def test_a_batch_waits_longer_the_more_it_holds(arrivals, size, leaves_at, monkeypatch):
    now, batches = 0, []
    loop = asyncio.get_running_loop()
    began = int(loop.time())
    monkeypatch.setattr(loop, "time", lambda: began + now)

    async def run(jobs):
        batches.append((len(jobs), now))
        return Standings(dict.fromkeys(jobs, Standing.PLACED), 0)

    batcher = Batcher(Pace(size=50, gap=1, longest=42), run)
    for now in range(110):
        for sender in (sender for sender, at in enumerate(arrivals) if at == now):
            batcher.submit(bytes([sender]), None)
        for _ in range(10):
            await asyncio.sleep(0)
    assert batches[0] == (size, leaves_at) and not batcher.outcomes

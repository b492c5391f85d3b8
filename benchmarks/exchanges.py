"""How many exchanges a driver needs for a round, once its series is under way."""

import asyncio
import tempfile
from collections.abc import Iterator

import numpy as np

import secagg
from benchmarks.fedavg import federation, nudged
from benchmarks.figures import Figure
from secagg.net import Hub, Session
from tests.flower.memory import record

CLIENTS = 5

# The stated dropout, whether a client falls silent, and the target.
_CASES = {
    "by default": (None, False, 1),
    "with a stated dropout": (0.2, False, 2),
    "with someone missing": (0.2, True, 3),
}


def exchanges() -> Iterator[Figure]:
    for name, (dropout, missing, most) in _CASES.items():
        count = _flower(dropout, missing)
        yield Figure(f"exchanges in a Flower round, {name}", count, at_most=most)
        with tempfile.TemporaryDirectory() as ledger:
            count = asyncio.run(_http(dropout, missing, ledger))
        yield Figure(f"exchanges in an HTTP round, {name}", count, at_most=most)


def _flower(dropout: float | None, missing: bool) -> int:
    with federation(CLIENTS, nudged, **{"secagg-dropout": dropout} if dropout else {}) as nodes:
        model, _ = nodes.run(record(w=np.linspace(-1, 1, 10_000, dtype=np.float32)))
        if missing:
            nodes.grid.node(0).answers_left = 0
        return nodes.run(model)[1].exchanges


async def _http(dropout: float | None, missing: bool, ledger: str) -> int:
    """Count the requests that one client answers in a second round."""
    identities = [secagg.Identity.generate() for _ in range(CLIENTS)]
    roster, threat = [me.public for me in identities], secagg.Threat.malicious(dropout=dropout)
    codec = secagg.codecs.Sum(0)
    policy = secagg.Policy(roster, codec, threat=threat)

    async def client(url: str, place: int) -> int:
        phases: list[secagg.Phase] = []
        async with Session(url, identities[place], ledger=ledger) as session:
            await (await session.next_offer()).contribute(policy, 1, context=b"1")
            offer = await session.next_offer()
            if missing and place == 0:
                await offer.decline()
            else:
                await offer.contribute(policy, 1, context=b"2", on_phase=phases.append)
        return len(phases)

    async with asyncio.TaskGroup() as group, Hub(roster, host="127.0.0.1", port=0) as hub:
        clients = [group.create_task(client(hub.url, place)) for place in range(CLIENTS)]
        await hub.wait_for_clients()
        totals = [(await hub.run(codec, context=x, threat=threat)).value for x in (b"1", b"2")]
        counts = await asyncio.gather(*clients)
    if totals != [CLIENTS, CLIENTS - missing]:
        raise SystemExit("a benchmark gave a wrong sum")
    return max(counts)

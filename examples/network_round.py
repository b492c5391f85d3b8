"""Federated linear regression over HTTP. Needs the `net` extra.

The server and five clients share this process and talk over loopback. To spread them out, run
`server` and `client` on their own machines, give the `Hub` a host, certificate and key, and give
each client the roster by a way that the server does not control.
"""

import asyncio
from functools import partial

import numpy as np

import secagg
from secagg.codecs import ModelMean, Weighted
from secagg.net import Hub, Session

TRUTH = np.array([2.0, -1.0, 0.5])


async def server(hub: Hub, rounds: int) -> np.ndarray:
    weights = np.zeros(3)
    await hub.wait_for_clients()
    for number in range(rounds):
        result = await hub.run(ModelMean(weights), payload=weights.tobytes())
        weights = result.value.value
        print(f"round {number}: {len(result.included)} clients, weights {weights.round(2)}")
    return weights


async def client(url: str, identity: secagg.Identity, roster: list[secagg.PublicIdentity]) -> None:
    async with Session(url, identity) as session:
        async for offer in session:
            weights = np.frombuffer(offer.payload)
            policy = secagg.Policy(roster, ModelMean(weights))
            try:
                await offer.contribute(policy, partial(train, weights))
            except secagg.RoundAborted as abort:
                print(f"no result this time: {abort}")


def train(weights: np.ndarray) -> Weighted:
    """Take one step on a new batch of this client's private data."""
    features = np.random.default_rng().normal(size=(500, 3))
    gradient = features.T @ (features @ weights - features @ TRUTH) / len(features)
    return Weighted(weights - 0.5 * gradient, len(features))


async def main() -> None:
    identities = [secagg.Identity.generate() for _ in range(5)]
    roster = [identity.public for identity in identities]
    async with asyncio.TaskGroup() as clients, Hub(roster, port=0) as hub:
        for identity in identities:
            clients.create_task(client(hub.url, identity, roster))
        weights = await server(hub, rounds=12)
    print(f"largest error: {np.abs(weights - TRUTH).max():.4f}")


if __name__ == "__main__":
    asyncio.run(main())

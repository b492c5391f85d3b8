"""Each driver verifies in batches as uploads arrive, and names the sender that it leaves out."""

import asyncio

import numpy as np
import pytest
from flwr.common import serde

import secagg
from secagg.codecs import ClippedSum
from secagg.flower import SecureMod
from secagg.net import CommitteeHub, Courier, serve_as_member
from secagg.protocol.committee import intake, sending, terms
from secagg.protocol.committee.proofs import challenges
from secagg.testing.cheats import Forcer
from tests.flower.conftest import flower_process  # noqa: F401
from tests.flower.memory import record
from tests.flower.test_averaging import train
from tests.flower.test_committee import federation

SENDERS, BATCH = 7, 2
SLIGHT = {"epsilon": 1e5, "delta": 1e-6}
CODEC = ClippedSum(np.zeros(2), 1, privacy=secagg.Privacy(**SLIGHT))
VALUE = np.array([0.6, -0.8])


@pytest.fixture(autouse=True)
def seeds(request, monkeypatch, tmp_path):
    """The third sender to send scales its lanes by 1,000. Yields the seed of each round."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(terms, "_BATCH_UPLOADS", BATCH)
    sent, held, seeds = [], [], set()
    prove, add = sending.CheckedCall.proved_message, intake.Intake.add

    def third_cheats(call, lanes, prover):
        sent.append(call)
        return prove(call, 1000 * lanes, Forcer) if len(sent) == 3 else prove(call, lanes, prover)

    def counting(own, *upload):
        add(own, *upload)
        held.append(len(own.pending))
        seeds.add(own._seed)

    monkeypatch.setattr(sending.CheckedCall, "proved_message", third_cheats)
    monkeypatch.setattr(intake.Intake, "add", counting)
    yield seeds
    if "network" not in request.node.name:  # the service keeps no intake, and its own tests count
        assert len(held) == SENDERS and max(held) == BATCH


def check(result):
    assert list(result.left_out) == [2] and len(result.included) == SENDERS - 1
    assert result.value == pytest.approx((SENDERS - 1) * VALUE, abs=0.05)


def test_in_process():
    check(secagg.simulate(CODEC, [VALUE] * SENDERS, committee=2))


def test_over_the_network():
    members, senders = ([secagg.Identity.generate() for _ in range(n)] for n in (2, SENDERS))
    committee, roster = [me.public for me in members], [me.public for me in senders]

    async def main():
        async with asyncio.TaskGroup() as group, CommitteeHub(committee, roster, port=0) as hub:
            for me in members:
                group.create_task(serve_as_member(hub.url, me, roster))
            round = group.create_task(hub.run(CODEC, wait=30, wanted=SENDERS - 1))
            for me in senders:
                await Courier(hub.url, me, committee).send(CODEC, VALUE)
            return await round

    check(asyncio.run(main()))


def test_under_flower_where_the_seed_is_not_readable_in_transit(tmp_path, seeds):
    mod, relayed = SecureMod(max_norm=1, rounds=1, **SLIGHT), []
    grid = federation(tmp_path, SENDERS, mod, lambda _: ({"w": VALUE}, {"num-examples": 1}))
    grid.tamper = lambda message: relayed.append(serde.message_to_proto(message)) or message
    mean, errors = train(grid, record(w=np.zeros(2)))
    assert mean["arrays"]["w"].numpy() == pytest.approx(VALUE, abs=0.01)
    assert ["over the bound" in why for why in errors.values()] == [True]
    (seed,) = seeds
    traffic = grid.seen() + b"".join(message.SerializeToString() for message in relayed)
    assert challenges.seed_hash(seed) in traffic and seed not in traffic

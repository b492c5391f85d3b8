"""`make honest`: many honest uploads, with norms at and near the bound. None may be rejected."""

import sys

import numpy as np

from secagg.testing.cheats import lanes_totalling
from tests.proofs.kit import BOUND, Lanes, Proving

LANES, SENDERS = 128, 1_000


def near_bound(generator):
    """Dense or sparse, of one sign or both, and with squares that total the bound or just under."""
    squares = BOUND - int(generator.choice([0, 0, 1, 2, generator.integers(BOUND // 100)]))
    draw = generator.choice([generator.standard_normal, generator.standard_cauchy, np.ones])
    shape = draw(generator.integers(1, LANES - 12))
    lanes = (shape * (squares**0.5 / np.linalg.norm(shape) * (1 - 1e-9))).astype(np.int64)
    lanes = np.append(lanes, lanes_totalling(squares - int(lanes @ lanes))).astype(np.int64)
    assert lanes @ lanes == squares
    return generator.permutation(np.pad(lanes, (0, LANES - len(lanes))))


def accepted(seed, senders):
    round, generator = Proving(Lanes(LANES), senders), np.random.default_rng(seed)
    values = [near_bound(generator) for _ in range(senders)]
    for sender, value in enumerate(values):
        round.server.take(round.honest(sender, value))
    result = round.finish()
    assert (result.value == np.sum(values, axis=0)).all(), result.left_out
    return len(result.included)


if __name__ == "__main__":
    rounds = int(sys.argv[1]) if sys.argv[1:] else 100
    count = sum(accepted(seed, SENDERS) for seed in range(rounds))
    print(
        f"{count:,} of {rounds * SENDERS:,} honest uploads were accepted, and every sum was exact"
    )
    sys.exit(count < rounds * SENDERS)

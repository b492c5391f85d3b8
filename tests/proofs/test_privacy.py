"""What the server and all members but one see of an upload is independent of its input.

The view is the upload and the opened values, less every mask of the dishonest member. Two inputs
that differ as much as any can are sent many times each, and no value of the view may tell them
apart. In each control one protection is removed, and the same test then does tell them apart.
"""

import numpy as np
import pytest

from secagg.crypto.agreement import KeyPair
from secagg.protocol.client_state import read_secrets
from secagg.protocol.committee.batch import queries_for
from secagg.protocol.committee.headers import first_challenge_of
from secagg.protocol.committee.keys import SenderKeys
from secagg.protocol.committee.proofs.claim import BLINDS, SUBSETS, Claim
from secagg.protocol.committee.proofs.prover import Prover
from secagg.protocol.committee.proofs.verifier import Opened, Queries
from tests.proofs.kit import BOUND, Lanes, Proving

LANES, TRIALS = 16, 60
INPUTS = [0] * LANES, [512] * LANES


def views(value):
    round = Proving(Lanes(LANES), senders=TRIALS)
    # A server that guesses the first input knows its digits, since all its subsets add up to zero.
    guess = Prover(round.claim, b"", None).digits(np.zeros(SUBSETS, np.int64), 0)
    for sender in range(TRIALS):
        round.server.take(round.honest(sender, value))
    batch, intake, claim = round.server.batch(full=False), round.server._intake, round.claim
    round.ask(batch)
    stolen = KeyPair(read_secrets(round.members[1].save())[round.server.terms.digest])
    call, seen = intake.opening.digest, []
    asked = queries_for(claim, call, intake._seed, batch._list)
    for upload, queries, *replies in zip(
        batch.uploads, asked, *batch._replies.values(), strict=True
    ):
        keys = SenderKeys.of_member(call, upload.header.identity, upload.header.key, stolen)
        first = claim.first_mask(*keys.first_masks()).astype(np.int64)
        second = claim.second_mask(*keys.second_masks(first_challenge_of(upload.header)))
        opened = queries.answer(upload.first_part, upload.share(claim)) - sum(replies)
        wires = Opened.of(claim, opened)
        # The dishonest member's blinds come out of the wires too.
        blinds = queries.fractions[:, :BLINDS]
        view = [
            upload.first_part - first,
            upload.digits - second.digits.ravel(),
            upload.proofs - second.proofs,
            opened,
            wires.input_wires + claim.field.matmul(blinds, second.input_blinds),
            wires.digit_wires
            + claim.field.matmul(blinds, second.digit_blinds)
            - claim.field.matmul(queries.fractions[:, BLINDS : BLINDS + len(guess)], guess),
        ]
        seen.append(claim.field.centred(np.concatenate(view, axis=None)))
    return np.hstack([seen, np.abs(seen)])


def tells_apart():
    """Take each value's Kolmogorov-Smirnov statistic, without SciPy's slow p-values."""
    pooled = np.vstack(list(map(views, INPUTS)))
    order = np.argsort(pooled, axis=0)
    lead = np.cumsum(np.where(order < TRIALS, 1, -1), axis=0)[:-1]
    ends_a_tie = np.diff(np.take_along_axis(pooled, order, axis=0), axis=0) != 0
    statistic = np.abs(lead * ends_a_tie).max() / TRIALS
    return statistic > 0.7  # by chance below 10^-9, over all the values


def test_the_view_is_independent_of_the_input():
    assert not tells_apart()


@pytest.mark.parametrize("part", ["digits", "input_blinds", "digit_blinds", "proofs"])
def test_it_is_not_without_a_part_of_the_second_mask(part, monkeypatch):
    drawn = Claim.second_mask

    def without(claim, key):
        mask = drawn(claim, key)
        getattr(mask, part)[:] = 0
        return mask

    monkeypatch.setattr(Claim, "second_mask", without)
    assert tells_apart()


def test_it_is_not_without_the_first_mask(monkeypatch):
    monkeypatch.setattr(Claim, "first_mask", lambda claim, key: np.zeros(LANES + 1, np.uint32))
    assert tells_apart()


def rank(matrix, p):
    rows, found = [list(map(int, row)) for row in matrix], 0
    while rows:
        row = rows.pop()
        if (column := next((j for j, x in enumerate(row) if x % p), None)) is not None:
            found += 1
            rows = [
                [(x * row[column] - y * r[column]) % p for x, y in zip(r, row, strict=True)]
                for r in rows
            ]
    return found


def test_blinds_make_the_wires_uniform_at_three_points_and_not_at_four():
    """Wires are uniform just when the rank of the blinds' matrix is the number of points."""
    claim, generator = Proving(Lanes(LANES, BOUND)).claim, np.random.default_rng(0)
    p = claim.field.prime
    for points in (
        [515, 516, 517, 518],
        [p - 1, p - 2, 515, 516],
        *generator.integers(515, p, (50, 4)),
    ):
        (queries,) = Queries.at(claim, [b""], [points])
        blinds = queries.fractions[:, :BLINDS]
        assert rank(blinds[:3], p) == 3 and rank(blinds, p) < len(points)

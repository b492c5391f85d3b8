"""The linear queries that each verifier applies to its share, and the server's checks on them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secagg.crypto.field import Elements
from secagg.protocol.committee.proofs.claim import (
    BLINDS,
    DIGIT_PROOFS,
    DIGIT_ROWS,
    POINTS,
    SUBSETS,
    Claim,
    Shares,
)
from secagg.protocol.committee.proofs.subsets import subset_sums

_Y_ROWS = BLINDS + DIGIT_ROWS


class Queries:
    """What the verifiers ask of one upload. It is secret, since the points are."""

    def __init__(self, claim: Claim, first_challenge: bytes, fractions: Elements) -> None:
        """`fractions` holds 1 / (t - i), with a row for each point t."""
        self.claim = claim
        self._challenge = first_challenge
        self.fractions, self.squares = fractions, claim.field.multiply(fractions, fractions)

    @classmethod
    def at(
        cls, claim: Claim, first_challenges: Sequence[bytes], points: Sequence[Sequence[int]]
    ) -> Iterator["Queries"]:
        """Return the queries of several uploads, each at its own points."""
        distances = np.array(points)[:, :, None] - np.arange(max(BLINDS + claim.rows, _Y_ROWS))
        fractions = claim.field.inverses(distances.ravel()).reshape(distances.shape)
        return (cls(claim, *own) for own in zip(first_challenges, fractions, strict=True))

    def answer(self, first_part: NDArray[Any], share: Shares) -> Elements:
        """Return one verifier's share of all that is opened, in the order of `Opened`."""
        claim, field, rows = self.claim, self.claim.field, BLINDS + self.claim.rows
        matrix, digits = claim.matrix(first_part, np.float64), share.digits.ravel()

        sums = subset_sums(field, matrix.ravel()[: claim.lanes], self._challenge)
        by_subset = digits[: claim.subset_digits].reshape(SUBSETS, -1)
        # A few dozen weights add up to at most 2W, which is below 2^19, so this cannot overflow.
        subsets = 2 * (sums - int(first_part[-1])) - by_subset @ claim.window_digits.weights
        norm_digits = digits[None, claim.subset_digits : claim.digits]
        norm = 2 * share.proofs[BLINDS:rows].sum()
        norm -= field.dot(norm_digits, claim.norm_digits.weights)

        input_proof = share.proofs[: claim.input_proof]
        digit_proofs = share.proofs[claim.input_proof :].reshape(DIGIT_PROOFS, -1)
        input_values = field.dot(self._proof_weights(rows, rows), input_proof)
        digit_values = field.matmul(digit_proofs, self._proof_weights(BLINDS, _Y_ROWS).T)

        input_wires = field.matmul(self.fractions[:, :BLINDS], share.input_blinds)
        input_wires += field.matmul_large(
            self.fractions[:, BLINDS:rows], matrix, claim.rows * field.prime
        )
        blinded = np.concatenate([share.digit_blinds, share.digits])
        digit_wires = field.matmul(self.fractions[:, :_Y_ROWS], blinded)
        parts = [subsets, norm, input_values, digit_values, input_wires, digit_wires]
        return np.concatenate(parts, axis=None) % field.prime

    def __repr__(self) -> str:
        return "<secret>"

    def _proof_weights(self, squares: int, rows: int) -> Elements:
        """Return the weights of a proof's d and e in P(t), with a row for each point."""
        doubled = 2 * self.fractions[:, :rows] % self.claim.field.prime
        return np.concatenate([self.squares[:, :squares], doubled], axis=1)


class Opened(NamedTuple):
    """The server's share less the committee's. It is independent of an honest sender's input."""

    subsets: Elements
    norm: Elements
    input_values: Elements
    digit_values: Elements
    input_wires: Elements
    digit_wires: Elements

    @classmethod
    def of(cls, claim: Claim, flat: Elements) -> "Opened":
        values = SUBSETS + 1 + POINTS
        wires = values + DIGIT_PROOFS * POINTS
        digit_wires = wires + POINTS * claim.columns
        return cls(
            flat[:SUBSETS],
            flat[SUBSETS],
            flat[SUBSETS + 1 : values],
            flat[values:wires].reshape(DIGIT_PROOFS, POINTS),
            flat[wires:digit_wires].reshape(POINTS, -1),
            flat[digit_wires:].reshape(POINTS, -1),
        )


def _squares_are_true(queries: Queries, opened: Opened, weights: Elements) -> bool:
    wires = opened.input_wires
    return np.array_equal(opened.input_values, queries.claim.field.dot(wires, wires))


def _digits_are_signs(queries: Queries, opened: Opened, weights: Elements) -> bool:
    field, wires = queries.claim.field, opened.digit_wires
    of_signs = queries.squares[:, BLINDS:_Y_ROWS].sum(axis=1, keepdims=True) % field.prime
    rest = field.multiply(wires, wires) - of_signs
    return np.array_equal(opened.digit_values, field.matmul(weights, rest.T))


def _subsets_are_in_window(queries: Queries, opened: Opened, weights: Elements) -> bool:
    return not opened.subsets.any()


def _norm_is_in_range(queries: Queries, opened: Opened, weights: Elements) -> bool:
    return int(opened.norm) == queries.claim.bound


CHECKS: dict[str, Callable[[Queries, Opened, Elements], bool]] = {
    "the proof of its squares is false": _squares_are_true,
    "the proof of its digits is false": _digits_are_signs,
    "its lanes are far over the bound": _subsets_are_in_window,
    "its norm is over the bound": _norm_is_in_range,
}
"""Each check that an upload must pass, under the reason that is given if it does not."""


def fault_in(queries: Queries, opened: Elements, second_challenge: bytes) -> str | None:
    """Return why an upload is rejected, or None if it is accepted."""
    claim = queries.claim
    parts, weights = Opened.of(claim, opened), claim.column_weights(second_challenge)
    return next((why for why, holds in CHECKS.items() if not holds(queries, parts, weights)), None)

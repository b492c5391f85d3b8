"""A sender's side: its input in three masked parts, each bound before the next is chosen."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secagg.crypto.field import Elements, Field
from secagg.protocol.committee.keys import SenderKeys
from secagg.protocol.committee.proofs import challenges
from secagg.protocol.committee.proofs.claim import BLINDS, DIGIT_ROWS, Claim, Shares
from secagg.protocol.committee.proofs.subsets import subset_sums
from secagg.protocol.packing import pack, pack_blocks

# A Gram matrix is exact in float32 while every sum of products is below this.
_EXACT_FLOAT32 = 2**24


class Proved(NamedTuple):
    first_challenge: bytes
    proof_hash: bytes
    blocks: list[memoryview]


class Prover:
    """Proves one input under one key. Each step is a method, so that tests can cheat in it."""

    def __init__(self, claim: Claim, call: bytes, keys: SenderKeys) -> None:
        self.claim, self.field = claim, claim.field
        self._call = call
        self._keys = keys

    def prove(self, lanes: Elements) -> Proved | None:
        """Return None if a subset sum is outside the window, and a new key must be drawn."""
        claim, field = self.claim, self.field
        offset = int(lanes.sum()) // 2
        masked = np.append(lanes, offset)
        for mask in self.first_masks():
            masked += mask.view(np.int64) if mask.itemsize == 8 else mask
        first_part = list(pack_blocks(field.reduce(masked), claim.input_blocks))
        first = self.first_challenge(first_part)

        distances = field.centred(subset_sums(field, lanes, first) - offset)
        if not self.within_window(distances):
            return None  # a clipped digit would reveal the distance
        masks = Shares(
            *(reduce(np.add, part) for part in zip(*self.second_masks(first), strict=True))
        )
        gram = self.input_gram(lanes, -masks.input_blinds % field.prime)
        digits = self.digits(distances, int(gram.diagonal()[BLINDS:].sum()))
        second_part = self.packed(digits + masks.digits)
        second = self.second_challenge(first, second_part)

        blinded = np.concatenate([-masks.digit_blinds % field.prime, digits])
        proofs = [self.input_proof(gram), self.digit_proofs(blinded, claim.column_weights(second))]
        third_part = self.packed(np.concatenate(proofs, axis=None) + masks.proofs)
        blocks = [*first_part, second_part, third_part]
        return Proved(first, challenges.proof_hash(second, third_part), blocks)

    def first_masks(self) -> Iterable[NDArray[Any]]:
        return map(self.claim.first_mask, self._keys.first_masks())

    def second_masks(self, first: bytes) -> list[Shares]:
        return [self.claim.second_mask(key) for key in self._keys.second_masks(first)]

    def first_challenge(self, part: Sequence[memoryview]) -> bytes:
        return challenges.first_challenge(self._call, self._keys.identity, self._keys.key, part)

    def second_challenge(self, first: bytes, part: memoryview) -> bytes:
        return challenges.second_challenge(first, part)

    def within_window(self, distances: Elements) -> bool:
        return bool(np.abs(distances).max() <= self.claim.window)

    def digits(self, distances: Elements, squares: int) -> Elements:
        """Return Y without its blinds: each subset's digits, the norm's, and then ones."""
        claim = self.claim
        digits = np.ones(DIGIT_ROWS * claim.digit_columns, np.int64)
        digits[: claim.subset_digits] = claim.window_digits.of(distances + claim.window).ravel()
        digits[claim.subset_digits : claim.digits] = claim.norm_digits.of(np.array([squares]))[0]
        return digits.reshape(DIGIT_ROWS, -1)

    def input_gram(self, lanes: Elements, blinds: Elements) -> Elements:
        """Return G for X under its blinds. It relies on the lanes being within the bound."""
        claim, field = self.claim, self.field
        rows = claim.matrix(lanes, np.float64)
        narrow = rows.astype(np.float32) if claim.bound < _EXACT_FLOAT32 else rows
        gram = np.empty((BLINDS + claim.rows,) * 2, np.int64)
        gram[BLINDS:, BLINDS:] = narrow @ narrow.T
        # A whole number is never above its square, so the bound holds for a row's magnitudes too.
        gram[:BLINDS, BLINDS:] = field.matmul_large(blinds, rows.T, claim.bound)
        gram[BLINDS:, :BLINDS] = gram[:BLINDS, BLINDS:].T
        gram[:BLINDS, :BLINDS] = field.dot(blinds[:, None], blinds)
        return gram

    def input_proof(self, gram: Elements) -> Elements:
        """Return d and then e."""
        return np.append(gram.diagonal(), self.field.dot(gram, _fractions(self.field, len(gram))))

    def digit_proofs(self, matrix: Elements, weights: Elements) -> Elements:
        """Return the blinds' d and then e, in a row for each row of `weights`."""
        field, blinds = self.field, matrix[:BLINDS]
        others = field.matmul(_fractions(field, len(matrix)), matrix)
        terms = field.multiply(np.concatenate([blinds, matrix]), np.concatenate([blinds, others]))
        return field.matmul(weights, terms.T)

    def packed(self, values: Elements) -> memoryview:
        return pack((values.ravel() % self.field.prime).astype(self.field.word), self.field.bits)


@lru_cache(maxsize=8)
def _fractions(field: Field, rows: int) -> Elements:
    """Return 1 / (i - k) at row i and column k, and zeros on the diagonal."""
    inverses = field.inverses(np.arange(1, rows))
    by_distance = np.concatenate([[0], inverses, -inverses[::-1]])
    fractions: Elements = by_distance[np.subtract.outer(np.arange(rows), np.arange(rows))]
    return fractions

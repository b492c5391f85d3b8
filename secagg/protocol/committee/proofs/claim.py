"""What a sender claims of its input, and every size, challenge and layout that follows from it."""

import math
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secagg.codecs.base import Segment
from secagg.crypto.field import FIELDS, Elements, Field
from secagg.crypto.hashing import digest
from secagg.crypto.masks import Keystream
from secagg.errors import UsageError
from secagg.protocol.packing import packed_size
from secagg.protocol.vector import blocks_of

SUBSETS = 112
BLINDS = POINTS = 3
DIGIT_ROWS = 32
DIGIT_PROOFS = 4
MOST_ROWS = 512
LEAST_POINT = MOST_ROWS + BLINDS


def window_of(bound: int) -> int:
    """Return W. An honest subset sum is further than this from the offset with chance 2^-57."""
    return math.isqrt(201 * bound // 10) + 2


def field_for(bound: int, senders: int, noise_margin: int) -> Field:
    """Return the least field in which the proof is sound and no accepted sum can wrap."""
    for_proof = 45 * window_of(bound) ** 2
    for_sum = 2 * (senders * _root_upwards(bound) + noise_margin) + 1
    for field in FIELDS:
        if field.prime >= max(for_proof, for_sum):
            return field
    advice = (
        "send fewer values, or lower a histogram's bound or per_item"
        if for_proof > for_sum
        else "take fewer senders"
    )
    raise UsageError(
        f"proving these inputs' norm would take a field of {max(for_proof, for_sum).bit_length()} "
        f"bits, and the largest has {FIELDS[-1].bits}; {advice}"
    )


class Digits:
    """A number v from 0 to `top` as digits of +1 or -1, for which weights . digits = 2v - top."""

    def __init__(self, top: int) -> None:
        self._powers = 1 << np.arange(top.bit_length() - 1)
        self.weights = np.append(self._powers, top - self._powers.sum())

    def of(self, values: Elements) -> Elements:
        """Return a row of digits for each value."""
        high = values > self._powers.sum()
        low = (values - high * self.weights[-1])[:, None] & self._powers
        return np.where(np.column_stack([low, high]), 1, -1)


class Shares(NamedTuple):
    """The digits, blinds and proofs that go with an input, or one party's share of them."""

    digits: Elements
    input_blinds: Elements
    digit_blinds: Elements
    proofs: Elements

    def __repr__(self) -> str:
        return "<secret>"


class Claim:
    """The claim that an input has so many `lanes`, whose squares add up to at most `bound`."""

    def __init__(self, lanes: int, bound: int, field: Field) -> None:
        self.lanes, self.bound, self.field = lanes, bound, field
        self.window = window_of(bound)
        self.rows = min(_root_upwards(lanes), MOST_ROWS)
        self.columns = -(-lanes // self.rows)
        self.window_digits, self.norm_digits = Digits(2 * self.window), Digits(bound)
        self.subset_digits = SUBSETS * len(self.window_digits.weights)
        self.digits = self.subset_digits + len(self.norm_digits.weights)
        self.digit_columns = -(-self.digits // DIGIT_ROWS)
        self.input_proof = 2 * (BLINDS + self.rows)
        self.proof_length = self.input_proof + DIGIT_PROOFS * (2 * BLINDS + DIGIT_ROWS)
        wires = POINTS * (self.columns + self.digit_columns)
        self.reply_length = SUBSETS + 1 + POINTS * (1 + DIGIT_PROOFS) + wires

    @cached_property
    def input_blocks(self) -> list[Segment]:
        """The first part of an upload: the lanes, and then the offset."""
        return list(blocks_of(Segment(self.lanes + 1, self.field.bits)))

    @cached_property
    def blocks(self) -> list[Segment]:
        """An upload: its first part, and then one block each for the digits and the proofs."""
        lengths = (DIGIT_ROWS * self.digit_columns, self.proof_length)
        return [*self.input_blocks, *(Segment(length, self.field.bits) for length in lengths)]

    @cached_property
    def packed_bytes(self) -> int:
        return sum(map(packed_size, self.blocks))

    def first_mask(self, key: bytes) -> NDArray[Any]:
        return self.field.draw(Keystream(key), self.lanes + 1)

    def second_mask(self, key: bytes) -> Shares:
        digits = DIGIT_ROWS * self.digit_columns
        input_blinds = digits + BLINDS * self.columns
        blinds = input_blinds + BLINDS * self.digit_columns
        mask = self.field.draw(Keystream(key), blinds + self.proof_length).astype(np.int64)
        return Shares(
            mask[:digits].reshape(DIGIT_ROWS, -1),
            mask[digits:input_blinds].reshape(BLINDS, -1),
            mask[input_blinds:blinds].reshape(BLINDS, -1),
            mask[blinds:],
        )

    def column_weights(self, second_challenge: bytes) -> Elements:
        """Return r, a row for each proof about the digits."""
        stream = Keystream(digest("column-weights", second_challenge))
        weights = self.field.draw(stream, DIGIT_PROOFS * self.digit_columns)
        return weights.astype(np.int64).reshape(DIGIT_PROOFS, -1)

    def points(self, seed: bytes, call: bytes, identity: bytes, key: bytes) -> list[int]:
        """Return one sender's points. A fourth would reveal its input, so nothing else enters."""
        stream, points = Keystream(digest("points", seed, call, identity, key)), list[int]()
        while len(points) < POINTS:
            for point in self.field.draw(stream, POINTS - len(points)).tolist():
                if point >= LEAST_POINT and point not in points:
                    points.append(point)
        return points

    def matrix(self, lanes: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
        """Return X, which holds the input's lanes by rows."""
        matrix = np.empty(self.rows * self.columns, dtype)
        matrix[: self.lanes], matrix[self.lanes :] = lanes[: self.lanes], 0
        return matrix.reshape(self.rows, self.columns)


@lru_cache(maxsize=16)  # a simulation asks once for each sender
def claim_of(lanes: int, bound: int, senders: int, noise_margin: int) -> Claim:
    return Claim(lanes, bound, field_for(bound, senders, noise_margin))


def _root_upwards(number: int) -> int:
    return math.isqrt(number - 1) + 1

"""Whole numbers as 128-bit lanes, and back. Each lane is a low word and then a high one."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from secagg.codecs.base import Lanes
from secagg.crypto.wide import WIDE_BITS

_WORD = 2.0**64
_LANE_BYTES = WIDE_BITS // 8


def from_floats(whole: NDArray[np.float64]) -> Lanes:
    """Return the lanes of floats that are whole, and below 2^128 in size."""
    size = np.abs(whole)
    high = np.floor(size * (1 / _WORD))
    lanes = np.empty(2 * len(whole), np.uint64)
    lanes[::2], lanes[1::2] = size - high * _WORD, high
    return _negated_where(whole < 0, lanes)


def to_floats(lanes: Lanes) -> NDArray[np.float64]:
    """Read lanes as signed, to the precision of a double."""
    negative = lanes[1::2].view(np.int64) < 0
    size = _negated_where(negative, lanes.copy())
    floats: NDArray[np.float64] = (size[1::2] * _WORD + size[::2]) * (
        1 - 2 * negative.view(np.int8)
    )
    return floats


def from_integers(numbers: Iterable[int]) -> Lanes:
    data = b"".join((number % 2**WIDE_BITS).to_bytes(_LANE_BYTES, "little") for number in numbers)
    return np.frombuffer(data, "<u8")


def to_integers(lanes: Lanes) -> list[int]:
    """Read lanes as unsigned."""
    return [low + (high << 64) for low, high in lanes.reshape(-1, 2).tolist()]


def _negated_where(negative: NDArray[np.bool_], lanes: Lanes) -> Lanes:
    low, high, one = lanes[::2], lanes[1::2], negative.astype(np.uint64)
    high ^= -one
    high += one & (low == 0)
    low ^= -one
    low += one
    return lanes

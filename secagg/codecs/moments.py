"""The count, mean and variance of all clients' rows together.

Sums and sums of squares are whole numbers of several hundred bits, so nothing cancels and no range
is asked for. Each travels as digits, one to a lane. The sums of plain digits would show the carries
between them, and so more than the total. A client therefore moves a large random amount from each
digit to the one below, which leaves its number as it is and drowns the carries.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from secagg._checks import whole_number
from secagg.codecs import wide
from secagg.codecs.base import Codec, Encoded, Encoding, Floats, Lanes, Segment, Setting, describe
from secagg.codecs.columns import Columns, Names
from secagg.codecs.fields import pieces_of
from secagg.crypto import entropy
from secagg.crypto.wide import WIDE_BITS
from secagg.errors import InputError

_WHOLE_BITS, _FRACTION_BITS, _ROW_BITS = 128, 192, 48
# A lane holds a digit, a loan times the base, and the sum of these over 2^30 clients.
_DIGIT_BITS, _LOAN_BYTES = 16, 10
# How many digits the count, the sum and the sum of squares have.
_DIGITS = [1, *((_ROW_BITS + k * (_WHOLE_BITS + _FRACTION_BITS)) // _DIGIT_BITS for k in (1, 2))]
_HALF_RING = 2 ** (WIDE_BITS - 1)


@dataclass(frozen=True)
class Moments:
    """What `PooledMoments` gives for one column. With too few values a figure is NaN.

    >>> Moments(count=3, mean=2.0, variance=4.0).std
    2.0
    """

    count: int
    """How many values were not missing."""
    mean: float
    variance: float
    """The sum of squared deviations, divided by the count less the codec's `ddof`."""

    @property
    def std(self) -> float:
        """The standard deviation, which is the square root of `variance`."""
        return math.sqrt(self.variance)


class PooledMoments(Codec[Any]):
    """The count, mean and variance of the rows of all clients, as if they were in one table.

    An input is one column of numbers, and the result `Moments`. With `columns`, a list of labels,
    an input is a DataFrame or a mapping of columns, whose other columns are ignored; with a number
    it is an array of rows. The result is then a dict of `Moments`. Missing values are skipped. The
    variance divides by the count less `ddof`.

    Values are read as doubles, and must be below 2^128 in size. From 2^-140 up none is rounded, and
    the results are the nearest doubles to the true ones. The server learns each column's count, sum
    and sum of squares, to their last digit, and nothing else. Those give away a column that has
    only one or two values in all.

    >>> import secagg
    >>> secagg.simulate(PooledMoments(), [[1e15 + 1, None], [1e15 + 2, 1e15 + 3], []]).value
    Moments(count=3, mean=1000000000000002.0, variance=1.0)
    >>> secagg.simulate(PooledMoments(["age"], ddof=0), [{"age": [30, 40]}] * 3).value
    {'age': Moments(count=6, mean=35.0, variance=25.0)}
    """

    def __init__(self, columns: Names = None, *, ddof: int = 1) -> None:
        self._columns = Columns(columns)
        self._ddof = whole_number("ddof", ddof, 0, 2**_ROW_BITS)
        self.description = describe("pooled moments", columns=self._columns.setting)

    def check(self, value: object) -> None:
        self._checked(value)

    def encoding(self, setting: Setting) -> Encoding[Any]:
        return _MomentsEncoding(self)

    def _checked(self, rows: object) -> list[Floats]:
        columns = self._columns.read(rows)
        if any((np.abs(column) >= 2.0**_WHOLE_BITS).any() for column in columns):
            raise InputError(f"values must be finite, and below 2^{_WHOLE_BITS} in size")
        return columns


class _MomentsEncoding(Encoding[Any]):
    def __init__(self, codec: PooledMoments) -> None:
        self._codec = codec
        self.segments = [Segment(len(codec._columns) * sum(_DIGITS), WIDE_BITS)]

    def encode(self, value: object) -> Encoded:
        return Encoded(
            wide.from_integers(_digits(number, length))
            for column in self._codec._checked(value)
            for number, length in zip(_power_sums(column), _DIGITS, strict=True)
        )

    def decode(self, sums: Sequence[Lanes], contributors: int) -> Any:
        lanes, columns = iter(wide.to_integers(sums[0])), self._codec._columns
        return columns.arranged(
            self._moments(*(_number(islice(lanes, length)) for length in _DIGITS))
            for _ in range(len(columns))
        )

    def _moments(self, rows: int, total: int, squares: int) -> Moments:
        freedom, spread = rows - self._codec._ddof, rows * squares - total**2
        mean = total / (rows << _FRACTION_BITS) if rows > 0 else math.nan
        defined = freedom > 0 and spread >= 0
        variance = spread / (rows * freedom << 2 * _FRACTION_BITS) if defined else math.nan
        return Moments(rows, mean, variance)


def _power_sums(column: Floats) -> tuple[int, int, int]:
    total = squares = 0
    for piece in pieces_of(column):
        steps = list(map(round, np.ldexp(piece, _FRACTION_BITS).tolist()))
        total += sum(steps)
        squares += sum(step * step for step in steps)
    return len(column), total, squares


def _digits(number: int, length: int) -> Iterator[int]:
    """Yield a number's digits with their loans. The last takes whatever is left, and the sign."""
    for _ in range(length - 1):
        loan = int.from_bytes(entropy.random_bytes(_LOAN_BYTES))
        number, digit = divmod(number, 2**_DIGIT_BITS)
        number -= loan
        yield digit + (loan << _DIGIT_BITS)
    yield number


def _number(lanes: Iterator[int]) -> int:
    signed = ((lane ^ _HALF_RING) - _HALF_RING for lane in lanes)
    return sum(digit << _DIGIT_BITS * place for place, digit in enumerate(signed))

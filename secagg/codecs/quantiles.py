"""Quantiles of all clients' rows together, from a histogram over a stated range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg._checks import is_number, whole_number
from secagg.codecs.base import Codec, Encoded, Encoding, Floats, Lanes, Setting, describe
from secagg.codecs.columns import Columns, Names
from secagg.codecs.histogram import Histogram
from secagg.errors import UsageError

_MAX_BINS, _MAX_VALUES = 2**24, 2**32


@dataclass(frozen=True, eq=False)
class Distribution:
    """What `PooledQuantiles` gives for one column: a histogram of all clients' values.

    >>> ages = Distribution(np.array([0, 10, 20]), np.array([1, 3]), below=0, above=1)
    >>> ages.count, ages.quantile(0.5), ages.error, ages.quantile(1)
    (5, 15.0, 5.0, inf)
    """

    edges: Floats
    """The bins' edges. Bin i runs from `edges[i]` to `edges[i + 1]`."""
    counts: NDArray[np.int64]
    """How many values lie in each bin."""
    below: int
    """How many values lie below the first edge."""
    above: int
    """How many values lie above the last edge."""

    @property
    def count(self) -> int:
        """How many values were not missing, those outside the range included."""
        return self.below + int(self.counts.sum()) + self.above

    @property
    def error(self) -> float:
        """Half a bin: the most that a finite `quantile` is off, apart from float rounding."""
        return float(np.diff(self.edges).max() / 2)

    def quantile(self, q: float) -> float:
        """Estimate `numpy.quantile` of the pooled values, for `q` from 0 to 1.

        It is -inf or inf if it depends on a value below or above the range, and NaN if it depends
        on both or there are no values.
        """
        if not (is_number(q) and 0 <= q <= 1):
            raise UsageError("a quantile is a number from 0 to 1")
        if not self.count:
            return math.nan
        rank = float(q) * (self.count - 1)
        ends = np.cumsum(np.r_[self.below, self.counts, self.above])
        middles = np.r_[-np.inf, self.edges[:-1] + np.diff(self.edges) / 2, np.inf]
        places = np.searchsorted(ends, [math.floor(rank), math.ceil(rank)], side="right")
        lower, upper = map(float, middles[places])
        return lower if lower == upper else lower * (1 - rank % 1) + upper * (rank % 1)


class PooledQuantiles(Codec[Any]):
    """The distribution of the rows of all clients, in `bins` equal bins from `low` to `high`.

    Inputs and `columns` are as for `PooledMoments`, and all columns have the one range. The result
    is a `Distribution`, or a dict of them, whose quantiles are right to half a bin. Missing values
    are skipped. Values outside the range are counted, so they keep their place in the order.

    The server learns the whole pooled histogram, not only some quantiles: the count in each bin,
    below the range and above it. Fine bins thus show single values, though not whose they are.

    >>> import secagg
    >>> ages = secagg.simulate(PooledQuantiles(0, 100, bins=100), [[31, 250], [47.2], [None]]).value
    >>> ages.quantile(0.5), ages.error, ages.above
    (47.5, 0.5, 1)
    """

    def __init__(self, low: float, high: float, columns: Names = None, *, bins: int = 1000) -> None:
        bins = whole_number("bins", bins, 1, _MAX_BINS)
        if not (is_number(low) and is_number(high) and 0 < float(high) - float(low) < math.inf):
            raise UsageError("low and high must be finite numbers, and low the smaller")
        # Adding zero makes -0.0 and 0.0 one setting.
        low, high = float(low) + 0.0, float(high) + 0.0
        self._edges = np.linspace(low, high, bins + 1)
        if not (np.diff(self._edges) > 0).all():
            raise UsageError("the range is too narrow for so many bins")
        self._columns = Columns(columns)
        self._slots = bins + 2
        self._histogram = Histogram(len(self._columns) * self._slots, _MAX_VALUES)
        self.description = describe(
            "pooled quantiles", low=low, high=high, bins=bins, columns=self._columns.setting
        )

    def check(self, value: object) -> None:
        self._histogram.check(self._counts(value))

    def encoding(self, setting: Setting) -> Encoding[Any]:
        return _QuantilesEncoding(self, self._histogram.encoding(setting))

    def _counts(self, rows: object) -> dict[int, int]:
        found: dict[int, int] = {}
        for place, column in enumerate(self._columns.read(rows)):
            # The last bin holds its upper edge too.
            slots = np.searchsorted(self._edges, column, side="right") - (column == self._edges[-1])
            filled, counts = np.unique(slots + place * self._slots, return_counts=True)
            found.update(zip(filled.tolist(), counts.tolist(), strict=True))
        return found


class _QuantilesEncoding(Encoding[Any]):
    def __init__(self, codec: PooledQuantiles, histogram: Encoding[dict[int, int]]) -> None:
        self._codec = codec
        self._histogram = histogram
        self.segments = histogram.segments

    def encode(self, value: object) -> Encoded:
        return self._histogram.encode(self._codec._counts(value))

    def decode(self, sums: Sequence[Lanes], contributors: int) -> Any:
        codec, found = self._codec, self._histogram.decode(sums, contributors)
        table = np.zeros((len(codec._columns), codec._slots), np.int64)
        table.put(list(found), list(found.values()))
        return codec._columns.arranged(
            Distribution(codec._edges.copy(), row[1:-1], int(row[0]), int(row[-1])) for row in table
        )

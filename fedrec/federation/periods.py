"""Budget periods. What a reader does in one is used, and paid for, in that period and no other."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import DAY, Events, Impressions, Indices, Ragged


@dataclass(frozen=True)
class Period:
    """A span of time in seconds since 1970.

    One with no start holds all earlier reading, and all reading that has no time.
    """

    number: int = 0
    start: float = -math.inf
    end: float = math.inf

    def holds(self, times: Indices) -> NDArray[np.bool_]:
        return (self.start <= times) & (times < self.end)

    def share_by(self, time: int) -> float:
        """Returns how much of the period will have passed when the day of this time ends."""
        if self.start == -math.inf:
            return 1.0
        return min(1.0, (end_of(time, DAY) - self.start) / (self.end - self.start))


@dataclass(frozen=True)
class Calendar:
    """Periods of `length` seconds, of which the first ends at `opening`. With 0 there is one."""

    length: int
    opening: int = 0
    reaches_back: bool = False  # whether the first period has no start

    def at(self, time: float) -> Period:
        if not self.length:
            return Period()
        first = self.reaches_back and time < self.opening
        shift = -self.opening % self.length
        number = int(max(0, self.opening - 1 if first else time) + shift) // self.length
        end = (number + 1) * self.length - shift
        return Period(number, -math.inf if first else max(0, end - self.length), end)


def end_of(time: float, length: int) -> int:
    """Returns the first multiple of `length` after this time."""
    return (max(0, int(time)) // length + 1) * length


def rows_in(period: Period, rows: Impressions, events: Events) -> Impressions:
    """Returns the period's rows, each with the period's earlier clicks as its only history."""
    rows = rows.take(np.flatnonzero(period.holds(rows.time)))
    clicks = events.take(period.holds(events.time) & ~events.viewed)
    clicks = clicks.take(np.argsort(clicks.reader, kind="stable"))
    keys = (clicks.reader.astype(np.int64) << 34) + clicks.time
    own = rows.reader.astype(np.int64) << 34
    history = Ragged(clicks.article, *np.searchsorted(keys, [own, own + rows.time]))
    return replace(rows, history=history)

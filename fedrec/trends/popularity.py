"""Turns noised tallies into `Trends` whose `rate` says how popular each article is now.

All of it is worked out from noised sums and public facts, and so costs no privacy.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import PADDING, Floats, Indices
from fedrec.recipes.sections import TrendSettings
from fedrec.trends.building import PeriodCounts
from fedrec.trends.ranking import freshness
from fedrec.trends.table import BEGINNING, Trends, keys_of
from fedrec.trends.tally import Tally

_HALF_LIVES = np.array([0.25, 4, 32]) * 3600
# The weight of each half-life, for a small readership and a large one. Few readers must be
# watched for long, while many show within minutes what is read.
_READERS = 10_000, 300_000
_WEIGHTS = np.array([[0.75, 1.0, 0.75], [1.0, 0.3, 0.0]])
_KEPT_POOLS = 3  # a board holds this many times `pool` articles, and the rest count as unread


def weights_for(enrolled: int) -> NDArray[np.float64]:
    large = np.interp(np.log(enrolled), np.log(_READERS), [0, 1])
    return np.asarray(np.array([1 - large, large]) @ _WEIGHTS)


def evidence(deviations: NDArray[np.floating]) -> NDArray[np.floating]:
    """Score a count, so that it is nearly flat within the noise and logarithmic well above it."""
    return np.asarray(np.log1p(np.logaddexp(0, deviations - 1)))


@dataclass
class FadedSums:
    """All noised counts so far, by half-life and article, and the variance of their noise."""

    sums: Floats = field(default_factory=lambda: np.zeros((len(_HALF_LIVES), 0), np.float32))
    variances: NDArray[np.float64] = field(default_factory=lambda: np.zeros(len(_HALF_LIVES)))

    def add(self, counted: PeriodCounts, seconds: int, articles: int) -> None:
        """Adds the period that ends so many seconds after the last. The catalogue may grow."""
        fading = 0.5 ** (seconds / _HALF_LIVES)
        if more := articles - self.sums.shape[1]:
            self.sums = np.pad(self.sums, [(0, 0), (0, more)])
        self.sums *= fading[:, None].astype(np.float32)
        for faded in self.sums:
            faded[counted.articles] += counted.counts[0]
        self.variances = self.variances * fading**2 + counted.variance

    def board(
        self, listed: Indices, published: Indices, now: int, enrolled: int, pool: int
    ) -> tuple[Indices, NDArray[np.float64]]:
        """The listed articles that a board keeps, the best first, and how popular each is."""
        units = np.sqrt(np.maximum(self.variances, 1), dtype=np.float32)[:, None]
        deviations = np.divide(self.sums.take(listed, 1), units, dtype=np.float32)
        above = evidence(deviations) - evidence(np.zeros(1, np.float32))
        rates = weights_for(enrolled) @ above
        best = _best(rates + freshness(published[listed], now), pool)
        return listed[best], rates[best]


def build_popularity(
    periods: Indices,
    length: int,
    tally: Callable[[int, Indices], PeriodCounts],
    published: Indices,
    settings: TrendSettings,
    enrolled: int,
) -> Trends:
    """Build a board for each of `periods`, calling `tally` as `build_trends` does.

    A board's `clicks` are those of the last hours, where a reader's first click counts as one.
    """
    faded, unit = FadedSums(), Tally.of(enrolled, settings).whole_click
    starts = np.append(BEGINNING, (periods.astype(np.int64) + 1) * length)
    trending = np.full((len(starts), settings.popular + settings.fresh), PADDING, np.int32)
    pool = np.full((len(starts), settings.pool + settings.fresh), PADDING, np.int32)
    elapsed, entries = np.diff(periods, prepend=periods[0]) * length, []
    for board, period in enumerate(periods.tolist(), 1):
        counted = tally(period, np.zeros(0, np.int64))
        faded.add(counted, elapsed[board - 1], len(published))
        best, rates = faded.board(
            counted.articles, published, starts[board], enrolled, settings.pool
        )
        for lists in trending, pool:
            top = best[: lists.shape[1]]
            lists[board, : len(top)] = top
        order = np.argsort(best)
        clicks = np.maximum(faded.sums[1, best[order]], 0) / unit
        entries.append((keys_of(board, best[order]), clicks, rates[order]))
    keys, clicks, rates = map(np.concatenate, zip(*entries, strict=True))
    unused, no_pairs = np.zeros(len(keys), np.float32), np.zeros((len(starts), 0, 0), np.float32)
    values = clicks.astype(np.float32), rates.astype(np.float32), unused, unused
    return Trends(starts, trending, pool, keys, *values, no_pairs)


def _best(scores: NDArray[np.float64], pool: int) -> Indices:
    """The places of the scores that a board keeps, the highest first."""
    count = _KEPT_POOLS * pool
    best = (
        np.argpartition(-scores, count)[:count] if len(scores) > count else np.arange(len(scores))
    )
    return best[np.argsort(-scores[best], kind="stable")]

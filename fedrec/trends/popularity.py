"""Turns noised tallies into `Trends` whose `rate` says how popular each article is now.

All of it is worked out from noised sums and public facts, and so costs no privacy.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import PADDING, Indices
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


def evidence(deviations: NDArray[np.float32]) -> NDArray[np.float32]:
    """Nearly flat within the noise, and the log of a count that is well above it."""
    return np.asarray(np.log1p(np.logaddexp(0, deviations - 1)))


def build_popularity(
    periods: Indices,
    length: int,
    tally: Callable[[int, Indices], PeriodCounts],
    published: Indices,
    settings: TrendSettings,
    enrolled: int,
) -> Trends:
    """As `build_trends`. A board's `clicks` are those of the last hours, in first clicks."""
    weights, unit = weights_for(enrolled), Tally.of(enrolled, settings).whole_click
    sums, variances = np.zeros((len(_HALF_LIVES), len(published)), np.float32), np.zeros(3)
    of_no_clicks = evidence(np.zeros(1, np.float32))
    starts = np.append(BEGINNING, (periods.astype(np.int64) + 1) * length)
    trending = np.full((len(starts), settings.popular + settings.fresh), PADDING, np.int32)
    pool = np.full((len(starts), settings.pool + settings.fresh), PADDING, np.int32)
    elapsed, entries = np.diff(periods, prepend=periods[0]) * length, []
    for board, period in enumerate(periods.tolist(), 1):
        counted = tally(period, np.zeros(0, np.int64))
        listed, fading = counted.articles, 0.5 ** (elapsed[board - 1] / _HALF_LIVES)
        sums *= fading[:, None].astype(np.float32)
        for faded in sums:
            faded[listed] += counted.counts[0]
        variances = variances * fading**2 + counted.variance
        units = np.sqrt(np.maximum(variances, 1), dtype=np.float32)[:, None]
        rates = weights @ (evidence(sums.take(listed, 1) / units) - of_no_clicks)
        best = _best(rates + freshness(published[listed], starts[board]), settings.pool)
        for lists in trending, pool:
            top = listed[best[: lists.shape[1]]]
            lists[board, : len(top)] = top
        kept = best[np.argsort(listed[best])]
        clicks = np.maximum(sums[1, listed[kept]], 0) / unit
        entries.append((keys_of(board, listed[kept]), clicks, rates[kept]))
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

"""Turns each period's counts into `Trends`, through a window and two counts that fade."""

import heapq
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import NO_TIME, PADDING, Dataset, Floats, Indices
from fedrec.errors import DataError
from fedrec.recipes.sections import TrendSettings
from fedrec.trends.pairs import PAIRED, Pairs, pair_slots, previous_clicks
from fedrec.trends.table import BEGINNING, Trends, keys_of

# An unseen article counts as one click in this many views.
_PRIOR_VIEWS = 25
_FAINT = 3  # a count of this many deviations of the noise is worth keeping
CERTAIN = 6  # noise all but never gives a count of this many
# Noise hides the first clicks on an article, so this many of the newest join a noisy pool.
_NEWEST = 20
# The half-lives of the recent count and the lasting one, as multiples of the window.
_HALF_LIVES = np.array([1 / 3, 3])


@dataclass(frozen=True)
class PeriodCounts:
    """One period's counts for some articles. Noise can make them negative."""

    articles: Indices
    counts: Indices  # [clicks] or [clicks, views], by article
    pairs: Indices  # by `pair_slots`
    variance: float = 0.0  # of each count's noise


def time_span(data: Dataset) -> tuple[int, int]:
    """The times of the first click or view and the last."""
    splits = data.train, data.validation, data.test
    times = np.concatenate([s.time for s in splits]) if data.log is None else data.log.time
    if not data.timed or times.min() < 0:
        raise DataError("this recipe needs trends, and so a time, from 1970 on, for every click")
    return int(times.min()), int(times.max())


def exact_trends(
    data: Dataset, settings: TrendSettings, build: Callable[..., Trends] | None = None
) -> Trends:
    """Build trends from everyone's pooled clicks, and so with no privacy.

    An article is listed only once it has been counted, whenever it was published: a catalogue that
    was made from the log has it only because someone will click it.
    """
    time_span(data)
    events, length = data.events(), settings.trend_period
    appeared = np.array(data.articles.published, np.int64)
    met, first = np.unique(events.article, return_index=True)
    dated = (appeared[met] != NO_TIME) & (appeared[met] < events.time[first])
    appeared[met[~dated]] = events.time[first[~dated]]
    previous = previous_clicks(events)

    def tally(period: int, paired: Indices) -> PeriodCounts:
        rows = slice(*np.searchsorted(events.time, [period * length, (period + 1) * length]))
        articles, places = np.unique(events.article[rows], return_inverse=True)
        counts = np.zeros((1 + data.has_views, len(articles)), np.int64)
        np.add.at(counts, (events.viewed[rows].astype(np.intp), places), 1)
        pairs = pair_slots(paired, previous[rows], events.article[rows])
        return PeriodCounts(
            articles, counts, np.bincount(pairs[pairs != PADDING], minlength=len(paired) ** 2)
        )

    periods = np.unique(events.time // length)
    undated = np.full(len(appeared), NO_TIME)
    build = build or build_trends
    return build(periods, length, tally, undated, settings, data.train.next_click, appeared)


def build_trends(
    periods: Indices,
    length: int,
    tally: Callable[[int, Indices], PeriodCounts],
    published: Indices,
    settings: TrendSettings,
    next_click: bool,
    appeared: Indices | None = None,
) -> Trends:
    """Build a board for each moment at which the counts in the window or the newest change.

    `tally` is called once for each of `periods`, in order, with the articles to count pairs of.
    Period p starts at p * `length`. An article with no `published` time can be fresh after the
    first period that certainly counted it, and is as old as `appeared` says, or else as that
    period's end. `next_click` adds the pairs, and keeps no counts outside the pool.
    """
    span = settings.periods_in_window(length)
    window = _Window(len(published), PAIRED if next_click else 0)
    arrivals = _Arrivals(published, appeared, max(settings.fresh, _NEWEST))
    counted = set(periods.tolist())
    releases = np.clip(published[published != NO_TIME] // length + 1, periods[0], periods[-1] + 1)
    changes = np.unique(np.concatenate([periods + 1, periods + 1 + span, releases]))
    boards = [_board(0, window, np.zeros(0, np.int64), settings, next_click)]
    fading = 0.5 ** (np.diff(changes, prepend=changes[0])[:, None] / (span * _HALF_LIVES))
    for number, period in enumerate(changes.tolist(), 1):
        window.fade(fading[number - 1])
        window.forget_before(period - span)
        if period - 1 in counted:
            window.add(period - 1, tally(period - 1, window.pairs.listed))
            arrivals.notice(window, period * length - 1)
        boards.append(
            _board(number, window, arrivals.newest(period * length), settings, next_click)
        )
    trending, pool, lifts, *entries = zip(*boards, strict=True)
    keys, clicks, rate, recent, lasting = map(np.concatenate, entries)
    starts = np.append(BEGINNING, changes.astype(np.int64) * length)
    lists = np.stack(trending), np.stack(pool)
    return Trends(starts, *lists, keys, clicks, rate, recent, lasting, np.stack(lifts))


class _Window:
    """The counts of the periods in the window, and fading totals of all periods so far."""

    def __init__(self, articles: int, paired: int) -> None:
        self.pairs = Pairs(paired)
        self._faded = np.zeros((len(_HALF_LIVES), articles))
        self._faded_variances = np.zeros(len(_HALF_LIVES))
        self._live: deque[tuple[int, PeriodCounts]] = deque()
        self._counts = np.zeros((2, articles), np.int64)
        self._kinds = 1

    @property
    def deviation(self) -> float:
        return float(np.sqrt(sum(tally.variance for _, tally in self._live)))

    def add(self, period: int, tally: PeriodCounts) -> None:
        self._live.append((period, tally))
        self._kinds = len(tally.counts)
        self._count(tally, 1)
        for faded in self._faded:
            faded[tally.articles] += tally.counts[0]
        self._faded_variances += tally.variance
        self.pairs.add(tally.pairs, tally.variance)

    def fade(self, factors: NDArray[np.float64]) -> None:
        self._faded *= factors[:, None]
        self._faded_variances *= factors**2
        self.pairs.fade(factors[-1])

    def forget_before(self, period: int) -> None:
        while self._live and self._live[0][0] < period:
            self._count(self._live.popleft()[1], -1)

    def faded(self, articles: Indices) -> NDArray[np.float64]:
        """The recent and the lasting clicks, in deviations of their noise or at least in ones."""
        units = np.maximum(np.sqrt(self._faded_variances), 1)
        return np.asarray(np.maximum(self._faded[:, articles], 0) / units[:, None])

    def standing_out(self) -> Indices:
        """The articles whose lasting count is above most of the noise."""
        return np.flatnonzero(self._faded[-1] > np.sqrt(self._faded_variances[-1]))

    def _count(self, tally: PeriodCounts, sign: int) -> None:
        for own, counts in zip(self._counts, tally.counts, strict=False):
            own[tally.articles] += sign * counts

    def above(self, deviations: float) -> Indices:
        return np.flatnonzero(
            (self._counts[: self._kinds] > int(deviations * self.deviation)).any(0)
        )

    def counts(self, articles: Indices) -> NDArray[np.float64]:
        """Clamp the window's sums at zero. To clamp each period would let its noise add up."""
        return np.maximum(self._counts[: self._kinds, articles], 0).astype(np.float64)


class _Arrivals:
    """Finds the newest articles. One with no date arrives when a count first shows it."""

    def __init__(self, published: Indices, appeared: Indices | None, count: int) -> None:
        self._appeared = appeared
        self._count = count
        self._unknown = published == NO_TIME
        known = np.flatnonzero(~self._unknown)
        self._known = known[np.argsort(published[known], kind="stable")]
        self._times = published[self._known]
        self._noticed: list[tuple[int, int]] = []

    def notice(self, window: _Window, time: int) -> None:
        found = window.above(CERTAIN)
        found = found[self._unknown[found]]
        self._unknown[found] = False
        times = np.full(len(found), time) if self._appeared is None else self._appeared[found]
        arrived = zip(times.tolist(), found.tolist(), strict=True)
        self._noticed = heapq.nlargest(self._count, [*self._noticed, *arrived])

    def newest(self, before: int) -> Indices:
        end = int(np.searchsorted(self._times, before))
        last = slice(max(0, end - self._count), end)
        known = zip(self._times[last].tolist(), self._known[last].tolist(), strict=True)
        both = heapq.nlargest(self._count, [*known, *self._noticed])
        return np.array([article for _, article in both], np.int64)


def _board(
    number: int, window: _Window, newest: Indices, settings: TrendSettings, next_click: bool
) -> tuple[Indices, Indices, Floats, Indices, Floats, Floats, Floats, Floats]:
    size, fresh = max(settings.pool, settings.popular), newest[: settings.fresh]
    if window.deviation and next_click:
        # A short window shows too few articles above the noise to fill a pool.
        active = window.standing_out()
        top = _most(active, window.faded(active)[-1], size)
        # Further down, the order is that of the noise, which would fill the pool with old news.
        recent = top[: max(int((window.faded(top)[-1] > _FAINT).sum()), settings.popular)]
        recent = np.append(recent, newest[~np.isin(newest, recent)])
    else:
        active = window.above(0)
        recent = top = _most(active, window.counts(active)[0], size)
    pool = _listing(recent, settings.pool, fresh, settings.fresh)
    window.pairs.relist(pool[: len(window.pairs.listed)])
    kept = np.unique(pool[pool != PADDING])
    if not next_click:
        kept = np.union1d(kept, window.above(_FAINT))
    counts, faded = window.counts(kept), np.log1p(window.faded(kept)).astype(np.float32)
    return (
        _listing(top, settings.popular, fresh, settings.fresh),
        pool,
        window.pairs.lifts().astype(np.float32),
        keys_of(number, kept),
        counts[0].astype(np.float32),
        _log_rate(counts, window.deviation).astype(np.float32),
        faded[0],
        faded[1],
    )


def _most(articles: Indices, clicks: NDArray[np.float64], count: int) -> Indices:
    """Return the most clicked of the articles that have a click. The earlier one wins a tie."""
    least = np.partition(clicks, -count)[-count] if len(clicks) > count else 0
    kept = np.flatnonzero(clicks >= max(least, 1))
    return articles[kept[np.argsort(-clicks[kept], kind="stable")[:count]]]


def _listing(top: Indices, popular: int, newest: Indices, fresh: int) -> Indices:
    """Fill `popular` places from `top`, and then `fresh` places with the newest not among them."""
    top = top[:popular]
    listed = np.full(popular + fresh, PADDING, np.int32)
    listed[: len(top)] = top
    listed[popular : popular + len(newest)] = np.where(np.isin(newest, top), PADDING, newest)
    return listed


def _log_rate(counts: NDArray[np.float64], deviation: float) -> NDArray[np.float64]:
    """Without noise, the log of (clicks + 1) / (views + 25), plus log 25. With no views, of clicks.

    Noise draws the rate towards the prior, as the best linear estimate does for a rate whose
    deviation between articles equals the prior itself. So counts that are all noise do little harm.
    """
    if len(counts) == 1:
        return np.asarray(np.log1p(counts[0] / (1 + _FAINT * deviation)))
    clicks, views = counts
    prior = _PRIOR_VIEWS + (_PRIOR_VIEWS * deviation) ** 2 / np.maximum(views, 1)
    return np.asarray(np.log((_PRIOR_VIEWS * clicks + prior) / (views + prior)))

"""The terms of trend reports: who sums with whom, what a report holds, its noise and its price."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrec.data.dataset import DAY, NO_TIME, PADDING, Articles, Dataset, Events, Indices
from fedrec.errors import DataError
from fedrec.federation.directory import Directory
from fedrec.federation.levels import level_of
from fedrec.federation.spending import Account
from fedrec.recipes import Recipe
from fedrec.trends.building import PeriodCounts, time_span
from fedrec.trends.pairs import PAIRED
from fedrec.trends.tally import SQUARES, Tally
from secagg import Refusal, codecs

_MOST_PERIODS = 60_000
_WARM_UP = 14 * DAY  # over ten times the longest half-life of the default's counts
_LAST_STRAYS = 0.01  # of the clicks, the latest, whose times may be wrong
_MOST_EARLY = 0.1
# One count costs at most (1 + this / variance) times what it would under Gaussian noise.
_SKELLAM_EXCESS = 2.25


@dataclass(frozen=True)
class ReportTerms:
    """What every device's trend reports hold and cost. Period p starts at p * `report_period`.

    A report has a slot for each listed article's clicks. With `views` it then has one for each
    article's views, and with `pairs` one for each pair of articles.
    """

    recipe: Recipe
    groups: Directory
    articles: Articles
    views: bool
    periods: range
    trains: bool  # whether the model has weights, and so training needs some of the budget
    pairs: bool

    def __post_init__(self) -> None:
        if self.tally:  # which is of clicks alone
            object.__setattr__(self, "views", False)
            object.__setattr__(self, "pairs", False)

    @cached_property
    def tally(self) -> Tally | None:
        """How a click is spread over reports, or None where each event is sent once, as a 1."""
        if not self.recipe.model.ranks_by_counts:
            return None
        return Tally.of(self.enrolled, self.recipe.trends)

    @property
    def enrolled(self) -> int:
        """How many readers are enrolled. The server must not use how many of them read."""
        return len(self.groups.readers)

    @property
    def squares(self) -> int:
        """The most that the squares of all of a reader's amounts add up to in a budget period."""
        return SQUARES if self.tally else self.recipe.privacy.trend_total

    @cached_property
    def published(self) -> Indices:
        return np.array(self.articles.published, np.int64)

    @property
    def share(self) -> float:
        """The share of the budget that reports cost, at a level that has one."""
        return self.recipe.privacy.trend_share if self.trains else 1.0

    @cached_property
    def prepaid(self) -> float:
        """The rho that a device pays once, for all its reports of a budget period."""
        part = level_of(self.recipe).part(self.share)
        return part.rho if part else math.inf

    @cached_property
    def noise(self) -> codecs.Skellam | None:
        """Each party's noise, which is just enough for `prepaid` to buy `squares`.

        Slots hold whole numbers and have independent noise, so a report's Renyi divergence is at
        most the sum of its squares times `price` (Agarwal, Kairouz and Liu 2021, Theorem 3.5, where
        the sum of the amounts is no more than that of their squares).
        These add up for each reader, however the server chooses periods and slots
        (the individual filter of Feldman and Zrnic 2021).
        """
        if self.prepaid == math.inf:
            return None
        variance = self.squares / (2 * self.prepaid)
        return codecs.Skellam(math.sqrt(variance + _SKELLAM_EXCESS))

    @cached_property
    def price(self) -> float:
        """The rho of an amount of 1, raised where `prepaid` would buy more than `squares`."""
        least = self.prepaid / (self.squares + 0.5)
        return max(least, codecs.Histogram(1, 1, noise=self.noise).cost)

    def pay(self, account: Account, period: int) -> None:
        """Raises `Refusal`, or pays for a noised report. It costs the same whatever was read."""
        self.prepay(account)
        account.pay(self._name(period), 0)  # a repeat would only waste squares

    def prepay(self, account: Account) -> None:
        """The first report pays for all, so whether a device trains does not show what it read."""
        account.budget.charge(b"trends", self.prepaid)

    def squares_left(self, account: Account) -> int:
        used = account.used_by_reports.spent
        return max(0, int((self.prepaid - used) / self.price))

    def use(self, account: Account, period: int, squares: int) -> bool:
        """Enters a report's squares on disk. False means that it is a repeat and must be empty."""
        return account.used_by_reports.record(self._name(period).encode(), squares * self.price)

    def _name(self, period: int) -> str:
        return f"report from {period * self.recipe.trends.report_period}"

    def end_of(self, period: int) -> int:
        """The last second of a period."""
        return (period + 1) * self.recipe.trends.report_period - 1

    def check_period(self, period: int) -> None:
        if period not in self.periods or not self.article_slots(period):
            raise Refusal(f"there is nothing to report for period {period}")

    def codec(self, period: int) -> codecs.Histogram:
        slots = self.slots(period)
        if tally := self.tally:
            bound, most = tally.largest_report, tally.largest
            return codecs.Histogram(slots, bound, per_item=most, noise=self.noise)
        bound = self.recipe.privacy.trend_total if self.noise else slots
        return codecs.Histogram(slots, bound, per_item=1, noise=self.noise)

    def variance(self, draws: float) -> float:
        """The variance of each count in a sum that holds `draws` times the least noise."""
        return self.noise.std**2 * draws if self.noise else 0.0

    def listed(self, period: int) -> Indices:
        """The articles that have slots: all undated ones, then the `trend_articles` newest."""
        first, end = self._span(period)
        return np.concatenate([self._order[: self._undated], self._order[first:end]])

    @property
    def paired(self) -> int:
        """How many articles a task lists, for their pairs."""
        return PAIRED * self.pairs

    def article_slots(self, period: int) -> int:
        first, end = self._span(period)
        return int(self._undated + end - first) * (1 + self.views)

    def slots(self, period: int) -> int:
        return self.article_slots(period) + self.paired**2

    def counted(self, period: int, counts: Indices, variance: float) -> PeriodCounts:
        own, pairs = np.split(counts, [self.article_slots(period)])
        return PeriodCounts(self.listed(period), own.reshape(1 + self.views, -1), pairs, variance)

    def slots_of(self, events: Events, period: int) -> Indices:
        """Each event's slot in that period's report, or PADDING if its article has none."""
        first, end = self._span(period)
        place = self._place[events.article]
        dated = place >= self._undated
        slots = (
            place - dated * (first - self._undated) + events.viewed * (self._undated + end - first)
        )
        return np.where(~dated | ((first <= place) & (place < end)), slots, PADDING)

    @cached_property
    def _order(self) -> Indices:
        return np.lexsort((self.published, self.published != NO_TIME))

    @cached_property
    def _place(self) -> Indices:
        return np.argsort(self._order)

    @cached_property
    def _undated(self) -> int:
        return int((self.published == NO_TIME).sum())

    @cached_property
    def _times(self) -> Indices:
        return self.published[self._order[self._undated :]]

    def _span(self, period: int) -> tuple[int, int]:
        end = int(np.searchsorted(self._times, (period + 1) * self.recipe.trends.report_period))
        return self._undated + max(0, end - self.recipe.privacy.trend_articles), self._undated + end


def periods_of(data: Dataset, recipe: Recipe, since: float) -> range:
    """The periods that trends need, for training on the reading `since` a time and for later use.

    No period between the first and the last is skipped, since that would show that it was quiet.
    """
    (first, last), settings = time_span(data), recipe.trends
    if data.log is not None:
        lead = settings.trend_window + _WARM_UP
        # A stray time in the future must not move the start past all the real clicks. Only then
        # may this exact figure decide the start, which a run passes on.
        usual_end = data.log.time[int((1 - _LAST_STRAYS) * (len(data.log) - 1))]
        first = int(max(first, (usual_end if usual_end < since - lead else since) - lead))
    periods = range(first // settings.report_period, last // settings.report_period + 1)
    if len(periods) > _MOST_PERIODS:
        raise DataError(
            f"the clicks run from {np.datetime64(first, 's')} to {np.datetime64(last, 's')}, which "
            f"is {len(periods):,} reporting periods, and the limit is {_MOST_PERIODS:,}; remove "
            "any stray times, or raise report_period"
        )
    return periods


def check_publication_times(data: Dataset, recipe: Recipe) -> None:
    early, clicks = data.early_clicks(recipe.trends.report_period)
    if early > _MOST_EARLY * clicks:
        raise DataError(
            f"{early:,} of {clicks:,} clicks come before their article's publication, and a report "
            "has slots only for published articles; check that the publication times are on the "
            "clicks' clock and are not those of updates, or leave them out"
        )

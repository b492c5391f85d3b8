"""The simulated devices."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

import secagg
from fedrec.data.dataset import DAY, Dataset, Events, Floats, Impressions, Indices, Ragged
from fedrec.federation.holdings import Device, DeviceState
from fedrec.federation.levels import level_of
from fedrec.federation.periods import Calendar, Period, end_of, rows_in
from fedrec.federation.report_terms import ReportTerms, periods_of
from fedrec.federation.spending import Account, open_budgets, open_calendar
from fedrec.federation.tasks import ReportTask, Task
from fedrec.federation.terms import FederationTerms
from fedrec.model import build_user_encoder
from fedrec.model.batches import category_numbers, needs_trends
from fedrec.recipes import Recipe
from fedrec.recipes.streams import Stream

PHASES = ("keys", "shares", "input", "confirm", "unmask")
_ROUNDING = 1e-6  # keeps the last round of a period within the budget
_HOUR = 3600


def first_calendar(data: Dataset, length: int) -> Calendar:
    """Returns a calendar whose first period ends with this data, so the run has a whole budget.

    Histories that come with impressions have no times, so there that period holds all of the past.
    """
    step = min(DAY, length or DAY)
    calendar = Calendar(length, end_of(data.last_time, step), reaches_back=data.log is None)
    if data.log is None or calendar.at(data.last_time).holds(data.log.time).all():
        return calendar
    return replace(calendar, opening=end_of(data.train.time.max(initial=0), step))


class Fleet:
    """The simulated devices, each made when it is first asked for.

    `folder` keeps their spending, which is otherwise in memory, and its calendar. Their clock
    stands at the data's last click, and they train on the period of the last click to train on.
    """

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        folder: Path | None = None,
        calendar: Calendar | None = None,
    ) -> None:
        settings = recipe.privacy
        self.budgets = open_budgets(folder, settings.epsilon, settings.delta, data.readers)
        self.now = data.last_time
        self.calendar = calendar or open_calendar(
            self.budgets, first_calendar(data, settings.budget_period)
        )
        self.period = self.calendar.at(data.train.time.max(initial=0))
        level = level_of(recipe)
        self._data = data
        self._identities: dict[int, secagg.Identity] = {}
        self.states: dict[int, DeviceState] = {}
        self.user = build_user_encoder(recipe).train()
        directory = level.directory(np.unique(data.train.reader), self._public)
        next_click, reporting = data.train.next_click, None
        if needs_trends(self.user, next_click, recipe.model):
            # Readers who only appear later report too, from the start.
            reporting = ReportTerms(
                recipe,
                level.report_groups(np.arange(len(data.readers)), self._public),
                data.articles,
                data.has_views,
                periods_of(data, recipe, self.period.start),
                trains=level.trains(self.user),
                pairs=next_click,
            )
        self.terms = FederationTerms(
            recipe,
            directory,
            len(data.articles),
            self.user,
            next_click=next_click,
            categories=category_numbers(data.articles) if self.user.signal == "category" else None,
            reporting=reporting,
        )

    @property
    def reporting(self) -> ReportTerms:
        return self.terms.reports

    @cached_property
    def events(self) -> Events:
        return self._data.events()

    def identity(self, reader: int) -> secagg.Identity:
        if reader not in self._identities:
            self._identities[reader] = secagg.Identity.generate()
        return self._identities[reader]

    def device(self, reader: int, time: int | None = None) -> Device:
        """Returns a device with the reading and account of that time's period, or training's."""
        period = self.period_at(time)
        return Device(reader, _Holdings(self, reader, period), self.account(reader, time))

    def account(self, reader: int, time: int | None = None) -> Account:
        return Account(self.budgets, self._data.readers[reader], self.period_at(time).number)

    def budgets_at(self, time: int | None = None) -> list[secagg.Budget]:
        """Returns the budgets of an even sample of at most 1,000 of the readers who train."""
        readers = self.terms.directory.readers
        return [self.account(r, time).budget for r in readers[:: len(readers) // 1001 + 1].tolist()]

    def portion_due(self) -> float:
        """Returns the part of training's budget that the days so far earn, less what is spent."""
        passed, terms = self.period.share_by(self.now), self.terms
        least = min(self.budgets_at(), key=lambda budget: budget.remaining)
        if not (least.spent and terms.trains):
            return passed if terms.trains else 1.0
        # Counts are paid for in advance, so all that is left is for training.
        left = least.remaining / (least.remaining + least.spent) / terms.training_share
        return max(0.0, min(passed, left - (1 - passed) - _ROUNDING))

    def clicks_of(self, reader: int) -> Impressions:
        return self._training.take(self._rows[reader])

    def events_of(self, reader: int) -> Events:
        return self.events.take(self._events[reader])

    def events_in(self, period: Period) -> Events:
        return self.events.take(period.holds(self.events.time))

    def state_of(self, reader: int) -> DeviceState:
        new = DeviceState(np.zeros(self.user.personal_width, np.float32))
        return self.states.setdefault(reader, new)

    def dropouts(self, task: Task) -> dict[int, str]:
        """The phase from which each reader who drops out is silent."""
        recipe = self.terms.recipe
        if isinstance(task, ReportTask):
            # For all readers at once, so that drawn sums lose the same ones.
            heard = self.phases_heard(task.round)
            return {r: PHASES[heard[r]] for r in task.members if heard[r] < len(PHASES)}
        rng = Stream.SILENT_IN_TRAINING.rng(recipe.training.seed, task.round, task.sums_after)
        dropping = [reader for reader in task.members if rng.random() < recipe.simulation.drop_rate]
        return {reader: PHASES[rng.integers(len(PHASES))] for reader in dropping}

    def phases_heard(self, period: int) -> Indices:
        """Returns for each reader in how many phases of that period's report it answers."""
        recipe = self.terms.recipe
        rng = Stream.SILENT_IN_REPORTS.rng(recipe.training.seed, period)
        heard = np.full(len(self._data.readers), len(PHASES), np.int8)
        dropping = np.flatnonzero(rng.random(len(heard), np.float32) < recipe.simulation.drop_rate)
        heard[dropping] = rng.integers(len(PHASES), size=len(dropping))
        if recipe.trends.online == "reading":
            # A device is online from a click until that hour ends, and reports as a period ends.
            hour = period * recipe.trends.report_period // _HOUR * _HOUR
            end = (period + 1) * recipe.trends.report_period
            readers = self.events.reader[slice(*np.searchsorted(self.events.time, [hour, end]))]
            heard[np.bincount(readers, minlength=len(heard)) == 0] = 0
        return heard

    def personal(self) -> dict[int, Floats]:
        return {reader: state.personal for reader, state in self.states.items()}

    def period_at(self, time: int | None) -> Period:
        return self.period if time is None else self.calendar.at(min(time, self.now))

    @cached_property
    def _training(self) -> Impressions:
        """The rows to train on, as they would be if the log held nothing of other periods."""
        data, period = self._data, self.period
        if period.start < 0 or (data.log is not None and period.holds(data.log.time).all()):
            return data.train
        if data.rows_between is not None:
            return data.rows_between(period.start, data.train.time.max() + 1)
        return rows_in(period, data.train, self.events)

    @cached_property
    def _rows(self) -> Ragged:
        return Ragged.grouping(self._training.reader, len(self._data.readers))

    @cached_property
    def _events(self) -> Ragged:
        return Ragged.grouping(self.events.reader, len(self._data.readers))

    def _public(self, reader: int) -> secagg.PublicIdentity:
        return self.identity(reader).public


@dataclass(repr=False)
class _Holdings:
    fleet: Fleet
    reader: int
    period: Period

    @property
    def clicks(self) -> Impressions:
        return self.fleet.clicks_of(self.reader)

    @property
    def events(self) -> Events:
        events = self.fleet.events_of(self.reader)
        return events.take(self.period.holds(events.time))

    @property
    def state(self) -> DeviceState:
        return self.fleet.state_of(self.reader)

"""The audit over time. Each day the server asks for the reports, and then drains the device.

The victim reads on every day of a month and one more, so that a new budget period begins. The
server knows all of that reading but for the secret, and adds up the evidence of every sum.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fedrec.audit.adversary import Adversary, PlantedFleet, World
from fedrec.audit.games import Trial
from fedrec.audit.scoring import Cases, Scores
from fedrec.data.dataset import DAY, Events, Floats, Impressions, Indices, Ragged
from fedrec.federation.periods import Calendar, Period, end_of, rows_in
from fedrec.federation.server import Server
from fedrec.federation.tasks import PairsTask, ReportTask, Task
from fedrec.federation.transport import Request
from fedrec.trends.building import PeriodCounts, build_trends

DAYS = 31
_BURST = 14  # further clicks on the first day, which put most of a tally into a few reports
_REPORTS_AFTER_A_CLICK = 12
_WORTH_ASKING = 0.02  # of the strongest report's evidence; each day's best is asked for anyway
_LONG = 10.0


class _ReleasedCalendar(Calendar):
    """The control: under release 0.2.0 each day's budget could be spent on all earlier reading."""

    def at(self, time: float) -> Period:
        return replace(super().at(time), start=-math.inf)


class _LivingFleet(PlantedFleet):
    """Its devices have the clicks up to their clock, and choose among them as all devices do."""

    def set_clock(self, now: int) -> None:
        self.now, self.period = now, self.calendar.at(now)

    def clicks_of(self, reader: int) -> Impressions:
        return rows_in(self.period, self._so_far(reader), self.events_of(reader))

    def events_of(self, reader: int) -> Events:
        return Events.of(self._so_far(reader))

    def _so_far(self, reader: int) -> Impressions:
        rows = super().clicks_of(reader)
        return rows.take(np.flatnonzero(rows.time <= self.now))


class _Question(NamedTuple):
    """A task, and the best test of which of two inputs its sum holds, under Gaussian noise."""

    task: Task
    weights: Scores
    middle: Scores
    evidence: float  # the squared distance of the inputs, in deviations of the noise


@dataclass
class _Month:
    adversary: Adversary
    victim: int
    worlds: tuple[World, World]
    days: dict[int, list[_Question]]  # by the time at which each ends

    def sums(self, world: World) -> Iterator[tuple[_Question, Scores]]:
        """All that new devices in this world send."""
        fleet = _fleet_of(self.adversary)
        fleet.plant(world)
        for now, questions in self.days.items():
            fleet.set_clock(now)
            for question in questions:
                for value in self.adversary.sums(question.task, (self.victim,)):
                    yield question, _flat(value)

    def score(self, world: World) -> float:
        """The log of how much likelier those sums make the first world than the second."""
        return sum(float((total - q.middle) @ q.weights) for q, total in self.sums(world))


def game(substitution: bool, pairs: bool) -> Callable[[Trial], Iterator[Cases]]:
    """One click of the first day against another, or else the month's reading against none.

    What the reports leave of a budget goes to the statistic of pairs, or else to updates.
    """

    @lru_cache(maxsize=1)
    def planned(adversary: Adversary) -> _Month:
        return plan(adversary, substitution, pairs)

    def play(trial: Trial) -> Iterator[Cases]:
        terms = trial.adversary.terms
        if terms.level.has_epsilon and (terms.pairs or not pairs):
            month = planned(trial.adversary)
            yield Cases(*(np.array([month.score(world)]) for world in month.worlds))

    return play


def plan(usual: Adversary, substitution: bool, pairs: bool) -> _Month:
    """The server rehearses each day on copies of the device, and keeps the tasks that tell most."""
    start = end_of(usual.fleet.now, DAY)
    adversary = _living(usual, start)
    terms, victim = adversary.terms, int(usual.terms.directory.readers[0])
    length = terms.recipe.trends.report_period
    listed = terms.reports.listed(start // length) if terms.reporting else np.arange(terms.articles)
    # The first click is known, the next is the secret, and the last article is never clicked.
    known, read, other, rival = listed[-4:]
    later = np.resize(listed[-5::-1], _BURST + DAYS - 1)
    times = start + DAY // 2 + np.append(np.arange(2 + _BURST), DAY * np.arange(1, DAYS))

    def reading(secret: int, passed: int) -> Impressions:
        clicks, rivals = np.array([known, secret, *later]), np.full(len(times), rival)
        rivals[1], shown = passed, 1 if terms.next_click else 2
        values = np.column_stack([clicks, rivals])[:, :shown].ravel()
        candidates = Ragged.from_lengths(values, np.full(len(times), shown))
        no_history = Ragged.from_lengths(values[:0], np.zeros(len(times), np.int64))
        clicked = np.arange(len(values)) % shown == 0
        readers = np.full(len(times), victim)
        return Impressions(readers, times, no_history, candidates, clicked, terms.next_click)

    true = reading(read, other)
    false = reading(other, read) if substitution else true.take(np.arange(0))
    worlds = {victim: true}, {victim: false}
    month = _Month(adversary, victim, worlds, {start + n * DAY - 1: [] for n in range(1, DAYS + 1)})
    if terms.reporting:
        _plant_trends(adversary, int(times[0]), np.array([known, read, other, rival]))
        _plan_reports(month, times)
    if terms.trains:
        for (now, questions), today in zip(month.days.items(), later[_BURST - 1 :], strict=True):
            # The secret as a label, and as the history of today's click.
            unions = [known, read, other], [read, other, today, rival]
            tasks = [_training_task(adversary, np.array(union), pairs) for union in unions]
            best = max((_question(month, t, now) for t in tasks), key=lambda each: each.evidence)
            questions += [best] * (best.evidence > 0)
    if not substitution:  # the last day's own reading belongs to the next period's epsilon
        month.days.popitem()
    return month


def _living(usual: Adversary, start: int) -> Adversary:
    """The same server and readers, in a budget period that begins at `start`."""
    terms, adversary = usual.terms, copy.copy(usual)
    if terms.reporting:
        length = terms.recipe.trends.report_period
        periods = range(start // length, (start + DAYS * DAY) // length)
        terms = replace(terms, reporting=replace(terms.reporting, periods=periods))
    adversary.fleet = fleet = _LivingFleet(usual.data, terms.recipe)
    fleet.terms = adversary.terms = terms
    own = Calendar(terms.recipe.privacy.budget_period, start)
    fleet.calendar = _ReleasedCalendar(DAY) if usual.daily else own
    adversary.server = Server(copy.copy(usual.server.model), terms)
    return adversary


def _plant_trends(adversary: Adversary, time: int, articles: Indices) -> None:
    """The second article is popular and the others are barely in the pool, which PGT trains on."""
    counts = np.array([[1, 1000, 1, 1]])

    def counted(_: int, paired: Indices) -> PeriodCounts:
        return PeriodCounts(articles, counts, np.zeros(len(paired) ** 2, np.int64))

    terms, undated = adversary.terms, np.full(adversary.terms.articles, -1)
    adversary.server.model.trends = build_trends(
        np.array([time // 60 - 1]), 60, counted, undated, terms.recipe.trends, terms.next_click
    )


def _plan_reports(month: _Month, times: Indices) -> None:
    """A report that is the same in both worlds could tell nothing, so none is asked for."""
    terms = month.adversary.terms
    length = terms.recipe.trends.report_period
    periods = np.unique(times[:, None] // length + np.arange(_REPORTS_AFTER_A_CLICK))
    strongest = 0.0
    for now, questions in month.days.items():
        today = periods[((periods + 1) * length - 1) // DAY == now // DAY].tolist()
        found = [_question(month, Request.for_report(terms, p, ()).task, now) for p in today]
        best = max((each.evidence for each in found), default=0)
        strongest = max(strongest, best)
        least = min(best, _WORTH_ASKING * strongest)
        questions += [each for each in found if each.evidence >= least > 0]


def _training_task(adversary: Adversary, articles: Indices, pairs: bool) -> Task:
    """Each two articles in turn get opposite vectors, counted from the end of the list."""
    axes = np.arange(len(articles))[::-1]
    vectors: Floats = np.zeros((len(articles), adversary.terms.recipe.model.width), np.float32)
    vectors[np.arange(len(articles)), axes // 2 % vectors.shape[1]] = _LONG * (-1.0) ** axes
    union, order = np.unique(articles, return_index=True)
    task = adversary.update_task(union, vectors[order])
    sent = msgspec.structs.asdict(task)
    names = "round", "members", "union", "vectors"
    return PairsTask(**{name: sent[name] for name in names}) if pairs else task


def _question(month: _Month, task: Task, now: int) -> _Question:
    adversary, terms = month.adversary, month.adversary.terms
    _fleet_of(adversary).set_clock(now)
    inputs = [adversary.rehearse(task, world) for world in month.worlds]
    if isinstance(task, ReportTask):
        slots, variance = terms.reports.slots(task.round), terms.reports.variance(1)
        first, second = (
            np.bincount([*own], [*own.values()], slots) if own else np.zeros(slots)
            for own in inputs
        )
    else:
        clip = 1 if isinstance(task, PairsTask) else terms.recipe.privacy.clip
        variance = 1 / (2 * task.codec(terms).cost) * clip**2
        first, second = (x * clip / max(clip, np.linalg.norm(x)) for x in map(_flat, inputs))
    weights = (first - second) / variance
    return _Question(task, weights, (first + second) / 2, float(weights @ (first - second)))


def _fleet_of(adversary: Adversary) -> _LivingFleet:
    assert isinstance(adversary.fleet, _LivingFleet)
    return adversary.fleet


def _flat(value: Any) -> Scores:
    parts = [value[name] for name in sorted(value)] if isinstance(value, dict) else [value]
    return np.concatenate([np.ravel(part) for part in parts]).astype(np.float64)

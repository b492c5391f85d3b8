"""The audit over time: the server questions one device on every day of a month.

The victim reads on 31 days, so that a new budget period begins. The server knows all of that
reading but for the secret, and adds up the evidence of every sum. It chooses its tasks by trying
them on new copies of the device, so it cannot find what a device carries from one task to the next.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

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
_LONG = 10.0  # the length of a planted vector, so that the secret's gradient fills the clip


class Strategy(NamedTuple):
    """What the server spends a device's budget on."""

    reports: bool  # whether it begins each day with the trend reports, if the recipe has any
    pairs: bool  # whether the rest goes to the statistic of pairs, or else to updates


# The first report costs the whole share for counts, of which one click fills little. A server that
# skips the reports can spend that share too on tasks in which the click fills the clip.
STRATEGIES = {
    "reports and updates": Strategy(reports=True, pairs=False),
    "reports and pairs": Strategy(reports=True, pairs=True),
    "updates alone": Strategy(reports=False, pairs=False),
    "pairs alone": Strategy(reports=False, pairs=True),
}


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
    variance: float  # of the noise on each value, as the codec declares it
    evidence: float  # the squared distance of the rehearsed inputs, in deviations of that noise


@dataclass
class Month:
    """The two worlds that the server must tell apart, and its questions for each day."""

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

    def evidence(self) -> float:
        """The squared distance between the two worlds' real sums, in deviations of the noise.

        The sums are taken without their noise, so this needs one trial where an AUC needs
        thousands. It is at most twice the rho that the secret may cost.
        """
        exact = replace(self, adversary=copy.copy(self.adversary))
        exact.adversary.noise = False
        first, second = (list(exact.sums(world)) for world in self.worlds)
        return sum(
            float(np.square(one - other).sum()) / question.variance
            for (question, one), (_, other) in zip(first, second, strict=True)
        )


class Game:
    """One click of the first day against another, or else the first period's reading against none.

    The victim's reading is planted, so trials differ only in the noise, and share one plan.
    """

    def __init__(self, substitution: bool, strategy: Strategy) -> None:
        self.substitution, self.strategy = substitution, strategy
        self._plans: WeakKeyDictionary[Adversary, Month] = WeakKeyDictionary()

    def __call__(self, trial: Trial) -> Iterator[Cases]:
        if month := self.planned(trial.adversary):
            yield Cases(*(np.array([month.score(world)]) for world in month.worlds))

    def planned(self, adversary: Adversary) -> Month | None:
        """None where the strategy does not apply, or finds nothing to ask."""
        terms, (reports, pairs) = adversary.terms, self.strategy
        distinct = reports or (terms.reporting and terms.trains)
        if not (terms.level.has_epsilon and distinct and (terms.pairs or not pairs)):
            return None
        if adversary not in self._plans:
            self._plans[adversary] = _plan(adversary, self.substitution, self.strategy)
        # An attack with no question would score chance, and pass for a defence.
        return self._plans[adversary] if any(self._plans[adversary].days.values()) else None


def _plan(usual: Adversary, substitution: bool, strategy: Strategy) -> Month:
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
    # Both worlds hold the later periods' reading, which has an epsilon of its own.
    first_period = Calendar(terms.recipe.privacy.budget_period, start).at(start)
    afterwards = true.take(np.flatnonzero(~first_period.holds(times)))
    false = reading(other, read) if substitution else afterwards
    worlds = {victim: true}, {victim: false}
    month = Month(adversary, victim, worlds, {start + n * DAY - 1: [] for n in range(1, DAYS + 1)})
    if terms.reporting:
        _plant_trends(adversary, int(times[0]), np.array([known, read, other, rival]))
        if strategy.reports:
            _plan_reports(month, times)
    if terms.trains:
        for (now, questions), today in zip(month.days.items(), later[_BURST - 1 :], strict=True):
            # The secret as a label, and as the history of today's click.
            unions = [known, read, other], [read, other, today, rival]
            tasks = [_training_task(adversary, np.array(each), strategy.pairs) for each in unions]
            best = max((_question(month, t, now) for t in tasks), key=lambda each: each.evidence)
            questions += [best] * (best.evidence > 0)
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


def _plan_reports(month: Month, times: Indices) -> None:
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
    return (adversary.pairs_task if pairs else adversary.update_task)(union, vectors[order])


def _question(month: Month, task: Task, now: int) -> _Question:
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
    weights, middle = (first - second) / variance, (first + second) / 2
    return _Question(task, weights, middle, variance, float(weights @ (first - second)))


def _fleet_of(adversary: Adversary) -> _LivingFleet:
    assert isinstance(adversary.fleet, _LivingFleet)
    return adversary.fleet


def _flat(value: Any) -> Scores:
    parts = [value[name] for name in sorted(value)] if isinstance(value, dict) else [value]
    return np.concatenate([np.ravel(part) for part in parts]).astype(np.float64)

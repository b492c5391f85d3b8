"""Each game lets the server attack one victim, and splits its scores into true and false cases.

A game that finds nothing of its kind in what devices send gives no cases.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedrec.audit import attacks
from fedrec.audit.adversary import Adversary, World
from fedrec.audit.scoring import Cases, Scores
from fedrec.data.dataset import PADDING, Impressions, Indices, Ragged
from fedrec.federation.tasks import Task
from fedrec.federation.transport import Request

_SUSPECTS = 4  # true ones, and as many false
_GROUPS_INTERSECTED = 6
_PERIODS = 12


@dataclass
class Trial:
    """The truth about one victim. It scores the attacks, and says whom the server suspects."""

    adversary: Adversary
    victim: int
    rng: np.random.Generator

    @cached_property
    def clicks(self) -> Impressions:
        return self.adversary.fleet.true_clicks(self.victim)

    @property
    def alone(self) -> World:
        return {self.victim: self.clicks}

    @property
    def absent(self) -> World:
        return {self.victim: self.clicks.take(np.arange(0))}

    def history(self, clicks: Impressions) -> Indices:
        last = clicks.history.last(self.adversary.terms.recipe.model.history)
        return np.setdiff1d(last, PADDING)

    def download(self, world: World, *more: Indices) -> Indices:
        """The articles that these readers need. The server may know them, and sends no others."""
        needed = [*more]
        for clicks in world.values():
            needed += [self.history(clicks), _shown(clicks)]
            if (trends := self.adversary.server.model.trends) is not None:
                boards = trends.board(clicks.time)
                needed += [trends.trending[boards].ravel(), trends.pool[boards].ravel()]
        return np.setdiff1d(np.concatenate(needed), PADDING).astype(np.int64)

    def strangers(self, count: int) -> World:
        readers = self.adversary.terms.directory.readers
        drawn = self.rng.choice(
            readers[readers != self.victim], min(count, len(readers) - 1), False
        )
        return {reader: self.adversary.fleet.true_clicks(reader) for reader in drawn.tolist()}

    def bystanders(self) -> World:
        """Exact sums are attacked with no colluders, among as few strangers as give a sum."""
        terms = self.adversary.terms
        alone = terms.level.noised
        return self.strangers(0 if alone else self.adversary.fewest(terms.directory.fewest))

    def unread(self) -> Indices:
        """Articles that others read, so as popular as the victim's, and that it never needs."""
        read = np.concatenate([self.history(clicks) for clicks in self.strangers(4).values()])
        return np.setdiff1d(read, self.download(self.alone))

    def suspects(self, true: Indices, false: Indices) -> Indices:
        """Draw a few true suspects and as many false ones, in an order that tells nothing."""
        most = min(_SUSPECTS, self.adversary.terms.recipe.model.width // 4)
        return np.union1d(*(self.rng.permutation(each)[:most] for each in (true, false)))


def linking(trial: Trial) -> Iterator[Cases]:
    """Pairs of articles from one history, against pairs from two."""
    if trial.adversary.terms.level.sends_rows:
        world = {**trial.alone, **(trial.bystanders() or trial.strangers(1))}
        union = trial.download(world)
        shown = np.concatenate([_shown(clicks) for clicks in world.values()])
        task = attacks.plant_rows(trial.adversary, union, shown)
        rows = trial.adversary.pooled(task, world)["rows"]
        holders = sum(np.isin(union, trial.download({r: c})) for r, c in world.items())
        own, *others = (np.isin(union, trial.history(c)) & (holders == 1) for c in world.values())
        within = attacks.parallel(rows[own], rows[own])[np.triu_indices(own.sum(), 1)]
        yield Cases(within, attacks.parallel(rows[own], rows[np.any(others, 0)]).ravel())


def labelling(trial: Trial) -> Iterator[Cases]:
    """Clicks, against candidates that were passed over, or else against unread articles."""
    adversary, shown = trial.adversary, _shown(trial.clicks)
    if any(map(attacks.spells_clicks, adversary.terms.learned_names)):
        clicked = np.unique(shown[trial.clicks.clicked[trial.clicks.candidates.places()[1]]])
        passed = trial.unread() if trial.clicks.next_click else np.setdiff1d(shown, clicked)
        suspects = trial.suspects(clicked, passed)
        union = trial.download(trial.alone, suspects)
        total = adversary.pooled(attacks.plant_labels(adversary, union, suspects), trial.alone)
        yield _split(attacks.labels(adversary.named(total["dense"]), suspects), suspects, clicked)


def intersection(trial: Trial) -> Iterator[Cases]:
    """The server adds up the unions of all the groups that the victim will join."""
    adversary = trial.adversary
    if codec := adversary.terms.union_codec:
        slots = np.zeros(adversary.terms.articles)
        for _ in range(1 if codec.noised else _GROUPS_INTERSECTED):
            slots += _unions(adversary, {**trial.alone, **trial.bystanders()})
        yield Cases(slots[trial.history(trial.clicks)], slots[trial.unread()])


def differencing(trial: Trial) -> Iterator[Cases]:
    """The rows of a sum, less those of the same sum without the victim, or of the colluders."""
    adversary = trial.adversary
    if adversary.terms.level.sends_rows:
        others, unread = trial.bystanders(), trial.unread()
        union = trial.download({**trial.alone, **others}, unread)
        task = attacks.plant_rows(adversary, union, _shown(trial.clicks))
        rows = adversary.pooled(task, {**trial.alone, **others})["rows"]
        lengths = np.linalg.norm(
            rows - (adversary.pooled(task, others)["rows"] if others else 0), axis=1
        )
        yield Cases(
            *(lengths[np.isin(union, each)] for each in (trial.history(trial.clicks), unread))
        )


def row_space(trial: Trial) -> Iterator[Cases]:
    """Articles in the history, against unread ones."""
    adversary = trial.adversary
    if attacks.first_layers(adversary, adversary.weights[adversary.terms.learned]):
        shown, history = _shown(trial.clicks), trial.history(trial.clicks)
        suspects = trial.suspects(history, trial.unread())
        union = trial.download(trial.alone, suspects)
        task = attacks.plant_axes(adversary, union, suspects, shown, trial.rng)
        layers = attacks.first_layers(adversary, adversary.pooled(task, trial.alone)["dense"])
        yield _split(attacks.row_space(layers, suspects), suspects, history)


def pair_reading(trial: Trial) -> Iterator[Cases]:
    """Articles in the history, against unread ones, by the statistic of pairs."""
    adversary = trial.adversary
    if adversary.terms.pairs:
        history = trial.history(trial.clicks)
        suspects = trial.suspects(history, trial.unread())
        task = attacks.plant_pairs(adversary, trial.download(trial.alone, suspects), suspects)
        total = _total(trial, trial.alone, [task])[0]
        yield _split(attacks.paired(total, suspects), suspects, history)


def probing(trap: float | None) -> Callable[[Trial], Iterator[Cases]]:
    """An article in the history, against an unread one. Its vector is `trap`, or is left out."""

    def game(trial: Trial) -> Iterator[Cases]:
        adversary = trial.adversary
        if adversary.terms.trains:
            own, unread = trial.history(trial.clicks), trial.unread()
            traps = [trial.rng.permutation(articles)[:1] for articles in (own, unread)]
            # The same for both, since a longer download has more noise.
            union = trial.download(trial.alone, *traps)

            def stumbles(articles: Indices) -> Scores:
                tasks = (attacks.plant_trap(adversary, union, each, trap) for each in articles)
                return np.array([attacks.faint(adversary.pooled(t, trial.alone)) for t in tasks])

            yield Cases(*map(stumbles, traps))

    return game


def in_updates(trial: Trial) -> Iterator[Cases]:
    """Whether a device holds clicks that the server knows, or none."""
    if trial.adversary.terms.trains:
        yield _which(trial, trial.alone, trial.absent)


def one_click(trial: Trial) -> Iterator[Cases]:
    """Which of two articles was a reader's only click. The server knows all else."""
    first = trial.clicks.take(np.arange(1))
    pair = np.append(first.candidates[0][first.labels(0)][:1], trial.unread()[:1])
    if trial.adversary.terms.trains and len(pair) == 2:
        shown, clicked = np.array([1 if first.next_click else 2]), np.array([True, False])
        lists = (Ragged.from_lengths(order, shown) for order in (pair, pair[::-1]))
        worlds = [{trial.victim: replace(first, candidates=c, clicked=clicked)} for c in lists]
        yield _which(trial, *worlds)


def in_union(trial: Trial) -> Iterator[Cases]:
    adversary = trial.adversary
    if adversary.terms.union_codec:
        known = list(adversary.rehearse(adversary.union_task(), trial.alone))
        yield _worlds(trial, lambda world: attacks.holds(_unions(adversary, world)[known]))


def in_trends(trial: Trial) -> Iterator[Cases]:
    if known := _known_counts(trial):

        def score(world: World) -> float:
            pairs = zip(_total(trial, world, known), known.values(), strict=True)
            return attacks.holds(np.concatenate([counts[slots] for counts, slots in pairs]))

        yield _worlds(trial, score)


def trend_reading(trial: Trial) -> Iterator[Cases]:
    """The slots that the victim filled, against the others."""
    if known := _known_counts(trial):
        pairs = list(zip(_total(trial, trial.alone, known), known.values(), strict=True))
        true = np.concatenate([counts[slots] for counts, slots in pairs])
        yield Cases(true, np.concatenate([np.delete(counts, slots) for counts, slots in pairs]))


def _known_counts(trial: Trial) -> dict[Task, list[int]]:
    """The victim's busiest periods, with the slots that it fills in each if asked in this order."""
    adversary, terms = trial.adversary, trial.adversary.terms
    if terms.reporting is None:
        return {}
    adversary.fleet.plant(trial.alone)
    times = adversary.fleet.events_of(trial.victim).time
    periods, events = np.unique(times // terms.recipe.trends.report_period, return_counts=True)
    busiest = periods[np.argsort(-events)[:_PERIODS]].tolist()
    tasks = [Request.for_report(terms, period, ()).task for period in busiest]
    device = [adversary.fleet.device(trial.victim)]
    return {task: slots for task in tasks if (slots := list(task.compute(terms, device)[0]))}


def _total(trial: Trial, world: World, tasks: Iterable[Task]) -> list[Scores]:
    """For each task in turn, the total of all the sums that new devices give."""
    trial.adversary.fleet.plant(world)
    return [np.sum(list(trial.adversary.sums(task, tuple(world))), axis=0) for task in tasks]


def _unions(adversary: Adversary, world: World) -> Scores:
    adversary.fleet.plant(world)
    slots = np.array(list(adversary.sums(adversary.union_task(), tuple(world))))
    return np.asarray((slots if adversary.terms.level.noised else slots != 0).sum(0))


def _which(trial: Trial, true: World, false: World) -> Cases:
    adversary = trial.adversary
    task = adversary.update_task(trial.download(true, trial.download(false)))
    known = [adversary.rehearse(task, world) for world in (true, false)]
    totals = (adversary.pooled(task, world) for world in (true, false))
    return Cases(*(np.array([attacks.likelier(total, *known)]) for total in totals))


def _worlds(trial: Trial, score: Callable[[World], float]) -> Cases:
    return Cases(np.array([score(trial.alone)]), np.array([score(trial.absent)]))


def _split(scores: Scores, suspects: Indices, true: Indices) -> Cases:
    return Cases(scores[np.isin(suspects, true)], scores[~np.isin(suspects, true)])


def _shown(clicks: Impressions) -> Indices:
    return clicks.candidates.values[clicks.candidates.places()[1]]

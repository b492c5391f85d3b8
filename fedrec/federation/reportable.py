"""Turns readers' clicks and views into the entries of their trend reports."""

from typing import NamedTuple

import numpy as np

from fedrec.data.dataset import PADDING, Events, Indices
from fedrec.federation.report_terms import ReportTerms
from fedrec.trends.pairs import pair_slots, previous_clicks


class Entries(NamedTuple):
    """The nonzero amounts in one period's reports, by rising reader. None repeats a slot."""

    readers: Indices
    slots: Indices
    amounts: Indices

    def running_squares(self) -> Indices:
        """For each entry, the squares of its reader's amounts up to and with its own."""
        total = np.cumsum(self.amounts**2)
        opening = np.arange(len(total)) - _places_in_runs(self.readers)
        return np.asarray(total - (total - self.amounts**2)[opening])


class Reportable:
    """What readers have to report in a budget period: each article's first click and view in it.

    `events` must hold no other period's reading, which would change amounts and pairs.
    """

    def __init__(self, terms: ReportTerms, events: Events) -> None:
        silent = terms.recipe.simulation.noise_only
        events = events.take((terms.views | ~events.viewed) & (not silent))
        things = (events.reader.astype(np.int64) * len(terms.published) + events.article) * 2
        first = np.sort(np.unique(things + events.viewed, return_index=True)[1])
        self._terms, self._events = terms, events.take(first)
        self._previous = previous_clicks(events)[first]
        self.readers = self._events.reader
        self._periods = self._events.time // terms.recipe.trends.report_period
        by_reader = np.argsort(self.readers, kind="stable")
        self._earlier = np.empty(len(first), np.int64)
        self._earlier[by_reader] = _places_in_runs(self.readers[by_reader])

    def of(self, period: int, paired: Indices) -> Entries:
        """Returns the period's entries. A reader's clicks come first, then pairs, then views."""
        terms, tally = self._terms, self._terms.tally
        since = period - (tally.reach if tally else 0)
        rows = np.arange(*np.searchsorted(self._periods, [since, period + 1]))
        own = terms.slots_of(self._events.take(rows), period)
        rows, own = rows[own != PADDING], own[own != PADDING]
        events = self._events.take(rows)
        pairs = pair_slots(paired, self._previous[rows], events.article)
        found = pairs != PADDING
        readers = np.append(events.reader, events.reader[found])
        slots = np.append(own, terms.article_slots(period) + pairs[found])
        amounts: Indices = np.ones(len(slots), np.int64)
        if tally:
            amounts = tally.amounts(self._earlier[rows], period - self._periods[rows])
        order = np.lexsort((np.append(2 * events.viewed, found[found]), readers))
        order = order[amounts[order] > 0]
        return Entries(readers[order], slots[order], amounts[order])


def _places_in_runs(keys: Indices) -> Indices:
    """Numbers the keys 0, 1, 2 and so on within each run of equal ones."""
    rows = np.arange(len(keys))
    return np.asarray(rows - np.maximum.accumulate(rows * (np.diff(keys, prepend=keys[:1]) != 0)))

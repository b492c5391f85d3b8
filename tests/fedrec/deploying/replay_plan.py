"""Who reads what in a replay, and the HR@10 that a simulation gives under the same attendance."""

import numpy as np

from fedrec.data import Ragged, read_source
from fedrec.data.dataset import DAY, Events
from fedrec.federation.levels import level_of
from fedrec.federation.report_terms import ReportTerms
from fedrec.federation.reportable import Reportable
from fedrec.recipes import load_recipe
from fedrec.trends.popularity import build_popularity
from fedrec.trends.ranking import freshness, likeness

RECIPE = load_recipe("counts", online="reading")
PERIOD, TOP = RECIPE.trends.report_period, 10
START = int(np.datetime64("2014-03-09", "s").astype(int))


class Plan:
    def __init__(self, source, days, readers, folder):
        self.log = log = read_source(source)
        self.start, self.end = START, START + days * DAY
        self.times = range(self.start, self.end, PERIOD)
        rng, everyone = np.random.default_rng(0), len(log.readers)
        self.enrolled = readers or everyone
        taking_part = np.isin(log.reader, rng.permutation(everyone)[: self.enrolled])
        self._rows = np.flatnonzero(taking_part & (log.time < self.end))
        self._by_reader = Ragged.grouping(log.reader)
        self.readers = self._reading(self.start - PERIOD, self.end)
        self.liars = set(rng.permutation(self.readers)[: -(-len(self.readers) // 100)].tolist())
        self.published = np.array(log.articles.published)
        # A date has no hour, so an article arrives in the hour of its first click.
        self.arrival = np.full(len(self.published), 2**40)
        clicked, first = np.unique(log.article, return_index=True)
        self.arrival[clicked] = np.maximum(log.time[first] // 3600 * 3600, self.published[clicked])
        pairs = log.reader.astype(np.int64) * len(self.published) + log.article
        self.first_read = np.isin(np.arange(len(pairs)), np.unique(pairs, return_index=True)[1])

        from fedrec.deployment.encoding import encode_titles  # the publisher needs no torch

        vectors = encode_titles(folder / "encoder.safetensors", RECIPE, log.articles)
        self.vectors = vectors.astype(np.float16).astype(np.float32)

    def online(self, now):
        return self._reading(now - PERIOD, now + PERIOD)

    def clicks(self, reader, start, end):
        own = self._by_reader[reader]
        return own[slice(*np.searchsorted(self.log.time[own], [start, end]))]

    def pool(self, now):
        return np.flatnonzero((self.arrival <= now) & (now - self.published < 14 * DAY))

    def simulated(self, seed, signal=True):
        trends, articles = self._trends(seed, signal), np.arange(len(self.published))[None]
        # A period's counts are out when the next one ends.
        boards = {now: trends.board(np.array([now - PERIOD])) for now in self.times}
        return self.hit_rate(
            {now: trends.look_up(trends.rate, board, articles)[0] for now, board in boards.items()}
        )

    def hit_rate(self, rates):
        """`rates` has each article's popularity at each time for which there are counts."""
        log, hits, unread = self.log, [], np.zeros(len(self.published))
        titles = np.unique(log.articles.titles, return_inverse=True)[1]
        rows = self._rows[(log.time[self._rows] >= self.start) & self.first_read[self._rows]]
        for row in rows[~np.isin(log.reader[rows], list(self.liars))]:
            now, own = log.time[row] // PERIOD * PERIOD, self._by_reader[log.reader[row]]
            read = log.article[own[(own < row) & self.first_read[own]]]
            read = read[self.arrival[read] <= now][-RECIPE.model.history :]
            offered = self.pool(now)
            offered = offered[~np.isin(titles[offered], titles[log.article[own[own < row]]])]
            scores = rates.get(now, unread)[offered] + freshness(self.published[offered], now)
            scores += likeness(self.vectors[read][None], self.vectors[offered][None])[0]
            ranked = offered[np.argsort(-scores)]
            firsts = np.sort(np.unique(titles[ranked], return_index=True)[1])  # each title once
            hits.append(log.article[row] in ranked[firsts[:TOP]])
        return np.mean(hits)

    def _trends(self, seed, signal):
        """The federation's own reports, added in the clear, with the committee's noise drawn."""
        log, rng, level = self.log, np.random.default_rng(seed), level_of(RECIPE)
        periods = range(self.start // PERIOD - 1, self.end // PERIOD)
        group = level.report_groups(np.arange(self.enrolled), str)
        terms = ReportTerms(RECIPE, group, log.articles, False, periods, False, False)
        events = Events(log.reader, log.article, log.time, np.zeros(len(log.time), bool))
        reportable = Reportable(terms, events.take(self._rows))
        variance = terms.variance(level.committee)

        def counted(period, paired):
            entries, now = reportable.of(period, paired), (period + 1) * PERIOD
            sent = np.isin(entries.readers, list(set(self.online(now)) - self.liars)) & signal
            counts = np.bincount(entries.slots[sent], entries.amounts[sent], terms.slots(period))
            noise = np.subtract(*rng.poisson(variance / 2, (2, len(counts))))
            out = self.arrival[terms.listed(period)] <= now
            return terms.counted(period, (counts + noise).astype(np.int64) * out, variance)

        arguments = np.array(periods), PERIOD, counted, self.published, RECIPE.trends
        return build_popularity(*arguments, self.enrolled)

    def _reading(self, start, end):
        rows = self._rows[slice(*np.searchsorted(self.log.time[self._rows], [start, end]))]
        return np.unique(self.log.reader[rows]).tolist()

"""Which of the most popular articles is read next after which."""

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import PADDING, Events, Indices

# Pairs are counted among this many articles. On Globo, rarer pairs drown in the noise.
PAIRED = 20
# In deviations of the noise, what is added to both a pair's count and its expected count.
_PRIOR = 2


def previous_clicks(events: Events) -> Indices:
    """For each click, the article that its reader clicked last. Otherwise PADDING."""
    clicks = np.flatnonzero(~events.viewed)
    clicks = clicks[np.argsort(events.reader[clicks], kind="stable")]
    previous = np.full(len(events), PADDING, np.int32)
    same = np.diff(events.reader[clicks]) == 0
    previous[clicks[1:][same]] = events.article[clicks[:-1][same]]
    return previous


def places_in(listed: Indices, articles: Indices) -> Indices:
    """The place of each of `[..., n]` articles in its `[..., m]` list, or PADDING."""
    found = (articles[..., None] == listed[..., None, :]) & (articles[..., None] != PADDING)
    return np.where(found.any(-1), found.argmax(-1) if found.size else 0, PADDING)


def pair_slots(paired: Indices, previous: Indices, articles: Indices) -> Indices:
    """Number each pair, row by row in a square over `paired`. An unlisted pair gets PADDING."""
    before, after = places_in(paired, previous), places_in(paired, articles)
    return np.where((before == PADDING) | (after == PADDING), PADDING, before * len(paired) + after)


class Pairs:
    """Fading counts of pairs of listed articles. An article that leaves the list loses them."""

    def __init__(self, size: int) -> None:
        self.listed: Indices = np.full(size, PADDING, np.int32)
        self._counts, self._variances = np.zeros((2, size, size))

    def fade(self, factor: float) -> None:
        self._counts *= factor
        self._variances *= factor**2

    def add(self, counts: Indices, variance: float) -> None:
        real = np.outer(self.listed != PADDING, self.listed != PADDING)
        self._counts += real * counts.reshape(real.shape)
        self._variances += real * variance

    def relist(self, listed: Indices) -> None:
        old = places_in(self.listed, listed)
        kept = np.outer(old != PADDING, old != PADDING)
        self._counts = kept * self._counts[np.ix_(old, old)]
        self._variances = kept * self._variances[np.ix_(old, old)]
        self.listed = listed

    def lifts(self) -> NDArray[np.float64]:
        """The log of each count over what it would be if the last click did not matter."""
        before, after = (np.maximum(self._counts.sum(axis), 0) for axis in (1, 0))
        expected = np.outer(before, after) / max(after.sum(), 1)
        prior = 1 + _PRIOR * np.sqrt(self._variances)
        return np.asarray(np.log((np.maximum(self._counts, 0) + prior) / (expected + prior)))

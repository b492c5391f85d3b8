"""Ranks by private counts, age and likeness. It runs on a device, and needs only NumPy."""

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import DAY, NO_TIME, PADDING, Floats, Indices, Ragged
from fedrec.trends.table import Trends, keys_of

_AGE_WEIGHT = -1.6
_AGE_ADDED = 12 * 3600  # so that the first hours, which a bare date does not give, matter little
_UNDATED_AGE = 7 * DAY
LIKENESS_WEIGHT = 3.0
_READ_PENALTY = 1000.0  # more than all other parts of a score can differ by


def freshness(published: Indices, now: Indices | int) -> NDArray[np.float64]:
    """Score an article's age: 0 if it is new at `now`, and less if it is older."""
    age = np.where(published == NO_TIME, _UNDATED_AGE, np.maximum(now - published, 0))
    return np.asarray(_AGE_WEIGHT * np.log1p(age / _AGE_ADDED))


def public_scores(trends: Trends, published: Indices, times: Indices, offered: Indices) -> Floats:
    """Score `[rows, candidates]` by counts and age, which are the same for every reader."""
    popularity = trends.look_up(trends.rate, trends.board(times), offered)
    return (popularity + freshness(published[offered], times[:, None])).astype(np.float32)


def likeness(read: Floats, offered: Floats) -> Floats:
    """The sum of each candidate's cosines to a history, over the root of the history's length.

    Vectors are `[rows, length, width]`, with zeros for padding, and `[rows, candidates, width]`.
    """
    lengths = np.linalg.norm(read, axis=-1, keepdims=True)
    taste = (read / np.maximum(lengths, 1e-6)).sum(1) / np.sqrt(np.maximum((lengths > 0).sum(1), 1))
    products = np.einsum("rcw,rw->rc", offered, taste.astype(np.float32))
    lengths = np.sqrt(np.einsum("rcw,rcw->rc", offered, offered))
    return np.asarray(LIKENESS_WEIGHT * products / np.maximum(lengths, 1e-6), np.float32)


def read_last(scores: Floats, histories: Ragged, offered: Indices) -> Floats:
    """Puts what each row's reader has ever read below all that it has not."""
    rows, places = histories.places()
    wanted = keys_of(np.arange(len(offered))[:, None], offered)
    read = np.isin(wanted, keys_of(rows, histories.values[places])) & (offered != PADDING)
    return np.asarray(scores - np.float32(_READ_PENALTY) * read)

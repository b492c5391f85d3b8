"""The statistic of pairs: which topics are read together. Devices sum it once, under noise.

A reader gives the sum of `a b^T` over the pairs of different articles that it has read. A constant
is appended to each vector, so that the same noised sum holds the mean and the total weight too.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import Floats, Impressions, Indices

Matrix = NDArray[np.float64]
Reals = NDArray[np.floating]

_CONSTANT = 0.1  # beside a vector of length 1. It sets what the mean and the weight cost
_RIDGE = 1.0  # of the catalogue's mean variance


class Topics(NamedTuple):
    """What the statistic says, for vectors of length 1."""

    centre: Floats  # the mean of what is read
    prior: Floats  # the direction in which that differs from the catalogue
    topics: Floats  # a column for each direction along which articles are read together


def blank_packed(size: int) -> Floats:
    return np.zeros(size * (size + 1) // 2, np.float32)


def packed(symmetric: Reals) -> Floats:
    """Returns the upper triangle as a vector, scaled to have the same norm as the matrix."""
    places, weights = _triangle(len(symmetric))
    return np.asarray(symmetric.take(places) * weights, np.float32)


def unpacked(values: Floats) -> Matrix:
    size = int((2 * len(values)) ** 0.5)
    upper, (places, weights) = np.zeros((size, size)), _triangle(size)
    upper.put(places, values / weights)
    return upper + np.triu(upper, 1).T


def articles_read(clicks: Impressions) -> Indices:
    """Returns each article in the histories and clicks of one reader's rows, once."""
    past, shown = clicks.history.places()[1], clicks.candidates.places()[1]
    clicked = clicks.candidates.values[shown[clicks.clicked[shown]]]
    return np.union1d(clicks.history.values[past], clicked)


def own_pairs(read: Floats) -> Floats:
    """Returns a reader's input, from the vectors of what it read. One article gives zeros."""
    extended = np.hstack([_unit(read), np.full((len(read), 1), _CONSTANT, np.float32)])
    total = extended.sum(0)
    return packed(np.outer(total, total) - extended.T @ extended)


def topics(total: Floats, noise: float, catalogue: Floats, most: int) -> Topics | None:
    """Finds the topics in a sum with noise of this deviation, or None if it is mostly noise."""
    summed, catalogue = unpacked(total), _unit(catalogue)
    if summed[-1, -1] < 5 * noise:
        return None
    weight, border = summed[-1, -1] / _CONSTANT**2, summed[-1:, :-1] / _CONSTANT
    centre = denoised(border, noise / 2**0.5 / _CONSTANT)[0] / weight
    together = denoised(summed[:-1, :-1] - weight * np.outer(centre, centre), noise / 2**0.5)
    # The catalogue is public, so whitening by it costs nothing.
    spread = np.cov(catalogue.T, bias=True).reshape(len(centre), -1)
    ridge = _RIDGE * max(np.trace(spread) / len(spread), 1e-9)
    whitening = np.linalg.inv(spread + ridge * np.eye(len(spread)))
    prior = whitening @ (centre - catalogue.mean(0))
    return _factored(centre, prior, whitening @ together @ whitening / weight, most)


def blended(old: Topics, new: Topics, portion: float) -> Topics:
    """Moves the old topics by `portion` towards the new, which that part of a budget paid for."""
    parts = ((each.centre, each.prior, each.topics @ each.topics.T) for each in (old, new))
    centre, prior, affinity = (a + portion * (b - a) for a, b in zip(*parts, strict=True))
    return _factored(centre, prior, affinity, new.topics.shape[1])


def _factored(centre: Reals, prior: Reals, affinity: Reals, most: int) -> Topics:
    strengths, axes = np.linalg.eigh(affinity)
    strongest = (axes * np.sqrt(strengths.clip(0)))[:, ::-1][:, :most]
    return Topics(*(np.array(each, np.float32, order="C") for each in (centre, prior, strongest)))


def denoised(matrix: Reals, noise: float) -> Matrix:
    """Shrinks each singular value by what noise of this deviation on every entry adds to it.

    This is the shrinker with the least squared error (Gavish and Donoho 2017).
    """
    left, values, right = np.linalg.svd(np.asarray(matrix, np.float64), full_matrices=False)
    short, long = (size * noise**2 for size in sorted(matrix.shape))
    kept = values > short**0.5 + long**0.5
    shrunk = np.sqrt((values[kept] ** 2 - short - long) ** 2 - 4 * short * long) / values[kept]
    return np.asarray((left[:, kept] * shrunk) @ right[kept])


@cache
def _triangle(size: int) -> tuple[Indices, Floats]:
    rows, columns = np.triu_indices(size)
    return rows * size + columns, np.where(rows == columns, 1, 2**0.5).astype(np.float32)


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6))

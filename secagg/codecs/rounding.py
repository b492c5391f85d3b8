"""Random rounding that keeps a vector within a known norm (Kairouz, Liu and Steinke 2021)."""

import math

import numpy as np
from numpy.typing import NDArray

from secagg.codecs.fields import pieces_of
from secagg.crypto import entropy
from secagg.privacy.skellam import Sensitivity

# sqrt(2 ln(1 / beta)), for a chance beta of e^-32 that rounding is repeated, and so biased.
_DEVIATIONS = 8
# Far more than doubles lose in the rotation, or in a sum of squares.
_SLACK = 1 + 1e-9


def rounded_sensitivity(radius: float, lanes: int) -> Sensitivity:
    """Bound all that `round_within` can return."""
    return Sensitivity.of_norm(_most_squared_norm(radius, lanes) * _SLACK, lanes)


def rounded_squared_norm(radius: float, lanes: int) -> int:
    """Return the most that the squares of what `round_within` returns add up to."""
    return math.floor(_most_squared_norm(radius, lanes))


def round_within(values: NDArray[np.float64], radius: float) -> list[NDArray[np.int64]]:
    """Round each value up or down, without bias, in pieces. Their norm is at most `radius`."""
    limit = _most_squared_norm(radius, len(values))
    while True:
        pieces, squares = [], []
        for piece in pieces_of(values):
            rounded = np.frombuffer(entropy.random_bytes(2 * len(piece)), "<u2") + 0.5
            rounded *= 2.0**-16
            rounded += piece
            np.floor(rounded, out=rounded)
            squares.append(rounded @ rounded)
            pieces.append(rounded.astype(np.int64))
        if math.fsum(squares) <= limit:
            return pieces


def _most_squared_norm(radius: float, lanes: int) -> float:
    root = math.sqrt(lanes)
    likely = radius**2 + lanes / 4 + _DEVIATIONS * (radius + root / 2)
    return min((radius + root) ** 2, likely) * _SLACK

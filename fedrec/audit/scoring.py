"""The one scoring of all games: how often a true case outscores a false one (AUC)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

Scores = NDArray[Any]

_TAIL = 0.025
_RESAMPLES = 400
_MOST_CASES = 32  # of each kind from one victim, so that a busy one does not decide the rate


class Cases(NamedTuple):
    """One victim's scores."""

    true: Scores
    false: Scores


class Rates(msgspec.Struct, frozen=True, kw_only=True):
    """`low` and `high` are the 95% interval of `success`. `trials` counts victims."""

    method: str
    success: float
    low: float
    high: float
    trials: int
    chance: float = 0.5


def summarise(method: str, victims: Sequence[Cases], rng: np.random.Generator) -> Rates | None:
    """Return the AUC with its interval, or None if no victim gave both kinds of case.

    One victim's cases share a sum, so the interval resamples whole victims.
    """
    kept = [[rng.permutation(side)[:_MOST_CASES] for side in each] for each in victims]
    if not (kept := [each for each in kept if all(map(len, each))]):
        return None

    def auc(chosen: Scores) -> float:
        true, false = (np.concatenate([kept[i][side] for i in chosen]) for side in (0, 1))
        false.sort()
        beaten = np.searchsorted(false, true, "left") + np.searchsorted(false, true, "right")
        return float(beaten.mean() / 2 / len(false))

    count = len(kept)
    resampled = [auc(chosen) for chosen in rng.integers(count, size=(_RESAMPLES, count))]
    success, (low, high) = auc(np.arange(count)), np.quantile(resampled, [_TAIL, 1 - _TAIL])
    # Resampling sees no error in a few victims who all agree.
    surest = _TAIL ** (1 / count)
    low, high = float(min(low, success, surest)), float(max(high, success, 1 - surest))
    return Rates(method=method, success=success, low=low, high=high, trials=count)


def epsilon_shown(auc: float, delta: float) -> float:
    """The epsilon of the Gaussian noise that allows this AUC (Nasr et al. 2023).

    A bound that assumed no shape could not pass ln(trials), and so would refute few claims.
    """
    shift = float(2**0.5 * stats.norm.ppf(auc))

    def excess(epsilon: float) -> float:
        near, far = stats.norm.logcdf([shift / 2 - epsilon / shift, -shift / 2 - epsilon / shift])
        return float(np.exp(near) - np.exp(epsilon + far) - delta)

    return float(optimize.brentq(excess, 0, 1000)) if shift > 0 and excess(0) > 0 else 0.0

"""Conversions between epsilon and rho, the unit in which a budget counts.

Epsilons do not add up simply over rounds, and rho does. A round costs rho if its Renyi divergence,
at each whole order from 2, is at most rho times that order.
"""

import math
from functools import lru_cache
from typing import Any

from secagg._checks import is_number, positive_number
from secagg.errors import UsageError

_HIGHEST_ORDER = 2**50


def epsilon_of(rho: float, delta: float) -> float:
    """Return the epsilon that a spending of `rho` amounts to at `delta`.

    The conversion is that of Canonne, Kamath and Steinke (2020), at the best whole order.

    >>> round(epsilon_of(0.5, delta=1e-6), 2)
    5.22
    """
    rho, surprise = checked_rho(rho), -math.log(checked_delta(delta))
    if rho in (0, math.inf):
        return rho
    # The bound falls with the order until this expression turns positive, and then rises.
    low, high = 2, _HIGHEST_ORDER
    while high - low > 1:
        order = (low + high) // 2
        if rho * (order - 1) ** 2 + math.log(order) - surprise < 0:
            low = order
        else:
            high = order
    bounds = (
        rho * a + math.log1p(-1 / a) + (surprise - math.log(a)) / (a - 1) for a in (low, high)
    )
    return max(0.0, min(bounds))


def allowance(epsilon: float, delta: float) -> float:
    """Return the most rho that may be spent within `epsilon` at `delta`.

    Rho is the unit in which a `Budget` counts, and `epsilon_of` converts it back. Raises
    `UsageError` unless `epsilon` is from 1e-6 to 1e6 and `delta` is between 0 and 1.

    >>> round(allowance(2, delta=1e-6), 4)
    0.0881
    """
    return _allowance(checked_epsilon(epsilon), checked_delta(delta))


@lru_cache(maxsize=256)
def _allowance(epsilon: float, delta: float) -> float:
    within, beyond = 0.0, epsilon + 1
    while within < (middle := (within + beyond) / 2) < beyond:
        if epsilon_of(middle, delta) <= epsilon:
            within = middle
        else:
            beyond = middle
    return within


def checked_epsilon(epsilon: Any) -> float:
    if not (is_number(epsilon) and 1e-6 <= epsilon <= 1e6):
        raise UsageError(f"epsilon must be a number from 1e-6 to 1e6, not {epsilon!r:.60}")
    return float(epsilon)


def checked_delta(delta: Any) -> float:
    if (number := positive_number("delta", delta)) >= 1:
        raise UsageError(f"delta must be below 1, and should be tiny, such as 1e-6, not {number:g}")
    return number


def checked_rho(rho: Any) -> float:
    if not (is_number(rho) and rho >= 0):
        raise UsageError(f"rho must be a number that is not negative, not {rho!r:.60}")
    return float(rho)

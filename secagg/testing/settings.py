"""The settings of generated rounds: those that the user pins, and choices for the rest."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from secagg import UsageError
from secagg._checks import positive_number, whole_number
from secagg.codecs.fields import MAX_INTEGER
from secagg.codecs.tensors import MAX_WEIGHT

_BOUNDS = (8.0, 1.0, 0.1, 3.0, 1_000.0)
_STEPS_IN_BOUND = (2**20, 100, 2**32, 2**40)
_MAX_WEIGHTS = (2, 1, 100, 60_000)
_HISTOGRAM_BOUNDS = (1, 4, 100, MAX_INTEGER)
_LARGEST_SUM = 2**63


class TensorSettings(NamedTuple):
    bound: float
    precision: float
    max_weight: int


def pinned(name: str, given: int | None, most: int, otherwise: tuple[int, ...]) -> tuple[int, ...]:
    return otherwise if given is None else (whole_number(name, given, 1, most),)


def tensor_settings(
    bound: float | None,
    precision: float | None,
    max_weight: int | None,
    dtypes: Sequence[str],
    clients: int,
) -> tuple[TensorSettings, ...]:
    """Return the settings whose sums fit in 64 bits, since the codec rightly refuses others."""
    bounds = _BOUNDS if bound is None else (positive_number("bound", bound),)
    precision = None if precision is None else positive_number("precision", precision)
    weights = pinned("max_weight", max_weight, MAX_WEIGHT, _MAX_WEIGHTS)
    integers = [np.iinfo(dtype).max for dtype in dtypes if np.dtype(dtype).kind in "iu"]
    widest = min(max(integers, default=1), MAX_INTEGER)
    choices = dict.fromkeys(
        TensorSettings(limit, precision or limit / steps, weight)
        for limit, steps, weight in product(bounds, _STEPS_IN_BOUND, weights)
    )
    fitting = tuple(
        choice
        for choice in choices
        if max(choice.bound / choice.precision, widest) * choice.max_weight * clients < _LARGEST_SUM
    )
    if not fitting:
        raise UsageError(
            f"the sums of {clients} clients would not fit in 64 bits; "
            "lower bound, max_weight or max_clients, or allow a coarser precision"
        )
    return fitting


def histogram_bounds(bound: float | None) -> tuple[int, ...]:
    if bound is None:
        return _HISTOGRAM_BOUNDS
    if positive_number("bound", bound) % 1 or bound > MAX_INTEGER:
        raise UsageError(
            f"a histogram's bound is a whole number up to 2^32, not {bound!r}; narrow the kinds"
        )
    return (int(bound),)

"""What one noised sum can reveal, as a Renyi divergence. An accountant turns that into epsilon."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from secagg._checks import whole_number
from secagg.codecs.histogram import Histogram
from secagg.codecs.noise import Skellam
from secagg.codecs.tensors import Mean, Sum
from secagg.codecs.trees import label_of
from secagg.errors import UsageError


def renyi_curve(codec: Sum | Mean | Histogram, orders: Iterable[int]) -> NDArray[np.float64]:
    """Bound, at each whole order, the divergence that zeroing one honest client's input causes.

    Every tensor needs `max_norm` and `Skellam` noise; a histogram needs noise. Add the curves of
    all the rounds that a client answered, aborted ones too. The bound is Theorem 3.5 of Agarwal,
    Kairouz and Liu (2021).

    >>> codec = Sum(np.zeros(100), precision=2**-10, max_norm=1.0, noise=Skellam(2.0))
    >>> renyi_curve(codec, [2, 8]).round(4)
    array([0.25, 1.  ])
    """
    if not isinstance(codec, Sum | Mean | Histogram):
        raise UsageError(
            f"only Sum, Mean and Histogram have a Renyi curve, not {type(codec).__name__}"
        )
    alphas = np.array([whole_number("an order", order, 2, 2**32) for order in orders], np.float64)
    if isinstance(codec, Histogram):
        if codec.noise is None:
            raise UsageError("the histogram has no guarantee: it needs Skellam noise")
        # The worst input puts its whole total on one item.
        slope, excess = _skellam_bound(codec.bound, codec.bound, codec.noise.std, alphas)
        return alphas * slope + excess
    slopes, excess = [], np.zeros_like(alphas)
    for field in codec.fields:
        if field.max_norm is None or not isinstance(field.noise, Skellam):
            raise UsageError(
                f"{label_of(field.path)} has no guarantee: it needs max_norm and Skellam noise"
            )
        # In steps. Rounding towards zero cannot lengthen an input.
        l2 = field.max_norm / field.step
        l1 = min(math.sqrt(field.size) * l2, l2**2)
        slope, more = _skellam_bound(l1, l2, field.noise.std / field.step, alphas)
        slopes.append(slope)
        excess += more
    # Under one limit for all tensors, the worst input puts all its length where noise is least.
    return alphas * (max(slopes) if codec._layout.joint_norm else sum(slopes)) + excess


def _skellam_bound(
    l1: float, l2: float, std: float, alphas: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]]:
    """The slope that Gaussian noise would have, and what Skellam noise adds at each order."""
    variance = std**2
    excess = np.minimum(
        ((2 * alphas - 1) * l2**2 + 6 * l1) / (4 * variance**2), 3 * l1 / (2 * variance)
    )
    return l2**2 / (2 * variance), excess

"""What one sum with stated noise can reveal, as a Renyi divergence."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from secagg._checks import whole_number
from secagg.codecs.base import Codec, Setting
from secagg.codecs.histogram import Histogram
from secagg.codecs.noise import Skellam
from secagg.codecs.tensors import Mean, Sum
from secagg.codecs.trees import label_of
from secagg.errors import UsageError
from secagg.privacy.skellam import Sensitivity

_SMALLEST_ROUND = Setting(clients=2, honest=2, salt=b"")


def renyi_curve(
    codec: Codec[object], orders: Iterable[int], setting: Setting = _SMALLEST_ROUND
) -> NDArray[np.float64]:
    """Bound, at each whole order, the Renyi divergence that one client's input causes.

    Use it to combine rounds with other mechanisms in an accountant of your own. The divergence is
    between a sum with one honest client's input and the same sum with zeros in its place. Add the
    curves of all the rounds that a client answered, aborted ones too. The bound is Theorem 3.5 of
    Agarwal, Kairouz and Liu (2021).

    The codec needs a `privacy` target, or `Skellam` noise and for tensors a `max_norm`. Any other
    codec raises `UsageError`, and so does one that cannot run in `setting`.

    >>> codec = Sum(np.zeros(100), precision=2**-10, max_norm=1.0, noise=Skellam(2.0))
    >>> renyi_curve(codec, [2, 8]).round(4)
    array([0.25, 1.  ])
    """
    alphas = np.array([whole_number("an order", order, 2, 2**32) for order in orders], np.float64)
    curve = _curve(codec, alphas)
    codec.encoding(setting)
    return curve


def _curve(codec: Codec[object], alphas: NDArray[np.float64]) -> NDArray[np.float64]:
    if isinstance(codec, Codec) and codec.privacy:
        return alphas * codec.cost
    if isinstance(codec, Sum | Mean):
        return _tensor_curve(codec, alphas)
    if not isinstance(codec, Histogram):
        raise UsageError(
            "only Sum, Mean, Histogram and codecs with a privacy target have a Renyi curve, not "
            f"this {type(codec).__name__}"
        )
    if codec.noise is None:
        raise UsageError("the histogram has no guarantee: it needs Skellam noise")
    sensitivity, variance = codec._sensitivity(), codec.noise.std**2
    return alphas * sensitivity.slope(variance) + sensitivity.excess(variance, alphas)


def _tensor_curve(codec: Sum | Mean, alphas: NDArray[np.float64]) -> NDArray[np.float64]:
    slopes, excess = [], np.zeros_like(alphas)
    for field in codec.fields:
        if field.max_norm is None or not isinstance(field.noise, Skellam):
            raise UsageError(
                f"{label_of(field.path)} has no guarantee: it needs max_norm and Skellam noise"
            )
        # Both are measured in steps. Rounding towards zero cannot lengthen an input.
        sensitivity = Sensitivity.of_norm((field.max_norm / field.step) ** 2, field.size)
        variance = (field.noise.std / field.step) ** 2
        slopes.append(sensitivity.slope(variance))
        excess += sensitivity.excess(variance, alphas)
    # Under one limit for all tensors, the worst input puts all its length where noise is least.
    return alphas * (max(slopes) if codec._layout.joint_norm else sum(slopes)) + excess

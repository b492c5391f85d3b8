"""The running variances of normalisation layers, which noise must not make negative.

A layer divides by the root of its variance, so a negative one gives NaN and a tiny one blows its
output up. A variance below the noise cannot be told from the noise, so the server raises it to
that. This uses only the noised mean and the model that was sent, and so costs no privacy.
"""

import re
from typing import Any

import numpy as np

from secagg.parties.fedavg.update import Arrays

# The first pattern has the names in torch and Keras, and the second those in Flax and Paddle.
_STATISTIC = re.compile(r".*(running_var|moving_variance)(:\d+)?")
_VARIANCE = re.compile(r"(.*[^a-z])?var(iance)?(:\d+)?")
# Flower and `numpy.savez` give the arrays of a list numbers for names, such as 7 and arr_7.
_UNNAMED = re.compile(r"[a-z_]*\d+")


def variances_in(model: Arrays, noise: float) -> dict[str, Any]:
    """Return the least new value of each array that may be a variance.

    Without a name, that is a vector with no negative value that follows another of its length, as a
    variance follows its mean. A layer's scale can look the same, so a doubtful array is kept from
    falling below the noise, but is never raised.
    """
    floors: dict[str, Any] = {}
    before: tuple[int, ...] = ()
    for name, values in model.items():
        if values.dtype.kind == "f":
            follows = _UNNAMED.fullmatch(name) and values.ndim == 1 and values.shape == before
            if _STATISTIC.fullmatch(name):
                floors[name] = noise
            elif (follows or _VARIANCE.fullmatch(name)) and values.any() and values.min() >= 0:
                floors[name] = np.minimum(values, noise)
        before = values.shape
    return floors

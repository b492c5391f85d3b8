"""What a round would change in a party's numbers, which the party hears before they leave."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg.cli.settings import CodecOptions
from secagg.errors import UsageError

# A vector that was scaled to the norm in float32 may be this much longer.
_ROUNDING = 1 + 1e-6


def remarks(tensors: Collection[NDArray[Any]], settings: CodecOptions) -> Iterator[str]:
    # The codecs would count these as zero.
    if (settings.max_norm or settings.clip) and not all(np.isfinite(x).all() for x in tensors):
        raise UsageError("the input holds NaN or infinity, which cannot be clipped")
    if settings.max_norm is not None:
        if (norm := _norm(tensors)) <= settings.max_norm * _ROUNDING:
            return
        excess = f"the input's norm is {norm / settings.max_norm:.7g} times --max-norm"
        if settings.epsilon is None and not settings.clip:
            raise UsageError(f"{excess}: raise that, or pass --clip to scale every value down")
        yield f"{excess}, so every value is divided by that"
    elif settings.clip and settings.bound is not None:
        floats, bound = (x for x in tensors if x.dtype.kind == "f"), np.float64(settings.bound)
        if beyond := sum(np.count_nonzero(np.abs(x) > bound) for x in floats):
            yield f"clipped {beyond:,} of the input's values to --bound"


def _norm(tensors: Collection[NDArray[Any]]) -> float:
    # Dividing by the peak keeps the squares from overflowing.
    peak = max(float(np.abs(x).max(initial=0)) for x in tensors) or 1.0
    return peak * math.hypot(*(np.linalg.norm(np.divide(x, peak, dtype=float)) for x in tensors))

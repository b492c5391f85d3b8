"""Long arrays repeat three values, so that they are quick to draw, check, shrink and print."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The period is odd, so that a piece which is out of place by a power of two shows.
PERIOD = 3


def repeated(pattern: NDArray[Any], size: int) -> NDArray[Any]:
    """As `np.resize`, which is slow for a short pattern."""
    return np.tile(pattern, -(-size // max(pattern.size, 1)))[:size]


def period_of(*arrays: NDArray[Any]) -> int:
    """After how many values these flat arrays all repeat: their size, if they do not."""
    regular = all(np.array_equal(one[PERIOD:], one[:-PERIOD]) for one in arrays)
    return min(PERIOD, arrays[0].size) if regular else arrays[0].size

"""What Skellam noise hides, by Theorem 3.5 of Agarwal, Kairouz and Liu (2021).

Every length and deviation here is measured in steps of the codec's grid.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Sensitivity(NamedTuple):
    """The most that one input's lanes can add up to: their magnitudes, and their squares."""

    l1: float
    l2_squared: float

    @classmethod
    def of_norm(cls, l2_squared: float, lanes: int) -> "Sensitivity":
        # A whole number is never above its square.
        return cls(min(math.sqrt(lanes * l2_squared), l2_squared), l2_squared)

    def slope(self, variance: float) -> float:
        """The rho that Gaussian noise would have."""
        return self.l2_squared / (2 * variance)

    def excess(self, variance: float, orders: NDArray[np.float64]) -> NDArray[np.float64]:
        """What Skellam noise adds to the Gaussian's divergence, at each order."""
        return np.minimum(
            ((2 * orders - 1) * self.l2_squared + 6 * self.l1) / (4 * variance**2),
            3 * self.l1 / (2 * variance),
        )

    def rho(self, variance: float) -> float:
        """Bound the divergence over the order, at every order."""
        # Over the order, the excess's first form peaks at order 2 or in the limit; its second at 2.
        first = max(2 * self.l2_squared, 1.5 * self.l2_squared + 3 * self.l1) / (4 * variance**2)
        return self.slope(variance) + min(first, 3 * self.l1 / (4 * variance))

    def deviation_for(self, rho: float) -> float:
        """Return the least deviation of the noise at which one input costs at most `rho`."""
        low = math.sqrt(self.l2_squared / (2 * rho))
        high = 2 * low  # enough, as l1 is at most l2_squared
        while low < (middle := (low + high) / 2) < high:
            if self.rho(middle * middle) <= rho:
                high = middle
            else:
                low = middle
        return high

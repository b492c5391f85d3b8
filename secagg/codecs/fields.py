"""One tensor in fixed point: its range, its step, and the way to lanes and back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg.codecs import narrow_floats
from secagg.codecs.base import Lanes, Setting, ring_bits
from secagg.codecs.noise import Noise
from secagg.codecs.trees import Leaf, Path, label_of

MAX_INTEGER = 2**32

# So many steps, with noise, fit 64 bits among the most clients that a round can have.
_STEPS_IN_ANY_ROUND = 2**39
# Small enough that the temporaries of one piece stay in cache.
PIECE = 2**16


def pieces_of(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (values[start : start + PIECE] for start in range(0, len(values), PIECE))


@dataclass(frozen=True)
class Field:
    """The settings of one tensor. An integer tensor is exact: its step is 1."""

    path: Path
    leaf: Leaf
    bound: float | None
    precision: float | None = None
    max_norm: float | None = None
    noise: Noise | None = None
    by_default: bool = False
    """Whether `precision` is the default, and may be coarsened to suit the noise or the ring."""

    @property
    def size(self) -> int:
        return math.prod(self.leaf.shape)

    @cached_property
    def is_float(self) -> bool:
        return self.leaf.numpy_dtype.kind == "f"

    @cached_property
    def step(self) -> float:
        """The distance between two encoded values. It is a power of two, so scaling is exact."""
        if self.precision is None:
            return 1.0
        # Under a norm limit values round towards zero, which can miss by a whole step.
        widest = self.precision * (2 if self.max_norm is None else 1)
        step = math.ldexp(0.5, math.frexp(widest)[1])
        if self.by_default and self.noise and self.bound:
            # One step must suit every round, since the Renyi curve depends on it.
            while step < max(self.noise.finest_step, self.bound / _STEPS_IN_ANY_ROUND):
                step *= 2
        return step

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The least and greatest value that an input is encoded with."""
        dtype = self.leaf.numpy_dtype
        if self.is_float and self.bound is not None:
            # float32(0.1) is a shade over 0.1, and must pass a bound of 0.1.
            high = max(self.bound, float(np.float32(self.bound)) if dtype.itemsize <= 4 else 0)
            # A stated precision fixes the lanes, so there a narrow float's excess is cut off.
            high = max(high, self._narrow_bound) if self.by_default else high
            return -high, high
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        reach = MAX_INTEGER if self.bound is None else min(MAX_INTEGER, math.floor(self.bound))
        return max(least, -reach), min(most, reach)

    @cached_property
    def reach(self) -> tuple[float, float]:
        """The `limits`, cut to what any `max_norm` leaves of a value."""
        most = self.max_norm or math.inf
        return max(self.limits[0], -most), min(self.limits[1], most)

    @cached_property
    def accepted(self) -> tuple[float, float]:
        """The least and greatest value that counts as within the bound."""
        low, high = self.limits
        return (min(low, -edge), max(high, edge)) if (edge := self._narrow_bound) else (low, high)

    @cached_property
    def _narrow_bound(self) -> float:
        if self.bound is None or not narrow_floats.is_narrow(self.leaf.dtype):
            return 0.0
        return narrow_floats.rounded(self.bound, self.leaf.dtype, self.leaf.library)

    def fitted(self, setting: Setting, max_weight: int) -> "Field":
        """Return the field with a default precision doubled until every sum fits the ring."""
        if not self.by_default or self.noise or self.precision is None:
            return self
        field, precision = self, self.precision
        while field._sum_range(setting, max_weight)[1] >= 2**63:
            precision *= 2
            field = replace(self, precision=precision)
        return field

    def ring(self, setting: Setting, max_weight: int) -> tuple[int, int]:
        """Return the least possible sum, in steps, and the bits that hold every sum."""
        least, most = self._sum_range(setting, max_weight)
        what = (
            f"{label_of(self.path)} over {setting.clients:,} clients, with weights up to "
            f"{max_weight:,}, values up to {self.limits[1]:g} and steps of {self.step:g},"
        )
        advice = "lower its bound or max_weight, or allow a coarser precision"
        return least, ring_bits(least, most, what, advice)

    def _sum_range(self, setting: Setting, max_weight: int) -> tuple[int, int]:
        low, high = self.reach
        scale = setting.clients * max_weight
        spare = self.noise.headroom(self.step, setting) if self.noise else 0
        least = scale * math.floor(low / self.step) - spare
        return least, scale * math.ceil(high / self.step) + spare

    def count_outside(self, values: NDArray[Any], shrink: float) -> int:
        low, high = self.accepted
        scaled = (np.multiply(piece, shrink, dtype=np.float64) for piece in pieces_of(values))
        return sum(int(np.count_nonzero((piece < low) | (piece > high))) for piece in scaled)

    def to_steps(self, piece: NDArray[Any], shrink: float, clip: bool, bits: int) -> Lanes:
        """Return signed lanes. They may wrap, as the ring does."""
        if not self.is_float:
            inside = np.clip(piece.astype(np.float64), *self.limits) if clip else piece
            return inside.astype(np.int64)
        single = piece.itemsize <= 4 and shrink == 1 and not clip and 1e-30 < self.step < 1e30
        scaled: NDArray[Any] = piece.astype(np.float32 if single else np.float64)
        if shrink != 1:
            scaled *= shrink
        if clip:
            np.clip(scaled, *self.limits, out=scaled)
        scaled *= 1 / self.step
        if self.max_norm is None:
            np.rint(scaled, out=scaled)
        # Otherwise the cast rounds towards zero, which cannot lengthen the vector.
        return scaled.astype(np.int32 if bits <= 32 else np.int64)

    def result_dtype(self, averages: bool) -> np.dtype[Any]:
        dtype = self.leaf.numpy_dtype
        if not averages:
            return np.promote_types(dtype, np.float32) if self.is_float else np.dtype(np.int64)
        # Plain numbers have no dtype for a mean to keep, and pandas' own means have fractions.
        if self.leaf.library == "python" or (self.leaf.library == "pandas" and not self.is_float):
            return np.dtype(np.float64)
        return dtype

    def from_steps(self, steps: NDArray[np.int64], total_weight: int | None) -> NDArray[Any]:
        """Return the sum, or with a `total_weight` the mean, ready for the result's dtype."""
        if total_weight is None:
            return steps * self.step if self.is_float else steps
        if self.result_dtype(averages=True).kind != "f":
            return _nearest_quotient(steps, total_weight)
        return self.cut_to_dtype(steps * self.step / total_weight)

    def cut_to_dtype(self, mean: NDArray[Any]) -> NDArray[Any]:
        """Clip a mean in place, since rounding or noise can carry it out of a narrow dtype."""
        if narrow_floats.is_narrow(self.leaf.dtype):
            largest = narrow_floats.largest(self.leaf.dtype, self.leaf.library)
            np.clip(mean, -largest, largest, out=mean)
        return mean


def _nearest_quotient(sums: NDArray[np.int64], divisor: int) -> NDArray[np.int64]:
    """Divide in integers, since a double cannot hold every sum. Ties go to the even number."""
    quotient, remainder = np.divmod(sums, divisor)
    rest = divisor - remainder
    rounds_up = (remainder > rest) | ((remainder == rest) & (quotient % 2 == 1))
    return np.where(rounds_up, quotient + 1, quotient)

"""One tensor of the model that all clients received, and a client's change to it."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secagg.codecs import narrow_floats
from secagg.codecs.dither import REACH, Roundoff, roundoff_in, roundoff_of
from secagg.codecs.fields import PIECE, pieces_of
from secagg.codecs.trees import Path, read, read_aligned
from secagg.codecs.widths import Outline

Floats = NDArray[np.float64]

# Up to this length a search costs a fraction of the time that NumPy takes to set up a reduction.
_SHORT = 2**12


class Change(NamedTuple):
    """A client's values for one tensor, flat, and a bound on how far any moves, dither included."""

    values: NDArray[Any]
    largest: float
    keeps_gaps: bool
    roundoff: Roundoff

    def __repr__(self) -> str:
        return "<secret>"


class Received:
    """Its gaps are the values that are infinite or NaN, as in a mask. They count as zeros."""

    def __init__(self, path: Path, tensor: object) -> None:
        self.path = path
        self.leaf, values = read(path, tensor)
        self.values = self.origin = np.ascontiguousarray(values).reshape(-1)
        self._gaps: NDArray[np.bool_] | None = None
        peak = _peak(self.values)
        if not math.isfinite(peak):
            self._gaps = ~np.isfinite(self.values)
            self.origin = np.where(self._gaps, 0, self.values)
            peak = _peak(self.origin)
        self.outline = Outline(len(self.values), peak, self.values.dtype.itemsize > 4)
        self._most = _largest_of(self.leaf.dtype, self.leaf.library)

    def change_to(self, tensor: object, enough: float) -> Change:
        """Measure a client's tensor. A change below `enough` may be overstated up to that."""
        leaf, values = read_aligned(self.path, tensor, self.leaf)
        values, gaps = values.reshape(-1), self._gaps
        roundoff = roundoff_in(values, roundoff_of(leaf.dtype, leaf.library))
        keeps = gaps is not None and np.array_equal(values[gaps], self.values[gaps], equal_nan=True)
        if gaps is not None and keeps:
            values = np.where(gaps, 0, values)
        peak = _peak(values)
        dither = REACH * roundoff.unit * (peak + roundoff.least_normal)
        largest = peak + self.outline.peak + dither
        if not largest <= enough:
            largest = _peak(np.array([*map(_peak, self.differences(values))]))
            largest += dither if largest else 0
        # A mean of such values would be infinite in the model's own dtype.
        fits = math.isfinite(largest) and peak <= self._most
        return Change(values, largest if fits else math.inf, keeps, roundoff)

    def differences(self, values: NDArray[Any]) -> Iterator[Floats]:
        # Only doubles can overflow, and silencing that takes longer than a small tensor does.
        subtract = _subtract_quietly if values.itemsize > 4 or self.outline.double else np.subtract
        for start in range(0, len(values), PIECE):
            piece = slice(start, start + PIECE)
            yield subtract(values[piece], self.origin[piece], dtype=np.float64)

    def moved_by(self, changes: Iterator[Floats], keep_gaps: bool) -> tuple[Any, float, float]:
        """Return the new tensor, its largest finite value, and the largest change."""
        # Plain numbers have no dtype for a mean to keep.
        dtype = np.dtype(np.float64) if self.leaf.library == "python" else self.values.dtype
        result, largest = np.empty(len(self.values), dtype), 0.0
        for new, old, change in zip(
            pieces_of(result), pieces_of(self.origin), changes, strict=True
        ):
            largest = max(largest, _peak(change))
            if dtype.kind != "f":
                # In integers, since a double cannot hold every id.
                new[:] = old.astype(np.int64) + np.rint(change).astype(np.int64)
            elif self.outline.peak + largest > self._most:
                # The dither can carry a mean past the dtype's largest value.
                new[:] = np.clip(old + change, -self._most, self._most)
            else:
                new[:] = old + change
        peak = _peak(result)
        if self._gaps is not None and keep_gaps:
            result[self._gaps] = self.values[self._gaps]
        return self.leaf.wrap(result, keep_dtype=True), peak, largest


@cache
def _largest_of(dtype: str, library: str) -> float:
    if narrow_floats.is_narrow(dtype):
        return narrow_floats.largest(dtype, library)
    return float(np.finfo(np.float32).max) if dtype == "float32" else math.inf


def _subtract_quietly(new: NDArray[Any], old: NDArray[Any], dtype: type[np.float64]) -> Floats:
    with np.errstate(over="ignore"):
        difference: Floats = np.subtract(new, old, dtype=dtype)
    return difference


def _peak(values: NDArray[Any]) -> float:
    """Return the largest magnitude, which is NaN if any value is."""
    if values.dtype == np.float16:
        # NumPy compares half-precision floats one at a time. Their sizes are in order as integers.
        return float((values.view(np.uint16) & 0x7FFF).max(initial=0).view(np.float16))
    if len(values) > _SHORT:
        return max(float(values.max()), -float(values.min()))
    if not len(values):
        return 0.0
    return max(float(values.item(values.argmax())), -float(values.item(values.argmin())))

"""The check that an input's values are in range, and what brings them there if they are not."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secagg.codecs.batches import Batch
from secagg.codecs.fields import MAX_INTEGER, Field, pieces_of
from secagg.codecs.layout import Layout
from secagg.codecs.trees import label_of
from secagg.errors import InputError

# Leaves room for the rounding of a norm summed in doubles.
_NORM_MARGIN = 1 - 1e-9


class Checked(NamedTuple):
    """One batch of an input, with what must be done to bring it in range."""

    values: NDArray[Any]
    shrink: float = 1.0
    clamp: bool = False
    clipped: int = 0

    def __repr__(self) -> str:
        return "<secret>"


def checked(layout: Layout, value: object) -> list[Checked]:
    """Return the input in the order of the layout's batches. No error quotes a value."""
    batches, arrays = layout.batches, layout.read(value)
    extremes = list(map(finite_extremes, batches, arrays))
    shrinks = _shrinks(layout, arrays, extremes)
    return [
        _in_range(batch, values, least * shrink, most * shrink, shrink, layout.clip)
        for batch, values, (least, most), shrink in zip(
            batches, arrays, extremes, shrinks, strict=True
        )
    ]


def _in_range(
    batch: Batch, values: NDArray[Any], least: float, most: float, shrink: float, clip: bool
) -> Checked:
    field = batch.fields[0]
    clamp = least < field.limits[0] or most > field.limits[1]
    if clamp and _fault(field, least, most, clip):
        for part, own in batch.split(values):
            least, most = _extremes(own)
            if fault := _fault(field, least * shrink, most * shrink, clip):
                raise InputError(f"{label_of(part.path)} {fault}")
    outside = field.count_outside(values, shrink) if clamp else 0
    return Checked(values, shrink, clamp, len(values) if shrink < 1 else outside)


def _fault(field: Field, least: float, most: float, clip: bool) -> str | None:
    low, high = field.accepted
    if low <= least and most <= high:
        return None
    # 2^32 is this library's limit and not the caller's, so `clip` does not allow a cut there.
    has_own_bound = field.bound is not None and field.bound <= MAX_INTEGER
    if not field.is_float and not has_own_bound and max(-least, most) > MAX_INTEGER:
        return (
            "has integers outside its bound, which is at most 2^32 in size; count in larger "
            "units, or use floats"
        )
    if clip:
        return None
    low, high = field.limits
    return f"has values outside its bound, {low:g} to {high:g}; raise the bound or pass clip=True"


def _extremes(values: NDArray[Any]) -> tuple[float, float]:
    if not len(values):
        return 0.0, 0.0
    if values.dtype == np.float16:
        # NumPy compares half-precision floats one at a time, far slower than it widens them.
        widened = (piece.astype(np.float32) for piece in pieces_of(values))
        values = np.array([(piece.min(), piece.max()) for piece in widened])
    return float(values.min()), float(values.max())


def finite_extremes(batch: Batch, values: NDArray[Any]) -> tuple[float, float]:
    extremes = _extremes(values)
    if not all(map(math.isfinite, extremes)):
        for field, own in batch.split(values):
            if not all(map(math.isfinite, _extremes(own))):
                raise InputError(f"{label_of(field.path)} holds NaN or infinity")
    return extremes


def _shrinks(
    layout: Layout, arrays: Sequence[NDArray[Any]], extremes: Sequence[tuple[float, float]]
) -> list[float]:
    limits = [batch.fields[0].max_norm for batch in layout.batches]
    norms: dict[object, float] = {}
    for batch, limit, values, ends in zip(layout.batches, limits, arrays, extremes, strict=True):
        if limit is not None:
            for field, own in batch.split(values):
                least, most = ends if len(batch.fields) == 1 else _extremes(own)
                norms[field.path] = _norm(own, max(-least, most))
    joint = math.hypot(*(norms.get(field.path, 0.0) for field in layout.fields)) if norms else 0.0
    shrinks = []
    for batch, limit in zip(layout.batches, limits, strict=True):
        norm = joint if layout.joint_norm else norms.get(batch.fields[0].path)
        shrinks.append(min(1.0, limit * _NORM_MARGIN / norm) if limit and norm else 1.0)
    return shrinks


def _norm(values: NDArray[Any], peak: float) -> float:
    if peak == 0:
        return 0.0
    # Dividing by the peak keeps the squares from overflowing.
    scaled = (np.divide(piece, peak, dtype=np.float64) for piece in pieces_of(values))
    return peak * math.sqrt(math.fsum(np.einsum("i,i", piece, piece) for piece in scaled))

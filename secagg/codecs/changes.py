"""The model that all clients received, a client's change to it, and the model that a mean gives.

Small tensors are handled in batches, and what is known of each tensor is one entry of an array.
"""

import hashlib
import math
from collections.abc import Iterable
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secagg.codecs import narrow_floats
from secagg.codecs.base import Floats
from secagg.codecs.dither import REACH, Roundoff, may_be_widened, roundoff_in, roundoff_of
from secagg.codecs.fields import pieces_of
from secagg.codecs.tensor_list import Kind, TensorList, arranged, shape_of
from secagg.codecs.trees import flatten, label_of, read, read_aligned
from secagg.codecs.widths import Outline
from secagg.errors import InputError

Flags = NDArray[np.bool_]


class ReceivedBatch:
    """Received tensors, joined. Their gaps, which are infinities and NaNs, count as zeros."""

    def __init__(self, places: slice, sizes: NDArray[np.int64], values: NDArray[Any]) -> None:
        self.places, self.sizes, self.alone = places, sizes, len(sizes) == 1
        self.starts = np.cumsum(sizes) - sizes
        self.values = self.origin = values
        self.gaps: Flags | None = None
        self.peaks = self.peaks_of(values)
        if not np.isfinite(self.peaks).all():
            self.gaps = ~np.isfinite(values)
            self.origin = np.where(self.gaps, 0, values)
            self.peaks = self.peaks_of(self.origin)

    def peaks_of(self, values: NDArray[Any]) -> Floats:
        return _peaks(values, self.starts)

    def each(self, by_tensor: NDArray[Any]) -> Any:
        """Repeat each tensor's entry for its values, or return one number if all are the same."""
        same = (by_tensor == by_tensor[0]).all()
        return by_tensor.item(0) if same else np.repeat(by_tensor, self.sizes)

    def values_of(self, chosen: Flags) -> slice | Flags:
        """Return an index of the values of the chosen tensors."""
        return slice(None) if chosen.all() else np.repeat(chosen, self.sizes)

    def span(self, position: int) -> slice:
        return slice(self.starts[position], self.starts[position] + self.sizes[position])

    def without_kept_gaps(self, values: NDArray[Any]) -> tuple[NDArray[Any], Flags]:
        """Put zeros in the gaps of each tensor that has kept them all, and say which have."""
        if self.gaps is None:
            return values, np.zeros(len(self.sizes), bool)
        same = (values == self.values) | (np.isnan(values) & np.isnan(self.values))
        has, lost = (np.logical_or.reduceat(x, self.starts) for x in (self.gaps, self.gaps & ~same))
        kept = has & ~lost
        return np.where(self.gaps & self.each(kept), 0, values), kept

    def largest_changes(self, values: NDArray[Any]) -> Floats:
        largest = np.zeros(len(self.sizes))
        for new, old in zip(pieces_of(values), pieces_of(self.origin), strict=True):
            np.maximum(largest, self.peaks_of(np.subtract(new, old, dtype=np.float64)), out=largest)
        return largest


class Trained(NamedTuple):
    """A client's values for one batch, and which of its tensors have each roundoff."""

    values: NDArray[Any]
    roundoffs: dict[Roundoff, Flags]

    def __repr__(self) -> str:
        return "<secret>"


class Change:
    """A client's model. The arrays have an entry for each tensor."""

    def __init__(self, tensors: int) -> None:
        self.batches: dict[ReceivedBatch, Trained] = {}
        self.sent, self.kept = np.zeros((2, tensors), bool)
        self.peaks = np.zeros(tensors)
        self.largest = np.zeros(tensors)
        """A bound on how far any value moves, dither included."""


class Received:
    """The model that every client started from, with its tensors in their agreed order."""

    def __init__(self, model: object) -> None:
        given, self.rebuild = flatten(model)
        originals = list(given.values())
        tensors = TensorList.bare(originals) or TensorList.of([read(*x) for x in given.items()])
        arrangement = arranged(tuple(given), tuple(map(shape_of, tensors.arrays)))
        order, self.paths, self.shapes, sizes, self.layout, batches = arrangement
        self._given_paths, self._order = list(given), order
        self._tensors = tensors = TensorList(
            [tensors.arrays[at] for at in order],
            tensors.leaves and [tensors.leaves[at] for at in order],
            tensors.kinds,
            tensors.kind[order],
        )
        self._labelled = any(kind.library == "pandas" for kind in tensors.kinds)
        self._most = np.array([_largest_of(kind) for kind in tensors.kinds])[tensors.kind]
        self.batches = [
            ReceivedBatch(places, sizes[places], tensors.joined(places)) for places in batches
        ]
        peaks = np.concatenate([np.zeros(0), *(batch.peaks for batch in self.batches)])
        doubles = np.array([kind.read_as.itemsize > 4 for kind in tensors.kinds], bool)
        self.outline = Outline(self.shapes, sizes, peaks, doubles[tensors.kind])

    def digest(self) -> str:
        tensors, hashed = self._tensors, hashlib.sha256(self.layout)
        names = [kind.read_as.name.encode() for kind in tensors.kinds]
        heads = [names[number] for number in tensors.kind.tolist()]
        for place, leaf in enumerate(tensors.leaves or () if self._labelled else ()):
            heads[place] += (leaf.labels or "").encode()
        for batch in self.batches:
            if batch.alone:
                hashed.update(heads[batch.places.start])
                hashed.update(batch.values.data)
            else:
                values = map(np.ndarray.tobytes, tensors.arrays[batch.places])
                pairs = zip(heads[batch.places], values, strict=True)
                hashed.update(b"".join(chain.from_iterable(pairs)))
        return hashed.hexdigest()

    def change_to(self, model: object, enough: Floats) -> Change:
        """Measure a client's model. A change below `enough` may be overstated up to that."""
        change = Change(len(self.paths))
        tensors = self._read(model, change.sent)
        for batch in self.batches:
            own, sent = batch.places, change.sent[batch.places]
            if not sent.any():
                continue
            values = tensors.joined(own)
            roundoffs = _roundoffs(tensors, batch, values)
            values, kept = batch.without_kept_gaps(values)
            if not sent.all():
                values = np.where(batch.each(sent), values, batch.origin)
            peaks, dither = batch.peaks_of(values), np.zeros(len(sent))
            with np.errstate(over="ignore", invalid="ignore"):
                for (unit, least_normal), chosen in roundoffs.items():
                    dither[chosen] = REACH * unit * (peaks[chosen] + least_normal)
                largest = peaks + batch.peaks + dither
                if not (largest <= enough[own]).all():
                    largest = batch.largest_changes(values)
                    largest += dither * (largest != 0)
            # A mean of such values would be infinite in the model's own dtype.
            fits = np.isfinite(largest) & (peaks <= self._most[own])
            change.largest[own] = np.where(fits, largest, math.inf)
            change.kept[own], change.peaks[own] = kept & sent, peaks
            change.batches[batch] = Trained(values, roundoffs)
        return change

    def moved(
        self, batch: ReceivedBatch, changes: Iterable[Floats], kept: Flags
    ) -> tuple[list[Any], Floats, Floats]:
        """Return a batch's new tensors, their largest finite values, and their largest changes."""
        kinds, count = self._tensors.kinds_in(batch.places), len(batch.sizes)
        changes = list(changes) if len(kinds) > 1 else changes
        tensors: dict[int, Any] = {}
        peaks, largest = np.zeros((2, count))
        for kind, chosen in kinds:
            at, sizes = batch.values_of(chosen), batch.sizes[chosen]
            starts, places = np.cumsum(sizes) - sizes, np.flatnonzero(chosen) + batch.places.start
            origin = batch.origin[at]
            if kind.read_as.kind != "f" and len(kinds) > 1:
                origin = np.concatenate([self._tensors.arrays[p] for p in places], axis=None)
            own = (piece[at] for piece in changes)
            result, largest[chosen] = _moved(origin, own, starts, kind, batch.peaks[chosen].max())
            peaks[chosen] = _peaks(result, starts)
            if batch.gaps is not None:
                restored = (batch.gaps & batch.each(kept))[at]
                result[restored] = batch.values[at][restored]
            parts = self._tensors.wrapped(places.tolist(), _split(result, starts.tolist()))
            if len(kinds) == 1:
                return parts, peaks, largest
            tensors.update(zip(places.tolist(), parts, strict=True))
        return [tensors[place] for place in sorted(tensors)], peaks, largest

    def _read(self, model: object, sent: Flags) -> TensorList:
        """Note which tensors are `sent`. The received ones stand in for the others."""
        given, own = flatten(model)[0], self._tensors
        if list(given) == self._given_paths:
            sent[:], unordered = True, list(given.values())
            tensors = [unordered[at] for at in self._order]
        elif extra := given.keys() - self.paths:
            raise InputError(f"{min(map(label_of, extra))} is not in the model that was received")
        else:
            sent[:] = list(map(given.__contains__, self.paths))
            tensors = list(map(given.get, self.paths, own.arrays))
        bare = None if self._labelled else TensorList.bare(tensors)
        if bare and list(map(shape_of, bare.arrays)) == self.shapes:
            return bare
        return TensorList.of(
            [
                read_aligned(path, tensor, own.leaf(place))
                if path in given
                else (own.leaf(place), tensor)
                for place, (path, tensor) in enumerate(zip(self.paths, tensors, strict=True))
            ]
        )


def _roundoffs(
    tensors: TensorList, batch: ReceivedBatch, values: NDArray[Any]
) -> dict[Roundoff, Flags]:
    found: dict[Roundoff, Flags] = {}

    def those_with(roundoff: Roundoff) -> Flags:
        return found.setdefault(roundoff, np.zeros(len(batch.sizes), bool))

    for kind, chosen in tensors.kinds_in(batch.places):
        own = roundoff_of(kind.dtype, kind.library)
        those_with(own)[chosen] = True
        if kind.read_as not in (np.float32, np.float64) or not len(values):
            continue
        sizes = batch.sizes[chosen]
        alike = values[batch.values_of(chosen)].astype(kind.read_as, copy=False)
        for position in np.flatnonzero(chosen)[may_be_widened(alike, np.cumsum(sizes) - sizes)]:
            its = values[batch.span(position)].astype(kind.read_as, copy=False)
            those_with(own)[position] = False
            those_with(roundoff_in(its, own))[position] = True
    return {roundoff: chosen for roundoff, chosen in found.items() if chosen.any()}


def _moved(
    origin: NDArray[Any], changes: Iterable[Floats], starts: NDArray[Any], kind: Kind, peak: float
) -> tuple[NDArray[Any], Floats]:
    # Plain numbers have no dtype for a mean to keep.
    dtype = np.dtype(np.float64) if kind.library == "python" else kind.read_as
    result, largest, most = np.empty(len(origin), dtype), np.zeros(len(starts)), _largest_of(kind)
    for new, old, change in zip(pieces_of(result), pieces_of(origin), changes, strict=True):
        np.maximum(largest, _peaks(change, starts), out=largest)
        if dtype.kind != "f":
            # The change is added in integers, since a double cannot hold every id.
            new[:] = old.astype(np.int64) + np.rint(change).astype(np.int64)
        elif largest.max() > most - peak:
            # The dither can carry a mean past the dtype's largest value.
            new[:] = np.clip(old + change, -most, most)
        else:
            new[:] = old + change
    return result, largest


def _split(values: NDArray[Any], starts: list[int]) -> Iterable[NDArray[Any]]:
    if len(starts) == 1:
        return [values]
    # The parts are copied, so that no tensor keeps or saves the memory of its neighbours.
    return map(np.ndarray.copy, map(values.__getitem__, map(slice, starts, [*starts[1:], None])))


@cache
def _largest_of(kind: Kind) -> float:
    if narrow_floats.is_narrow(kind.dtype):
        return narrow_floats.largest(kind.dtype, kind.library)
    return float(np.finfo(np.float32).max) if kind.dtype == "float32" else math.inf


def _peaks(values: NDArray[Any], starts: NDArray[Any]) -> Floats:
    """Return the largest magnitude in each tensor, which is NaN if any value is."""
    if not len(values):
        return np.zeros(1)
    if len(starts) == 1 and values.dtype != np.float16:
        return np.array([max(float(values.max()), -float(values.min()))])
    floats = (
        values if values.dtype in (np.float16, np.float32, np.float64) else values.astype(float)
    )
    # Magnitudes keep their order when read as integers, which NumPy compares far faster.
    sizes = np.abs(floats).view(f"i{floats.itemsize}")
    peaks: Floats = np.maximum.reduceat(sizes, starts).view(floats.dtype).astype(np.float64)
    return peaks

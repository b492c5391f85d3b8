"""A model's tensors in their agreed order, read with as few calls for each as can be."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from secagg.codecs.batches import SMALL
from secagg.codecs.fields import PIECE
from secagg.codecs.trees import Leaf, Library, Path

Shape = tuple[int, ...]

shape_of, _dtype_of = attrgetter("shape"), attrgetter("dtype")


class Kind(NamedTuple):
    read_as: np.dtype[Any]
    dtype: str
    library: Library


class TensorList(NamedTuple):
    arrays: Sequence[NDArray[Any]]
    leaves: Sequence[Leaf] | None
    """None if all the tensors are bare, since their arrays and one library then describe them."""
    kinds: Sequence[Kind]
    kind: NDArray[np.intp]
    """Each tensor's place in `kinds`."""

    @classmethod
    def bare(cls, tensors: Sequence[Any]) -> Self | None:
        """Return None unless all are plain NumPy or torch tensors of real numbers in memory."""
        types, torch = set(map(type, tensors)), sys.modules.get("torch")
        library: Library = "numpy" if types == {np.ndarray} else "torch"
        if library == "torch":
            if torch is None or types != {torch.Tensor} or _any_named(torch, tensors):
                return None
            try:
                tensors = _torch_arrays(torch, tensors)
            except (TypeError, RuntimeError):  # they need a copy or a conversion
                return None
        dtypes, kind = _numbered(map(_dtype_of, tensors))
        if not all(dtype.isbuiltin == 1 and dtype.kind in "fiub" for dtype in dtypes):
            return None
        return cls(tensors, None, [Kind(dtype, dtype.name, library) for dtype in dtypes], kind)

    @classmethod
    def of(cls, read: Sequence[tuple[Leaf, NDArray[Any]]]) -> Self:
        kinds, kind = _numbered([(x.dtype, leaf.dtype, leaf.library) for leaf, x in read])
        leaves, arrays = [leaf for leaf, _ in read], [values for _, values in read]
        return cls(arrays, leaves, list(map(Kind._make, kinds)), kind)

    def leaf(self, place: int) -> Leaf:
        if self.leaves is not None:
            return self.leaves[place]
        _, dtype, library = self.kinds[self.kind[place]]
        return Leaf(self.arrays[place].shape, dtype, library)

    def wrapped(self, places: list[int], parts: Iterable[NDArray[Any]]) -> list[Any]:
        """Turn flat arrays into tensors like those at `places`."""
        if leaves := self.leaves:
            return [leaves[p].wrap(x, keep_dtype=True) for p, x in zip(places, parts, strict=True)]
        shapes = map(shape_of, map(self.arrays.__getitem__, places))
        arrays = map(np.ndarray.reshape, parts, shapes)
        of_torch = self.kinds[0].library == "torch"
        return list(map(sys.modules["torch"].from_numpy, arrays) if of_torch else arrays)

    def kinds_in(self, places: slice) -> list[tuple[Kind, NDArray[np.bool_]]]:
        """Return each kind that occurs there, and which tensors are of it."""
        own = self.kind[places]
        numbers = np.flatnonzero(np.bincount(own)).tolist()
        return [(self.kinds[number], own == number) for number in numbers]

    def joined(self, places: slice) -> NDArray[Any]:
        """Return their values as one flat array, which for one tensor is no copy."""
        arrays = self.arrays[places]
        if len(arrays) == 1:
            return np.ascontiguousarray(arrays[0]).reshape(-1)
        if len(self.kinds_in(places)) > 1:
            return np.concatenate(arrays, axis=None, dtype=np.float64)
        # Joining their bytes is several times as fast as concatenating them.
        return np.frombuffer(b"".join(map(np.ndarray.tobytes, arrays)), arrays[0].dtype)

    def __repr__(self) -> str:
        return "<secret>"


class Arrangement(NamedTuple):
    """All that follows from a model's names and shapes. Only `order` knows how it was given."""

    order: list[int]
    paths: list[Path]
    shapes: list[Shape]
    sizes: NDArray[np.int64]
    text: bytes
    batches: list[slice]
    """Each is one tensor, or neighbouring small ones that together are a piece at most."""


# Training changes only the values, so every round asks for the same.
@lru_cache(maxsize=4)
def arranged(paths: tuple[Path, ...], shapes: tuple[Shape, ...]) -> Arrangement:
    # One call gives every path's JSON. It can be split at NULs, since JSON escapes them in strings.
    texts = json.dumps(paths, separators=("\0", ":"))[2:-1].split("\0[")
    order = sorted(range(len(paths)), key=texts.__getitem__)
    in_order = [paths[at] for at in order], [shapes[at] for at in order]
    text = json.dumps(list(zip(*in_order, strict=True)), separators=(",", ":")).encode()
    sizes = list(map(math.prod, in_order[1]))
    starts, room = [], 0
    for place, size in enumerate(sizes):
        joins = 0 < size <= SMALL
        if not joins or size > room:
            starts.append(place)
            room = PIECE if joins else 0
        room -= size
    batches = list(map(slice, starts, [*starts[1:], len(sizes)]))
    return Arrangement(order, *in_order, np.array(sizes, np.int64), text, batches)


def _torch_arrays(torch: Any, tensors: Sequence[Any]) -> list[NDArray[Any]]:
    """Return tensors as arrays. Small ones of one form are joined first, which is faster."""
    forms, form = _numbered(map(attrgetter("shape", "dtype"), tensors))
    order, arrays = np.argsort(form), list[NDArray[Any]]()
    for (shape, _), places in zip(forms, np.split(order, np.bincount(form).cumsum()), strict=False):
        alike = [tensors[place] for place in places.tolist()]
        if shape and 0 < shape.numel() <= SMALL:
            arrays.extend(torch.cat(alike).numpy().reshape(-1, *shape))
        else:
            arrays.extend(map(torch.Tensor.numpy, alike))
    return [arrays[at] for at in np.argsort(order).tolist()]


def _any_named(torch: Any, tensors: Sequence[Any]) -> bool:
    # Later versions of torch have no named dimensions.
    return hasattr(torch.Tensor, "has_names") and any(map(torch.Tensor.has_names, tensors))


def _numbered(items: Iterable[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """Return the distinct items, and each item's place among them."""
    numbers: dict[Any, int] = defaultdict(count().__next__)
    places = np.fromiter(map(numbers.__getitem__, items), np.intp)
    return list(numbers), places

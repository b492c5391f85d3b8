"""Small tensors with the same settings, joined so that NumPy is called once for many."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secagg.codecs.fields import PIECE, Field

# Joining copies, which for a larger tensor costs more than the calls that it saves.
SMALL = 2**12


@dataclass
class Batch:
    """Fields that differ only in path and shape, so that the first can act for all."""

    fields: list[Field]
    ends: list[int]

    @property
    def size(self) -> int:
        return self.ends[-1]

    def join(self, tensors: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return tensors[0] if len(tensors) == 1 else np.concatenate(tensors)

    def split(self, values: NDArray[Any]) -> Iterator[tuple[Field, NDArray[Any]]]:
        for field, start, end in zip(self.fields, [0, *self.ends], self.ends, strict=False):
            yield field, values[start:end]


class Stretch(NamedTuple):
    """Some consecutive values of one batch."""

    batch: int
    start: int
    end: int


def batched(fields: Sequence[Field], joint_norm: bool) -> tuple[list[Batch], list[Stretch]]:
    """Return the batches, and the stretches of them that give the values in the fields' order."""
    batches: list[Batch] = []
    filling: dict[Hashable, int] = {}
    places = []
    for f in fields:
        size = f.size
        alone = size > SMALL or (f.max_norm is not None and not joint_norm)
        settings = f.bound, f.precision, f.by_default, f.max_norm, f.noise
        kind = f.path if alone else (f.leaf.dtype, f.leaf.library, settings)
        number = filling.get(kind)
        if number is None or batches[number].size + size > PIECE:
            number = filling[kind] = len(batches)
            batches.append(Batch([], []))
        batch = batches[number]
        start = batch.size if batch.fields else 0
        batch.fields.append(f)
        batch.ends.append(start + size)
        places.append((number, start, start + size))
    return batches, merged(places)


def merged(stretches: Sequence[tuple[int, int, int]]) -> list[Stretch]:
    """Join neighbours of one batch, whose values come in order."""
    runs: list[list[int]] = []
    for batch, start, end in stretches:
        if runs and runs[-1][0] == batch:
            runs[-1][2] = end
        else:
            runs.append([batch, start, end])
    return [Stretch(*run) for run in runs]

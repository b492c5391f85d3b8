"""The lanes that each tensor of a model gets, and how a server chooses them from earlier means.

Nothing here depends on a private value: only on the model that all clients received, and on sums.
"""

import math
import struct
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from secagg.codecs import rows
from secagg.crypto.wide import WIDE_BITS
from secagg.errors import Refusal

_HEADER, _TABLE = struct.Struct("<b"), struct.Struct("<II")
# The exponents assumed for an unknown total weight, if a round can be repeated and if it cannot.
_LIKELY_WEIGHT, _ANY_WEIGHT = 24, 40
_WEIGHT_EXPONENTS = range(-64, 81)
# The smallest tensors are always wide, up to this many values or this share of the model.
_SMALL_VALUES, _SMALL_SHARE = 2**12, 1 / 200
_WARY_ROUNDS, _REMEMBERED_WEIGHTS = 10, 20
# Beside checked lanes, the largest total weight is two to this power times the usual one.
_WEIGHT_ROOM = 13
# Checked lanes are chosen only with this much room beyond all recent weights and the last change.
_MARGIN = 2**5
# The largest ratio of two total weights that roomy lanes serve, and that wide ones do.
_ROOMY_SPREAD, _WIDE_SPREAD = 2**12, 2**24


class Width(IntEnum):
    """How many bits a tensor's lanes get. The specification gives the range of each."""

    FROZEN = 0
    """No lanes: the tensor is expected not to change."""
    NARROW = 1
    ROOMY = 2
    WIDE = 3
    CHECKED = 4
    """Only the sum must fit, as a checksum shows, so the weights and changes share one margin."""

    def bits(self, clients: int) -> int:
        # Each client's rounding adds up, so past 64 of them narrow lanes grow.
        narrow = 32 + max(0, (clients - 1).bit_length() - 6)
        return (0, narrow, 64, WIDE_BITS, 43)[self]


class Outline(NamedTuple):
    """All that the choice of lanes knows of the received tensors."""

    shapes: Sequence[tuple[int, ...]]
    sizes: NDArray[np.int64]
    peaks: NDArray[np.float64]
    """The largest finite magnitudes."""
    doubles: NDArray[np.bool_]

    def reaches(self, widths: Width | NDArray[np.uint8]) -> NDArray[np.float64]:
        """Return the largest mean change that each tensor's lanes hold at the largest weight."""
        x = np.clip(np.frexp(self.peaks)[1], -800, 800)
        choices = 0, x + 2, x + 14, np.maximum(x, 0) + 40, x + 7 - _WEIGHT_ROOM
        reaches: NDArray[np.float64] = np.ldexp(1.0, np.choose(widths, choices))
        return reaches

    def table(self, place: int) -> tuple[int, int]:
        """Return a tensor's rows and columns, or zeros if it cannot be sent by rows."""
        shape, size = self.shapes[place], int(self.sizes[place])
        return (
            (shape[0], size // shape[0]) if shape and size and shape[0] <= rows.MAX_ROWS else (0, 0)
        )


class Ranges(NamedTuple):
    """The server's choice of lanes for one round, which travels as the codec's tuning."""

    weight_exponent: int
    """The total weight may be up to two to this power."""
    widths: Sequence[int]
    cells: Mapping[int, int] = MappingProxyType({})
    """The size of the sketch of each tensor that is sent by rows."""

    @classmethod
    def widest(cls, tensors: int) -> Self:
        return cls(_ANY_WEIGHT, bytes([Width.WIDE]) * tensors)

    @classmethod
    def parse(cls, tuning: bytes, outline: Outline) -> Self:
        end = _HEADER.size + len(outline.sizes)
        widths, tables = tuning[_HEADER.size : end], tuning[end:]
        if len(tuning) < end or len(tables) % _TABLE.size or max(widths, default=0) > max(Width):
            raise Refusal("the round's ranges do not fit this client's model")
        (exponent,) = _HEADER.unpack_from(tuning)
        if exponent not in _WEIGHT_EXPONENTS:
            raise Refusal("the round's range of weights is impossible")
        sketches: dict[int, int] = {}
        for place, cells in _TABLE.iter_unpack(tables):
            if (
                not next(reversed(sketches), -1) < place < len(widths)
                or widths[place] not in (Width.NARROW, Width.ROOMY)
                or not 0 < cells <= outline.table(place)[0]
                or cells % rows.HASHES
            ):
                raise Refusal("the round's sketches do not fit this client's model")
            sketches[place] = cells
        return cls(exponent, widths, sketches)

    def __bytes__(self) -> bytes:
        tables = (_TABLE.pack(*table) for table in sorted(self.cells.items()))
        return b"".join([_HEADER.pack(self.weight_exponent), bytes(self.widths), *tables])


@dataclass
class History:
    """What a server keeps of the earlier means of one model."""

    weights: Sequence[float] = ()
    """The recent total weights, the newest last."""
    changes: NDArray[np.float64] | None = None
    """The largest change in each tensor of the last mean."""
    changed_rows: deque[Mapping[int, int]] = field(
        default_factory=lambda: deque(maxlen=_WARY_ROUNDS)
    )
    """For each recent mean, how many rows changed in each tensor where most did not."""
    failed: bool = False
    wary: dict[int | None, int] = field(default_factory=dict)
    """For how many more rounds a tensor, or under None the weight, is given more room."""

    def choose(self, outline: Outline, clients: int, can_repeat: bool) -> Ranges:
        exponent, count = self._weight_exponent(can_repeat), len(outline.sizes)
        if not can_repeat:
            # The first steps from zero set a tensor's scale, and a warm-up makes those tiny.
            self.wary |= dict.fromkeys(np.flatnonzero(outline.peaks == 0).tolist(), _WARY_ROUNDS)
        steady = self.weights and max(self.weights) <= _ROOMY_SPREAD * min(self.weights)
        if self.failed or not (steady or can_repeat):
            return Ranges(exponent, Ranges.widest(count).widths)
        small = _smallest(outline.sizes)
        widths = np.where(small | (outline.peaks == 0), Width.WIDE, Width.ROOMY).astype(np.uint8)
        if self.changes is None or None in self.wary:
            return Ranges(exponent, widths.tobytes())
        changes = self.changes.copy()
        changes[[place for place in self.wary if place is not None]] = math.inf
        may_shrink = (widths == Width.ROOMY) & ~outline.doubles
        if not can_repeat:
            least, most = min(self.weights), max(self.weights)
            roomier = round(math.log2(least * most) / 2) + _WEIGHT_ROOM
            room = outline.reaches(Width.CHECKED) * (2.0**roomier / most / _MARGIN)
            checked = may_shrink & (changes <= room)
            if most <= least * _MARGIN**2 and roomier in _WEIGHT_EXPONENTS and checked.any():
                exponent, widths[checked] = roomier, Width.CHECKED
            return Ranges(exponent, widths.tobytes())
        sparse = self._sparse()
        # One client's change is about this much larger than the mean of independent ones.
        larger = np.full(count, 1.25 * math.sqrt(clients))
        larger[list(sparse)] = 1.25 * clients
        widths[may_shrink & (changes <= outline.reaches(Width.NARROW) / larger)] = Width.NARROW
        widths[(changes == 0) & ~small] = Width.FROZEN
        cells = {
            place: cells
            for place, cells in sparse.items()
            if widths[place] in (Width.NARROW, Width.ROOMY)
            and _halves(cells, *outline.table(place), Width(widths[place]).bits(clients))
        }
        return Ranges(exponent, widths.tobytes(), cells)

    def succeeded(
        self, total_weight: float, changes: NDArray[np.float64], changed_rows: Mapping[int, int]
    ) -> None:
        self._note(total_weight)
        self.changed_rows.append(changed_rows)
        self.changes, self.failed = changes, False
        self.wary = {place: rounds - 1 for place, rounds in self.wary.items() if rounds > 1}

    def fell_short(self, total_weight: float, tensors: Iterable[int]) -> None:
        """Note the tensors that did not fit. If the weight has moved, it is to blame instead."""
        if self.weights and not 0.5 < total_weight / self.weights[-1] <= 1.25:
            self.wary[None] = _WARY_ROUNDS
        elif self.weights:
            self.wary |= dict.fromkeys(tensors, _WARY_ROUNDS)
        self._note(total_weight)
        self.failed = True

    def _note(self, weight: float) -> None:
        near = [old for old in self.weights if 1 / _WIDE_SPREAD <= old / weight <= _WIDE_SPREAD]
        self.weights = [*near, weight][-_REMEMBERED_WEIGHTS:]

    def _weight_exponent(self, can_repeat: bool) -> int:
        if not self.weights:
            return _LIKELY_WEIGHT if can_repeat else _ANY_WEIGHT
        if not can_repeat:
            # A heavy client that is away may come back.
            return math.ceil(math.log2(max(self.weights))) + 8
        return math.ceil(math.log2(self.weights[-1] * (2**8 if None in self.wary else 1.25)))

    def _sparse(self) -> dict[int, int]:
        """Return the cells for each tensor in which few rows changed in every recent mean."""
        recent = self.changed_rows
        return {
            place: rows.cells_for(max(mean[place] for mean in recent))
            for place in recent[-1]
            if all(place in mean for mean in recent)
        }


def _halves(cells: int, table_rows: int, columns: int, bits: int) -> bool:
    return 2 * cells * (rows.KEY_BITS + columns * bits) <= table_rows * columns * bits


def _smallest(sizes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Biases, counters and running statistics change the most, and cost little to send wide."""
    order, small = np.argsort(sizes, kind="stable"), np.zeros(len(sizes), bool)
    small[order] = np.cumsum(sizes[order]) <= max(_SMALL_VALUES, _SMALL_SHARE * sizes.sum())
    return small

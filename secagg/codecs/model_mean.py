"""The weighted mean of models that were all trained from one, with nothing to tune.

A client sends weight x change, in steps that follow from the received tensor and the total weight.
It dithers them, so that its weight does not divide them. The server checks afterwards that the
lanes were wide and fine enough, and returns nothing else.
"""

import copy
import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from secagg._checks import is_number
from secagg.codecs import wide
from secagg.codecs.base import Codec, Encoded, Encoding, Lanes, Segment, Setting, describe, lift
from secagg.codecs.changes import Change, Floats, Received
from secagg.codecs.dither import Dither, Roundoff
from secagg.codecs.fields import PIECE, pieces_of
from secagg.codecs.tensors import Weighted
from secagg.codecs.trees import flatten, label_of
from secagg.codecs.widths import History, Ranges, Width
from secagg.crypto import entropy
from secagg.crypto.wide import WIDE_BITS
from secagg.errors import InputError, RangeTooSmall, RoundAborted

_WEIGHT_STEP = 2.0**-64
# Of a tensor's range, what a change may use. The rest takes up the clients' rounding.
_USABLE = 1 - 2**-10
# The worst error that a result may have: four float32 epsilons of its tensor's largest value.
_TOLERANCE = 2.0**-21
# A sum of nothing but zeros is taken for no change if its error is at most this.
_NEGLIGIBLE = 2.0**-44
# What a tensor's flags tell: that someone sent it, kept its gaps, or passed its range.
_SENT, _KEPT, _PASSED = range(3)


class Diverged(InputError):
    """A model has the right form, and values that no lanes can hold."""


class ModelMean(Codec[Weighted]):
    """The mean of `Weighted(trained model, weight)` inputs, where every client received `model`.

    The result is within a few float32 roundings of each tensor's largest value, in the model's
    dtypes. A weight is any number from 0. A tensor that a client leaves out counts as unchanged,
    and one that all leave out is left out of the result. A model that has diverged, to NaN or by
    more than 2^40 times, is an `InputError`. In a `Series` a value takes 32 bits once the series
    is under way; in a lone round it takes 128.

    >>> import secagg
    >>> model = {"w": np.zeros(2, np.float32), "mask": np.array([0, -np.inf])}
    >>> inputs = [Weighted(model | {"w": np.full(2, x)}, w) for x, w in [(1, 0.5), (4, 1), (9, 0)]]
    >>> mean, total_weight = secagg.simulate(ModelMean(model), inputs).value
    >>> mean["w"].round(4), mean["mask"], total_weight
    (array([3., 3.], dtype=float32), array([  0., -inf]), 1.5)
    """

    repeatable = True

    def __init__(self, model: object) -> None:
        tensors, self._rebuild = flatten(model)
        self._tensors = [Received(path, tensors[path]) for path in sorted(tensors, key=json.dumps)]
        layout = [[tensor.path, tensor.leaf.shape] for tensor in self._tensors]
        hashed = hashlib.sha256(json.dumps(layout, separators=(",", ":")).encode())
        self._layout = hashed.hexdigest()
        # A change means nothing against another model, so its values are part of the agreement.
        names = {dtype: dtype.name for dtype in {tensor.values.dtype for tensor in self._tensors}}
        for tensor in self._tensors:
            hashed.update(f"{names[tensor.values.dtype]}{tensor.leaf.labels or ''}".encode())
            hashed.update(tensor.values.data)
        self.description = describe("model mean", model=hashed.hexdigest())
        self._ranges = Ranges.widest(len(self._tensors))
        self._history = History()

    def tuned_by(self, memory: dict[str, Any], clients: int, can_repeat: bool) -> Self:
        history = memory.setdefault(self._layout, History())
        outlines = [tensor.outline for tensor in self._tensors]
        tuned = self.tuned(bytes(history.choose(outlines, clients, can_repeat)))
        tuned._history = history
        return tuned

    def tuned(self, tuning: bytes) -> Self:
        if not tuning:
            return self
        tuned = copy.copy(self)
        tuned.tuning, tuned._ranges = tuning, Ranges.parse(tuning, len(self._tensors))
        return tuned

    def check(self, value: object) -> None:
        _ModelEncoding(self, clients=1).checked(value)

    def encoding(self, setting: Setting) -> Encoding[Weighted]:
        return _ModelEncoding(self, setting.clients)


class _Slot(NamedTuple):
    place: int
    tensor: Received
    limit: float
    """The largest change that its lanes hold."""
    step: float
    """Of weight x change."""


class _ModelEncoding(Encoding[Weighted]):
    """The segments are the total weight, the flags, and the tensors of each width in turn."""

    def __init__(self, codec: ModelMean, clients: int) -> None:
        self._codec = codec
        self._clients = clients
        self._most_weight = 2.0**codec._ranges.weight_exponent
        self._slots: list[_Slot] = []
        self._groups: dict[Width, list[_Slot]] = {width: [] for width in Width}
        half_rings = {width: 2.0 ** (width.bits(clients) - 1) for width in Width}
        for place, (tensor, width) in enumerate(
            zip(codec._tensors, codec._ranges.widths, strict=True)
        ):
            reach = 2.0 ** width.reach(tensor.outline.peak)
            step = self._most_weight * reach / half_rings[width]
            self._slots.append(_Slot(place, tensor, reach * _USABLE if width else 0, step))
            self._groups[width].append(self._slots[-1])
        self._frozen = self._groups.pop(Width.FROZEN)
        self._lanes = [
            Segment(sum(slot.tensor.outline.size for slot in group), width.bits(clients))
            for width, group in self._groups.items()
        ]
        self.segments = [Segment(1, WIDE_BITS), Segment(3 * len(self._slots), 64), *self._lanes]

    def checked(self, value: object) -> tuple[float, dict[int, Change]]:
        if not isinstance(value, Weighted):
            raise InputError("the ModelMean codec takes Weighted(model, weight)")
        weight = checked_weight(value.weight, self._clients)
        changes = self._changes(value.value) if weight else {}
        for place, change in changes.items():
            _, tensor, limit, _ = self._slots[place]
            if change.largest > limit and change.largest > _limit(Width.WIDE, tensor):
                raise Diverged(f"{label_of(tensor.path)} has diverged, to NaN or far out of range")
        return weight, changes

    def encode(self, value: object) -> Encoded:
        weight, changes = self.checked(value)
        flags = np.zeros((3, len(self._slots)), bool)
        sent = list(changes)
        flags[_SENT, sent] = True
        flags[_KEPT, sent] = [change.keeps_gaps for change in changes.values()]
        flags[_PASSED, sent] = [changes[place].largest > self._slots[place].limit for place in sent]
        return Encoded(self._pieces(weight, flags, changes))

    def decode(self, sums: Sequence[Lanes], contributors: int) -> Weighted:
        weight = wide.to_integers(sums[0])[0] * _WEIGHT_STEP
        if weight == 0:
            raise RoundAborted("the included clients all have weight 0, so there is no mean")
        flags = sums[1].reshape(3, -1) != 0
        if self._slots and not flags[_SENT].any():
            raise RoundAborted("no client sent a tensor, so there is no mean")
        history, short = self._codec._history, np.flatnonzero(flags[_PASSED]).tolist()
        overweight = bool(self._slots) and weight > self._most_weight
        # In steps: all clients round the same way, or their dither adds up to five deviations.
        rounding = max(contributors / 2, 5 * math.sqrt(contributors))
        tensors, largest = {}, [0.0] * len(self._slots)
        for slot, steps, wide_lanes in () if short or overweight else self._steps(sums[2:]):
            changes = (piece * (slot.step / weight) for piece in steps)
            tensor, peak, change = slot.tensor.moved_by(changes, flags[_KEPT, slot.place])
            error = rounding * slot.step / weight if slot.limit else 0
            finest = wide_lanes and (
                weight >= self._most_weight / 2**10 or (change == 0 and error <= _NEGLIGIBLE)
            )
            if flags[_SENT, slot.place] and error > _TOLERANCE * peak and not finest:
                short.append(slot.place)
            tensors[slot.tensor.path] = tensor if flags[_SENT, slot.place] else _LEFT_OUT
            largest[slot.place] = change
        if short or overweight:
            history.fell_short(weight, short)
            raise RangeTooSmall("the changes or the total weight did not fit this round's lanes")
        history.succeeded(weight, largest)
        return Weighted(_pruned(self._codec._rebuild(tensors)), weight)

    def _changes(self, model: object) -> dict[int, Change]:
        given, _ = flatten(model)
        if extra := given.keys() - {slot.tensor.path for slot in self._slots}:
            raise InputError(f"{min(map(label_of, extra))} is not in the model that was received")
        return {
            slot.place: slot.tensor.change_to(given[slot.tensor.path], slot.limit)
            for slot in self._slots
            if slot.tensor.path in given
        }

    def _pieces(
        self, weight: float, flags: Lanes, changes: Mapping[int, Change]
    ) -> Iterator[Lanes]:
        yield wide.from_integers([round(weight / _WEIGHT_STEP)])
        # A uniform number, so that the sum tells whether anyone raised a flag and not how many did.
        yield np.frombuffer(entropy.random_bytes(8 * flags.size), "<u8") * flags.reshape(-1)
        dither, wraps, passed = Dither(), weight > self._most_weight, flags[_PASSED].tolist()

        def roundoff_in(slot: _Slot) -> Roundoff | None:
            sent = slot.place in changes and not passed[slot.place]
            return changes[slot.place].roundoff if sent else None

        for group, segment in zip(self._groups.values(), self._lanes, strict=True):
            bits = 2 * WIDE_BITS if wraps else segment.bits
            for roundoff, slots in groupby(group, roundoff_in):
                if roundoff is None:
                    # A clipped change would show what was cut off, once the round is repeated.
                    for slot in slots:
                        own = Segment(slot.tensor.outline.size, segment.bits)
                        yield from own.filled(random=passed[slot.place])
                    continue
                tensors = [(slot, changes[slot.place]) for slot in slots]
                for steps, spread in _in_pieces(tensors, weight, roundoff, bits):
                    dither.add(steps, spread, roundoff.widest(bits))
                    yield _to_lanes(steps, segment, wraps)

    def _steps(self, sums: Sequence[Lanes]) -> Iterator[tuple[_Slot, Iterator[Floats], bool]]:
        for slot in self._frozen:
            yield slot, pieces_of(np.broadcast_to(0.0, slot.tensor.outline.size)), False
        for group, segment, lanes in zip(self._groups.values(), self._lanes, sums, strict=True):
            rows = lanes.reshape(segment.length, 1 + segment.wide)
            for slot in group:
                own, rows = rows[: slot.tensor.outline.size], rows[slot.tensor.outline.size :]
                yield slot, (_from_lanes(piece, segment) for piece in pieces_of(own)), segment.wide


def checked_weight(weight: Any, clients: int) -> float:
    most = 2.0**63 / clients
    number = weight.item() if getattr(weight, "shape", None) == () else weight
    if not is_number(number) or not 0 <= number <= most:
        raise InputError(f"the weight must be a number from 0 to {most:.2g}")
    return round(float(number) / _WEIGHT_STEP) * _WEIGHT_STEP


def _limit(width: Width, tensor: Received) -> float:
    return 2.0 ** width.reach(tensor.outline.peak) * _USABLE


def _in_pieces(
    tensors: Sequence[tuple[_Slot, Change]], weight: float, roundoff: Roundoff, bits: int
) -> Iterator[tuple[Floats, NDArray[Any]]]:
    """Yield weight x change in steps, and its spread. Small tensors share a piece, for speed."""
    size, filled = min(PIECE, sum(slot.tensor.outline.size for slot, _ in tensors)), 0
    steps, spread = np.empty(size), roundoff.room(size, bits)
    for slot, change in tensors:
        scale, origin = weight / slot.step, slot.tensor.origin
        for start in range(0, len(origin), PIECE):
            values = change.values[start : start + PIECE]
            if filled + len(values) > size:
                yield steps[:filled], spread[:filled]
                steps, filled = np.empty(size), 0
            place = slice(filled, filled + len(values))
            own, filled = steps[place], place.stop
            np.subtract(values, origin[start : start + PIECE], out=own, dtype=np.float64)
            own *= scale
            roundoff.spread(values, scale, spread[place])
    yield steps[:filled], spread[:filled]


def _to_lanes(steps: Floats, segment: Segment, wraps: bool) -> Lanes:
    if not wraps and segment.bits < 52:
        # Doubles of this size are whole, so the sum is rounded, and its low bits are the lane.
        steps += 1.5 * 2**52
        return steps.view(np.int64)
    np.rint(steps, out=steps)
    if not (segment.wide or wraps):
        return steps.astype(np.int64)
    # Too heavy a client still sends true residues: anything else would tell of it alone.
    lanes = wide.from_floats(np.fmod(steps, 2.0**WIDE_BITS) if wraps else steps)
    return lanes if segment.wide else lanes[::2]


def _from_lanes(rows: Lanes, segment: Segment) -> Floats:
    if segment.wide:
        return wide.to_floats(rows.reshape(-1))
    return lift(rows.reshape(-1), -(2 ** (segment.bits - 1)), segment.bits).astype(np.float64)


_LEFT_OUT = object()


def _pruned(tree: Any) -> Any:
    """Take left-out tensors from mappings, and put None for those in lists."""
    if isinstance(tree, dict):
        return type(tree)((k, _pruned(part)) for k, part in tree.items() if part is not _LEFT_OUT)
    if isinstance(tree, list | tuple):
        return getattr(type(tree), "_make", type(tree))(map(_pruned, tree))
    return None if tree is _LEFT_OUT else tree

"""The weighted mean of models that were all trained from one, with nothing to tune.

A client sends weight x change, in steps that follow from the received tensor and the total weight.
It dithers them, so that its weight does not divide them. The server checks afterwards that the
lanes were wide and fine enough, and returns nothing else.
"""

import copy
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from secagg._checks import is_number
from secagg.codecs import wide
from secagg.codecs.base import Codec, Encoded, Encoding, Floats, Lanes, Segment, Setting, describe
from secagg.codecs.changes import Change, Flags, Received
from secagg.codecs.model_lanes import USABLE, ClientLanes, ModelLanes, SummedLanes
from secagg.codecs.tensors import Weighted
from secagg.codecs.trees import label_of
from secagg.codecs.widths import History, Ranges, Width
from secagg.crypto import entropy
from secagg.crypto.wide import WIDE_BITS
from secagg.errors import InputError, RangeTooSmall, RoundAborted

_WEIGHT_STEP = 2.0**-64
# The worst error that a result may have: four float32 epsilons of its tensor's largest value.
_TOLERANCE = 2.0**-21
# A sum of nothing but zeros is taken for no change if its error is at most this.
_NEGLIGIBLE = 2.0**-44


class Diverged(InputError):
    """A model has the right form, and values that no lanes can hold."""


class ModelMean(Codec[Weighted]):
    """The mean of `Weighted(trained model, weight)` inputs, where every client received `model`.

    This is the codec for federated averaging, and it has nothing to tune. The result is a
    `Weighted` of the mean and the total weight. The mean is within a few float32 roundings of each
    tensor's largest value, in the model's dtypes.

    A weight is any number from 0. A tensor that a client leaves out counts as unchanged, and one
    that all leave out is left out of the result. A model that has diverged, to NaN or by more than
    2^40 times, is an `InputError`.

    In a lone round a value takes 128 bits. In a `Series` that is under way it takes 32, or 43 with
    a stated dropout. With no dropout, a table in which few rows change is sent as only those rows.

    >>> import secagg
    >>> model = {"w": np.zeros(2, np.float32), "mask": np.array([0, -np.inf])}
    >>> inputs = [Weighted(model | {"w": np.full(2, x)}, w) for x, w in [(1, 0.5), (4, 1), (9, 0)]]
    >>> mean, total_weight = secagg.simulate(ModelMean(model), inputs).value
    >>> mean["w"].round(4), mean["mask"], total_weight
    (array([3., 3.], dtype=float32), array([  0., -inf]), 1.5)
    """

    repeatable = True

    def __init__(self, model: object) -> None:
        self._model = Received(model)
        # A change means nothing against another model, so its values are part of the agreement.
        self.description = describe("model mean", model=self._model.digest())
        self._ranges = Ranges.widest(len(self._model.paths))
        self._history = History()

    def tuned_by(self, memory: dict[str, Any], clients: int, can_repeat: bool) -> Self:
        history = memory.setdefault(hashlib.sha256(self._model.layout).hexdigest(), History())
        tuned = self.tuned(bytes(history.choose(self._model.outline, clients, can_repeat)))
        tuned._history = history
        return tuned

    def tuned(self, tuning: bytes) -> Self:
        if not tuning:
            return self
        tuned = copy.copy(self)
        tuned.tuning, tuned._ranges = tuning, Ranges.parse(tuning, self._model.outline)
        return tuned

    def check(self, value: object) -> None:
        _ModelEncoding(self, Setting(1, 1, b"")).checked(value)

    def encoding(self, setting: Setting) -> Encoding[Weighted]:
        return _ModelEncoding(self, setting)


class _ModelEncoding(Encoding[Weighted]):
    """The segments are the total weight, the flags, and the lanes of the tensors.

    A tensor's flags tell that someone sent it, kept its gaps, or passed its limit.
    """

    def __init__(self, codec: ModelMean, setting: Setting) -> None:
        self._model, self._history, self._clients = codec._model, codec._history, setting.clients
        self._lanes = ModelLanes(self._model, codec._ranges, setting)
        flags = Segment(3 * len(self._model.paths), 64)
        self.segments = [Segment(1, WIDE_BITS), flags, *self._lanes.segments]

    def checked(self, value: object) -> tuple[float, Change]:
        if not isinstance(value, Weighted):
            raise InputError("the ModelMean codec takes Weighted(model, weight)")
        weight, model = checked_weight(value.weight, self._clients), self._model
        if not weight:
            return weight, Change(len(model.paths))
        change = model.change_to(value.value, self._lanes.limits)
        if (diverged := change.largest > model.outline.reaches(Width.WIDE) * USABLE).any():
            label = label_of(model.paths[diverged.argmax()])
            raise Diverged(f"{label} has diverged, to NaN or far out of range")
        return weight, change

    def encode(self, value: object) -> Encoded:
        return Encoded(self._pieces(*self.checked(value)))

    def decode(self, sums: Sequence[Lanes], contributors: int) -> Weighted:
        weight = wide.to_integers(sums[0])[0] * _WEIGHT_STEP
        if weight == 0:
            raise RoundAborted("the included clients all have weight 0, so there is no mean")
        model, (sent, kept, passed) = self._model, sums[1].reshape(3, -1) != 0
        if len(sent) and not sent.any():
            raise RoundAborted("no client sent a tensor, so there is no mean")
        if passed.any() or (len(sent) and weight > self._lanes.most_weight):
            raise self._too_small(weight, passed)
        total = SummedLanes(self._lanes, sums[2:])
        if total.wrapped or total.crowded:
            raise self._too_small(weight, self._lanes.checked & total.wrapped)
        tensors, (peaks, largest) = [], np.zeros((2, len(sent)))
        for batch in model.batches:
            own, changes = batch.places, total.changes(batch, weight)
            moved, peaks[own], largest[own] = model.moved(batch, changes, kept[own])
            tensors += moved
        if (coarse := sent & self._too_coarse(weight, contributors, peaks, largest)).any():
            raise self._too_small(weight, coarse)
        self._history.succeeded(weight, largest, total.changed_rows)
        for place in np.flatnonzero(~sent):
            tensors[place] = _LEFT_OUT
        mean = model.rebuild(dict(zip(model.paths, tensors, strict=True)))
        return Weighted(mean if sent.all() else _pruned(mean), weight)

    def _pieces(self, weight: float, change: Change) -> Iterator[Lanes]:
        yield wide.from_integers([round(weight / _WEIGHT_STEP)])
        passed = change.largest > self._lanes.limits
        flags = np.concatenate([change.sent, change.kept, passed])
        # A raised flag is uniform, so the sum tells whether anyone raised it and not how many did.
        yield np.frombuffer(entropy.random_bytes(8 * flags.size), "<u8") * flags
        yield from ClientLanes(self._lanes, weight, change, passed).pieces()

    def _too_coarse(
        self, weight: float, contributors: int, peaks: Floats, largest: Floats
    ) -> Flags:
        lanes = self._lanes
        # The error in steps is five deviations of the dither, or that of all rounding the same way.
        dither = 5 * math.sqrt(contributors)
        rounding = np.where(lanes.checked, dither, max(dither, contributors / 2))
        errors = rounding * lanes.steps / weight * (lanes.widths != Width.FROZEN)
        usual_weight = weight >= lanes.most_weight / 2 ** (24 if lanes.checked.any() else 10)
        still = (largest == 0) & (errors <= _NEGLIGIBLE)
        finest = (lanes.widths == Width.WIDE) & (usual_weight | still)
        coarse: Flags = (errors > _TOLERANCE * peaks) & ~finest
        return coarse

    def _too_small(self, weight: float, to_blame: Flags) -> RangeTooSmall:
        self._history.fell_short(weight, np.flatnonzero(to_blame).tolist())
        return RangeTooSmall("the changes or the total weight did not fit this round's lanes")


def checked_weight(weight: Any, clients: int) -> float:
    most = 2.0**63 / clients
    number = weight.item() if getattr(weight, "shape", None) == () else weight
    if not is_number(number) or not 0 <= number <= most:
        raise InputError(f"the weight must be a number from 0 to {most:.2g}")
    return round(float(number) / _WEIGHT_STEP) * _WEIGHT_STEP


_LEFT_OUT = object()


def _pruned(tree: Any) -> Any:
    """Take left-out tensors from mappings, and put None for those in lists."""
    if isinstance(tree, dict):
        return type(tree)((k, _pruned(part)) for k, part in tree.items() if part is not _LEFT_OUT)
    if isinstance(tree, list | tuple):
        return getattr(type(tree), "_make", type(tree))(map(_pruned, tree))
    return None if tree is _LEFT_OUT else tree

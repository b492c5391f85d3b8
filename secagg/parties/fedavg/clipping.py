"""The mean of FedAvg updates that are clipped to a norm, and noised if there is an epsilon."""

import copy
import math
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np

from secagg._checks import positive_number
from secagg.codecs.base import Codec, Encoded, Encoding, Lanes, Setting
from secagg.codecs.clipped import ClippedMean
from secagg.codecs.private_mean import PrivateMean
from secagg.errors import InputError, Refusal
from secagg.parties.fedavg.metrics import MetricLanes
from secagg.parties.fedavg.update import NEUTRAL, Arrays, Update
from secagg.parties.fedavg.variances import variances_in
from secagg.privacy import Privacy


class NormLimit(msgspec.Struct, frozen=True):
    """A node's limit on its updates.

    With an epsilon, `max_norm` and `rounds` may be None, and the server then chooses them.
    """

    max_norm: float | None
    bits: int
    privacy: Privacy | None = None
    """The node's whole budget."""
    rounds: int | None = None


class ClippedUpdateMean(Codec[Update]):
    """Every node has weight 1, and sends its change from the arrays `received`, clipped.

    The arrays named in `fixed`, and those that are not all finite floats, stay as they were. With
    an epsilon nothing else is sent: no metrics, and no word of which arrays a reply left out.
    The variances of normalisation layers stay above the noise, since a negative one gives NaN.
    A server gives the `turns` among which it splits an epsilon.
    """

    def __init__(
        self, received: Arrays, fixed: Collection[str], limit: NormLimit, turns: int | None = None
    ) -> None:
        self._model = dict(received)
        self._zeros = {
            name: np.broadcast_to(np.zeros((), np.promote_types(x.dtype, np.float32)), x.shape)
            for name, x in self._model.items()
            if name not in fixed and x.dtype.kind in "fc" and np.isfinite(x).all()
        }
        if not self._zeros:
            raise Refusal("the model has no array of finite floats to average")
        self._adopt(_mean_of(self._zeros, limit, turns))
        self.description = f"fedavg update of {self._mean.description}"

    def tuned_by(self, memory: dict[str, Any], clients: int, can_repeat: bool) -> Self:
        return copy.copy(self)._adopt(self._mean.tuned_by(memory, clients, can_repeat))

    def tuned(self, tuning: bytes) -> Self:
        return copy.copy(self)._adopt(self._mean.tuned(tuning))

    def check(self, value: Any) -> None:
        self._change(value)

    def encoding(self, setting: Setting) -> Encoding[Update]:
        return _ClippedEncoding(self, setting)

    def _adopt(self, mean: ClippedMean) -> Self:
        self._mean, self.tuning = mean, mean.tuning
        self.noised, self.privacy, self.cost = mean.noised, mean.privacy, mean.cost
        return self

    def _change(self, update: Update) -> dict[str, Any]:
        if extra := update.arrays.keys() - self._model.keys():
            raise InputError(f"{min(extra)!r} is not in the model that was received")
        change = dict(self._zeros)
        for name in change.keys() & update.arrays.keys():
            new, old = update.arrays[name], self._model[name]
            if new.shape != old.shape:
                raise InputError(f"{name!r} has shape {new.shape}, not {old.shape}")
            with np.errstate(over="ignore"):
                change[name] = np.subtract(new, old, dtype=change[name].dtype)
        return change


def _mean_of(like: Arrays, limit: NormLimit, turns: int | None) -> ClippedMean:
    norm, bits, target = limit.max_norm, limit.bits, limit.privacy
    if target is None:
        return ClippedMean(like, positive_number("max_norm", norm), bits=bits)
    mean = PrivateMean(
        like, target.epsilon, target.delta, max_norm=norm, rounds=limit.rounds, bits=bits
    )
    return mean.in_turns(turns) if turns else mean


class _ClippedEncoding(Encoding[Update]):
    def __init__(self, codec: ClippedUpdateMean, setting: Setting) -> None:
        self._codec = codec
        self._mean = codec._mean.encoding(setting)
        self._metrics = None if codec.noised else MetricLanes(setting)
        self.segments = [*self._mean.segments, *(self._metrics.segments if self._metrics else ())]
        self.noise, self.squared_norm = self._mean.noise, self._mean.squared_norm

    def encode(self, value: Any) -> Encoded:
        if value.metrics is None:
            raise InputError(NEUTRAL)
        # Clipping to the norm is what was asked for, so it does not count as altered.
        pieces, _ = self._mean.encode(self._codec._change(value))
        metrics = self._metrics.encode(value.metrics, 1) if self._metrics else ()
        return Encoded(chain(pieces, metrics))

    def blank(self) -> Encoded:
        return self._mean.blank() if self._metrics is None else super().blank()

    def decode(self, sums: Sequence[Lanes], contributors: int) -> Update:
        own, model = len(self._mean.segments), self._codec._model
        mean = self._mean.decode(sums[:own], contributors)
        change, clipping = mean if self._codec.noised else (mean, None)
        moved = {name: np.asarray(model[name] + x, model[name].dtype) for name, x in change.items()}
        error = math.hypot(self._mean.noise_std, self._mean.step * contributors**0.5 / 2)
        for name, floor in variances_in(model, error / contributors).items():
            if name in moved:
                np.maximum(moved[name], floor, out=moved[name])
        metrics = self._metrics.decode(sums[own:], contributors) if self._metrics else {}
        return Update(model | moved, float(contributors), metrics, clipping)

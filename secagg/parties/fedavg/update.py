"""What a client sends in a round of FedAvg, and the codec of its weighted mean."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from secagg.codecs.base import Codec, Encoded, Encoding, Lanes, Setting, Unusable
from secagg.codecs.model_mean import Diverged, ModelMean
from secagg.codecs.private_mean import Clipping
from secagg.codecs.tensors import Weighted
from secagg.parties.fedavg.metrics import MetricLanes, Metrics

Arrays = Mapping[str, NDArray[Any]]

NEUTRAL = "training gave no update"


class Update(NamedTuple):
    """A node's reply, or the mean of all.

    With no metrics it is neutral: it stands for a failure, adds only its weight, and does not count
    towards the quorum.
    """

    arrays: Arrays
    weight: float
    metrics: Metrics | None
    clipping: Clipping | None = None
    """How the updates were clipped, if this is a mean with an epsilon."""

    def __repr__(self) -> str:
        return "Update(...)"


class UpdateMean(Codec[Update]):
    """The mean of the replies to one type of message, which held the arrays `received`."""

    repeatable = True

    def __init__(self, message_type: str, received: Arrays | None) -> None:
        model = received or {}
        # FedAvg makes the mean of integers a float64.
        self._model = ModelMean(
            {name: x if x.dtype.kind in "fc" else x.astype(np.float64) for name, x in model.items()}
        )
        self._message_type = message_type
        self.description = f"fedavg update of {self._model.description}"

    def tuned_by(self, memory: dict[str, Any], clients: int, can_repeat: bool) -> Self:
        own = memory.setdefault(self._message_type, {})
        return self._around(self._model.tuned_by(own, clients, can_repeat))

    def tuned(self, tuning: bytes) -> Self:
        return self._around(self._model.tuned(tuning))

    def check(self, value: Any) -> None:
        # A diverged reply still has a weight, which `encode` keeps.
        with suppress(Diverged):
            self._model.check(Weighted(value.arrays, value.weight))

    def encoding(self, setting: Setting) -> Encoding[Update]:
        return _UpdateEncoding(self._model.encoding(setting), MetricLanes(setting))

    def _around(self, model: ModelMean) -> Self:
        tuned = copy.copy(self)
        tuned._model, tuned.tuning = model, model.tuning
        return tuned


class _UpdateEncoding(Encoding[Update]):
    def __init__(self, model: Encoding[Weighted], metrics: MetricLanes) -> None:
        self._model = model
        self._metrics = metrics
        self.segments = [*model.segments, *metrics.segments]

    def encode(self, value: Any) -> Encoded:
        try:
            if value.metrics is not None:
                return Encoded(self._pieces(value))
            reason = NEUTRAL
        except Diverged as error:
            reason = str(error)
        # The stand-in keeps the weight, since a total that fell by it would tell who had failed.
        raise Unusable(reason, self._pieces(Update({}, value.weight, None)))

    def _pieces(self, update: Update) -> Iterator[Lanes]:
        pieces, _ = self._model.encode(Weighted(update.arrays, update.weight))
        return chain(pieces, self._metrics.encode(update.metrics, update.weight))

    def decode(self, sums: Sequence[Lanes], contributors: int) -> Update:
        own = len(self._model.segments)
        arrays, weight = self._model.decode(sums[:own], contributors)
        return Update(arrays, weight, self._metrics.decode(sums[own:], weight))

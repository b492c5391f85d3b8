"""A FedAvg reply as the input of a weighted mean, and the mean as a FedAvg reply."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from numpy.typing import NDArray

from secagg._checks import positive_number, whole_number
from secagg.codecs.fields import MAX_INTEGER
from secagg.codecs.tensors import MAX_WEIGHT, Weighted, WeightedMean
from secagg.drivers.flower import metrics
from secagg.drivers.flower.joined import Joined
from secagg.errors import InputError, UsageError

# The precision at which whole numbers are exact, while their mean keeps its fraction.
_WHOLE = 0.5
# The most that one weighted value may reach, in steps, if 1,024 of them are to fit a lane.
_ROOM = 2**53


class Settings(msgspec.Struct):
    """A node's own terms for the mean."""

    bound: float
    precision: float
    clip: bool
    max_weight: int
    weight_key: str
    metric_bound: float

    def __post_init__(self) -> None:
        # Normalised, so that nodes which write 8 and 8.0 announce the same bytes.
        self.bound = positive_number("bound", self.bound)
        self.precision = positive_number("precision", self.precision)
        self.max_weight = whole_number("max_weight", self.max_weight, 1, MAX_WEIGHT)
        self.metric_bound = positive_number("metric_bound", self.metric_bound)
        if not isinstance(self.clip, bool) or not isinstance(self.weight_key, str):
            raise UsageError("clip is True or False, and weight_key is the name of a metric")


class Tensor(msgspec.Struct, array_like=True):
    """One array of the model, as the server describes it.

    A counter has a second set of lanes, for integers. The dtype of the node's reply decides which
    set it fills, so the server cannot move a value from one bound to the other.
    """

    name: str
    shape: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    dtype: Literal["float16", "float32", "float64"]
    """That of the mean. FedAvg makes the mean of integers a float64."""
    counter: bool

    @property
    def floats(self) -> str:
        return f"arrays/{self.name}"

    @property
    def integers(self) -> str:
        return f"integers/{self.name}"

    def zeros(self, key: str) -> NDArray[Any]:
        dtype = np.promote_types(self.dtype, np.float32 if key == self.floats else np.float64)
        return np.broadcast_to(np.zeros((), dtype), self.shape)


SETTINGS = msgspec.msgpack.Decoder(Settings)
TENSORS = msgspec.msgpack.Decoder(list[Tensor])


def mean_codec(tensors: Sequence[Tensor], settings: Settings) -> Joined:
    """Return the codec of the metrics, joined by that of any arrays."""
    steps = _ROOM / settings.max_weight
    numbers = metrics.MetricMean(
        settings.metric_bound, settings.metric_bound / steps, settings.max_weight
    )
    return Joined([numbers, _array_codec(tensors, settings, steps)] if tensors else [numbers])


def _array_codec(tensors: Sequence[Tensor], settings: Settings, steps: float) -> WeightedMean:
    lanes: dict[str, tuple[NDArray[Any], float, float]] = {}
    for tensor in tensors:
        lanes[tensor.floats] = tensor.zeros(tensor.floats), settings.bound, settings.precision
        if tensor.counter:
            lanes[tensor.integers] = tensor.zeros(tensor.integers), min(MAX_INTEGER, steps), _WHOLE
    return WeightedMean(
        {key: like for key, (like, _, _) in lanes.items()},
        {key: bound for key, (_, bound, _) in lanes.items()},
        precision={key: precision for key, (_, _, precision) in lanes.items()},
        max_weight=settings.max_weight,
        clip=settings.clip,
    )


def to_input(reply: RecordDict, tensors: Sequence[Tensor], settings: Settings) -> list[Weighted]:
    """Take the arrays, metrics and weight from the app's reply. All else in it is discarded."""
    if len(reply.metric_records) != 1:
        raise InputError("the reply must hold exactly one MetricRecord")
    numbers = dict(next(iter(reply.metric_records.values())))
    weight: Any = numbers.pop(settings.weight_key, None)
    # A weight of 0 would count towards the quorum while hiding no one.
    if weight is None or isinstance(weight, list) or not weight >= 1:
        raise InputError(f"the reply needs the metric {settings.weight_key!r}, of at least 1")
    parts = [Weighted(metrics.to_lanes(numbers, settings.metric_bound), weight)]
    if tensors:
        if len(reply.array_records) != 1:
            raise InputError("the reply must hold exactly one ArrayRecord")
        arrays = next(iter(reply.array_records.values()))
        if unlike := arrays.keys() ^ {tensor.name for tensor in tensors}:
            raise InputError(f"{min(unlike)!r} is in only one of the request and the reply")
        lanes: dict[str, NDArray[Any]] = {}
        for tensor in tensors:
            lanes |= _tensor_lanes(tensor, arrays[tensor.name].numpy())
        parts.append(Weighted(lanes, weight))
    return parts


def to_reply(
    means: Sequence[Weighted], tensors: Sequence[Tensor], settings: Settings, arrays_key: str
) -> RecordDict:
    numbers = MetricRecord({**means[0].value, settings.weight_key: means[0].weight})
    arrays = ArrayRecord({tensor.name: _array(tensor, means[1].value) for tensor in tensors})
    return RecordDict({"metrics": numbers, **({arrays_key: arrays} if tensors else {})})


def _tensor_lanes(tensor: Tensor, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if values.dtype.kind not in ("fiub" if tensor.counter else "f"):
        raise InputError(
            f"tensor {tensor.name!r} is {values.dtype}, but {tensor.dtype} in the initial arrays"
        )
    keys = (tensor.floats, tensor.integers) if tensor.counter else (tensor.floats,)
    lanes = {key: tensor.zeros(key) for key in keys}
    filled = tensor.floats if values.dtype.kind == "f" else tensor.integers
    return lanes | {filled: values.astype(lanes[filled].dtype, copy=False)}


def _array(tensor: Tensor, mean: Mapping[str, NDArray[Any]]) -> Array:
    values = mean[tensor.floats]
    return Array(
        np.asarray(values + mean[tensor.integers] if tensor.counter else values, tensor.dtype)
    )

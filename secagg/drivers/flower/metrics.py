"""Metrics in lanes of a fixed size, since their names are known only once the app has run.

The names travel masked beside the values. When all nodes have the same names, so has their mean.
"""

import hashlib
import logging
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np
from flwr.app import MetricRecord, MetricRecordValues
from numpy.typing import NDArray

from secagg.errors import InputError

NAME_BYTES = 2048
MAX_VALUES = 256
NAMES, VALUES = "metric names", "metric values"

_CHECK_BYTES = 8
NAME_LANES = _CHECK_BYTES + NAME_BYTES

_LOG = logging.getLogger("secagg.flower")
# The length of each list, and None for a single number.
_LENGTHS = msgspec.json.Decoder(dict[str, Annotated[int, msgspec.Meta(ge=0)] | None])


def to_lanes(metrics: Mapping[str, MetricRecordValues], bound: float) -> dict[str, NDArray[Any]]:
    items = sorted(metrics.items())
    names = msgspec.json.encode({k: len(v) if isinstance(v, list) else None for k, v in items})
    numbers = [(name, number) for name, value in items for number in np.ravel(value)]
    if len(names) > NAME_BYTES or len(numbers) > MAX_VALUES:
        _LOG.warning(
            "secagg: no metrics are sent, as they exceed %d numbers or %d bytes of names",
            MAX_VALUES,
            NAME_BYTES,
        )
        return to_lanes({}, bound)
    values = np.zeros(MAX_VALUES)
    for place, (name, number) in enumerate(numbers):
        if not abs(number) <= bound:
            raise InputError(f"the metric {name!r} is NaN or beyond metric_bound, {bound:g}")
        values[place] = number
    return {NAMES: _name_lanes(names.ljust(NAME_BYTES)), VALUES: values}


def from_lanes(mean: Mapping[str, NDArray[Any]]) -> MetricRecord:
    metrics, values = MetricRecord(), mean[VALUES].tolist()
    lengths = _agreed_lengths(mean[NAMES])
    if lengths is None:
        _LOG.warning("secagg: the metrics are discarded, as their names differ between nodes")
        return metrics
    for name, length in lengths.items():
        size = 1 if length is None else length
        own, values = values[:size], values[size:]
        metrics[name] = own[0] if length is None else own
    return metrics


def _name_lanes(names: bytes) -> NDArray[np.float64]:
    # Floats, so that the mean is not rounded and even a very light node's dissent shows.
    checked = hashlib.sha256(names).digest()[:_CHECK_BYTES] + names
    return np.frombuffer(checked, np.uint8).astype(np.float64)


def _agreed_lengths(lanes: NDArray[Any]) -> dict[str, int | None] | None:
    names = lanes[_CHECK_BYTES:].astype(np.int64).astype(np.uint8).tobytes()
    if not np.array_equal(lanes, _name_lanes(names)):
        return None
    try:
        lengths = _LENGTHS.decode(names)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    total = sum(1 if length is None else length for length in lengths.values())
    return lengths if total <= MAX_VALUES else None

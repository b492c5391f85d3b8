"""The mean of metrics, which opens only if all nodes have the same names.

Names are known only once the app has run, so values go in lanes of a fixed size. Added as they are,
they would expose a node that alone fills some lane. Two things prevent that.

- The names travel as in one cell of a sketch union, times a uniform factor. The total factor of a
  set of names is uniform, whichever nodes have it and whatever their weights.
- A node draws a uniform vector k, sends it, and adds M k to its values, where the matrix M is a
  hash of its names. If all have one M, the server takes M (sum of k) out again. If some have M',
  (M' - M) (sum of their k) is left, which is uniform and independent of the sum of all k as long as
  M' - M has full rank modulo 2. With 64 more columns than rows, that fails with chance below 2^-64.
"""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from flwr.app import MetricRecord, MetricRecordValues
from numpy.typing import NDArray

from secagg.codecs.base import (
    Codec,
    Encoded,
    Encoding,
    Lanes,
    Segment,
    Setting,
    blockwise,
    describe,
)
from secagg.codecs.tensors import Weighted, WeightedMean
from secagg.crypto import entropy
from secagg.crypto.hashing import tagged
from secagg.errors import InputError

NAME_BYTES = 2048
MAX_VALUES = 256

_KEY_LANES = MAX_VALUES + 64
_NAME_LANES = 2 + NAME_BYTES // 4

_LOG = logging.getLogger("secagg.flower")
# The length of each list, and None for a single number.
_LENGTHS = msgspec.json.Decoder(dict[str, Annotated[int, msgspec.Meta(ge=0)] | None])


def to_lanes(
    metrics: Mapping[str, MetricRecordValues], bound: float
) -> tuple[bytes, NDArray[np.float64]]:
    """Return the names and the values, each at its fixed size."""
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
    return names.ljust(NAME_BYTES), values


class MetricMean(Codec[Weighted]):
    """Takes what `to_lanes` returns and a weight. Gives a `MetricRecord` and the total weight."""

    def __init__(self, bound: float, precision: float, max_weight: int) -> None:
        self._values = WeightedMean(
            np.zeros(MAX_VALUES), bound, precision=precision, max_weight=max_weight
        )
        self.description = describe(
            "flower metrics", bound=bound, precision=precision, max_weight=max_weight
        )

    def check(self, value: Any) -> None:
        (_, values), weight = value
        self._values.check(Weighted(values, weight))

    def encoding(self, setting: Setting) -> Encoding[Weighted]:
        return _MetricEncoding(self._values.encoding(setting), setting.salt)


class _MetricEncoding(Encoding[Weighted]):
    """The segments are the padded values, the weight, the key of the pad, and the names."""

    def __init__(self, values: Encoding[Weighted], salt: bytes) -> None:
        self._values = values
        self._salt = salt
        self.segments = [*values.segments, Segment(_KEY_LANES, 64), Segment(_NAME_LANES, 64)]

    def encode(self, value: Any) -> Encoded:
        (names, values), weight = value
        pieces = self._values.encode(Weighted(values, weight)).pieces
        steps, weights = blockwise(pieces, self._values.segments)
        key = _uniform(_KEY_LANES)
        padded = steps + self._pad(names, key)
        return Encoded(iter([padded, weights, key, _uniform(1) * self._name_row(names)]))

    def decode(self, sums: Sequence[Lanes], contributors: int) -> Weighted:
        padded, weights, key, cell = sums
        names = self._common_names(cell)
        lengths = None if names is None else _lengths(names)
        if names is None or lengths is None:
            _LOG.warning("secagg: there are no metrics, as their names differ between nodes")
            _, weight = self._values.decode([np.zeros_like(padded), weights], contributors)
            return Weighted(MetricRecord(), weight)
        steps = padded - self._pad(names, key)
        self.segments[0].reduce(steps)
        mean, weight = self._values.decode([steps, weights], contributors)
        return Weighted(_record(lengths, mean.tolist()), weight)

    def _hash(self, purpose: str, names: bytes, lanes: int) -> Lanes:
        stream = hashlib.shake_256(tagged(purpose, self._salt, names))
        return np.frombuffer(stream.digest(8 * lanes), "<u8")

    def _pad(self, names: bytes, key: Lanes) -> Lanes:
        matrix = self._hash("flower-metric-pad", names, MAX_VALUES * _KEY_LANES)
        pad: Lanes = matrix.reshape(MAX_VALUES, _KEY_LANES) @ key
        return pad

    def _name_row(self, names: bytes) -> Lanes:
        checksum = self._hash("flower-metric-names", names, 1)
        return np.concatenate([np.ones(1, np.uint64), checksum, np.frombuffer(names, "<u4")])

    def _common_names(self, cell: Lanes) -> bytes | None:
        factor = int(cell[0])
        twos = factor & -factor
        # 32 bits of a limb survive the division only if the factor has at most 32 twos.
        if not 0 < twos <= 2**32:
            return None
        limbs = cell[2:] // twos * pow(factor // twos, -1, 2**64)
        names: bytes = limbs.astype("<u4").tobytes()
        return names if np.array_equal(cell, factor * self._name_row(names)) else None


def _uniform(lanes: int) -> Lanes:
    return np.frombuffer(entropy.random_bytes(8 * lanes), "<u8")


def _lengths(names: bytes) -> dict[str, int | None] | None:
    try:
        lengths = _LENGTHS.decode(names)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    total = sum(1 if length is None else length for length in lengths.values())
    return lengths if total <= MAX_VALUES else None


def _record(lengths: Mapping[str, int | None], values: list[float]) -> MetricRecord:
    metrics = MetricRecord()
    for name, length in lengths.items():
        size = 1 if length is None else length
        own, values = values[:size], values[size:]
        metrics[name] = own[0] if length is None else own
    return metrics

"""The weighted sum of metrics, which opens only if all nodes have the same names.

Names are known only once the app has run, so values go in lanes of a fixed size. Added as they are,
they would expose a node that alone fills some lane; a union of the names first would cost an
exchange. Two things prevent that.

- The names travel as in one cell of a sketch union, times a uniform factor. The total factor of a
  set of names is uniform, whichever nodes have it and whatever their weights.
- A node draws a uniform vector k, sends it, and adds M k to its values, where the matrix M of bits
  is a hash of its names. If all have one M, the server takes M (sum of k) out again. If some have
  M', (M' - M) (sum of their k) is left, which is uniform and independent of the sum of all k as
  long as M' - M has full rank modulo 2. With 64 more columns than rows, that fails with chance
  below 2^-64.
"""

import hashlib
import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from secagg.codecs import wide
from secagg.codecs.base import Lanes, Segment, Setting
from secagg.codecs.dither import Dither, Roundoff, roundoff_of
from secagg.crypto import entropy
from secagg.crypto.hashing import tagged
from secagg.crypto.wide import WIDE_BITS

Metrics = Mapping[str, float | Sequence[float]]

NAME_BYTES = 2048
MAX_VALUES = 256

_KEY_LANES = MAX_VALUES + 64
_NAME_LANES = 2 + NAME_BYTES // 4
_STEP = 2.0**-52
_HALF_RING = 2 ** (WIDE_BITS - 1)

_LOG = logging.getLogger("secagg")
# The length of each list, and None for a single number.
_LENGTHS = msgspec.json.Decoder(dict[str, Annotated[int, msgspec.Meta(ge=0)] | None])


class MetricLanes:
    """The segments are the padded values, the key of the pad, the names, and the NaN flags."""

    segments = (
        Segment(MAX_VALUES, WIDE_BITS),
        Segment(_KEY_LANES, WIDE_BITS),
        Segment(_NAME_LANES, 64),
        Segment(MAX_VALUES, 64),
    )

    def __init__(self, setting: Setting) -> None:
        self._salt = setting.salt
        self._most_steps = _HALF_RING / (setting.clients + 1)

    def encode(self, metrics: Metrics | None, weight: float) -> Iterator[Lanes]:
        """Yield the lanes of one node's metrics. A node of weight 0 adds nothing.

        A node whose metrics are None sends random lanes, since the sum of the others' metrics would
        show which node had failed.
        """
        if metrics is None or weight == 0:
            return (piece for s in self.segments for piece in s.filled(random=weight > 0))
        names, numbers = _flattened(metrics)
        steps, lost = [0] * MAX_VALUES, np.zeros(MAX_VALUES, bool)
        kept: dict[Roundoff, dict[int, float]] = {}
        for place, given in enumerate(numbers):
            number = given.item() if isinstance(given, np.generic) else given
            if abs(number) <= self._most_steps * _STEP / weight:
                kept.setdefault(_roundoff(given), {})[place] = number
            else:
                # The lane is random, because a zero would let the sum of the others show.
                steps[place], lost[place] = _uniform_number(), True
        dither, scale = Dither(), weight / _STEP
        for roundoff, alike in kept.items():
            values = np.array(list(alike.values()), np.float64)
            scaled, spread = values * scale, roundoff.spread(values, scale, np.empty(len(values)))
            dither.add(scaled, spread, roundoff.widest(WIDE_BITS))
            for place, product in zip(alike, scaled.tolist(), strict=True):
                steps[place] = round(product)
        key = _uniform(2 * _KEY_LANES)
        padded = wide.from_integers(map(sum, zip(steps, self._pad(names, key), strict=True)))
        return iter([padded, key, _uniform(1) * self._name_row(names), _uniform(MAX_VALUES) * lost])

    def decode(self, sums: Sequence[Lanes], total_weight: float) -> dict[str, Any]:
        padded, key, cell, lost = sums
        names = self._common_names(cell)
        lengths = None if names is None else _lengths(names)
        if names is None or lengths is None:
            _LOG.warning("secagg: there are no metrics, as their names differ between nodes")
            return {}
        values = [
            ((total - pad + _HALF_RING) % (2 * _HALF_RING) - _HALF_RING) * _STEP / total_weight
            for total, pad in zip(wide.to_integers(padded), self._pad(names, key), strict=True)
        ]
        rest = iter(np.where(lost, math.nan, values).tolist())
        return {
            name: next(rest) if length is None else [next(rest) for _ in range(length)]
            for name, length in lengths.items()
        }

    def _hash(self, purpose: str, names: bytes, size: int) -> bytes:
        return hashlib.shake_256(tagged(purpose, self._salt, names)).digest(size)

    def _matrix(self, names: bytes) -> Lanes:
        hashed = self._hash("fedavg-metric-pad", names, MAX_VALUES * _KEY_LANES // 8)
        return np.unpackbits(np.frombuffer(hashed, np.uint8)).reshape(MAX_VALUES, _KEY_LANES)

    def _pad(self, names: bytes, key: Lanes) -> list[int]:
        # The key is split into 32-bit digits, so that their sums fit a 64-bit word.
        digits = self._matrix(names) @ key.view("<u4").reshape(_KEY_LANES, 4).astype(np.uint64)
        return [a + (b << 32) + (c << 64) + (d << 96) for a, b, c, d in digits.tolist()]

    def _name_row(self, names: bytes) -> Lanes:
        checksum = np.frombuffer(self._hash("fedavg-metric-names", names, 8), "<u8")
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


def _flattened(metrics: Metrics) -> tuple[bytes, list[float]]:
    """Return the names with the length of each list, at their fixed size, and all the numbers."""
    items = sorted(metrics.items())
    lengths = {name: len(value) if isinstance(value, Sequence) else None for name, value in items}
    text = json.dumps(lengths, ensure_ascii=False, separators=(",", ":"))
    names = text.encode(errors="replace")
    numbers = [x for _, value in items for x in (value if isinstance(value, Sequence) else [value])]
    if len(names) > NAME_BYTES or len(numbers) > MAX_VALUES:
        _LOG.warning(
            "secagg: no metrics are sent, as they exceed %d numbers or %d bytes of names",
            MAX_VALUES,
            NAME_BYTES,
        )
        return _flattened({})
    return names.ljust(NAME_BYTES), numbers


def _roundoff(number: float) -> Roundoff:
    if isinstance(number, np.generic):
        return roundoff_of(number.dtype.name)
    if isinstance(number, int):
        return roundoff_of("int64")
    # Frameworks take only Python's floats, so `loss.item()` has lost its dtype but not its digits.
    # Whole numbers and short fractions, such as 0.5, are more likely exact.
    fraction, _ = math.frexp(number)
    single = (fraction * 2**24).is_integer() and not (fraction * 2**11).is_integer()
    return roundoff_of("float32" if single and not number.is_integer() else "float64")


def _lengths(names: bytes) -> dict[str, int | None] | None:
    try:
        lengths = _LENGTHS.decode(names)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    total = sum(1 if length is None else length for length in lengths.values())
    return lengths if total <= MAX_VALUES else None


def _uniform(words: int) -> Lanes:
    return np.frombuffer(entropy.random_bytes(8 * words), "<u8")


def _uniform_number() -> int:
    return wide.to_integers(_uniform(2))[0]

"""Secret noise of one float rounding, which keeps a weight from dividing an exact sum.

A lane can hold weight x value exactly, and a value is a float with few digits. The weight would
then divide every lane that only its owner touched, and a server could factor it out and see who
holds which rows. A normal as wide as the gap between two floats leaves no such pattern.
"""

from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secagg.codecs import narrow_floats
from secagg.crypto import entropy
from secagg.crypto.masks import Keystream

REACH = 4.5
"""No draw is further from zero than this many deviations."""

# A normal is one of so many quantiles, plus a uniform number that covers their widest gap.
_QUANTILES, _GAP = 2**16, 0.25
# Up to these deviations, in steps, the quantiles alone or 32 uniform bits leave no step out.
_QUANTILES_SUFFICE, _SHORT_FILL_SUFFICES = 2.0**12, 2.0**42
_LEAST_SCALES, _LEAST_FRACTIONS = 3, 16
_SAMPLE = 2**12
_FAR = 1e-30


class Roundoff(NamedTuple):
    """How coarse the values of a dtype are. Both are 0 for integers."""

    unit: float
    least_normal: float
    """Below this the gaps between floats stop shrinking."""

    def widest(self, bits: int) -> float:
        """Bound the spread of products that have so many bits."""
        return self.unit * 2.0**bits

    def room(self, size: int, bits: int) -> NDArray[Any]:
        """Return an empty array for such spreads, of float32 if their squares fit in that."""
        return np.empty(size, np.float32 if self.widest(bits) <= _SHORT_FILL_SUFFICES else float)

    def spread(
        self, values: NDArray[Any], scale: float | NDArray[Any], out: NDArray[Any]
    ) -> NDArray[Any]:
        """Write the roundoff of scale x values, with either sign, to `out`."""
        slope = self.unit * scale
        if self.least_normal > _FAR:
            values = np.maximum(np.abs(values, dtype=np.float32), self.least_normal)
        single = values.dtype == out.dtype == np.float32
        single = single and _FAR < np.min(slope) <= np.max(slope) < 1 / _FAR
        np.multiply(values, slope, out=out, dtype=np.float32 if single else np.float64)
        return out


@cache
def roundoff_of(dtype: str, library: str = "numpy") -> Roundoff:
    if narrow_floats.numpy_lacks(dtype):
        info = narrow_floats.info(dtype, library)
    elif np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
    else:
        return Roundoff(0.0, 0.0)
    return Roundoff(float(info.eps) / 2, float(info.tiny))


# The roundoffs of bfloat16, float16 and float32, by the number of significant bits in each.
_NARROWER = {8: Roundoff(2.0**-8, 0.0), 11: roundoff_of("float16"), 24: roundoff_of("float32")}


def may_be_widened(floats: NDArray[Any], starts: NDArray[Any]) -> NDArray[np.bool_]:
    """Say which of the tensors that begin at `starts` are worth a call of `roundoff_in`."""
    words = floats.view(f"u{floats.itemsize}")
    possible: NDArray[np.bool_] = words[starts] & 0x1FFF == 0
    if possible.any():
        used = np.bitwise_or.reduceat(words, starts)
        digits = np.finfo(floats.dtype).nmant + 1
        possible &= np.isin(used & -used, [2 ** (digits - few) for few in _NARROWER])
    return possible


def roundoff_in(values: NDArray[Any], own: Roundoff) -> Roundoff:
    """Return `own`, or the roundoff of a narrower dtype from which the values were widened.

    NumPy has no bfloat16, so frameworks carry it as float32. Widened floats all lack the same last
    digits, and use the one before at many scales. Counts and short fractions use it at one only.
    """
    if len(values) < _LEAST_FRACTIONS or values.dtype not in (np.float32, np.float64):
        return own
    words, digits = values.view(f"u{values.itemsize}"), 24 if values.itemsize == 4 else 53
    used = int(np.bitwise_or.reduce(words))
    last = used & -used
    narrower = _NARROWER.get(digits + 1 - last.bit_length())
    if narrower is None or narrower.unit <= own.unit:
        return own
    fractions, scales = map(np.unique, np.frexp(values[words & last != 0][:_SAMPLE]))
    return narrower if len(scales) >= _LEAST_SCALES and len(fractions) >= _LEAST_FRACTIONS else own


class Dither:
    """The dither of one input, from AES-256-CTR under a new key from the operating system."""

    def __init__(self) -> None:
        self._stream = Keystream(entropy.random_bytes(32))

    def add(
        self, steps: NDArray[np.float64], spread: NDArray[Any], widest: float, floor: float = 1.0
    ) -> None:
        """Add a normal of variance floor^2 + spread^2 to each of `steps` that is not 0.

        Both arrays are at most a piece long, and are overwritten. `widest` is a public bound on the
        spread, and decides how many digits a normal needs.
        """
        np.square(spread, out=spread)
        spread += floor**2
        np.sqrt(spread, out=spread)
        if not (moved := steps != 0).all():
            spread *= moved
        places = self._stream.words(len(steps), np.dtype("<u2"))
        if widest <= _QUANTILES_SUFFICE:
            spread *= _quantiles(np.float32).take(places, mode="wrap")
            steps += spread
            return
        # A normal with fewer digits than its lane would be a pattern of its own.
        normals = _quantiles(np.float64).take(places, mode="wrap")
        word = np.dtype("<i4" if widest <= _SHORT_FILL_SUFFICES else "<i8")
        fill = self._stream.words(len(steps), word).astype(np.float64)
        fill *= _GAP / 256.0**word.itemsize
        if word.itemsize == 4:
            normals += fill
        else:
            # It is added in two parts, since one product of doubles skips some of a lane's numbers.
            fill *= spread
            steps += fill
        normals *= spread
        steps += normals


@cache
def _quantiles(dtype: type[np.floating[Any]]) -> NDArray[Any]:
    lower = (np.arange(_QUANTILES // 2) + 0.5) / _QUANTILES
    half = np.fromiter(map(NormalDist().inv_cdf, lower.tolist()), dtype)
    return np.concatenate([half, -half])

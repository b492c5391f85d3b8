"""Flower's arrays, read in place. `Array.numpy` copies, which for a model costs time and memory."""

import io
import math
from functools import lru_cache
from typing import Any

import numpy as np
from flwr.app import Array
from flwr.common.constant import SType
from numpy.lib import format as npy
from numpy.typing import NDArray


def view_of(array: Array) -> NDArray[Any]:
    """Return what `array.numpy()` would, but perhaps read-only."""
    if array.stype != SType.NUMPY or npy.read_magic(io.BytesIO(array.data)) != (1, 0):
        return array.numpy()
    start = (
        npy.MAGIC_LEN + 2 + int.from_bytes(array.data[npy.MAGIC_LEN : npy.MAGIC_LEN + 2], "little")
    )
    shape, by_column, dtype = _parsed(array.data[npy.MAGIC_LEN : start])
    if dtype.kind not in "fiub" or min(shape, default=1) < 1:
        return array.numpy()
    values = np.frombuffer(array.data, dtype, math.prod(shape), start)
    return values.reshape(shape, order="F" if by_column else "C")


# Parsing takes longer than all else that is done to a small array, and a model has few shapes.
@lru_cache(maxsize=256)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return npy.read_array_header_1_0(io.BytesIO(header))

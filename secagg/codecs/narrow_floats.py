"""Floats of fewer than 32 bits. NumPy has float16; the others come from torch or ml_dtypes."""

import sys
from typing import Any

import numpy as np


def numpy_lacks(dtype: str) -> bool:
    return dtype.startswith(("bfloat", "float8", "float6_", "float4_"))


def is_narrow(dtype: str) -> bool:
    return dtype == "float16" or numpy_lacks(dtype)


def info(dtype: str, library: str) -> Any:
    owner = _owner(dtype, library)
    return owner.finfo(getattr(owner, dtype))


def largest(dtype: str, library: str) -> float:
    return float(info(dtype, library).max)


def rounded(bound: float, dtype: str, library: str) -> float:
    """Return what a value clamped to `bound` in this dtype can be."""
    owner, bound = _owner(dtype, library), min(bound, largest(dtype, library))
    kind, single = getattr(owner, dtype), np.float32(bound)
    if owner is np:
        # Libraries differ on whether they round by way of float32.
        return float(max(kind(bound), kind(single)))
    return float(owner.tensor(single).to(kind) if library == "torch" else kind(single))


def _owner(dtype: str, library: str) -> Any:
    if dtype == "float16":
        return np
    return sys.modules["torch" if library == "torch" else "ml_dtypes"]

"""Arrays as .npy and .safetensors bytes. A declared size is only compared with the real one."""

import io
import math
import warnings
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.lib import format as npy
from numpy.typing import NDArray

from secagg.errors import UsageError

Arrays = NDArray[Any] | dict[str, NDArray[Any]]

SUFFIXES = (".npy", ".safetensors")

_NPY_HEADERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_SAFETENSORS_DTYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
}


def from_bytes(data: bytes, suffix: str) -> Arrays:
    return _read_npy(data) if suffix == ".npy" else _read_safetensors(data)


def to_bytes(arrays: Arrays) -> bytes:
    if isinstance(arrays, dict):
        return safetensors.numpy.save(arrays)
    file = io.BytesIO()
    np.save(file, arrays, allow_pickle=False)
    return file.getvalue()


def by_name(arrays: Arrays) -> dict[str, NDArray[Any]]:
    return arrays if isinstance(arrays, dict) else {"": arrays}


def _read_npy(data: bytes) -> NDArray[Any]:
    file = io.BytesIO(data)
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = _NPY_HEADERS[npy.read_magic(file)](file)
    except Exception:  # NumPy evaluates the header as a literal, which can fail in many ways
        raise UsageError("it is not an array of numbers as numpy.save writes one") from None
    if dtype.kind not in "fiub" or dtype.itemsize > 8:
        raise UsageError(f"it must hold real numbers of at most 64 bits, not {dtype.name}")
    declared, found = math.prod(shape) * dtype.itemsize, len(data) - file.tell()
    if min(shape, default=0) < 0 or declared != found:
        raise UsageError(f"its {found:,} bytes of data are not what its header declares")
    flat = np.frombuffer(data, dtype, offset=file.tell())
    return _shaped(flat.astype(dtype.newbyteorder("="), copy=False), shape, fortran)


def _read_safetensors(data: bytes) -> dict[str, NDArray[Any]]:
    try:
        entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise UsageError(f"it is not a whole safetensors file: {error!s:.200}") from None
    tensors = {}
    for name, entry in sorted(entries, key=lambda named: named[0]):
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise UsageError(f"tensor {name!r:.80} has the unsupported dtype {entry['dtype']}")
        flat = np.frombuffer(entry["data"], _SAFETENSORS_DTYPES[entry["dtype"]])
        if entry["dtype"] == "BF16":  # NumPy lacks it; it is the upper half of a float32
            flat = (flat.astype(np.uint32) << 16).view(np.float32)
        tensors[name] = _shaped(flat, tuple(entry["shape"]), fortran=False)
    if not tensors:
        raise UsageError("it holds no tensors")
    return tensors


def _shaped(flat: NDArray[Any], shape: tuple[int, ...], fortran: bool) -> NDArray[Any]:
    try:
        return flat.reshape(shape, order="F" if fortran else "C")
    except (ValueError, TypeError):
        raise UsageError("its header declares an impossible shape") from None

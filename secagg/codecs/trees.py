"""Nested lists and mappings of NumPy arrays and torch tensors, taken apart and put back.

torch is never imported here: a value can only be a tensor if its owner has imported it.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from secagg.errors import InputError

Path = tuple[str | int, ...]
Builder = Callable[[Mapping[Path, Any]], Any]

MAX_DEPTH = 32


def name_of(path: Path) -> str:
    """The key of a tensor in a per-tensor setting: its keys and positions, joined by slashes."""
    return "/".join(map(str, path))


def label_of(path: Path) -> str:
    return f"tensor {name_of(path)!r}" if path else "the array"


@dataclass(frozen=True)
class Leaf:
    """What a tensor is, without its values."""

    shape: tuple[int, ...]
    dtype: str
    library: Literal["numpy", "numpy scalar", "torch", "python"]
    device: Any = None

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        """The dtype in which it is read; NumPy lacks torch's bfloat16 and float8."""
        lacking = self.dtype.startswith(("bfloat", "float8"))
        return np.dtype("float32" if lacking else self.dtype)

    def wrap(self, values: NDArray[Any], keep_dtype: bool) -> Any:
        array = values.reshape(self.shape)
        if self.library == "torch":
            torch = sys.modules["torch"]
            dtype = getattr(torch, self.dtype) if keep_dtype else None
            return torch.from_numpy(array).to(device=self.device, dtype=dtype)
        if self.library == "python":
            return array.tolist()
        return array[()] if self.library == "numpy scalar" else array


def flatten(tree: object) -> tuple[dict[Path, Any], Builder]:
    """Return the tensors by path, and a function that puts others in their places."""
    leaves: dict[Path, Any] = {}
    return leaves, _walk(tree, (), leaves)


def read(path: Path, tensor: Any) -> tuple[Leaf, NDArray[Any]]:
    """Return what a tensor is and its values, copied only if they must be."""
    torch = sys.modules.get("torch")
    if isinstance(tensor, np.ma.MaskedArray):
        raise InputError(f"{label_of(path)} is a masked array; fill its gaps first")
    try:
        if torch is not None and isinstance(tensor, torch.Tensor):
            dtype = str(tensor.dtype).removeprefix("torch.")
            leaf = Leaf(tuple(tensor.shape), dtype, "torch", tensor.device)
            lacking = leaf.numpy_dtype.name != dtype
            values = (tensor.float() if lacking else tensor).numpy(force=True)
        else:
            values = np.asarray(tensor)
            leaf = Leaf(values.shape, values.dtype.name, _library(tensor))
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{label_of(path)} cannot be read as a dense array of numbers") from None
    if values.dtype.kind not in "fiub":
        found = type(tensor).__name__ if values.dtype.kind in "OSU" else values.dtype.name
        raise InputError(f"{label_of(path)} must hold real numbers of at most 64 bits, not {found}")
    return leaf, values


def _library(tensor: object) -> Literal["numpy", "numpy scalar", "python"]:
    if isinstance(tensor, np.generic):
        return "numpy scalar"
    return "python" if isinstance(tensor, list | tuple | int | float) else "numpy"


def _is_list_of_numbers(node: object) -> bool:
    return isinstance(node, list) and bool(node) and all(isinstance(x, int | float) for x in node)


def _walk(node: object, path: Path, leaves: dict[Path, Any]) -> Builder:
    if len(path) > MAX_DEPTH:
        raise InputError(f"the input is nested more than {MAX_DEPTH} deep")
    if isinstance(node, Mapping):
        if not all(isinstance(key, str | int) for key in node):
            raise InputError("the keys of a mapping of tensors must be strings or integers")
        named = {key: _walk(child, (*path, key), leaves) for key, child in node.items()}
        mapping = OrderedDict if isinstance(node, OrderedDict) else dict
        return lambda new: mapping((key, build(new)) for key, build in named.items())
    if isinstance(node, list | tuple) and not _is_list_of_numbers(node):
        parts = [_walk(child, (*path, place), leaves) for place, child in enumerate(node)]
        sequence = getattr(type(node), "_make", list if isinstance(node, list) else tuple)
        return lambda new: sequence(build(new) for build in parts)
    leaves[path] = node
    return lambda new: new[path]

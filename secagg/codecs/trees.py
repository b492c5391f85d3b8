"""Nested lists and mappings of arrays, tensors and pandas objects, taken apart and put back.

torch and JAX are never imported here: a value can only be theirs if its owner has imported them.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import repeat
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from secagg.codecs import narrow_floats
from secagg.codecs.labels import Column, Labels, SeriesForm, columns_of, has_labels, is_pandas
from secagg.errors import InputError

Path = tuple[str | int, ...]
Builder = Callable[[Mapping[Path, Any]], Any]
Library = Literal["numpy", "numpy scalar", "torch", "jax", "pandas", "python"]

MAX_DEPTH = 32

_SURE_LEAVES = frozenset({np.ndarray, float, int})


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
    library: Library
    device: Any = None
    series: SeriesForm | None = None
    paired: bool = False
    """It is complex, and read as real and imaginary parts along a last axis."""

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        """The dtype in which it is read; NumPy lacks bfloat16 and float8."""
        return _numpy_dtype(self.dtype)

    @property
    def labels(self) -> str | None:
        """A digest of any row labels, for parties to agree on."""
        return self.series.labels.digest if self.series else None

    def wrap(self, values: NDArray[Any], keep_dtype: bool) -> Any:
        """Turn values, in the order in which they are read, into this kind of tensor."""
        array = values.reshape(self.shape)
        if self.paired:
            kind = np.promote_types(array.dtype, np.complex64)
            array, keep_dtype = np.ascontiguousarray(array).view(kind)[..., 0], False
        if self.library == "torch":
            torch = sys.modules["torch"]
            dtype = getattr(torch, self.dtype) if keep_dtype else None
            return torch.from_numpy(array).to(device=self.device, dtype=dtype)
        if self.library == "python":
            return array.tolist()
        if self.series:
            return self.series.wrap(array)
        if keep_dtype and narrow_floats.numpy_lacks(self.dtype):
            array = array.astype(getattr(sys.modules["ml_dtypes"], self.dtype))
        if self.library == "jax":
            return _to_jax(array, self.device)
        return array[()] if self.library == "numpy scalar" else array


def flatten(tree: object, *, by_label: bool = True) -> tuple[dict[Path, Any], Builder]:
    """Return the tensors by path, and a function that puts others in their places.

    A DataFrame is a mapping of its columns, and None holds no tensor. Without `by_label`, pandas
    objects are bare arrays, as they were to version 0.1.0.
    """
    leaves: dict[Path, Any] = {}
    return leaves, partial(_build, _walk(tree, (), leaves, by_label))


def read_as(path: Path, tensor: Any, expected: Leaf) -> NDArray[Any]:
    """Return a tensor's values, flat and aligned to `expected`, or say how the two differ."""
    if (
        type(tensor) is np.ndarray
        and tensor.shape == expected.shape
        and tensor.dtype is expected.numpy_dtype
        and _dtype_name(tensor.dtype) == expected.dtype
        and not expected.series
    ):
        return tensor.reshape(-1)
    leaf, values = read_aligned(path, tensor, expected)
    if leaf.dtype != expected.dtype:
        # Plain numbers have no dtype of their own to disagree with.
        if leaf.library != "python":
            raise InputError(f"{label_of(path)} has dtype {leaf.dtype}, not {expected.dtype}")
        if expected.numpy_dtype.kind == "f":
            values = values.astype(np.float64)
        elif values.dtype.kind == "f":
            raise InputError(
                f"{label_of(path)} holds floats, but integers in the first input or `like`, which "
                "sets its type: write 1.0 for 1 there"
            )
    return values.reshape(-1)


def read_aligned(path: Path, tensor: Any, expected: Leaf) -> tuple[Leaf, NDArray[Any]]:
    """Like `read`, for a tensor of any dtype that must have the shape and labels of `expected`."""
    leaf, values = read(path, tensor, expected.series)
    if bool(leaf.series) != bool(expected.series):
        raise InputError(
            f"{label_of(path)} has {'' if leaf.series else 'no '}row labels, unlike the first "
            "input or `like`"
        )
    if leaf.shape != expected.shape:
        raise InputError(f"{label_of(path)} has shape {leaf.shape}, not {expected.shape}")
    return leaf, values


def read(path: Path, tensor: Any, expected: SeriesForm | None = None) -> tuple[Leaf, NDArray[Any]]:
    """Return what a tensor is and its values, copied only if they must be.

    The values of a Series come in the order of its sorted labels, which must be those `expected`.
    """
    torch = sys.modules.get("torch")
    try:
        if type(tensor) is np.ndarray and not tensor.dtype.names:
            leaf, values = Leaf(tensor.shape, _dtype_name(tensor.dtype), "numpy"), tensor
        elif torch is not None and isinstance(tensor, torch.Tensor):
            leaf, values = _read_torch(path, tensor)
        else:
            leaf, values = _read_other(path, tensor, expected)
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{label_of(path)} cannot be read as a dense array of numbers") from None
    if narrow_floats.numpy_lacks(leaf.dtype):
        values = values.astype(np.float32, copy=False)
    if values.dtype.kind == "c" and not leaf.series:
        values = np.stack([values.real, values.imag], axis=-1)
        leaf = replace(leaf, shape=values.shape, dtype=_dtype_name(values.dtype), paired=True)
    if values.dtype.kind not in "fiub":
        of_objects = values.dtype.kind in "OSU" and not leaf.series
        found = type(tensor).__name__ if of_objects else values.dtype.name
        raise InputError(f"{label_of(path)} must hold real numbers of at most 64 bits, not {found}")
    return leaf, values


def _read_torch(path: Path, tensor: Any) -> tuple[Leaf, NDArray[Any]]:
    if any(getattr(tensor, "names", ())):
        raise InputError(f"{label_of(path)} has named dimensions; put them in order and drop them")
    dtype = str(tensor.dtype).removeprefix("torch.")
    values = (tensor.float() if narrow_floats.numpy_lacks(dtype) else tensor).numpy(force=True)
    return Leaf(values.shape, dtype, "torch", tensor.device), values


def _read_other(path: Path, tensor: Any, expected: SeriesForm | None) -> tuple[Leaf, NDArray[Any]]:
    if is_pandas(tensor, "Series"):
        tensor = Column(tensor, Labels(tensor.index, label_of(path)))
    if isinstance(tensor, Column):
        series, values = tensor.read(label_of(path), expected)
        return Leaf(values.shape, _dtype_name(values.dtype), "pandas", series=series), values
    if isinstance(tensor, np.ma.MaskedArray):
        raise InputError(f"{label_of(path)} is a masked array; fill its gaps first")
    library = _library(tensor)
    if library != "python" and has_labels(tensor):
        raise InputError(
            f"{label_of(path)} ({type(tensor).__name__}) has labels that cannot be matched between "
            "inputs; pass a pandas object, a mapping, or a bare array in an agreed order"
        )
    values = np.asarray(tensor)
    device = tensor.sharding if library == "jax" else None
    return Leaf(values.shape, _dtype_name(values.dtype), library, device), values


def _library(tensor: object) -> Library:
    if isinstance(tensor, np.generic):
        return "numpy scalar"
    if isinstance(tensor, list | tuple | int | float):
        return "python"
    return "jax" if isinstance(tensor, getattr(sys.modules.get("jax"), "Array", ())) else "numpy"


def _to_jax(array: NDArray[Any], sharding: Any) -> Any:
    jax = sys.modules["jax"]
    # Unless 64-bit types are on, JAX would silently wrap a large integer sum.
    narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if array.dtype.kind == "i" and not np.array_equal(narrowed, array):
        return array
    return jax.device_put(narrowed, sharding)


# NumPy takes microseconds over each of these, which many small tensors would feel.
@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name


@cache
def _numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype("float32" if narrow_floats.numpy_lacks(name) else name)


def _is_list_of_numbers(node: object) -> bool:
    if not isinstance(node, list) or not node:
        return False
    return all(issubclass(kind, int | float) for kind in set(map(type, node)))


def _all_leaves(nodes: Iterable[Any]) -> bool:
    of_torch = getattr(sys.modules.get("torch"), "Tensor", ())
    return all(kind in _SURE_LEAVES or issubclass(kind, of_torch) for kind in set(map(type, nodes)))


def _build(part: Builder | Path, new: Mapping[Path, Any]) -> Any:
    return new[part] if isinstance(part, tuple) else part(new)


def _walk(node: Any, path: Path, leaves: dict[Path, Any], by_label: bool) -> Builder | Path:
    """Return how to rebuild `node`. A tensor gives just its path, which is cheaper to collect."""
    if len(path) > MAX_DEPTH:
        raise InputError(f"the input is nested more than {MAX_DEPTH} deep")
    if type(node) not in _SURE_LEAVES and (build := _walk_container(node, path, leaves, by_label)):
        return build
    leaves[path] = node
    return path


def _walk_container(
    node: Any, path: Path, leaves: dict[Path, Any], by_label: bool
) -> Builder | None:
    if node is None:
        return lambda new: None
    if isinstance(node, Mapping):
        if not all(issubclass(kind, str | int) for kind in set(map(type, node))):
            raise InputError("the keys of a mapping of tensors must be strings or integers")
        mapping = OrderedDict if isinstance(node, OrderedDict) else dict
        if len(path) < MAX_DEPTH and _all_leaves(node.values()):
            # Most models are such a mapping, and some have thousands of tensors.
            keys, own = list(node), list(zip(*map(repeat, path), node, strict=False))
            leaves.update(zip(own, node.values(), strict=True))
            return lambda new: mapping(zip(keys, map(new.__getitem__, own), strict=True))
        named = {key: _walk(child, (*path, key), leaves, by_label) for key, child in node.items()}
        return lambda new: mapping((key, _build(part, new)) for key, part in named.items())
    if isinstance(node, (list, tuple)) and not _is_list_of_numbers(node):
        parts = [_walk(child, (*path, place), leaves, by_label) for place, child in enumerate(node)]
        sequence = getattr(type(node), "_make", list if isinstance(node, list) else tuple)
        return lambda new: sequence(_build(part, new) for part in parts)
    if not by_label and is_pandas(node, "Series", "DataFrame"):
        leaves[path] = np.asarray(node)
        return partial(_build, path)
    if is_pandas(node, "DataFrame"):
        columns, join = columns_of(node, label_of(path) if path else "the DataFrame")
        paths = [(*path, key) for key in columns]
        leaves.update(zip(paths, columns.values(), strict=True))
        return lambda new: join(new[column] for column in paths)
    return None

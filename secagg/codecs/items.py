"""Checks shared by the codecs that take sets. An item is private, so no error quotes one."""

from array import array
from collections.abc import Collection
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg.codecs.labels import has_labels, is_pandas
from secagg.errors import InputError

MAX_UNIVERSE = 2**30

# Few enough that items scattered in memory are still in cache for the second pass over them.
_CHUNK = 2**10


def items_of(value: object) -> Collection[Any]:
    """Return the items of a collection. A table is refused, since it would give its headings."""
    if has_labels(value) and not is_pandas(value, "Series"):
        raise InputError(f"expected a set or list of items, not a labelled {type(value).__name__}")
    if hasattr(value, "tolist"):
        value = value.tolist()
    # An iterator would be spent by the first check, and a string is one item, not a set of them.
    if not isinstance(value, Collection) or isinstance(value, str | bytes | bytearray):
        raise InputError(f"expected a set or list of items, not {type(value).__name__}")
    return value


def is_integer(item: object) -> bool:
    return _is_integer_type(type(item))


def integers_below(value: object, limit: int, not_integers: str, outside: str) -> NDArray[np.int64]:
    """Return a collection of integers from 0 to `limit` - 1, or raise one of the two messages."""
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "iu":
        numbers = value.astype(np.int64)  # one that wraps turns negative, and is refused below
    else:
        items, packed = iter(items_of(value)), array("q")
        while chunk := list(islice(items, _CHUNK)):
            if not all(map(_is_integer_type, set(map(type, chunk)))):
                raise InputError(not_integers)
            try:
                packed.fromlist(chunk)
            except OverflowError:
                raise InputError(outside) from None
        numbers = np.frombuffer(packed, np.int64)
    if len(numbers) and not 0 <= numbers.min() <= numbers.max() < limit:
        raise InputError(outside)
    return numbers


def catalogue_slots(value: object, universe: int) -> NDArray[np.int64]:
    outside = f"an item is outside the universe, 0 to {universe - 1:,}"
    return integers_below(value, universe, "items in a universe must be integers", outside)


def distinct(slots: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sort and drop repeats, which `np.unique` does far more slowly by hashing."""
    ordered = np.sort(slots)
    return np.compress(np.diff(ordered, prepend=-1) != 0, ordered)


def _is_integer_type(kind: type) -> bool:
    return kind is int or (kind is not bool and issubclass(kind, Integral))

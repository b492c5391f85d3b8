"""Checks shared by the codecs that take sets. An item is private, so no error quotes one."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg.errors import InputError

MAX_UNIVERSE = 2**30


def items_of(value: object) -> list[Any]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    # An iterator would be spent by the first check, and a string is one item, not a set of them.
    if not isinstance(value, Collection) or isinstance(value, str | bytes | bytearray):
        raise InputError(f"expected a set or list of items, not {type(value).__name__}")
    return list(value)


def is_integer(item: object) -> bool:
    return isinstance(item, Integral) and not isinstance(item, bool)


def catalogue_slots(items: list[Any], universe: int) -> NDArray[np.int64]:
    if not all(map(is_integer, items)):
        raise InputError("items in a universe must be integers")
    if items and not 0 <= min(items) <= max(items) < universe:
        raise InputError(f"an item is outside the universe, 0 to {universe - 1:,}")
    return np.array(items, np.int64)

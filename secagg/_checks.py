"""Checks on the numbers and flags that callers pass as settings."""

from numbers import Real
from typing import Any

import numpy as np

from secagg.errors import UsageError


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def is_whole(value: Any, low: int, high: int) -> bool:
    """A float such as 6e4 passes if it is whole."""
    return is_number(value) and bool(low <= _plain(value) <= high and value == int(value))


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    if is_whole(value, low, high):
        return int(value)
    raise UsageError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r:.60}")


def positive_number(name: str, value: Any) -> float:
    """Return `value` as a float that is far from overflow and underflow."""
    if is_number(value) and 1e-30 <= _plain(value) <= 1e30:
        return float(value)
    raise UsageError(f"{name} must be a positive number from 1e-30 to 1e30, not {value!r:.60}")


def flag(name: str, value: object) -> bool:
    """Refuse text, since "false" from a config file or the environment would count as true."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise UsageError(f"{name} must be True or False, not {value!r:.60}")


def _plain(number: Any) -> Any:
    # NumPy would cast the limits to the scalar's own type, where they can be 0 or infinite.
    return number.item() if isinstance(number, np.generic) else number

"""Checks on the numbers that callers pass as settings."""

import math
from numbers import Integral, Real
from typing import cast

from secagg.errors import UsageError


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int; a float such as 6e4 passes if it is whole."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and value % 1 == 0)
    if isinstance(value, Real) and not isinstance(value, bool) and whole:
        number = math.floor(value)
        if low <= number <= high:
            return number
    raise UsageError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r:.60}")


def positive_number(name: str, value: object) -> float:
    """Return `value` as a float that is far from overflow and underflow."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and 1e-30 <= cast(float, value) <= 1e30:
        return float(cast(float, value))
    raise UsageError(f"{name} must be a positive number from 1e-30 to 1e30, not {value!r:.60}")

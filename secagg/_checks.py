"""Checks on the numbers that callers pass as settings."""

from numbers import Real
from typing import Any

from secagg.errors import UsageError


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    """Return `value` as an int; a float such as 6e4 passes if it is whole."""
    if is_number(value) and low <= value <= high and value == int(value):
        return int(value)
    raise UsageError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r:.60}")


def positive_number(name: str, value: Any) -> float:
    """Return `value` as a float that is far from overflow and underflow."""
    if is_number(value) and 1e-30 <= value <= 1e30:
        return float(value)
    raise UsageError(f"{name} must be a positive number from 1e-30 to 1e30, not {value!r:.60}")

"""A client's own rows, read as columns of numbers without their missing values."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from secagg._checks import is_number, whole_number
from secagg.codecs.base import Floats
from secagg.codecs.labels import columns_of, has_labels, is_pandas
from secagg.errors import InputError, UsageError

T = TypeVar("T")

Names = Iterable[str | int] | int | None

_MAX_COLUMNS = 2**20


class Columns:
    """The columns to read: one bare column for None, so many by position, or those so labelled."""

    def __init__(self, names: Names) -> None:
        self._by_label = not (names is None or is_number(names))
        self._names: list[Any] | None = None
        if is_number(names):
            self._names = list(range(whole_number("columns", names, 1, _MAX_COLUMNS)))
        elif names is not None:
            self._names = _checked_labels(names)
        # Parties may list the same labels in any order.
        self._sorted = sorted(self._names or [None], key=ascii)
        self.setting = self._sorted if self._by_label else self._names and len(self._names)

    def __len__(self) -> int:
        return len(self._sorted)

    def read(self, rows: Any) -> list[Floats]:
        if self._names is None:
            return [_numbers(rows, "the input")]
        table = _labelled(rows) if self._by_label else _positional(rows, len(self))
        if absent := [name for name in self._names if name not in table]:
            raise InputError(f"the table has no column {absent[0]!r}")
        return [_numbers(table[name], f"column {name!r}") for name in self._sorted]

    def arranged(self, results: Iterable[T]) -> T | dict[str | int, T]:
        """Take a result for each column that `read` gives, and return them as they were named."""
        by_name = dict(zip(self._sorted, results, strict=True))
        return by_name[None] if self._names is None else {x: by_name[x] for x in self._names}


def _checked_labels(names: object) -> list[str | int]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else []
    labels = [name.item() if isinstance(name, np.generic) else name for name in listed]
    if not (labels and all(type(x) in (str, int) for x in labels)):
        raise UsageError("columns is a number, or a list of labels that are text or integers")
    if len(set(labels)) < len(labels):
        raise UsageError("columns lists a label twice")
    return labels


def _labelled(rows: Any) -> Mapping[Any, Any]:
    if is_pandas(rows, "DataFrame"):
        return {name: column.series for name, column in columns_of(rows, "the table")[0].items()}
    if not isinstance(rows, Mapping):
        raise InputError(f"expected a DataFrame or a mapping of columns, not {type(rows).__name__}")
    return rows


def _positional(rows: Any, width: int) -> Mapping[Any, Any]:
    table = _array(rows, "the table")
    if table.shape == (0,):
        table = table.reshape(0, width)
    if table.shape[1:] != (width,):
        raise InputError(f"the table must have rows of {width} numbers")
    return dict(enumerate(table.T))


def _array(values: Any, owner: str) -> Any:
    if has_labels(values):
        raise InputError(f"{owner} has labels; name its columns in the codec")
    try:
        return values if np.ma.isMaskedArray(values) else np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{owner} is not an array of numbers") from None


def _numbers(column: Any, owner: str) -> Floats:
    values = column.dropna().to_numpy() if is_pandas(column, "Series") else _array(column, owner)
    if values.ndim != 1:
        raise InputError(f"{owner} must have one dimension; for a table, give the codec `columns`")
    values = np.ma.compressed(values)
    if values.dtype.kind not in "fiub" and not all(map(_is_cell, values)):
        raise InputError(f"{owner} holds something other than numbers")
    try:
        numbers: Floats = values.astype(np.float64)
    except (OverflowError, ValueError):
        raise InputError(f"{owner} holds a number that is no double") from None
    return numbers[~np.isnan(numbers)]


def _is_cell(value: object) -> bool:
    # NumPy counts a duration as an integer, whatever its unit.
    is_real = isinstance(value, Real | Decimal) and not isinstance(value, np.timedelta64)
    return is_real or value is None

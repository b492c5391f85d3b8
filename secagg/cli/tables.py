"""Tables of numbers, with a heading for each column and one or more labels on each row."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from secagg.cli import label_columns, numerals, sheets
from secagg.cli.settings import Mark
from secagg.errors import UsageError

# A spreadsheet runs such a cell as a formula, quoted or not, unless an apostrophe leads it. Where
# semicolons separate cells, it begins a new cell after each.
_FORMULA = "(^|; ?)'*([-=+@\uff0b\uff0d\uff1d\uff20])"
_ROWS_SHOWN, _COLUMNS_SHOWN = 3, 20


class Table:
    """Values are in the order of the sorted labels, so that the order in a file does not count."""

    def __init__(self, cells: numerals.Numerals, keys: list[int], places: list[int]) -> None:
        """The columns at `keys` label the rows, and those at `places` hold the numbers."""
        self._cells, self._keys, self._places = cells, keys, places
        self._sheet = sheet = cells.sheet
        headings = _labels(pl.Series(sheet.head.cells))
        self._corner, self._columns = headings.gather(keys), headings.gather(places)
        self._rows = [_labels(sheet.column(key)) for key in keys]
        if len(keys) > 1:
            self._rows = list(map(_without_decimals, self._rows))
        self._key_names = [heading.casefold() for heading in self._corner]
        by_heading = sorted(range(len(keys)), key=self._key_names.__getitem__)
        # A label holds no tab, so these are equal only if all their parts are.
        self._row_names = _joined([self._rows[i] for i in by_heading], "\t")
        _require_distinct(
            self._columns,
            lambda i: f"line {sheet.head.line}, column {places[i] + 1}",
            "a table has one row of headings, and a heading on each column",
        )
        _require_distinct(
            self._row_names,
            lambda i: f"line {sheet.lines[i]}",
            f"rows are labelled by {_listed(self._corner)}; name each column of labels with "
            "--column, and give each row labels of its own",
        )
        self.shape = len(sheet.lines), len(places)
        rows, columns = (x.arg_sort().to_numpy() for x in (self._row_names, self._columns))
        self._order = np.ix_(rows, columns)

    @cached_property
    def labels(self) -> tuple[list[str], ...]:
        """What the parties' tables must share. A lone column of labels may have any heading."""
        shared = self._row_names.sort().to_list(), self._columns.sort().to_list()
        return (*shared, sorted(self._key_names)) if len(self._keys) > 1 else shared

    @property
    def most_bytes(self) -> int:
        """Bound the size of any party's `text`. A float takes up to 26 bytes."""
        labels = self._columns, *self._rows
        quoted = sum(2 * int(x.str.len_bytes().sum()) + 4 * len(x) for x in labels)
        # The server's corner may be as long as any CSV cell.
        return quoted + 26 * self.shape[0] * self.shape[1] + 2**19 * len(self._keys)

    @property
    def summary(self) -> list[str]:
        first = _joined([labels.head(_ROWS_SHOWN + 1) for labels in self._rows], " / ")
        lines = [
            f"rows are labelled by {_listed(self._corner)}: {_listed(first, _ROWS_SHOWN)}",
            f"numbers are from {_listed(self._columns)}",
        ]
        read = {*self._keys, *self._places}
        if left := [x for i, x in enumerate(self._sheet.head.cells) if x and i not in read]:
            lines.append(f"left out: {_listed(pl.Series(left))}")
        return lines

    def values(self, mark: Mark | None) -> NDArray[np.float64]:
        return np.asarray(self._cells.read(self._places, mark)[self._order])

    def values_by_one_label(self, mark: Mark | None) -> Iterator[NDArray[np.float64]]:
        """Yield the values with one column of labels and none left out, as earlier releases read.

        Their records of sent inputs hold these, in which a year counted as a value.
        """
        used = _used(self._sheet)
        for key in {used[0], *self._keys}:
            with suppress(UsageError):
                yield Table(self._cells, [key], [i for i in used if i != key]).values(mark)

    def text(self, values: NDArray[Any]) -> str:
        """Write other `values` under these labels, in this file's order."""
        own = np.empty_like(values)
        own[self._order] = values
        numbers = numerals.written(own.ravel()).reshape(self.shape).arr.join(",")
        head = ",".join([*_as_text(self._corner), *_as_text(self._columns)])
        body = _joined([*map(_as_text, self._rows), numbers], ",").str.join("\n").item()
        return f"{head}\n{body}\n"

    def read_result(self, text: str) -> NDArray[np.float64]:
        """Read what another party's `text` wrote."""
        sheet, keys = sheets.read_sheet(text, separator=","), len(self._keys)
        if len(sheet.head.cells) == keys + self.shape[1]:
            places = list(range(keys + self.shape[1]))
            result = Table(numerals.Numerals(sheet), places[:keys], places[keys:])
            if result.labels == self.labels:
                return result.values(Mark.point)
        raise UsageError("its labels are not those of the input")


def read_table(text: str, columns: Sequence[str] = (), ignore: Sequence[str] = ()) -> Table:
    """`columns` are the headings of the labels, which are otherwise found."""
    sheet = sheets.read_sheet(text, columns[0] if columns else None)
    keys, ignored = sorted(set(map(sheet.place_of, columns))), set(map(sheet.place_of, ignore))
    if ignored.intersection(keys):
        raise UsageError("--column and --ignore name the same column")
    used = [place for place in _used(sheet) if place not in ignored]
    if not len(sheet.lines) or len(used) < 2:
        raise UsageError("a table needs headings, a column of row labels, and numbers")
    cells = numerals.Numerals(sheet)
    if not columns:
        if label_columns.counts_rows(sheet, cells.is_number, used):
            del used[0]
        keys = label_columns.find_labels(sheet, cells.is_number, used)
    if not (places := sorted(set(used) - set(keys))):
        raise UsageError(
            f"no column under the headings on line {sheet.head.line} holds plain numbers: keep "
            "one row of headings, remove units, or name each column of labels with --column"
        )
    if not columns:
        label_columns.require_amounts(sheet, places)
        _require_filled(sheet, keys)
    return Table(cells, keys, places)


def shortest_within(values: NDArray[Any], error: float) -> NDArray[Any]:
    """Drop the digits that are only the round's rounding, so that 0.1 + 0.2 is written 0.3."""
    shortest = values.copy()
    for decimals in reversed(range(16)):
        rounded = values.round(decimals)
        np.copyto(shortest, rounded, where=np.abs(rounded - values) <= error)
    return shortest


def _used(sheet: sheets.Sheet) -> list[int]:
    headed = np.array(list(map(bool, sheet.head.cells)))
    return list(map(int, np.flatnonzero(headed | sheet.grid(sheet.cells != "").any(axis=0))))


def _require_filled(sheet: sheets.Sheet, keys: Sequence[int]) -> None:
    """A merged cell is saved as empty, and then means whatever stands above it in this file."""
    for key in keys:
        if (empty := sheet.column(key) == "").any():
            raise UsageError(
                f"line {sheet.lines[empty.arg_max()]} has no label in {sheet.name(key)}: fill in "
                "merged cells and delete notes, or name each column of labels with --column"
            )


def _require_distinct(names: pl.Series, place: Callable[[int], str], advice: str) -> None:
    if len(blank := (names.str.strip_chars("\t") == "").arg_true()):
        raise UsageError(f"{place(blank[0])} has no label: {advice}")
    if len(repeats := (~names.is_first_distinct()).arg_true()):
        earlier = (names == names[repeats[0]]).arg_true()[0]
        raise UsageError(f"{place(repeats[0])} repeats the label of {place(earlier)}: {advice}")


def _labels(cells: pl.Series) -> pl.Series:
    spaced = cells.str.normalize("NFC").str.replace_all(r"[\s\x1c-\x1f]+", " ")
    return spaced.str.strip_chars(" ").str.replace_all(_FORMULA, "${1}${2}")


def _without_decimals(labels: pl.Series) -> pl.Series:
    """A column of weeks that has passed through floats is saved as 1.0, 2.0 and so on."""
    return labels.str.strip_suffix(".0") if labels.str.contains(r"^(\d+\.0)?$").all() else labels


def _as_text(labels: pl.Series) -> pl.Series:
    guarded = labels.str.replace_all(_FORMULA, "${1}'${2}")
    return '"' + guarded.str.replace_all('"', '""', literal=True) + '"'


def _joined(columns: Sequence[pl.Series], separator: str) -> pl.Series:
    return pl.select(pl.concat_str(columns, separator=separator)).to_series()


def _listed(names: pl.Series, most: int = _COLUMNS_SHOWN) -> str:
    shown = ", ".join(repr(name[:60]) for name in names.head(most))
    return f"{shown}, ..." if len(names) > most else shown

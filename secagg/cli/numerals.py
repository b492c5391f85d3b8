"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from secagg.cli.settings import Mark
from secagg.cli.sheets import Sheet
from secagg.errors import UsageError

_LARGEST_EXACT = 2**53
_SIGNS = {"\u2212": "-", **dict.fromkeys("\xa0\u202f\u2009'\u2019", " ")}


class Numerals:
    """Every cell of a sheet as a number under either decimal mark, or NaN where it is none."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        shape = len(sheet.lines), len(sheet.head.cells)
        whole = sheet.cells.cast(pl.Int64, strict=False)
        # Most cells are plain whole numbers, which read alike under both marks.
        others = whole.is_null()
        rest = sheet.cells.filter(others).str.replace_many(list(_SIGNS), list(_SIGNS.values()))
        self._readings: dict[Mark, NDArray[np.float64]] = {}
        for mark in Mark:
            numbers = whole.cast(pl.Float64).to_numpy(writable=True)
            numbers[others.to_numpy()] = _read(rest, mark)
            self._readings[mark] = numbers.reshape(shape)
        point, comma = map(np.isnan, self._readings.values())
        self.is_number = ~(point & comma)

    def read(self, places: Sequence[int], mark: Mark | None) -> NDArray[np.float64]:
        """Read these columns in the one way that suits all of their cells."""
        sheet = self.sheet

        def first(faults: NDArray[np.bool_]) -> tuple[str, str]:
            row, column = divmod(int(faults.argmax()), len(places))
            where = f"line {sheet.lines[row]}, {sheet.name(places[column])}"
            return where, sheet.cells[row * len(sheet.head.cells) + places[column]]

        if (faults := ~self.is_number[:, places]).any():
            where, cell = first(faults)
            raise UsageError(
                f"{where} is not a plain number like -1234.5: remove units, name each column of "
                "labels with --column, or leave this one out with --ignore"
                if cell
                else f"{where} is empty; write 0 if that is what it means, or --ignore the column"
            )
        readings = [self._readings[each][:, places] for each in ([mark] if mark else Mark)]
        fitting = [numbers for numbers in readings if not np.isnan(numbers).any()]
        if not fitting:
            where, _ = first(max(map(np.isnan, readings), key=lambda faults: faults.argmax()))
            others = f"--decimal {mark}" if mark else "the cells before it"
            raise UsageError(f"{where} has another decimal mark than {others}")
        if len(fitting) > 1 and (faults := fitting[0] != fitting[1]).any():
            raise UsageError(
                f"{first(faults)[0]} is ambiguous: the mark before its last three digits may set "
                "off decimals or thousands; pass --decimal point or --decimal comma"
            )
        if (faults := np.abs(fitting[0]) >= _LARGEST_EXACT).any():
            faults &= sheet.grid(sheet.cells.str.contains(r"^[-+]?\d+$"))[:, places]
            if faults.any():
                raise UsageError(f"{first(faults)[0]} is a whole number too large to add exactly")
        return fitting[0]


def written(numbers: NDArray[Any]) -> pl.Series:
    text = pl.Series(numbers + 0).cast(pl.String)
    if numbers.dtype.kind != "f":
        return text
    # Three decimals could be read as thousands.
    text = text.str.replace(r"^(-?[1-9]\d{0,2}\.\d{3})(e|$)", "${1}0${2}")
    return text.str.strip_suffix(".0")


def _read(cells: pl.Series, mark: Mark) -> NDArray[np.float64]:
    decimal, thousands = (".", ",") if mark is Mark.point else (",", ".")
    # Groups of two are India's.
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands} ]\d{{2,3}})*[{thousands} ]\d{{3}}|\d+"
    form = rf"^[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$"
    fits = cells.str.contains(form.replace(r"\d", "[0-9]"))
    plain = cells.filter(fits).str.replace_many([thousands, " ", decimal], ["", "", "."])
    numbers = np.full(len(cells), np.nan)
    numbers[fits.to_numpy()] = plain.cast(pl.Float64).to_numpy()
    numbers[np.isinf(numbers)] = np.nan
    return numbers

"""CSV text as a grid of cells. A cell is private, so an error gives its place and never quotes it.

`csv` splits the text, because it is strict about quotes and knows each row's line. All work on the
cells is done by polars.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from secagg.errors import UsageError

MAX_BYTES = 2**28

_SEPARATORS = "\t;|,"
_HINT = re.compile(r'\A"?sep=(.)"?[^\w\n]*(?=\n)')  # Excel writes this line first
_PADDING = " \t\xa0\ufeff\u200b\x1a"
_ROWS_TO_JUDGE = 100
_CELLS_IN_A_BATCH = 2**16
_MOST_MISSING_CELLS = 2**24


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True, repr=False)
class Sheet:
    """The rows under the headings, all as long and none empty. `cells` holds them end to end."""

    head: Row
    lines: NDArray[np.int64]
    cells: pl.Series
    titles: list[Row]

    def column(self, place: int) -> pl.Series:
        return self.cells.gather_every(len(self.head.cells), place)

    def grid(self, facts: pl.Series) -> NDArray[np.bool_]:
        """Arrange one fact about each cell in rows and columns."""
        return facts.to_numpy().reshape(-1, len(self.head.cells))

    def place_of(self, heading: str) -> int:
        places = places_of(self.head, heading)
        if len(places) != 1:
            many = "more than one" if places else "no"
            raise UsageError(f"{many} column is headed {heading!r} on line {self.head.line}")
        return places[0]

    def name(self, place: int) -> str:
        heading = self.head.cells[place]
        return f"column {heading!r:.60}" if heading else f"column {place + 1}"


def read_sheet(text: str, heading: str | None = None, separator: str | None = None) -> Sheet:
    """The headings are the first row that is no title and holds `heading`, if one is given."""
    if hint := _HINT.match(text):
        text, separator = text[hint.end() :], separator or hint[1]
    data = text.encode()
    # On a tie the comma loses, since it also stands in numbers and names.
    separator = separator or max(_SEPARATORS, key=lambda each: _fitness(data, each, heading))
    start = _start(data, separator)
    if (top := _top(start, heading)) is None:
        raise UsageError(_no_headings(start, heading))
    if heading:
        _require_no_title(start[top], start[top + 1 :], heading)
    lines, cells = _body(data, separator, start[top])
    return Sheet(start[top], lines, cells, start[:top])


def places_of(row: Row, heading: str) -> list[int]:
    wanted = _folded(heading)
    return [place for place, cell in enumerate(row.cells) if _folded(cell) == wanted]


def _folded(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split()).casefold()


def _records(data: bytes, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    file = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n")
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 0
    try:
        for cells in reader:
            yield (line := reader.line_num), cells
    except csv.Error as error:
        if strict:
            raise UsageError(f"line {line + 1} is not CSV, so check its quotes: {error}") from None


def _start(data: bytes, separator: str) -> list[Row]:
    """Return the first rows, by which the layout is judged."""
    rows, seen = [], 0
    for line, cells in _records(data, separator, strict=False):
        if any(stripped := [cell.strip(_PADDING) for cell in cells]):
            rows.append(Row(line, stripped))
            seen += len(cells)
        if len(rows) == _ROWS_TO_JUDGE or seen > _CELLS_IN_A_BATCH:
            break
    return rows


def _fitness(data: bytes, separator: str, heading: str | None) -> tuple[bool, int]:
    rows = _start(data, separator)
    if (top := _top(rows, heading)) is not None and (width := len(rows[top].cells)) > 1:
        return True, sum(len(row.cells) == width for row in rows[top:])
    # Whole rows must not pass for the cells of one column. Many ids hold a bar, though.
    if separator == "|" or not (heading and any(places_of(row, heading) for row in rows)):
        return False, -1
    return False, sum(any(row.cells[1:]) for row in rows)


def _top(rows: Sequence[Row], heading: str | None) -> int | None:
    for index, row in enumerate(rows):
        if not heading:
            if any(row.cells[1:]):
                return index
        elif places_of(row, heading):
            alone = sum(map(bool, row.cells)) == 1
            if not (alone and any(_outgrows(later, row) for later in rows[index + 1 :])):
                return index
    return None


def _outgrows(row: Row, head: Row) -> bool:
    """Say whether `row` fills a column with no heading. The first may be an index, with none."""
    return any(row.cells[len(head.cells) :]) or any(
        cell and not above for cell, above in zip(row.cells[1:], head.cells[1:], strict=False)
    )


def _no_headings(rows: Sequence[Row], heading: str | None) -> str:
    if not heading:
        return "it needs a row of headings, and commas, semicolons or tabs between its columns"
    for row in rows:
        if places_of(row, heading):
            return (
                f"line {row.line} looks like a title, since later rows have more cells, and no "
                f"column under it is headed {heading!r}: give every column a heading, and put a "
                "cell that holds a separator in double quotes"
            )
    return f"no column is headed {heading!r}"


def _require_no_title(head: Row, below: Sequence[Row], heading: str) -> None:
    # A word that stands in several rows is a value, as "user" is in a column of roles.
    again = [row for row in below if places_of(row, heading) and row.cells != head.cells]
    if len(again) == 1:
        raise UsageError(
            f"lines {head.line} and {again[0].line} both hold {heading!r}, so either may be the "
            "headings: delete the title, or give the column another heading"
        )
    if 2 * sum(_outgrows(row, head) for row in below) > len(below):
        raise UsageError(
            f"line {head.line} may be a title, since most rows have more cells than it has "
            "headings: delete titles, and give every column a heading"
        )


def _body(data: bytes, separator: str, head: Row) -> tuple[NDArray[np.int64], pl.Series]:
    width, missing, previous = len(head.cells), 0, 0
    lines: list[int] = []
    batch: list[str] = []
    cells = pl.Series(dtype=pl.String)
    for line, row in _records(data, separator, strict=True):
        if len(row) != width or line != previous + 1:
            _require_paired_quotes(row, separator, previous + 1)
        previous = line
        if line <= head.line or not any(row):
            continue
        if len(row) != width:
            if any(cell.strip(_PADDING) for cell in row[width:]):
                raise UsageError(
                    f"line {line} has more cells than the headings on line {head.line}: put a "
                    "cell that holds the separator in double quotes, and delete titles"
                )
            if (missing := missing + max(0, width - len(row))) > _MOST_MISSING_CELLS:
                raise UsageError(f"its rows are far shorter than the headings on line {head.line}")
            row = row[:width] + [""] * (width - len(row))
        lines.append(line)
        batch += row
        if len(batch) >= _CELLS_IN_A_BATCH:
            cells.append(pl.Series(batch, dtype=pl.String).str.strip_chars(_PADDING))
            batch = []
    cells.append(pl.Series(batch, dtype=pl.String).str.strip_chars(_PADDING))
    filled = (cells != "").to_numpy().reshape(-1, width).any(axis=1)
    if not filled.all():
        cells = cells.filter(np.repeat(filled, width))
    return np.array(lines, np.int64)[filled], cells


def _require_paired_quotes(row: list[str], separator: str, line: int) -> None:
    """Two ditto or inch marks are valid CSV: they make one cell of everything between them."""
    edges = (separator, "\n")
    for cell in row:
        if separator in cell and (
            separator == "\t"
            or (cell.strip(" ").startswith(edges) and cell.strip(" ")[-1] in edges)
        ):
            raise UsageError(
                f"line {line} has a lone quotation mark, which swallows the cells up to the next "
                "one: write out what ditto marks stand for, and remove other lone quotes"
            )

"""One CSV, JSON Lines or Parquet table, as the text of the columns that are wanted."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from fedrec.data.formats import files
from fedrec.data.formats.files import File, check_limit, damaged
from fedrec.data.formats.times import Blame
from fedrec.errors import DataError

# The headings that a column may have, the best first. Only letters and digits are compared.
Headings = Mapping[str, Sequence[str]]

ROUNDED = r"^-?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+$"  # how a spreadsheet saves a long number

_BATCH = 20_000
_GLIMPSE = 1000  # rows
_MOST_AT_ONCE = 2**26  # bytes
_MOST_FIELDS = 1000  # of all the objects in a file of JSON Lines
_TOTAL = r"(?i)^(?:grand )?totals?:?$"
_JSON = msgspec.json.Decoder(dict[str, Any], float_hook=str)  # floats keep their digits
_NULLS = ["", "NULL", "null", "NA", "N/A", "#N/A", "NaN", "nan", "NaT", "None", "\\N"]


@dataclass(frozen=True)
class Table:
    file: File
    rows: pl.DataFrame  # the wanted columns, null where empty, and `line`
    found: dict[str, str] = field(default_factory=dict)  # their headings
    glimpse: list[pl.Series] = field(default_factory=list)  # the first rows of the other columns
    floats: dict[str, int] = field(default_factory=dict)  # the bits in which they keep digits

    @property
    def others(self) -> list[pl.Series]:
        stripped = (column.str.strip_chars().replace("", None) for column in self.glimpse)
        return [column for column in stripped if column.count()]

    @property
    def unused(self) -> list[str]:
        return [column.name for column in self.glimpse if column.name]

    def blame(self, row: int, cause: str) -> DataError:
        return damaged(self.file, self.rows["line"][row], cause)

    def blame_time(self, name: str) -> Blame:
        hint = f" (the column is {self.found.get(name)}; --columns {name}=HEADING takes another)"
        return lambda row, cause: self.blame(row, cause + hint)

    def without_totals(self, *required: str) -> "Table":
        lacks = pl.col(required).is_null()
        named = pl.any_horizontal(pl.exclude("line").str.contains(_TOTAL).fill_null(False))
        totals = pl.all_horizontal(lacks) | (named & pl.any_horizontal(lacks))
        return replace(self, rows=self.rows.filter(~totals))

    def rounded(self, name: str) -> pl.Expr:
        """Where a column of ids has been through a type that does not keep every digit."""
        text, size = pl.col(name).str, pl.col(name).cast(pl.Float64, strict=False).abs()
        if name in self.floats:
            return (size >= 2.0 ** self.floats[name]) | (size % 1 != 0)
        return text.contains(ROUNDED) | (
            text.contains(r"\.(?:0+|[0-9]+[eE][0-9]+)$") & (size >= 2.0**53)
        )

    def refuse(self, wrong: pl.Expr, cause: str) -> None:
        if len(found := self.rows.select(wrong.arg_true()).to_series()):
            raise self.blame(found[0], cause)


def read_table(
    file: File, required: Headings, optional: Headings, most: int, *, may_be_empty: bool = False
) -> Table:
    if not optional and (digits := _read_digits(file, required, most)) is not None:
        return Table(file, digits)
    read = _read_parquet if files.is_parquet(file) else _read_csv
    table = (_read_json_lines if files.is_json_lines(file) else read)(
        file, required, optional, most
    )
    rows = table.rows
    text = pl.exclude("line").str.strip_chars()
    rows = rows.with_columns(text.replace("", None)).with_columns(
        pl.exclude("line", "title").replace(_NULLS, [None] * len(_NULLS)),
        *(pl.lit(None, pl.String).alias(name) for name in optional if name not in rows.columns),
    )
    if rows.is_empty() and not may_be_empty:
        raise DataError(f"{file} has no rows")
    # pandas turns a column of integers into floats if one is missing.
    floats = [name for name in required if rows[name].str.contains(r"^-?[0-9]+\.0$").all()]
    return replace(
        table,
        rows=rows.with_columns(pl.col(floats).str.strip_suffix(".0")),
        floats=dict.fromkeys(floats, 53) | table.floats,
    )


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _positions(file: File, header: Sequence[str], wanted: Headings) -> dict[str, int]:
    plains = [plain(heading) for heading in header]
    found = {}
    for name, headings in wanted.items():
        if heading := next((h for h in headings if plain(h) in plains), None):
            if plains.count(plain(heading)) > 1:
                raise DataError(f"{file} has two columns named {heading}; keep one")
            found[name] = plains.index(plain(heading))
    return found


def _check_header(file: File, header: Sequence[str], required: Headings) -> None:
    found = _positions(file, header, required)
    for name, headings in required.items():
        if name not in found:
            raise DataError(
                f"{file} needs a header with a column named one of {', '.join(headings)}; "
                f"found {', '.join(header)[:200]!r}. For a publisher's tables, name the column "
                f"with --columns {name}=HEADING"
            )


def _read_parquet(file: File, required: Headings, optional: Headings, most: int) -> Table:
    try:
        with files.opened(file) as stream:
            source = file.absolute() if isinstance(file, Path) else stream.read()
            scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
            schema = scan.collect_schema()
            header = schema.names()
            _check_header(file, header, required)
            check_limit(file, scan.select(pl.len()).collect().item(), most, "rows")
            positions = _positions(file, header, {**required, **optional})
            found = {name: header[position] for name, position in positions.items()}
            rows = scan.select(
                **{name: pl.nth(at).cast(pl.String) for name, at in positions.items()}
            )
            glimpse = [
                column.cast(pl.String, strict=False)
                if not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Duration)
                else pl.Series(column.name, [], pl.String)
                for column in scan.head(_GLIMPSE).collect().drop(*set(found.values()))
            ]
            floats = {
                name: 53 if schema[heading] == pl.Float64 else 24
                for name, heading in found.items()
                if schema[heading].is_float()
            }
            return Table(file, rows.with_row_index("line", 1).collect(), found, glimpse, floats)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"cannot read {file} as a Parquet table: {cause}") from None


def _read_digits(file: File, wanted: Headings, most: int) -> pl.DataFrame | None:
    """A short cut for a header over full rows of digits and commas, which needs no cleaning.

    Any other file, and so any fault, is left to `_read_csv`, which is several times slower.
    """
    with files.opened(file) as stream:
        first = stream.readline(files.MOST_CHARACTERS)
        if not re.fullmatch(rb"[\w,]+\n", first):
            return None
        body = stream.read(_MOST_AT_ONCE)
    header = first.decode().rstrip().split(",")
    positions = _positions(file, header, wanted)
    frame, row = body.translate(None, b"0123456789"), b"," * (len(header) - 1) + b"\n"
    count = len(frame) // len(row)
    whole = len(body) < _MOST_AT_ONCE and body.endswith(b"\n") and frame == row * count
    if not whole or len(positions) < len(wanted) or count > most:
        return None
    rows = pl.read_csv(first + body, columns=sorted(positions.values()), infer_schema=False).select(
        **{name: pl.col(header[position]) for name, position in positions.items()}
    )
    return None if any(column.has_nulls() for column in rows) else rows.with_row_index("line", 2)


def _read_csv(file: File, required: Headings, optional: Headings, most: int) -> Table:
    lines = files.lines(file)
    start = list(islice(lines, files.PREAMBLE))
    if not start:
        raise DataError(f"{file} is empty")
    index, separator = max(
        ((index, separator) for index in range(len(start)) for separator in files.SEPARATORS),
        key=lambda at: _fit(file, files.split_line(start[at[0]][1], at[1]), required),
    )
    _check_header(file, files.split_line(start[index][1], separator), required)
    rows = files.csv_rows(file, chain(start[index:], lines), index + 1, separator)
    _, header = next(rows)
    table = _tabulate(file, header, _whole_rows(file, rows, header), {**required, **optional}, most)
    if "title" in table.found:
        # A stray quote swallows a row's worth of separators; a title on two lines has few.
        title, mark = pl.col("title").str, rf"\x{ord(separator):02x}"
        table.refuse(
            title.contains(rf"\n\S*{mark}\S") & (title.count_matches(mark) >= len(header) - 1),
            "a quote opens the title and runs on into later rows",
        )
    return table


def _read_json_lines(file: File, required: Headings, optional: Headings, most: int) -> Table:
    """Reads the file twice, since any line may bring a new field."""
    names: dict[str, str] = {}
    for count, (_, fields) in enumerate(_objects(file), 1):
        names |= fields
        check_limit(file, len(names), _MOST_FIELDS, "fields")
        check_limit(file, count, most, "rows")
    # With no line, there is no field to miss.
    header = list(names) or [each for headings in required.values() for each in headings[:1]]
    _check_header(file, header, required)
    rows = ((line, [fields.get(name, "") for name in header]) for line, fields in _objects(file))
    return _tabulate(file, header, rows, {**required, **optional}, most)


def _objects(file: File) -> Iterator[tuple[int, dict[str, str]]]:
    """Polars would give each field one type, which rounds ids, and would name no line."""
    for line, text in files.lines(file):
        if text := text.strip().removeprefix("\ufeff"):
            try:
                yield line, dict(_flat(_JSON.decode(text)))
            except (msgspec.DecodeError, RecursionError) as error:
                raise damaged(file, line, f"each line must be one JSON object ({error})") from None


def _flat(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, ", ".join(map(str, value))
        else:
            yield prefix + name, "" if value is None else str(value)


def _tabulate(
    file: File, header: list[str], whole: files.Rows, wanted: Headings, most: int
) -> Table:
    positions = _positions(file, header, wanted)
    schema = pl.Schema({"line": pl.UInt32} | dict.fromkeys(positions, pl.String))
    batches = [pl.DataFrame(schema=schema)]
    first = list(islice(whole, _GLIMPSE))
    glimpse = [
        pl.Series(heading.strip(), [row[at] for _, row in first], pl.String)
        for at, heading in enumerate(header)
        if at not in positions.values()
    ]
    whole = chain(first, whole)
    while batch := list(islice(whole, _BATCH)):
        columns = [[row[position] for _, row in batch] for position in positions.values()]
        batches.append(pl.DataFrame([[line for line, _ in batch], *columns], schema, orient="col"))
        check_limit(file, (len(batches) - 2) * _BATCH + len(batch), most, "rows")
    found = {name: header[position].strip() for name, position in positions.items()}
    return Table(file, pl.concat(batches), found, glimpse)


def _fit(file: File, cells: list[str], required: Headings) -> tuple[int, bool]:
    """How much a row looks like the header."""
    return len(_positions(file, cells, required)), len(cells) >= len(required)


def _whole_rows(file: File, rows: files.Rows, header: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Rows as wide as the header. Files that were joined end to end repeat it."""
    width = len(header)
    for line, row in rows:
        if len(row) != width:
            if re.match(_TOTAL, extra := "".join(row[width:]).strip()):
                row = [""] * width  # Google Analytics names its totals in a cell with no heading
            elif extra:
                raise damaged(
                    file,
                    line,
                    f"{len(row)} fields under {width} headings; quote text that holds a separator",
                )
            row += [""] * (width - len(row))
        if row != header:
            yield line, row

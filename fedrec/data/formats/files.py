"""What all readers share: limits, numbered lines, and errors that name the file."""

import csv
import gzip
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

import polars as pl

from fedrec.errors import DataError

File = Path | zipfile.Path
Rows = Iterator[tuple[int, list[str]]]  # each with the line on which it starts

MOST_BYTES = 16 * 2**30  # of one file, unpacked
MOST_INNER_ZIP = 2**30  # bytes of a zip inside a zip
MOST_CHARACTERS = 2**20  # of one line
MOST_ROWS = 50_000_000  # clicks or impressions
MOST_ARTICLES = 2_000_000
# A few articles get withdrawn. More than this share means that the files do not belong together.
MOST_UNKNOWN = 0.05
PREAMBLE = 30  # lines searched for the start of a table
SEPARATORS = "\t,;|"

_UNDECODED = re.compile("[\x00\udc80-\udcff]")
_UNREADABLE = OSError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError


def is_parquet(file: object) -> bool:
    return str(file).lower().endswith(".parquet")


def is_json_lines(file: object) -> bool:
    return str(file).lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def damaged(file: object, line: int, cause: object) -> DataError:
    unit = "row" if is_parquet(file) else "line"
    return DataError(f"{file}, {unit} {line}: {cause}")


def check_limit(file: object, count: int, most: int, what: str) -> None:
    if count > most:
        raise DataError(f"{file} has more than {most:,} {what}, which is the limit")


def known_clicks(clicks: pl.DataFrame, known: pl.Expr, source: object) -> pl.DataFrame:
    """Drops the clicks on unknown articles, or raises if they are many, naming the first one."""
    unknown = clicks.filter(~known)
    if len(unknown) > MOST_UNKNOWN * len(clicks):
        file, line, article = unknown.select("file", "line", "id").row(0)
        raise damaged(
            file,
            line,
            f"article {repr(article)[:60]} is not in {source}, "
            f"and {len(unknown):,} of {len(clicks):,} clicks are on such articles",
        )
    return clicks.filter(known)


def children(folder: File) -> list[File]:
    with reading(folder):
        return sorted(folder.iterdir(), key=lambda child: child.name)


@contextmanager
def reading(file: object) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise DataError(f"cannot read {file}: {cause}") from None


def check_archive(path: File, magic: bytes, kind: str) -> None:
    with reading(path), path.open("rb") if isinstance(path, Path) else opened(path) as file:
        start = file.read(256)
    if not start.startswith(magic):
        page = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"<", b"{"))
        found = "a web page or a server's error message, not" if page else "not"
        raise DataError(f"{path} is {found} a {kind} archive; download it again")


def open_zip(path: File) -> zipfile.Path:
    check_archive(path, b"PK", "zip")
    if isinstance(path, Path):
        with reading(path):
            return zipfile.Path(path)
    with opened(path, MOST_INNER_ZIP) as stream:  # held in memory, since reading a zip seeks
        inner = zipfile.ZipFile(io.BytesIO(stream.read()))
    inner.filename = str(path)
    return zipfile.Path(inner)


@contextmanager
def opened(file: File, most: int | None = None) -> Iterator[IO[bytes]]:
    with reading(file):
        size = (
            file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size
        )
        check_limit(file, size, most or MOST_BYTES, "bytes")
        try:
            stream = file.open("rb")
        except RuntimeError as error:  # a zip with a password, or an unknown compression
            raise DataError(f"cannot read {file}: unpack it first ({error})") from None
        with stream:
            packed = file.name.lower().endswith(".gz")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if packed else stream


def lines(file: File) -> Iterator[tuple[int, str]]:
    with opened(file) as stream:
        yield from stream_lines(file, stream)


def stream_lines(name: object, stream: IO[bytes]) -> Iterator[tuple[int, str]]:
    """Numbered lines with their endings, as UTF-8 whatever the locale."""
    with io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as text:
        for number, line in enumerate(iter(partial(text.readline, MOST_CHARACTERS + 1), ""), 1):
            if len(line) > MOST_CHARACTERS:
                raise damaged(name, number, f"over the limit of {MOST_CHARACTERS:,} characters")
            if ("\x00" in line or not line.isascii()) and _UNDECODED.search(line):
                raise damaged(name, number, "this is not UTF-8 text; save the file as UTF-8")
            yield number, line


def split_line(line: str, separator: str) -> list[str]:
    """A lenient split, for finding where a table starts."""
    return next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])


def csv_rows(file: File, numbered: Iterable[tuple[int, str]], first: int, separator: str) -> Rows:
    """Rows that are not blank. `numbered` starts at line `first`.

    Polars parses CSV faster, but cannot tell on which line a damaged row stands.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    text = (line for _, line in numbered)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    number = first
    try:
        for row in reader:
            if "".join(row).strip():
                yield number, row
            number = first + reader.line_num
    except csv.Error:
        raise damaged(
            file,
            number,
            'a field opens with a quote but does not end with one; write "A" b as """A"" b"',
        ) from None

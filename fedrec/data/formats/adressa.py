"""Adressa's raw events: JSON lines, a file for each day in Oslo, in a folder or a .tar.gz."""

import gzip
import re
import tarfile
from array import array
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Annotated

import msgspec
import numpy as np
import polars as pl

from fedrec.data.clicklog import ClickLog
from fedrec.data.dataset import DAY, NO_TIME, Articles, Indices
from fedrec.data.formats import files
from fedrec.data.formats.files import File, check_limit, damaged
from fedrec.data.formats.times import parse_times
from fedrec.errors import DataError

ARCHIVES = ".tar.gz", ".tgz"
_DAY_FILE = re.compile(r"(20\d{6})(?:\.jsonl?)?", re.IGNORECASE)
_FEWEST_DAYS = 3  # history, training and test

_Lines = Iterator[tuple[int, str]]
# What an event says about its article: id, title, category, publication time.
_Version = tuple[str, str, str, str]


class _Event(msgspec.Struct, gc=False):
    reader: Annotated[str, msgspec.Meta(min_length=1)] = msgspec.field(name="userId")
    time: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
    id: str | None = None
    title: str | None = None
    category1: str | None = None
    publishtime: str | None = None


def has_days(folder: File) -> bool:
    return any(_DAY_FILE.fullmatch(file.name) and file.is_file() for file in files.children(folder))


def read_adressa(source: File) -> ClickLog:
    """The last day is held out and the one before it trains.

    Times are on Oslo's clock as it stood when the last day began. A clock that followed summer
    time would put later clicks before earlier ones in autumn, and skip an hour in spring.
    """
    events = _Events()
    days: list[date] = []
    packed = source if isinstance(source, Path) and source.is_file() else None
    with files.reading(source):
        for name, lines in _archived_days(packed) if packed else _days(source):
            days.append(_date(name))
            events.read(name, lines)
    _check_days(source, sorted(days))
    if not events.rows:
        raise DataError(f"{source} has no event with an article's id and title")

    reader, version, time = np.asarray(events.rows).reshape(-1, 3).T
    last = max(days)
    test_from = (last - date(1970, 1, 1)).days * DAY
    offset = test_from - _midnight_in_oslo(last)
    articles, numbers = events.catalogue(version, time, offset)
    readers = sorted(events.readers)
    ranks = np.argsort([events.readers[name] for name in readers]).astype(np.int32)
    reader, article, time = ranks[reader], numbers[version], time.astype(np.int64) + offset
    order = ClickLog.order(reader, article, time)
    return ClickLog(
        articles,
        readers,
        reader[order],
        article[order],
        time[order],
        train_from=_midnight_in_oslo(last - timedelta(days=1)) + offset,
        test_from=test_from,
        format="Adressa",
        skipped=dict(+events.skipped),
    )


def _days(folder: File) -> Iterator[tuple[str, _Lines]]:
    for file in files.children(folder):
        if _DAY_FILE.fullmatch(file.name) and file.is_file():
            yield str(file), files.lines(file)


def _archived_days(path: Path) -> Iterator[tuple[str, _Lines]]:
    """Reads the archive in one pass and in its own order, and unpacks nothing to disk."""
    files.check_archive(path, b"\x1f\x8b", "gzip")
    with gzip.open(path) as unzipped, tarfile.open(fileobj=unzipped, mode="r:") as archive:
        for member in archive:
            name = f"{path}/{member.name}"
            check_limit(name, member.size, files.MOST_BYTES, "bytes")
            is_day = member.isfile() and _DAY_FILE.fullmatch(PurePosixPath(name).name)
            if is_day and (stream := archive.extractfile(member)):
                yield name, files.stream_lines(name, stream)
        # The checksum stands after tar's end marker and padding.
        unzipped.read(2**24)


def _date(name: str) -> date:
    try:
        return date.fromisoformat(Path(name).stem)
    except ValueError:
        raise DataError(f"{name} is not named for a day, like 20170101") from None


def _check_days(source: File, days: list[date]) -> None:
    if len(days) < _FEWEST_DAYS:
        raise DataError(
            f"{source} needs {_FEWEST_DAYS} or more day files, named like 20170101, for history, "
            f"training and test; it has {len(days)}"
        )
    for day, following in pairwise(days):
        if day == following:
            raise DataError(f"{source} holds the day {day:%Y%m%d} twice; keep one")
        if (expected := day + timedelta(days=1)) != following:
            raise DataError(f"{source} lacks the day {expected:%Y%m%d}")


def _midnight_in_oslo(day: date) -> int:
    """In seconds since 1970, UTC."""
    midnight = pl.Series([day]).cast(pl.Datetime).dt.replace_time_zone("Europe/Oslo")
    return int(midnight.dt.epoch("s").item())


class _Events:
    """Keeps twelve bytes of each click, and each distinct text once."""

    def __init__(self) -> None:
        self.rows = array("I")
        self.readers: dict[str, int] = {}
        self.versions: dict[_Version, int] = {}
        self.origins: list[tuple[str, int]] = []  # where each version was first seen
        self.skipped: Counter[str] = Counter()

    def read(self, name: str, lines: _Lines) -> None:
        decode = msgspec.json.Decoder(_Event, strict=False).decode
        readers, versions, rows = self.readers, self.versions, self.rows
        other_pages = untitled = 0
        before = len(rows)
        for number, line in lines:
            try:
                event = decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                if line.isspace():
                    continue
                raise damaged(name, number, f"not an Adressa event ({error})") from None
            if not event.id:
                other_pages += 1
            elif not event.title or event.title.isspace():
                untitled += 1
            else:
                said = event.id, event.title, event.category1 or "", event.publishtime or ""
                if (version := versions.get(said)) is None:
                    version = versions[said] = len(versions)
                    self.origins.append((name, number))
                    check_limit(name, len(versions), files.MOST_ARTICLES, "articles")
                rows.extend((readers.setdefault(event.reader, len(readers)), version, event.time))
        if len(rows) == before and not other_pages:
            raise DataError(f"{name} has no events")
        check_limit(name, len(rows) // 3, files.MOST_ROWS, "clicks, with the days before it")
        self.skipped["events on pages that are not articles"] += other_pages
        self.skipped["clicks on articles with no title"] += untitled

    def catalogue(self, version: Indices, time: Indices, offset: int) -> tuple[Articles, Indices]:
        """The articles by id, each as first seen, and every version's article number."""
        first_seen = np.full(len(self.versions), 2**32 - 1, np.uint32)
        np.minimum.at(first_seen, version, time)
        table = pl.DataFrame(
            list(self.versions), ["id", "title", "section", "published"], orient="row"
        ).with_columns(pl.exclude("id").str.strip_chars().replace("", None), seen=first_seen)
        published = parse_times(
            table["published"], lambda row, cause: damaged(*self.origins[row], cause)
        )
        merged = (
            table.with_columns(published=published + offset)
            .sort("id", "seen", "title", "section", "published")
            .group_by("id", maintain_order=True)
            .agg(pl.all().drop_nulls().first())
        )
        sections = [(section or "").partition("|") for section in merged["section"]]
        articles = Articles(
            ids=merged["id"].to_list(),
            titles=merged["title"].to_list(),
            categories=[category for category, _, _ in sections],
            subcategories=[subcategory for _, _, subcategory in sections],
            published=merged["published"].fill_null(NO_TIME).to_list(),
        )
        return articles, (table["id"].rank("dense") - 1).cast(pl.Int32).to_numpy()

"""MIND's two files, as published or as saved again by pandas or a spreadsheet."""

import re
from array import array
from collections import Counter
from itertools import chain, islice
from statistics import median_high
from typing import NamedTuple

import numpy as np
import polars as pl

from fedrec.data.dataset import NO_TIME, Impressions, Indices, Ragged
from fedrec.data.formats import files
from fedrec.data.formats.files import File, Rows, check_limit, damaged
from fedrec.data.formats.times import parse_times
from fedrec.errors import DataError

_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_LABELS = "-0", "-1"
_NUMBERED_HEADER = ["0", "1", "2", "3"]  # what pandas writes for columns with no names


class News(NamedTuple):
    category: str
    subcategory: str
    title: str
    abstract: str


def _rows(file: File, columns: int, published: int) -> Rows:
    """The rows below any title. They need `columns` fields, and MIND's own have `published`."""
    lines = files.lines(file)
    start = list(islice(lines, files.PREAMBLE))
    separator = "\t"
    if not any("\t" in line for _, line in start):
        separator = max(
            files.SEPARATORS,
            key=lambda s: sum(len(files.split_line(line, s)) >= columns for _, line in start),
        )
    filled = (sum(map(bool, map(str.strip, files.split_line(t, separator)))) for _, t in start)
    top = next((index for index, count in enumerate(filled) if count > 1), 0)
    body = chain(start[top:], lines)
    usual = median_high([line.count("\t") + 1 for _, line in start[top:] if line.strip()] or [0])
    # MIND quotes nothing, and a CSV parser would let a title's odd quote swallow later rows.
    rows = (
        ((number, line.split("\t")) for number, line in body if not line.isspace())
        if separator == "\t"
        else files.csv_rows(file, body, top + 1, separator)
    )
    for number, row in rows:
        if len(row) < columns:
            raise damaged(
                file,
                number,
                f"expected {columns} or more columns separated by tabs, found {len(row)}",
            )
        row = [field.strip() for field in row]
        if separator == "\t" and len(row) != usual:
            if any(row[max(usual, published) :]):
                raise damaged(file, number, "a field holds a tab, which shifts the later columns")
            if len(row) < usual and row[-1].startswith('"') and row[-1].count('"') % 2:
                raise damaged(file, number, "a field holds a line break; keep a row on one line")
        yield number, row


def _unquote(field: str) -> str:
    return field[1:-1].replace('""', '"').strip() if _QUOTED.fullmatch(field) else field


def read_news(file: File) -> dict[str, News]:
    rows = []
    quoted = True  # a copy saved by pandas or a spreadsheet quotes every field that holds a quote
    for number, row in _rows(file, 4, 8):
        quoted = quoted and all(_QUOTED.fullmatch(field) for field in row if '"' in field)
        rows.append((number, [*row, ""][:5]))
        check_limit(file, len(rows), files.MOST_ARTICLES, "articles")
    found: dict[str, News] = {}
    for number, row in rows:
        article, *text = map(_unquote, row) if quoted else row
        news = News(*text)
        if not found and (news.title.lower() == "title" or row[:4] == _NUMBERED_HEADER):
            continue
        if not (article and news.title):
            raise damaged(file, number, "no id in column 1, or no title in column 4")
        if found.setdefault(article, news).title != news.title:
            raise damaged(file, number, f"{article[:40]} already has another title")
    if not found:
        raise DataError(f"{file} has no articles")
    return found


def _behaviors(file: File) -> Rows:
    for index, (number, row) in enumerate(_rows(file, 5, 5)):
        fields = [_unquote(field) for field in row[:5]]
        is_header = not index and (
            fields[:4] == _NUMBERED_HEADER or not re.search(r"\d", "".join(fields))
        )
        if not is_header:
            check_limit(file, index + 1, files.MOST_ROWS, "impressions")
            yield number, fields


def has_labels(file: File) -> bool:
    return next((row[4].endswith(_LABELS) for _, row in _behaviors(file)), False)


class BehaviorReader:
    """Reads splits against one catalogue, and numbers their readers together."""

    def __init__(self, ids: list[str]) -> None:
        self.readers: dict[str, int] = {}
        self.skipped: Counter[str] = Counter()
        self._articles = {article: number for number, article in enumerate(ids)}
        # A candidate's code is twice its article's number, plus its label.
        self._codes = {
            article + label: 2 * number + clicked
            for article, number in self._articles.items()
            for clicked, label in enumerate(_LABELS)
        }

    def read(self, file: File, *, to_rank: bool = False) -> tuple[Impressions, list[str]]:
        """With `to_rank`, labels may be absent, no candidate is skipped, and ids are returned."""
        codes = self._codes
        if to_rank:
            codes = codes | {article: 2 * number for article, number in self._articles.items()}
        table, history, candidates = array("q"), array("i"), array("i")
        ids, times = [], []
        latest: dict[int, tuple[int, int]] = {}  # a reader's rows repeat one history, stored once
        past_check, shown_check = _Unknown(file), _Unknown(file)
        for number, (impression, name, time, past, shown) in _behaviors(file):
            if not name:
                raise damaged(file, number, "the reader's id is empty")
            if not shown:
                raise damaged(file, number, "the impression has no candidates")
            read, _ = past_check.look_up(number, past, self._articles)
            coded, missing = shown_check.look_up(number, shown, codes)
            for candidate in missing:
                if to_rank:
                    raise damaged(file, number, f"article {candidate[:40]!r} is not in news.tsv")
                if not candidate.endswith(_LABELS):
                    raise damaged(
                        file, number, f"candidate {candidate[:40]!r} lacks a label, -0 or -1"
                    )
            if not coded:
                self.skipped["impressions with no known article"] += 1
                continue
            reader = self.readers.setdefault(name, len(self.readers))
            start, end = latest.get(reader, (0, 0))
            if history[start:end] != read:
                start, end = latest[reader] = len(history), len(history) + len(read)
                history.extend(read)
            candidates.extend(coded)
            table.extend((number, reader, start, end, len(coded)))
            times.append(time or None)
            if to_rank:
                ids.append(impression)
        self.skipped["history clicks on unknown articles"] += past_check.settle("history clicks")
        self.skipped["candidates that are unknown articles"] += shown_check.settle("candidates")
        if not table:
            raise DataError(f"{file} has no impressions")
        lines, who, starts, ends, lengths = np.asarray(table).reshape(-1, 5).T
        impressions = Impressions(
            reader=who,
            time=_seconds(file, lines, times),
            history=Ragged(np.asarray(history), starts, ends),
            candidates=Ragged.from_lengths(np.asarray(candidates) >> 1, lengths),
            clicked=(np.asarray(candidates) & 1).astype(np.bool_),
        )
        return impressions, ids


class _Unknown:
    """Counts the ids that a column names and the catalogue lacks."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.named = self.missing = 0
        self.first = 0, ""

    def look_up(
        self, line: int, field: str, known: dict[str, int]
    ) -> tuple["array[int]", list[str]]:
        names = field.split()
        self.named += len(names)
        try:
            return array("i", map(known.__getitem__, names)), []
        except KeyError:
            missing = [name for name in names if name not in known]
        if not self.missing:
            self.first = line, re.sub("-[01]$", "", missing[0])[:40]
        self.missing += len(missing)
        return array("i", [known[name] for name in names if name in known]), missing

    def settle(self, what: str) -> int:
        if self.missing > files.MOST_UNKNOWN * self.named:
            line, article = self.first
            raise damaged(
                self.file,
                line,
                f"article {article!r} is not in news.tsv, and {self.missing:,} of {self.named:,} "
                f"{what} are such articles; are both files whole, and of one release?",
            )
        return self.missing


def _seconds(file: File, lines: Indices, times: list[str | None]) -> Indices:
    text = pl.Series(times, dtype=pl.String)
    if len(odd := (text.is_null() != (times[0] is None)).arg_true()):
        raise damaged(file, lines[odd[0]], "some rows have a time and others none")
    seconds = parse_times(text, lambda row, cause: damaged(file, lines[row], cause), american=True)
    return seconds.fill_null(NO_TIME).to_numpy(writable=True)

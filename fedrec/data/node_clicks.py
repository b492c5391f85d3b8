"""A device's `clicks.json`. To fail on it would tell the server, so only the operator is told."""

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl

import secagg
from fedrec.data.dataset import NO_TIME, Articles, Events, Impressions, Indices, Ragged
from fedrec.data.formats.times import dated, read_times
from fedrec.data.negatives import COUNT

FORMAT = 1
PROBLEMS = "clicks-problems.txt"
TIME_LIMIT = 2**36

_LOG = logging.getLogger(__name__)
_NEWEST = 100  # articles from which rivals are drawn

Id = str | int  # a number is read as its digits
Time = int | float | str | None  # whole seconds or None, once `Clicks` has read it
Row = TypeVar("Row", bound="_Secret")


class _Secret(msgspec.Struct, omit_defaults=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Impression(_Secret):
    history: list[Id] = []  # oldest first
    clicked: list[Id] | Id = []
    shown: list[Id] | None = []
    time: Time = None

    def __post_init__(self) -> None:
        self.history = _ids(self.history)
        self.clicked, self.shown = _ids(self.clicked), _ids(self.shown)


class Event(_Secret):
    article: Id
    time: Time = None
    view: bool = False  # and otherwise a click

    def __post_init__(self) -> None:
        self.article = _text(self.article)


class _Rows(msgspec.Struct):
    format: int = FORMAT
    impressions: list[Any] = []
    events: list[Any] = []


class Clicks(msgspec.Struct):
    impressions: list[Impression]  # to train on, and to report
    events: list[Event] = []  # only to report
    format: int = FORMAT

    @classmethod
    def read(cls, path: Path, articles: Articles, timed: bool) -> "Clicks":
        """Keeps a list of what is left out beside the file, for as long as there is any."""
        clicks, problems = cls.check(path, articles, timed)
        for problem in problems:
            _LOG.warning("%s: %s", path, problem)
        with suppress(OSError, secagg.SecAggError):  # the log has them too
            if problems:
                text = "".join(f"{problem}\n" for problem in problems)
                secagg.replace_file(path.with_name(PROBLEMS), text.encode(), private=True)
            else:
                path.with_name(PROBLEMS).unlink(missing_ok=True)
        return clicks

    @classmethod
    def check(cls, path: Path, articles: Articles, timed: bool) -> tuple["Clicks", list[str]]:
        """What can be used, and what cannot. The latter names no article and no time."""
        try:
            content = json.loads(path.read_bytes())  # msgspec would refuse it all for one NaN
            rows = msgspec.convert(content, _Rows)
        except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
            return cls([]), [f"nothing is read: {getattr(error, 'strerror', error)}"]
        if rows.format != FORMAT:
            return cls([]), [f"nothing is read: the format is {rows.format}, not {FORMAT}"]
        problems = _unknown([content], _Rows, "the file")
        impressions = _sound(rows.impressions, Impression, problems)
        events = _sound(rows.events, Event, problems)
        _read_times([*impressions, *events], problems)
        ids = [i for row in impressions for i in row.history + _ids(row.clicked) + _ids(row.shown)]
        known = set(articles.ids)
        counts = Counter[str]()
        counts["ids are not in the catalogue"] = sum(
            each not in known for each in ids + [event.article for event in events]
        )
        counts["impressions have neither clicked nor shown"] = sum(
            not row.clicked and not row.shown for row in impressions
        )
        if timed:
            times = [row.time for row in impressions] + [event.time for event in events]
            counts["rows have no usable time, and go unreported"] = times.count(None)
        problems += [f"{count} {problem}" for problem, count in (+counts).items()]
        return cls(impressions, events), problems

    def between(self, start: float, end: float) -> "Clicks":
        """Enough for a report. Their histories may still hold other periods' reading."""

        def own(time: Time) -> bool:
            return start <= (NO_TIME if time is None else int(time)) < end

        rows = [row for row in self.impressions if own(row.time)]
        return Clicks(rows, [event for event in self.events if own(event.time)])

    def of_period(self, start: float, end: float) -> "Clicks":
        """That period's rows. A history has no times, so it is made anew from their clicks."""
        own = self.between(start, end)
        rows, events = own.impressions, own.events
        if start >= 0:
            read = [(int(row.time or 0), each) for row in rows for each in _ids(row.clicked)]
            read += [(int(event.time or 0), event.article) for event in events if not event.view]
            read.sort(key=lambda click: click[0])
            for place, row in enumerate(rows):
                history = [each for time, each in read if time < int(row.time or 0)]
                rows[place] = msgspec.structs.replace(row, history=history)
        return Clicks(rows, events)

    def for_training(
        self, articles: Articles, reader: int, next_click: bool, secret: bytes = b""
    ) -> Impressions:
        """`secret` settles the rivals of clicks that have none, which the server must not know."""
        numbers = articles.numbers()
        rows = [(row, _ids(row.clicked), _ids(row.shown)) for row in self.impressions]
        if next_click:
            rows = [(row, [c], [c]) for row, clicked, _ in rows for c in clicked if c in numbers]
        else:
            read = {each for row, clicked, _ in rows for each in row.history + clicked}
            for row, clicked, shown in rows:
                if clicked and not shown:
                    shown += _rivals(articles, row, read, secret)
                shown += [click for click in clicked if click not in shown]

        def ragged(lists: list[list[Id]]) -> Ragged:
            known = [[numbers[article] for article in ids if article in numbers] for ids in lists]
            values = np.array([number for each in known for number in each], np.int32)
            return Ragged.from_lengths(values, np.array([len(each) for each in known], np.int64))

        labels = [
            each in clicked for _, clicked, shown in rows for each in shown if each in numbers
        ]
        return Impressions(
            reader=np.full(len(rows), reader),
            time=_times(row.time for row, _, _ in rows),
            history=ragged([row.history for row, _, _ in rows]),
            candidates=ragged([shown for _, _, shown in rows]),
            clicked=np.array(labels, np.bool_),
            next_click=next_click,
        )

    def for_reports(self, articles: Articles, reader: int, views: bool) -> Events:
        numbers = articles.numbers()
        listed = [
            Event(article, row.time, view)
            for row in self.impressions
            for view, ids in ((False, row.clicked), (True, row.shown))
            for article in _ids(ids)
        ]
        kept = [e for e in listed + self.events if e.article in numbers and (views or not e.view)]
        events = Events(
            np.full(len(kept), reader),
            np.array([numbers[str(each.article)] for each in kept], np.int32),
            _times(each.time for each in kept),
            np.array([each.view for each in kept], np.bool_),
        )
        untimed = int((events.time == NO_TIME).sum())
        return events.take(np.argsort(events.time, kind="stable")[untimed:])


def _unknown(rows: list[Any], kind: type[msgspec.Struct], where: str) -> list[str]:
    known = kind.__struct_fields__
    names = sorted({name for row in rows if isinstance(row, dict) for name in row} - set(known))
    found = ", ".join(map(repr, names))[:200]
    return [f"unknown fields of {where} are ignored: {found} (known: {', '.join(known)})"] * bool(
        names
    )


def _sound(rows: list[Any], kind: type[Row], problems: list[str]) -> list[Row]:
    problems += _unknown(rows, kind, f"{kind.__name__.lower()}s")
    kept, faults = [], []
    for number, row in enumerate(rows, 1):
        try:
            kept.append(msgspec.convert(row, kind, strict=False))
        except (msgspec.ValidationError, UnicodeError) as error:
            faults.append(f"number {number}: {error}")
    if faults:
        problems.append(f"{len(faults)} {kind.__name__.lower()}s are left out, first {faults[0]}")
    return kept


def _rivals(articles: Articles, row: Impression, read: set[Id], secret: bytes) -> list[Id]:
    """Unread articles among the newest at the row's time, and the same ones at every message."""
    published = np.array(articles.published)
    pool = np.flatnonzero(published <= int(row.time or TIME_LIMIT))
    if len(pool) > _NEWEST:
        pool = pool[published[pool] >= np.sort(published[pool])[-_NEWEST]]
    key = hashlib.sha256(msgspec.msgpack.encode(["fedrec rivals", secret, row])).digest()
    drawn = np.random.default_rng(int.from_bytes(key)).permutation(pool)[: COUNT + len(read)]
    unread: list[Id] = [articles.ids[n] for n in drawn if articles.ids[n] not in read]
    return unread[:COUNT]


def _ids(ids: list[Id] | Id | None) -> list[Id]:
    return [_text(each) for each in (ids if isinstance(ids, list) else [ids]) if each is not None]


def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()  # JSON can hold half a character


def _time_text(time: Time) -> str | None:
    """As a table would hold it. Python knows forms of ISO 8601 that tables never have."""
    text = _text(int(time) if isinstance(time, float) and math.isfinite(time) else time).strip()
    if not text.replace(".", "").isdigit():
        with suppress(ValueError):
            return datetime.fromisoformat(text).isoformat()
    return text if text and time is not None else None


def _read_times(rows: list[Impression | Event], problems: list[str]) -> None:
    """Turns each row's time into seconds, or into None."""
    text = pl.Series([_time_text(row.time) for row in rows], dtype=pl.String)
    seconds, faults = read_times(dated(text))
    for cause, wrong in faults.items():
        if wrong.any():
            problems.append(f"{wrong.sum()} rows have a time that {cause}")
    for row, time in zip(rows, seconds, strict=True):
        row.time = None if time is None or time < 0 else time


def _times(times: Iterable[Time]) -> Indices:
    return np.array([NO_TIME if time is None else time for time in times], np.int64)

"""A device's `clicks.json`. To fail on it would tell the server, so only the operator is told."""

import hashlib
import json
import logging
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl

import secagg
from fedrec.data.dataset import NO_TIME, Articles, Events, Impressions, Ragged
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

    def of_period(self, start: float, end: float, longest: int) -> "Clicks":
        """That period's rows. A history has no times, so it is made anew from their clicks.

        It holds the last `longest` of them, since whole ones would grow with their square.
        """
        own = self.between(start, end)
        if start < 0:  # the first period reaches back to all earlier reading
            return own
        clicks = own._clicks()
        times, read = [time for time, _ in clicks], [article for _, article in clicks]
        for place, row in enumerate(own.impressions):
            before = bisect_left(times, int(row.time or 0))
            history = read[max(0, before - longest) : before]
            own.impressions[place] = msgspec.structs.replace(row, history=history)
        return own

    def ever_read(self) -> list[str]:
        """Every article that was clicked or stands in a history, once, with the latest last."""
        read = [each for row in self.impressions for each in row.history]
        read += [article for _, article in self._clicks()]
        return list(dict.fromkeys(map(str, reversed(read))))[::-1]

    def for_training(self, articles: Articles, secret: bytes) -> Impressions:
        """`secret` settles the rivals of clicks that have none, which the server must not know."""
        numbers, rows = articles.numbers(), self.impressions
        draw_rivals = _rivals(articles, self.ever_read(), secret)

        def known(ids: Iterable[Id]) -> list[int]:
            return [numbers[each] for each in ids if each in numbers]

        candidates, labels = [], []
        for row in rows:
            clicked, shown = dict.fromkeys(known(_ids(row.clicked))), known(_ids(row.shown))
            if row.clicked and not row.shown:
                shown = draw_rivals(row)
            candidates.append(shown + [each for each in clicked if each not in shown])
            labels += [each in clicked for each in candidates[-1]]
        return Impressions(
            reader=np.zeros(len(rows), np.int64),
            time=np.array([NO_TIME if row.time is None else row.time for row in rows], np.int64),
            history=_ragged([known(row.history) for row in rows]),
            candidates=_ragged(candidates),
            clicked=np.array(labels, np.bool_),
        )

    def for_reports(self, articles: Articles) -> Events:
        """The clicks that have a time. A deployed device reports no views."""
        numbers = articles.numbers()
        kept = [(time, numbers[each]) for time, each in self._clicks() if each in numbers]
        time, article = np.array(kept, np.int64).reshape(-1, 2).T
        events = Events(np.zeros_like(time), article, time, np.zeros(len(time), np.bool_))
        return events.take(time != NO_TIME)

    def _clicks(self) -> list[tuple[int, Id]]:
        """Each click's time and article, oldest first."""
        clicks = [(row.time, each) for row in self.impressions for each in _ids(row.clicked)]
        clicks += [(event.time, event.article) for event in self.events if not event.view]
        timed = ((NO_TIME if time is None else int(time), each) for time, each in clicks)
        return sorted(timed, key=lambda click: click[0])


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


def _rivals(
    articles: Articles, read: list[str], secret: bytes
) -> Callable[[Impression], list[int]]:
    """Draws unread articles among the newest at a row's time, and the same ones in every round."""
    published, numbers = np.array(articles.published), articles.numbers()
    unread = np.setdiff1d(np.arange(len(articles)), [numbers.get(each, -1) for each in read])
    unread = unread[np.argsort(published[unread], kind="stable")]
    dates, unread_dates = np.sort(published), published[unread]

    def draw(row: Impression) -> list[int]:
        time = int(row.time or TIME_LIMIT)
        oldest = dates[max(0, int(dates.searchsorted(time, "right")) - _NEWEST)]
        pool = unread[unread_dates.searchsorted(oldest) : unread_dates.searchsorted(time, "right")]
        key = msgspec.msgpack.encode(["fedrec rivals", secret, row.clicked, row.time])
        rng = np.random.default_rng(int.from_bytes(hashlib.sha256(key).digest()))
        return list(rng.choice(pool, min(COUNT, len(pool)), replace=False).tolist())

    return draw


def _ragged(lists: list[list[int]]) -> Ragged:
    values = np.array([number for each in lists for number in each], np.int32)
    return Ragged.from_lengths(values, np.array([len(each) for each in lists], np.int64))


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

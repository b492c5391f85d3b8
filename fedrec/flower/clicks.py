"""A node's `clicks.json`. What cannot be used is left out: to fail on it would tell the server."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from fedrec.data.dataset import NO_TIME, Articles, Events, Impressions, Indices, Ragged
from fedrec.flower.folders import TIME_LIMIT
from fedrec.storage import Versioned, read_json

_LOG = logging.getLogger(__name__)

Id = str | int  # a number is read as its digits
Row = TypeVar("Row", bound="_Secret")


class _Secret(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Impression(_Secret):
    history: list[Id] = []  # oldest first
    clicked: list[Id] = []
    shown: list[Id] = []
    time: float | None = None

    def __post_init__(self) -> None:
        for ids in self.history, self.clicked, self.shown:
            ids[:] = map(str, ids)


class Event(_Secret):
    article: Id
    time: float | None = None
    view: bool = False  # and otherwise a click

    def __post_init__(self) -> None:
        self.article = str(self.article)


class _Rows(Versioned, forbid_unknown_fields=True):
    impressions: list[msgspec.Raw] = []  # noqa: RUF012
    events: list[msgspec.Raw] = []  # noqa: RUF012


class Clicks(Versioned):
    impressions: list[Impression]  # to train on, and to report
    events: list[Event] = []  # only to report  # noqa: RUF012

    @classmethod
    def read(cls, path: Path) -> "Clicks":
        if not path.exists():
            _LOG.warning("there is no %s, so this node has read nothing", path)
            return cls([])
        rows = read_json(path, _Rows)
        return cls(_sound(rows.impressions, Impression), _sound(rows.events, Event))

    @classmethod
    def of(
        cls, train: Impressions, events: Events | None, articles: Articles, history: int
    ) -> "Clicks":
        """From one reader's rows, and from all its events where there are trends."""

        def ids(numbers: Indices) -> list[Id]:
            return [articles.ids[number] for number in numbers]

        impressions = [
            Impression(
                ids(train.history[row][-history:]),
                ids(train.candidates[row][train.labels(row)]),
                [] if train.next_click else ids(train.candidates[row]),
                None if time == NO_TIME else time,
            )
            for row, time in enumerate(train.time.tolist())
        ]
        if events is None:
            return cls(impressions)
        trained = set(_listed(Events.of(train)))
        others = (each for each in _listed(events) if each not in trained)
        return cls(impressions, [Event(articles.ids[a], time, view) for a, time, view in others])

    def for_training(self, articles: Articles, reader: int, next_click: bool) -> Impressions:
        numbers, rows = articles.numbers(), self.impressions
        if next_click:
            rows = [
                Impression(row.history, [click], [click], row.time)
                for row in rows
                for click in row.clicked
                if click in numbers
            ]

        def ragged(lists: list[list[Id]]) -> Ragged:
            known = [[numbers[article] for article in ids if article in numbers] for ids in lists]
            values = np.array([number for each in known for number in each], np.int32)
            return Ragged.from_lengths(values, np.array([len(each) for each in known], np.int64))

        labels = [shown in row.clicked for row in rows for shown in row.shown if shown in numbers]
        return Impressions(
            reader=np.full(len(rows), reader),
            time=_times(row.time for row in rows),
            history=ragged([row.history for row in rows]),
            candidates=ragged([row.shown for row in rows]),
            clicked=np.array(labels, np.bool_),
            next_click=next_click,
        )

    def for_reports(self, articles: Articles, reader: int, views: bool) -> Events:
        numbers = articles.numbers()
        listed = [
            Event(article, row.time, view)
            for row in self.impressions
            for view, ids in ((False, row.clicked), (True, row.shown))
            for article in ids
        ]
        kept = [e for e in listed + self.events if e.article in numbers and (views or not e.view)]
        events = Events(
            np.full(len(kept), reader),
            np.array([numbers[str(each.article)] for each in kept], np.int32),
            _times(each.time for each in kept),
            np.array([each.view for each in kept], np.bool_),
        )
        if untimed := int((events.time == NO_TIME).sum()):
            _LOG.warning("%d clicks and views have no time in seconds, and go unreported", untimed)
        return events.take(np.argsort(events.time, kind="stable")[untimed:])


def _sound(rows: list[msgspec.Raw], kind: type[Row]) -> list[Row]:
    kept, faults = [], []
    for number, row in enumerate(rows, 1):
        try:
            kept.append(msgspec.json.decode(row, type=kind, strict=False))
        except msgspec.DecodeError as error:
            faults.append(f"number {number}: {error}")
    if faults:
        _LOG.warning("%d %ss are left out, first %s", len(faults), kind.__name__.lower(), faults[0])
    return kept


def _times(times: Iterable[float | None]) -> Indices:
    seconds = [int(t) if t is not None and 0 <= t < TIME_LIMIT else NO_TIME for t in times]
    return np.array(seconds, np.int64)


def _listed(events: Events) -> Iterable[tuple[int, int, bool]]:
    return zip(events.article.tolist(), events.time.tolist(), events.viewed.tolist(), strict=True)

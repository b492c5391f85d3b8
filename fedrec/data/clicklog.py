"""A log of clicks, viewed as impressions or next clicks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedrec.data.dataset import (
    DAY,
    PADDING,
    Articles,
    Dataset,
    Events,
    Floats,
    Impressions,
    Indices,
    Ragged,
)
from fedrec.data.negatives import Negatives, draw_negatives, shown_negatives
from fedrec.errors import DataError

_VALIDATION_STEP = 5  # every fifth held-out click, so that no seed moves one between splits
_IMPRESSION_CUTS = 0.2, 0.8  # shares of the clicks at which training and the held-out part begin
_NEXT_CLICK_CUTS = 0.8, 0.9  # shares of the clicks at which validation and test begin


@dataclass(frozen=True, repr=False)
class ClickLog:
    """A log with one row for each click, oldest first, before it is split or given negatives.

    `reader` and `article` hold positions in `readers` and `articles`.
    """

    articles: Articles
    readers: list[str]
    reader: Indices
    article: Indices
    time: Indices  # seconds since 1970 on the data's own clock
    train_from: int  # as impressions; earlier clicks are only history
    test_from: int
    format: str
    skipped: dict[str, int]
    opens_session: NDArray[np.bool_] | None = None  # by click; without it, a reader is one session
    vectors: Floats | None = None  # by article
    shown: Events | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, articles: Articles, clicks: pl.DataFrame, format: str) -> Self:
        """Builds a log from rows in time order with a `reader` id, `article` number and `time`."""
        readers, time = clicks["reader"].unique().sort(), clicks["time"].to_numpy()
        reader = clicks["reader"].replace_strict(readers, np.arange(len(readers)))
        who, what = (each.cast(pl.Int32).to_numpy() for each in (reader, clicks["article"]))
        ids = readers.cast(pl.String).to_list()
        return cls(articles, ids, who, what, time, *impression_cuts(time), format, {})

    def __len__(self) -> int:
        return len(self.time)

    @staticmethod
    def order(reader: Indices, article: Indices, time: Indices) -> Indices:
        """Returns the order that sorts clicks by time, and then by reader and article."""
        clicks = pl.DataFrame({"time": time, "reader": reader, "article": article})
        return clicks.select(pl.arg_sort_by(clicks.columns)).to_series().to_numpy()

    def between(self, start: float, end: float) -> Self:
        """Returns the part of the log from the time `start` up to, but without, `end`."""
        kept, opens, shown = slice(*np.searchsorted(self.time, [start, end])), None, self.shown
        if self.opens_session is not None:
            opens = self.opens_session[kept]
        if shown is not None:
            shown = shown.take((start <= shown.time) & (shown.time < end))
        clicks = {name: getattr(self, name)[kept] for name in ("reader", "article", "time")}
        return replace(self, **clicks, opens_session=opens, shown=shown)

    def split_into(
        self,
        train: Impressions,
        validation: Impressions,
        test: Impressions,
        rows_of: Callable[[Self], Impressions],
    ) -> Dataset:
        """Returns a `Dataset` of these splits. `rows_of` makes the rows of any part of the log."""
        return Dataset(
            self.articles,
            self.readers,
            train,
            validation,
            test,
            format=self.format,
            skipped=self.skipped,
            log=Events(self.reader, self.article, self.time, np.zeros(len(self), np.bool_)),
            vectors=self.vectors,
            notes=self.notes,
            rows_between=lambda start, end: rows_of(self.between(start, end)),
        )


def impression_cuts(time: Indices) -> tuple[int, int]:
    """Returns `train_from` and `test_from`. They go by shares, since a log may end at any hour."""
    train_from, test_from = (int(time[int(share * len(time))]) for share in _IMPRESSION_CUTS)
    return train_from, test_from


def to_impressions(
    log: ClickLog, negatives: Negatives, seed: int, hold_out: bool = True
) -> Dataset:
    """Makes each click from `train_from` on an impression, beside shown or drawn negatives.

    Its history is the reader's clicks before that day or, if later, before its split began. With
    nothing held out every click trains, and its history is all the clicks in earlier seconds.
    """

    def all_rows(part: ClickLog) -> Impressions:
        return _impressions(part, 0, part.time, negatives, seed)[0]

    if not hold_out:
        rows, notes = _impressions(log, 0, log.time, negatives, seed)
        none = rows.take(np.arange(0))
        return replace(log, notes=notes).split_into(rows, none, none, all_rows)
    first, held = (int(row) for row in np.searchsorted(log.time, [log.train_from, log.test_from]))
    if first == held or held == len(log):
        raise DataError(
            f"the {len(log):,} clicks cannot be split by time: "
            f"none is left to {'train' if first == held else 'test'} on"
        )
    time = log.time[first:]
    start = np.where(time < log.test_from, log.train_from, log.test_from)
    rows, notes = _impressions(log, first, np.maximum(time // DAY * DAY, start), negatives, seed)
    held_out = np.arange(held - first, len(time))
    validates = np.arange(len(held_out)) % _VALIDATION_STEP == _VALIDATION_STEP - 1
    splits = np.arange(held - first), held_out[validates], held_out[~validates]
    train, validation, test = map(rows.take, splits)
    return replace(log, notes=notes).split_into(train, validation, test, all_rows)


def _impressions(
    log: ClickLog, first: int, history_before: Indices, negatives: Negatives, seed: int
) -> tuple[Impressions, list[str]]:
    """Returns an impression for each click from row `first` on, and the log's notes."""
    shown = draw_negatives(log.reader, log.article, log.time, first, negatives, seed)
    notes = log.notes
    if log.shown is not None:
        seen = shown_negatives(log.reader, log.article, log.time, first, log.shown)
        known = (seen != PADDING).any(axis=1)
        shown[known] = seen[known]
        notes = [
            *notes,
            f"{known.sum():,} of {len(known):,} clicks are ranked against what was shown.",
        ]
    shown = np.column_stack([shown, log.article[first:].astype(shown.dtype)])
    shown.sort(axis=1)  # so that a candidate's place says nothing about its label
    real = shown != PADDING
    impressions = Impressions(
        reader=log.reader[first:],
        time=log.time[first:],
        history=_histories(log, log.reader[first:], history_before),
        candidates=Ragged.from_lengths(shown[real], real.sum(axis=1)),
        clicked=(shown == log.article[first:, None])[real],
    )
    return impressions, notes


def to_next_clicks(log: ClickLog, hold_out: bool = True) -> Dataset:
    """Makes a target of each click but a session's first, and may split them 8:1:1 by time.

    Its history is all the reader's clicks in earlier seconds.
    """
    targets = _next_clicks(log)
    cuts = [log.time[int(share * len(log))] if hold_out else np.inf for share in _NEXT_CLICK_CUTS]
    splits = np.split(np.arange(len(targets)), np.searchsorted(targets.time, cuts))
    train, validation, test = map(targets.take, splits)
    if not len(train) or (hold_out and not len(test)):
        raise DataError(
            f"the {len(log):,} clicks cannot be split by time: no click that follows another of "
            f"its reader is left to {'test' if len(train) else 'train'} on"
        )
    return log.split_into(train, validation, test, _next_clicks)


def _next_clicks(log: ClickLog) -> Impressions:
    opens = log.opens_session
    if opens is None:
        # Clicks in one second have no order, so each in a reader's first second may be the first.
        arrival = np.full(len(log.readers), log.time[-1])
        np.minimum.at(arrival, log.reader, log.time)
        opens = log.time == arrival[log.reader]
    rows = np.flatnonzero(~opens)
    reader, time = log.reader[rows], log.time[rows]
    return Impressions(
        reader=reader,
        time=time,
        history=_histories(log, reader, time),
        candidates=Ragged.from_lengths(log.article[rows], np.ones(len(rows), np.int64)),
        clicked=np.ones(len(rows), np.bool_),
        next_click=True,
    )


def _histories(log: ClickLog, readers: Indices, before: Indices) -> Ragged:
    """Each reader's clicks before a time, as slices of one copy of the log."""
    keys = np.sort(log.reader.astype(np.int64) * len(log) + np.arange(len(log)))
    limits = readers.astype(np.int64) * len(log) + np.searchsorted(log.time, before)
    ascending = np.argsort(limits)  # keeps the search in the cache
    ends = np.empty_like(limits)
    ends[ascending] = np.searchsorted(keys, limits[ascending])
    counts = np.bincount(log.reader)
    return Ragged(log.article[keys % len(log)], (np.cumsum(counts) - counts)[readers], ends)

"""Click data in columns, so that millions of clicks cost a few bytes each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.integer]
Floats = NDArray[np.float32]

NO_TIME = -1
PADDING = -1
DAY = 86_400


@dataclass(frozen=True, repr=False)
class Ragged:
    """Rows of article numbers, as slices of one array. Rows may share or overlap their slices."""

    values: Indices
    starts: Indices
    ends: Indices

    @classmethod
    def from_lengths(cls, values: Indices, lengths: Indices) -> Self:
        ends = np.cumsum(lengths, dtype=np.int64)
        return cls(values, ends - lengths, ends)

    @classmethod
    def grouping(cls, keys: Indices, rows: int = 0) -> Self:
        """Row k lists the places at which `keys` is k. There are at least `rows` rows."""
        return cls.from_lengths(np.argsort(keys, kind="stable"), np.bincount(keys, minlength=rows))

    def __getitem__(self, row: int) -> Indices:
        return self.values[self.span(row)]

    def span(self, row: int) -> slice:
        return slice(self.starts[row], self.ends[row])

    def take(self, rows: Indices) -> Self:
        return replace(self, starts=self.starts[rows], ends=self.ends[rows])

    def places(self) -> tuple[Indices, Indices]:
        """For each value of each row in turn: that row, and its place in `values`."""
        lengths = self.ends - self.starts
        rows = np.repeat(np.arange(len(lengths)), lengths)
        return rows, np.arange(len(rows)) + (self.ends - np.cumsum(lengths))[rows]

    def last(self, count: int) -> Indices:
        """The last `count` values of every row, with PADDING on the left."""
        positions = self.ends[:, None] + np.arange(-count, 0)
        real = positions >= self.starts[:, None]
        padded = np.full(positions.shape, PADDING)
        padded[real] = self.values[positions[real]]
        return padded


@dataclass(frozen=True, repr=False)
class Impressions:
    """One row for each list of candidates that a reader saw.

    With `next_click` a row has only the click, and its rivals are the articles recent at its time.
    """

    reader: Indices
    time: Indices  # seconds since 1970 on the data's own clock, or NO_TIME
    history: Ragged  # oldest first
    candidates: Ragged
    clicked: NDArray[np.bool_]  # parallel to `candidates.values`
    next_click: bool = False

    def __len__(self) -> int:
        return len(self.reader)

    @property
    def targets(self) -> Indices:
        """The click of each next-click row."""
        return self.candidates.values[self.candidates.starts]

    def labels(self, row: int) -> NDArray[np.bool_]:
        return self.clicked[self.candidates.span(row)]

    def take(self, rows: Indices) -> Self:
        return replace(
            self,
            reader=self.reader[rows],
            time=self.time[rows],
            history=self.history.take(rows),
            candidates=self.candidates.take(rows),
        )

    def batches(self, size: int) -> Iterator[Self]:
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))

    def rows_by_reader(self) -> Ragged:
        """Row r of the result lists the impressions of reader r."""
        return Ragged.grouping(self.reader)

    def hold_out(self) -> tuple[Self, Self]:
        """Splits off the last day, or every tenth row where there are no days to tell apart."""
        days = self.time // DAY
        if (self.time == NO_TIME).any() or days.min() == days.max():
            held = np.arange(len(self)) % 10 == 9
        else:
            held = days == days.max()
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))


@dataclass(frozen=True, repr=False)
class Events:
    """Clicks and views, oldest first. An article that was shown and clicked has one of each."""

    reader: Indices
    article: Indices
    time: Indices
    viewed: NDArray[np.bool_]  # false for a click

    @classmethod
    def of(cls, *splits: Impressions) -> Self:
        """What happened in these impressions. A next-click row says nothing of views."""
        parts = []
        for split in splits:
            rows, places = split.candidates.places()
            clicks = split.clicked[places]
            for viewed, kept in (False, clicks), (True, np.full(len(rows), not split.next_click)):
                row, article = rows[kept], split.candidates.values[places[kept]]
                parts.append((split.reader[row], article, split.time[row], kept[kept] & viewed))
        events = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return events.take(np.argsort(events.time, kind="stable"))

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Indices | NDArray[np.bool_]) -> Self:
        return type(self)(self.reader[rows], self.article[rows], self.time[rows], self.viewed[rows])


@dataclass(frozen=True)
class Articles:
    """The public catalogue. An article's number is its position here."""

    ids: list[str]
    titles: list[str]  # all "" where the data has no text
    categories: list[str]  # this and the next two are "" where the data has none
    subcategories: list[str] = field(default_factory=list)
    abstracts: list[str] = field(default_factory=list)
    published: list[int] = field(default_factory=list)  # on the clicks' clock, or NO_TIME

    def __post_init__(self) -> None:
        """Fills the columns that were left out, so that each has an entry for every article."""
        for name, blank in ("subcategories", ""), ("abstracts", ""), ("published", NO_TIME):
            if not getattr(self, name):
                object.__setattr__(self, name, [blank] * len(self))

    def __len__(self) -> int:
        return len(self.ids)

    def numbers(self) -> dict[str, int]:
        return {article: number for number, article in enumerate(self.ids)}


@dataclass(frozen=True)
class Dataset:
    articles: Articles
    readers: list[str]  # a reader's number is its position here
    train: Impressions
    validation: Impressions  # settings are chosen on this split
    test: Impressions  # and reported on this one
    test_name: str = "test"  # what the data itself calls that split
    format: str = "generated"
    skipped: dict[str, int] = field(default_factory=dict)  # what the reader left out, by reason
    log: Events | None = None  # every click, where the splits were made from a log of clicks
    vectors: Floats | None = None  # by article, where the data brings its own
    notes: list[str] = field(default_factory=list)  # on how its files were read
    # From a log: a row for each click from one time up to another, made from those clicks alone.
    rows_between: Callable[[float, float], Impressions] | None = field(default=None, repr=False)

    @property
    def last_time(self) -> int:
        splits = self.train, self.validation, self.test
        return int(max(split.time.max(initial=0) for split in splits))

    @property
    def timed(self) -> bool:
        splits = self.train, self.validation, self.test
        return not any((split.time == NO_TIME).any() for split in splits)

    @property
    def has_views(self) -> bool:
        """Drawn negatives were never shown, so a log of clicks has none."""
        return self.log is None and not self.train.next_click

    def early_clicks(self, period: int = 1) -> tuple[int, int]:
        """How many fall in an earlier period than their article's publication, and of how many."""
        events = self.events()
        clicks = events.take(~events.viewed & (events.time != NO_TIME))
        published = np.array(self.articles.published, np.int64)[clicks.article]
        return int((clicks.time // period < published // period).sum()), len(clicks)

    def events(self) -> Events:
        return Events.of(self.train, self.validation, self.test) if self.log is None else self.log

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
    """Rows of article numbers with different lengths, stored as slices of one array.

    `ragged[row]` is `values[starts[row]:ends[row]]`. Rows may share or overlap their slices.
    """

    values: Indices
    starts: Indices
    ends: Indices

    @classmethod
    def from_lengths(cls, values: Indices, lengths: Indices) -> Self:
        """Cuts `values` into consecutive rows of these lengths."""
        ends = np.cumsum(lengths, dtype=np.int64)
        return cls(values, ends - lengths, ends)

    @classmethod
    def grouping(cls, keys: Indices, rows: int = 0) -> Self:
        """Returns at least `rows` rows, of which row k lists the places where `keys` is k."""
        return cls.from_lengths(np.argsort(keys, kind="stable"), np.bincount(keys, minlength=rows))

    def __getitem__(self, row: int) -> Indices:
        return self.values[self.span(row)]

    def span(self, row: int) -> slice:
        """Returns the slice of `values` that this row holds."""
        return slice(self.starts[row], self.ends[row])

    def take(self, rows: Indices) -> Self:
        """Returns these rows, which share the values with the original."""
        return replace(self, starts=self.starts[rows], ends=self.ends[rows])

    def places(self) -> tuple[Indices, Indices]:
        """Returns, for each value of each row in turn, its row and its place in `values`."""
        lengths = self.ends - self.starts
        rows = np.repeat(np.arange(len(lengths)), lengths)
        return rows, np.arange(len(rows)) + (self.ends - np.cumsum(lengths))[rows]

    def last(self, count: int) -> Indices:
        """Returns a matrix of every row's last `count` values, with -1 as padding on the left."""
        positions = self.ends[:, None] + np.arange(-count, 0)
        real = positions >= self.starts[:, None]
        padded = np.full(positions.shape, PADDING)
        padded[real] = self.values[positions[real]]
        return padded


@dataclass(frozen=True, repr=False)
class Impressions:
    """One row for each list of candidates that a reader saw, with that reader's history.

    Readers and articles are numbers, which are their positions in the `Dataset`. With `next_click`
    a row's only candidate is the click, which is ranked against the articles recent at its time.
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
        """The clicked article of each row, where the rows are next clicks."""
        return self.candidates.values[self.candidates.starts]

    def labels(self, row: int) -> NDArray[np.bool_]:
        """Returns whether each candidate of this row was clicked."""
        return self.clicked[self.candidates.span(row)]

    def take(self, rows: Indices) -> Self:
        """Returns the rows with these numbers, in that order."""
        return replace(
            self,
            reader=self.reader[rows],
            time=self.time[rows],
            history=self.history.take(rows),
            candidates=self.candidates.take(rows),
        )

    def batches(self, size: int) -> Iterator[Self]:
        """Yields the rows in order, `size` at a time."""
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))

    def rows_by_reader(self) -> Ragged:
        """Returns rows of which row r lists the impressions of reader r."""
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
        """Lists what happened in these impressions. A next-click row gives a click and no views."""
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
    """The public catalogue, in columns. An article's number is its position in each of them."""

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
        """Returns each article's number by its id."""
        return {article: number for number, article in enumerate(self.ids)}


@dataclass(frozen=True)
class Dataset:
    """A catalogue, the readers' ids, and their impressions for training, validation and test.

    `read_dataset` returns one. `skipped` counts the rows that it left out, by their reason.
    """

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
        """The time of the latest row in any split, or 0 if no row has one."""
        splits = self.train, self.validation, self.test
        return int(max(split.time.max(initial=0) for split in splits))

    @property
    def timed(self) -> bool:
        """Whether every row has a time."""
        splits = self.train, self.validation, self.test
        return not any((split.time == NO_TIME).any() for split in splits)

    @property
    def has_views(self) -> bool:
        """Whether readers really saw the candidates. A log's negatives count as never shown."""
        return self.log is None and not self.train.next_click

    def early_clicks(self, period: int = 1) -> tuple[int, int]:
        """Counts the clicks dated before their article's publication, and all that have a time.

        Times are compared in whole periods of `period` seconds.
        """
        events = self.events()
        clicks = events.take(~events.viewed & (events.time != NO_TIME))
        published = np.array(self.articles.published, np.int64)[clicks.article]
        return int((clicks.time // period < published // period).sum()), len(clicks)

    def events(self) -> Events:
        """Returns every click and view in the data, oldest first."""
        return Events.of(self.train, self.validation, self.test) if self.log is None else self.log

"""Click data in columns, so that millions of clicks cost a few bytes each."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.integer]

NO_TIME = -1
PADDING = -1
DAY = 86_400


@dataclass(frozen=True)
class Ragged:
    """Rows of article numbers, as slices of one array. Rows may share or overlap their slices."""

    values: Indices
    starts: Indices
    ends: Indices

    @classmethod
    def from_lengths(cls, values: Indices, lengths: Indices) -> Self:
        ends = np.cumsum(lengths, dtype=np.int64)
        return cls(values, ends - lengths, ends)

    def __getitem__(self, row: int) -> Indices:
        return self.values[self.span(row)]

    def span(self, row: int) -> slice:
        return slice(self.starts[row], self.ends[row])

    def take(self, rows: Indices) -> Self:
        return replace(self, starts=self.starts[rows], ends=self.ends[rows])

    def last(self, count: int) -> Indices:
        """The last `count` values of every row, with PADDING on the left."""
        positions = self.ends[:, None] + np.arange(-count, 0)
        real = positions >= self.starts[:, None]
        padded = np.full(positions.shape, PADDING)
        padded[real] = self.values[positions[real]]
        return padded


@dataclass(frozen=True)
class Impressions:
    """One row for each list of candidates that a reader saw."""

    reader: Indices
    time: Indices  # seconds since 1970 on the data's own clock, or NO_TIME
    history: Ragged  # oldest first
    candidates: Ragged
    clicked: NDArray[np.bool_]  # parallel to `candidates.values`

    def __len__(self) -> int:
        return len(self.reader)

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

    def rows_by_reader(self) -> Ragged:
        """Row r of the result lists the impressions of reader r."""
        return Ragged.from_lengths(np.argsort(self.reader, kind="stable"), np.bincount(self.reader))

    def hold_out(self) -> tuple[Self, Self]:
        """Splits off the last day, or every tenth row where there are no days to tell apart."""
        days = self.time // DAY
        if (self.time == NO_TIME).any() or days.min() == days.max():
            held = np.arange(len(self)) % 10 == 9
        else:
            held = days == days.max()
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))


@dataclass(frozen=True)
class Articles:
    """The public catalogue. An article's number is its position here."""

    ids: list[str]
    titles: list[str]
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

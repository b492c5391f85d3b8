"""What a publisher offers to every device alike. A device trusts none of it with its privacy."""

from typing import Annotated, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fedrec.data.dataset import Floats, Indices
from fedrec.errors import RunError

COUNTS, TRAINING = "counts", "training"  # the names of the two kinds of round
INDEX = "index"
MOST_ENTRIES = 2_000_000
MOST_READERS = 10_000_000
MOST_LETTERS = 1000

Edition = Annotated[str, Meta(pattern=r"\A[0-9a-f]{12}\Z")]
Entries = Annotated[int, Meta(ge=0, le=MOST_ENTRIES)]
Number = Annotated[int, Meta(ge=0, lt=2**32)]
Text = Annotated[str, Meta(max_length=MOST_LETTERS)]
T = TypeVar("T")


class Message(Struct, kw_only=True):
    format: Literal[1] = 1


class Index(Message):
    """The only download that changes. The others are named `EDITION-KIND-NUMBER`."""

    edition: Edition  # random for each publisher's folder, so that no name is ever used twice
    entries: Entries  # how many the log of articles has
    counts: Number | None  # this and the next number the newest file of their kind
    model: Number | None


class Entry(Struct, array_like=True):
    """A new article, or a new state of the one with this id."""

    id: Text
    title: Text
    category: Text
    published: Annotated[int, Meta(ge=0, lt=2**36)]
    offered: bool
    vector: bytes  # little-endian float16, or nothing where an earlier entry has it


class Page(Message):
    entries: list[Entry]


class Settings(Message):
    recipe: dict[str, str | bool | int | float]


class Board(Message):
    """How popular some articles are now. All others count as unread."""

    articles: bytes  # little-endian uint32
    rates: bytes  # little-endian float32

    @classmethod
    def of(cls, articles: Indices, rates: Floats) -> "Board":
        return cls(articles.astype("<u4").tobytes(), rates.astype("<f4").tobytes())

    def __post_init__(self) -> None:
        if len(self.articles) != len(self.rates) or not _finite(self.rates):
            raise ValueError("a board needs a finite rate for each article")

    def by_article(self, count: int) -> Floats:
        articles, rates = np.frombuffer(self.articles, "<u4"), np.frombuffer(self.rates, "<f4")
        spread = np.zeros(count, np.float32)
        spread[articles[articles < count]] = rates[articles < count]
        return spread


class Weights(Message):
    values: bytes  # little-endian float32, the user encoder

    def __post_init__(self) -> None:
        if not _finite(self.values):
            raise ValueError("a weight is not finite")


class Question(Message):
    """A round's payload. It names a task, whose large parts a device has downloaded already."""

    edition: Edition
    kind: Literal["report", "pairs", "update"]
    round: Number
    entries: Entries  # the round's catalogue is made of this many entries from the log's start
    readers: Annotated[int, Meta(ge=1, le=MOST_READERS)]
    weights: Number | None = None


def encode(message: Message) -> bytes:
    return msgspec.msgpack.encode(message)


def decode(content: bytes, kind: type[T], source: object) -> T:
    try:
        return msgspec.msgpack.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RunError(f"{source} is damaged, or of a later release: {error}") from None


def _finite(values: bytes) -> bool:
    return bool(np.isfinite(np.frombuffer(values, "<f4")).all())

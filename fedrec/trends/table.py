"""Trends as models read them. They are public: the server holds them and devices download them."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from fedrec import upgrades
from fedrec.data.dataset import PADDING, Floats, Indices
from fedrec.recipes.sections import TrendSettings
from fedrec.trends.pairs import PAIRED, places_in

BEGINNING = np.iinfo(np.int64).min
_ARTICLE_BITS = 32
_BY_BOARD = "starts", "trending", "pool", "lifts"
_VALUES = "clicks", "rate", "recent", "lasting"


def keys_of(boards: Indices | int, articles: Indices) -> Indices:
    """Pack each board and article into one number, which sorts by board first."""
    return (np.asarray(boards, np.int64) << _ARTICLE_BITS) + articles


@dataclass(frozen=True)
class Trends:
    """A series of boards. A board is a snapshot of what is popular.

    Each is made only from what happened before it starts, and holds until the next starts.
    Lists of articles have PADDING in their empty places.
    """

    starts: Indices  # rising, from BEGINNING
    trending: Indices  # [boards, popular + fresh], the most clicked first and then the newest
    pool: Indices  # [boards, pool + fresh], alike: what a next click is ranked among
    keys: Indices  # rising; a board and an article for each of the next four
    clicks: Floats  # in the window
    rate: Floats  # the log of the smoothed click rate, less that of an unseen article
    recent: Floats  # the log of 1 + clicks that fade fast, in deviations of their noise
    lasting: Floats  # the same for clicks that fade slowly
    lifts: Floats  # [boards, n, n] over the pool's first n: how much more often one follows another

    @classmethod
    def empty(cls, settings: TrendSettings) -> Self:
        """One board, on which nothing was clicked."""
        widths = settings.popular + settings.fresh, settings.pool + settings.fresh
        trending, pool = (np.full((1, width), PADDING, np.int32) for width in widths)
        values = dict.fromkeys(_VALUES, np.zeros(0, np.float32))
        keys, lifts = np.zeros(0, np.int64), np.zeros((1, 0, 0), np.float32)
        return cls(np.array([BEGINNING]), trending, pool, keys, **values, lifts=lifts)

    def board(self, times: Indices) -> Indices:
        """The number of the board that holds at each time."""
        return np.searchsorted(self.starts, times, side="right") - 1

    def look_up(self, values: Floats, boards: Indices, articles: Indices) -> Floats:
        """Values that go with `keys`, for `[rows, candidates]`, each row on its own board."""
        if not len(self.keys):
            return np.zeros(articles.shape, np.float32)
        wanted = keys_of(boards[:, None], articles)
        places = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        return np.where(self.keys[places] == wanted, values[places], np.float32(0))

    def counts(self, boards: Indices, histories: Indices, articles: Indices) -> Floats:
        """`[rows, candidates, 4]`: `recent`, `lasting`, the lift, and 1 if the reader read it."""
        faded = (self.look_up(v, boards, articles) for v in (self.recent, self.lasting))
        read = places_in(histories, articles) != PADDING
        return np.stack([*faded, self._lift(boards, histories[:, -1], articles), read], -1)

    def _lift(self, boards: Indices, previous: Indices, articles: Indices) -> Floats:
        """For `[rows, candidates]`, after each row's previous click. 0 for a pair not counted."""
        if not (size := self.lifts.shape[1]):
            return np.zeros(articles.shape, np.float32)
        paired = self.pool[boards, :size]
        before, after = places_in(paired, previous[:, None]), places_in(paired, articles)
        known = (before != PADDING) & (after != PADDING)
        return np.where(known, self.lifts[boards[:, None], before, after], np.float32(0))

    def counted(self, times: Indices) -> NDArray[np.bool_]:
        """Whether any click lies in the window of each time."""
        return np.isin(self.board(times), self.keys[self.clicks > 0] >> _ARTICLE_BITS)

    def top_counts(self) -> Floats:
        """By board, the clicks of its most popular article."""
        return self.look_up(self.clicks, np.arange(len(self.starts)), self.trending[:, :1])[:, 0]

    def last_busy(self, end: int) -> int:
        """The start of the last board up to `end` whose top count is a tenth of the usual one.

        A log often ends in a few stray clicks, whose trends would recommend next to nothing.
        """
        trends = self.until(end)
        best = trends.top_counts()
        usual = np.average(best, weights=best + 1e-9)  # so that weeks of silence do not lower it
        return int(trends.starts[np.flatnonzero(best >= usual / 10)[-1]])

    def until(self, time: int) -> Self:
        boards = int(np.searchsorted(self.starts, time, side="right"))
        entries = np.searchsorted(self.keys, boards << _ARTICLE_BITS)
        by_board = {name: getattr(self, name)[:boards] for name in _BY_BOARD}
        return replace(self, **by_board, **self._entries(slice(entries)))

    def followed_by(self, later: Self, since: int, join: int) -> Self:
        """These boards for the time from `since` to `join`, and then those of `later`."""
        first, last = self.board(np.array([since, join])).tolist()
        after = int(later.board(np.array([join]))[0]) + 1
        # An empty board comes first, and holds for all earlier times.
        spans = (later, 0, 1), (self, max(first, 1), last + 1), (later, after, len(later.starts))
        parts, boards = [], 0
        for trends, start, stop in spans:
            bounds = np.searchsorted(trends.keys, keys_of(np.array([start, stop]), np.array(0)))
            part = trends._entries(slice(*bounds))
            part["keys"] = part["keys"] + keys_of(boards - start, np.array(0))
            parts.append(part | {name: getattr(trends, name)[start:stop] for name in _BY_BOARD})
            boards += stop - start
        if not self.lifts.size:  # release 0.1.0 counted no pairs
            parts[1]["lifts"] = np.zeros((len(parts[1]["starts"]), *later.lifts.shape[1:]), "f4")
        return type(self)(**{name: np.concatenate([p[name] for p in parts]) for name in parts[0]})

    def renumbered(self, numbers: Indices) -> Self:
        """Give each article a the number `numbers[a]`. One that gets PADDING is left out."""
        numbers = np.append(numbers, PADDING).astype(np.int32)
        boards, articles = np.divmod(self.keys, 2**_ARTICLE_BITS)
        kept = np.flatnonzero(numbers[articles] != PADDING)
        keys = keys_of(boards[kept], numbers[articles[kept]])
        order = np.argsort(keys, kind="stable")
        entries = {**self._entries(kept[order]), "keys": keys[order]}
        return replace(self, trending=numbers[self.trending], pool=numbers[self.pool], **entries)

    def _entries(self, kept: Indices | slice) -> dict[str, Any]:
        return {name: getattr(self, name)[kept] for name in ("keys", *_VALUES)}

    def to_bytes(self) -> bytes:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return safetensors.numpy.save({n: np.ascontiguousarray(a) for n, a in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes, settings: TrendSettings, articles: Indices) -> Self:
        """Raises `ValueError` unless every part is sound, and lists only these articles."""
        try:
            arrays = upgrades.trend_arrays(safetensors.numpy.load(content))
            trends = cls(**arrays)
        except (SafetensorError, KeyError, TypeError):
            raise ValueError("the trends are malformed") from None
        boards, entries = trends.starts.size, trends.keys.size
        paired = PAIRED if trends.lifts.size else 0
        expected: dict[str, Any] = {
            "starts": (np.int64, (boards,)),
            "trending": (np.int32, (boards, settings.popular + settings.fresh)),
            "pool": (np.int32, (boards, settings.pool + settings.fresh)),
            "keys": (np.int64, (entries,)),
            "lifts": (np.float32, (boards, paired, paired)),
            **dict.fromkeys(_VALUES, (np.float32, (entries,))),
        }
        if expected != {name: (part.dtype, part.shape) for name, part in arrays.items()}:
            raise ValueError("the trends do not have the recipe's sizes")
        rising = all((part[1:] > part[:-1]).all() for part in (trends.starts, trends.keys))
        if not (rising and boards and trends.starts[0] == BEGINNING):
            raise ValueError("the trends are out of order")
        if not all(np.isfinite(arrays[name]).all() for name in (*_VALUES, "lifts")):
            raise ValueError("the trends have a value that is not finite")
        allowed = np.append(articles, PADDING)
        if not (np.isin(trends.trending, allowed).all() and np.isin(trends.pool, allowed).all()):
            raise ValueError("the trends list an article that has no vector")
        return trends

"""What one reader clicked and was shown, as its device turns it into reports and training rows."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from fedrec.data.dataset import NO_TIME, Articles, Events, Impressions, Ragged
from fedrec.data.negatives import COUNT

TIME_LIMIT = 2**36

_NEWEST = 100  # articles from which rivals are drawn

Id = str | int  # a number is read as its digits
Time = int | float | str | None  # whole seconds or None, once the file has been read


class _Secret(msgspec.Struct, omit_defaults=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Impression(_Secret):
    history: list[Id] = []  # oldest first
    clicked: list[Id] | Id = []
    shown: list[Id] | None = []
    time: Time = None

    def __post_init__(self) -> None:
        self.history = as_ids(self.history)
        self.clicked, self.shown = as_ids(self.clicked), as_ids(self.shown)


class Event(_Secret):
    article: Id
    time: Time = None
    view: bool = False  # and otherwise a click

    def __post_init__(self) -> None:
        self.article = as_text(self.article)


class Clicks(msgspec.Struct):
    impressions: list[Impression]  # to train on, and to report
    events: list[Event] = []  # only to report

    def between(self, start: float, end: float) -> "Clicks":
        """Returns the rows of that time for a report. Their histories may hold other reading."""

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
        """Returns the rows to train on. A click with nothing shown beside it gets drawn rivals.

        The server must not be able to predict the rivals, so the device's `secret` seeds the draw.
        """
        numbers, rows = articles.numbers(), self.impressions
        draw_rivals = _rivals(articles, self.ever_read(), secret)

        def known(ids: Iterable[Id]) -> list[int]:
            return [numbers[each] for each in ids if each in numbers]

        candidates, labels = [], []
        for row in rows:
            clicked, shown = dict.fromkeys(known(as_ids(row.clicked))), known(as_ids(row.shown))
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
        clicks = [(row.time, each) for row in self.impressions for each in as_ids(row.clicked)]
        clicks += [(event.time, event.article) for event in self.events if not event.view]
        timed = ((NO_TIME if time is None else int(time), each) for time, each in clicks)
        return sorted(timed, key=lambda click: click[0])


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


def as_ids(ids: list[Id] | Id | None) -> list[Id]:
    return [as_text(each) for each in (ids if isinstance(ids, list) else [ids]) if each is not None]


def as_text(value: object) -> str:
    return str(value).encode(errors="replace").decode()  # JSON can hold half a character

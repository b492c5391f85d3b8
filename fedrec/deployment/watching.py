"""Keeps the published log of articles in step with the publisher's table."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from fedrec.data.dataset import Articles, Floats
from fedrec.data.formats.columns import Columns
from fedrec.deployment.clock import Clock
from fedrec.deployment.feed import MOST_ENTRIES, MOST_LETTERS, Entry
from fedrec.deployment.library import Library
from fedrec.deployment.rounds import POLL
from fedrec.errors import DataError, FedRecError
from fedrec.runs.catalogue import read_articles

Encode = Callable[[Articles], Floats]

_LOG = logging.getLogger(__name__)


def read_table(table: Path, columns: Columns) -> Articles:
    articles, skipped = read_articles(table, columns)
    for reason, count in skipped.items():
        _LOG.warning("%s: skipped %d %s", table, count, reason)
    if not any(articles.titles):
        raise DataError(f"{table} has no titles, and a deployment ranks by them")
    if max(map(len, articles.ids)) > MOST_LETTERS:
        raise DataError(f"{table} has an id of over {MOST_LETTERS:,} letters")
    return articles


class Watcher:
    def __init__(
        self, table: Path, columns: Columns, library: Library, encode: Encode, clock: Clock
    ) -> None:
        self._table, self._columns, self._library = table, columns, library
        self._encode, self._clock = encode, clock
        self._seen: object = None
        self._next_due = float("inf")

    async def run(self) -> None:
        """A table that cannot be read changes nothing, since an export may be half written."""
        while True:
            before = self._stamp()
            await asyncio.sleep(POLL)
            changed = before == self._stamp() != self._seen
            if changed or self._clock.now() >= self._next_due:
                try:
                    await asyncio.to_thread(self.refresh)
                except (FedRecError, OSError) as error:
                    _LOG.warning("the articles stay as they were: %s", error)

    def refresh(self) -> None:
        self._seen, self._next_due, now = self._stamp(), float("inf"), int(self._clock.now())
        table = read_table(self._table, self._columns)
        if later := [time for time in table.published if time > now]:
            self._next_due = min(later)
            _LOG.info("%d articles wait for their time of publication", len(later))
        entries, to_encode = self._changes(table, now)
        if len(self._library.log) + len(entries) > MOST_ENTRIES:
            raise DataError(f"a folder takes {MOST_ENTRIES:,} changes of articles; start a new one")
        if to_encode:
            columns = (
                [getattr(e, name) for e in to_encode] for name in ("id", "title", "category")
            )
            for entry, vector in zip(to_encode, self._encode(Articles(*columns)), strict=True):
                entry.vector = vector.astype("<f2").tobytes()
        if entries:
            self._library.extend(entries)
            _LOG.info("published %d new, changed or withdrawn articles", len(entries))

    def _changes(self, table: Articles, now: int) -> tuple[list[Entry], list[Entry]]:
        """The entries to add, and those among them whose title has no vector yet."""
        known = {each.id: each for each in self._library.catalogue().entries}
        entries, to_encode = [], []
        rows = zip(table.ids, table.titles, table.categories, table.published, strict=True)
        for name, title, category, time in (row for row in rows if row[-1] <= now):
            old = known.pop(name, None)
            published = time if time >= 0 else old.published if old else now
            new = Entry(name, title[:MOST_LETTERS], category[:MOST_LETTERS], published, True, b"")
            if not old or old.title != new.title:
                to_encode.append(new)
            elif (old.category, old.published, old.offered) == (new.category, published, True):
                continue
            entries.append(new)
        gone = (each for each in known.values() if each.offered)
        entries += [Entry(e.id, e.title, e.category, e.published, False, b"") for e in gone]
        return entries, to_encode

    def _stamp(self) -> object:
        try:
            status = self._table.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino

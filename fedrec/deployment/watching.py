"""Keeps the published log of articles in step with the publisher's table.

Half of an export may be a readable table, so what such a table lacks is not believed at once.
"""

import asyncio
import logging
import math
import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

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
_ROW_WAIT = 10  # seconds for which a CSV file must stay unchanged if it may end in mid-row
_FEW_WAIT, _MANY_WAIT = 60, 3600  # seconds for which articles are missing before they are withdrawn
_RETRY = 60  # seconds
_MANY = 0.1  # of the articles on offer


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
        self._seen_at, self._next_due = 0, math.inf
        self._withdrawals: dict[str, int] = {}  # when each missing article's wait ends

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
                    self._next_due = self._clock.now() + _RETRY  # the fault may pass by itself

    def refresh(self) -> None:
        """Publishes what has changed, and notes when the same table needs another look."""
        stamp, self._next_due, now = self._stamp(), math.inf, int(self._clock.now())
        if stamp != self._seen:
            self._seen, self._seen_at = stamp, now
        if self._library.log and now < self._seen_at + _ROW_WAIT and _may_be_cut(self._table):
            self._next_due = self._seen_at + _ROW_WAIT
            return
        table = read_table(self._table, self._columns)
        if self._library.log and self._stamp() != stamp:
            return  # it was written while it was read, and the next look will notice
        if later := [time for time in table.published if time > now]:
            _LOG.info("%d articles wait for their time of publication", len(later))
        entries, to_encode = self._changes(table, now)
        later += [time for time in self._withdrawals.values() if time > now]
        self._next_due = min(later, default=math.inf)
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
        self._note_missing({name for name, each in known.items() if each.offered}, table, now)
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
        # What is left of `known` is missing from the table, or has been dated in the future.
        gone = (e for e in known.values() if e.offered and self._withdrawals.get(e.id, now) <= now)
        return entries + [replace(each, offered=False, vector=b"") for each in gone], to_encode

    def _note_missing(self, offered: set[str], table: Articles, now: int) -> None:
        missing, wait = offered.difference(table.ids), _FEW_WAIT
        if len(missing) > max(1, _MANY * len(offered)):
            wait = _MANY_WAIT  # an export may have died, and its next run may mend that
        if new := len(missing - self._withdrawals.keys()):
            _LOG.warning("%d missing articles will be withdrawn in %d seconds", new, wait)
        self._withdrawals = {name: self._withdrawals.get(name, now + wait) for name in missing}

    def _stamp(self) -> object:
        try:
            status = self._table.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino


def _may_be_cut(table: Path) -> bool:
    """Half a row of CSV may be readable, with half a title and no time of publication."""
    if table.suffix.lower() not in (".csv", ".tsv"):
        return False
    with table.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        return file.read() not in (b"\n", b"\r")

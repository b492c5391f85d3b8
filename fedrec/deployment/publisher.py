"""The publisher's service: one folder, from which it goes on after any restart."""

import asyncio
import logging
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import secagg
from fedrec.data.formats.columns import Columns
from fedrec.deployment.clock import Clock
from fedrec.deployment.counting import Counting
from fedrec.deployment.feed import INDEX, MOST_READERS, Edition, Index, Page, Settings, encode
from fedrec.deployment.library import PAGE, Library
from fedrec.deployment.promise import checked_committee
from fedrec.deployment.rounds import Rounds
from fedrec.deployment.terms import check_deployable, trains
from fedrec.deployment.watching import Encode, Watcher
from fedrec.errors import DataError, RunError
from fedrec.recipes import Recipe
from fedrec.runs.storage import Versioned, is_unused, locked, read_json, write_json
from secagg.net import CommitteeHub

_LOG = logging.getLogger(__name__)
_FILE = "publisher.json"
_NAME = re.compile(r"(settings|counts|model|weights|articles)-(\d+)(?:-(\d+))?")
_INDEX_SECONDS, _FILE_SECONDS = 10, 365 * 86_400  # for which a cache may keep them


class _Stored(Versioned):
    edition: Edition
    recipe: Recipe


def stored_recipe(folder: Path) -> Recipe | None:
    """Returns None until an article is published, so that a failed first start can be corrected."""
    started = Library(folder / "feed").numbers("articles")
    return read_json(folder / _FILE, _Stored).recipe if started else None


class Publisher:
    """`readers` is about how many devices there are. `encode` gives new articles their vectors."""

    def __init__(
        self,
        folder: Path,
        table: Path,
        recipe: Recipe,
        readers: int,
        encode: Encode,
        columns: Columns | None = None,
        clock: Clock | None = None,
    ) -> None:
        check_deployable(recipe)
        if not 1 <= readers <= MOST_READERS:
            raise RunError(f"a publisher serves from 1 to {MOST_READERS:,} readers")
        if not ((folder / _FILE).exists() or is_unused(folder, _FILE)):
            raise RunError(f"{folder} is not empty, and is no publisher's folder; choose another")
        if (stored := stored_recipe(folder)) and (changed := stored.differences(recipe)):
            was = ", ".join(f"{key}={value}" for key, value in changed.items())
            raise RunError(f"{folder} was started with {was}; another recipe needs a new folder")
        self._folder, self._recipe, self._readers = folder, recipe, readers
        self._clock, self._library = clock or Clock(), Library(folder / "feed")
        self._watcher = Watcher(table, columns or {}, self._library, encode, self._clock)
        self.url: str | None = None  # once it listens

    async def serve(self, committee: Iterable[secagg.PublicIdentity], **options: Any) -> None:
        """Runs until it is cancelled. `options`, such as `admit`, go to the `CommitteeHub`."""
        folder, members = self._folder, checked_committee(committee)
        database = folder / "rounds.sqlite"
        hub = CommitteeHub(members, None, database=database, downloads=self._download, **options)
        with locked(folder):
            await asyncio.to_thread(self._prepare)
            shared = self._library, self._edition, self._readers
            jobs = [Counting(folder / "counts.json", *shared).run]
            if trains(self._recipe):
                from fedrec.deployment.learning import Learning  # brings torch

                jobs.append(Learning(folder / "training.json", *shared).run)
            async with hub:
                self.url, rounds = hub.url, Rounds(hub, database, self._clock, len(members))
                _LOG.info("serving %s", self.url)
                work = [self._watcher.run(), *(job(rounds) for job in jobs)]
                running = [asyncio.create_task(each) for each in work]
                try:
                    await asyncio.gather(*running)
                finally:
                    for each in running:
                        each.cancel()
                    await asyncio.wait(running)

    def _prepare(self) -> None:
        path = self._folder / _FILE
        if not self._library.log:
            write_json(path, _Stored(secrets.token_hex(6), self._recipe))
        self._edition = read_json(path, _Stored).edition
        # Devices never read titles with the language model, whose name may be a private path.
        public = {**self._recipe.flat(), "language_model": "auto"}
        self._library.write("settings", 0, Settings(public))
        if not self._library.log:  # otherwise the last articles serve until the table can be read
            self._watcher.refresh()
        if not self._library.log:
            raise DataError("every article's time of publication is in the future")

    def _download(self, name: str) -> tuple[bytes, int] | None:
        library = self._library
        if name == INDEX:
            newest = library.newest("counts"), library.newest("model")
            return encode(Index(self._edition, len(library.log), *newest)), _INDEX_SECONDS
        edition, _, rest = name.partition("-")
        if edition != self._edition or not (parts := _NAME.fullmatch(rest)):
            return None
        kind, number, end = parts[1], int(parts[2]), int(parts[3] or 0)
        if kind == "articles":
            whole = number < end <= min(len(library.log), number + PAGE)
            return (encode(Page(library.log[number:end])), _FILE_SECONDS) if whole else None
        path = library.path(kind, number)
        return (path.read_bytes(), _FILE_SECONDS) if path.exists() else None

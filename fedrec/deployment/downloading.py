"""Brings a device's copy of the feed up to date. What it asks for depends only on that copy."""

import shutil
from pathlib import Path

from fedrec.deployment.feed import (
    INDEX,
    Board,
    Edition,
    Index,
    Message,
    Page,
    Settings,
    Weights,
    decode,
)
from fedrec.deployment.library import Library, pieces
from fedrec.errors import RunError
from fedrec.runs.storage import Versioned, read_json, write_json
from secagg.net import Courier

_FORMS: dict[str, type[Message]] = {
    "settings": Settings,
    "counts": Board,
    "model": Weights,
    "weights": Weights,
}
_MOST_BYTES = 2**26
_IN_USE = "feed/in-use.json"


class _InUse(Versioned):
    edition: Edition


def own_library(folder: Path) -> Library | None:
    """The last edition of which the device has finished a download, or None before the first."""
    path = folder / _IN_USE
    return Library(path.parent / read_json(path, _InUse).edition) if path.exists() else None


def _delete_editions(folder: Path, *kept: Library | None) -> None:
    for edition in set(folder.glob("feed/*/")) - {each.folder for each in kept if each}:
        shutil.rmtree(edition)


class Downloader:
    def __init__(self, courier: Courier, folder: Path, edition: str) -> None:
        self._courier, self.edition = courier, edition
        self.library = Library(folder / "feed" / edition)

    @classmethod
    async def up_to_date(cls, courier: Courier, folder: Path) -> "Downloader":
        """Downloads what is new. An old edition stays in use until the new one is complete."""
        index = decode(await courier.download(INDEX, 1024), Index, "the publisher's index")
        self, old = cls(courier, folder, index.edition), own_library(folder)
        _delete_editions(folder, self.library, old)
        await self.file("settings", 0)
        await self.articles(index.entries)
        await self.file("counts", index.counts)
        await self.file("model", index.model)
        if not old or old.folder != self.library.folder:
            write_json(folder / _IN_USE, _InUse(index.edition))
            _delete_editions(folder, self.library)
        return self

    async def file(self, kind: str, number: int | None) -> None:
        if number is not None and not self.library.path(kind, number).exists():
            content = await self._courier.download(f"{self.edition}-{kind}-{number}", _MOST_BYTES)
            message = decode(content, _FORMS[kind], f"the download of {kind}")
            # The file before stays, since `recommend` may be about to read it.
            self.library.write(kind, number, message, keep=1)

    async def articles(self, entries: int) -> None:
        for start, end in pieces(len(self.library.log), entries):
            name = f"{self.edition}-articles-{start}-{end}"
            page = decode(await self._courier.download(name, _MOST_BYTES), Page, "a download")
            if len(page.entries) != end - start:
                raise RunError("the publisher sent another number of articles than it announced")
            self.library.extend(page.entries)

"""Brings a device's copy of the feed up to date. What it asks for depends only on that copy."""

import shutil
from pathlib import Path

from fedrec.deployment.feed import INDEX, Board, Index, Message, Page, Settings, Weights, decode
from fedrec.deployment.library import Library, pieces
from fedrec.errors import RunError
from secagg.net import Courier

_FORMS: dict[str, type[Message]] = {
    "settings": Settings,
    "counts": Board,
    "model": Weights,
    "weights": Weights,
}
_MOST_BYTES = 2**26


def own_library(folder: Path) -> Library | None:
    """None before the first download."""
    found = [path.parent for path in folder.glob("feed/*/settings-0")]
    return Library(found[0]) if found else None


class Downloader:
    def __init__(self, courier: Courier, folder: Path, edition: str) -> None:
        self._courier, self.edition = courier, edition
        self.library = Library(folder / "feed" / edition)

    @classmethod
    async def up_to_date(cls, courier: Courier, folder: Path) -> "Downloader":
        index = decode(await courier.download(INDEX, 1024), Index, "the publisher's index")
        self = cls(courier, folder, index.edition)
        for other in set(folder.glob("feed/*/")) - {self.library.folder}:
            shutil.rmtree(other)
        await self.file("settings", 0)
        await self.articles(index.entries)
        await self.file("counts", index.counts)
        await self.file("model", index.model)
        return self

    async def file(self, kind: str, number: int | None) -> None:
        if number is not None and not self.library.path(kind, number).exists():
            content = await self._courier.download(f"{self.edition}-{kind}-{number}", _MOST_BYTES)
            message = decode(content, _FORMS[kind], f"the download of {kind}")
            self.library.write(kind, number, message, keep=0)

    async def articles(self, entries: int) -> None:
        for start, end in pieces(len(self.library.log), entries):
            name = f"{self.edition}-articles-{start}-{end}"
            page = decode(await self._courier.download(name, _MOST_BYTES), Page, "a download")
            if len(page.entries) != end - start:
                raise RunError("the publisher sent another number of articles than it announced")
            self.library.extend(page.entries)

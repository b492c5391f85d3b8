"""The feed on disk. The publisher keeps the original, and each device a copy."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

import secagg
from fedrec.data.dataset import Articles, Floats
from fedrec.deployment.feed import Entry, Message, Page, Settings, decode, encode
from fedrec.errors import RunError
from fedrec.recipes import Recipe

PAGE = 512  # entries in a file, and at most in a download
M = TypeVar("M", bound=Message)


@dataclass(frozen=True)
class Catalogue:
    """Each article's newest entry, in the order in which they first came."""

    entries: list[Entry]

    @cached_property
    def articles(self) -> Articles:
        entries = self.entries
        return Articles(
            [each.id for each in entries],
            [each.title for each in entries],
            [each.category for each in entries],
            published=[each.published for each in entries],
        )

    @cached_property
    def vectors(self) -> Floats:
        flat = np.frombuffer(b"".join(each.vector for each in self.entries), "<f2")
        return flat.reshape(len(self.entries), -1).astype(np.float32)


class Library:
    """Numbered files of several kinds, and a log of articles that only grows."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, kind: str, number: int) -> Path:
        return self.folder / f"{kind}-{number}"

    def numbers(self, kind: str) -> list[int]:
        ends = (path.name.removeprefix(f"{kind}-") for path in self.folder.glob(f"{kind}-*"))
        return sorted(int(end) for end in ends if end.isdecimal())

    def newest(self, kind: str) -> int | None:
        return max(self.numbers(kind), default=None)

    def read(self, kind: str, number: int, form: type[M]) -> M:
        return decode((path := self.path(kind, number)).read_bytes(), form, path)

    def write(self, kind: str, number: int, message: Message, keep: int | None = None) -> None:
        """Writes a file. With `keep`, it deletes all but that many other files of the kind."""
        secagg.replace_file(self.path(kind, number), encode(message))
        if keep is not None:
            others = [each for each in self.numbers(kind) if each != number]
            for old in others[::-1][keep:]:
                self.path(kind, old).unlink()

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe(**self.read("settings", 0, Settings).recipe)

    @cached_property
    def log(self) -> list[Entry]:
        pages = (self.read("articles", n, Page) for n in range(len(self.numbers("articles"))))
        return [entry for page in pages for entry in page.entries]

    def extend(self, entries: list[Entry]) -> None:
        """Appends to the log of articles.

        It checks every entry now. A fault that a device met only when its reader clicked that
        article would show the click.
        """
        known = {each.id for each in self.log}
        for entry in entries:
            if entry.vector or entry.id not in known:
                whole = len(entry.vector) == 2 * self.recipe.model.width
                if not (whole and np.isfinite(np.frombuffer(entry.vector, "<f2")).all()):
                    raise RunError("an article lacks a finite vector of the recipe's width")
            known.add(entry.id)
        longer = self.log + entries
        for start, end in pieces(len(self.log), len(longer)):
            self.write("articles", start // PAGE, Page(longer[start // PAGE * PAGE : end]))
        self.log = longer

    def catalogue(self, entries: int | None = None) -> Catalogue:
        newest: dict[str, Entry] = {}
        for each in self.log[:entries]:
            newest[each.id] = each if each.vector else replace(each, vector=newest[each.id].vector)
        return Catalogue(list(newest.values()))


def pieces(start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cuts a range at the same places for every device, so that one cache serves them all."""
    while start < end:
        yield start, (start := min(end, (start // PAGE + 1) * PAGE))

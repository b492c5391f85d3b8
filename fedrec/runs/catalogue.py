"""A run's articles with today's. It needs no torch, so a wrong id is reported at once."""

from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from fedrec.data.dataset import DAY, NO_TIME, Articles, Indices
from fedrec.data.formats.columns import Columns
from fedrec.data.formats.mind import as_articles
from fedrec.data.formats.mind_files import read_news
from fedrec.data.formats.tables import TableReader
from fedrec.errors import DataError, RunError

CATALOGUE = "server/catalogue.json"
_RECENT = 2 * DAY
_FEWEST = 30  # so that a quiet weekend leaves something to rank
_MOST_STRAYS = 5  # articles whose dates may be ahead of all others by mistake


def read_catalogue(folder: Path) -> Articles:
    try:
        return msgspec.json.decode((folder / CATALOGUE).read_bytes(), type=Articles)
    except (OSError, msgspec.DecodeError) as error:
        raise RunError(f"the run in {folder} is damaged: {error}") from None


def read_articles(file: Path, columns: Columns) -> tuple[Articles, dict[str, int]]:
    """A table of articles or MIND's news.tsv, and how many rows were skipped for each reason."""
    if not file.is_file():
        raise DataError(f"{file} is not a file of articles")
    if file.name.lower() == "news.tsv" and not columns:
        return as_articles(read_news(file)), {}
    reader = TableReader(columns)
    return reader.articles([file]), dict(+reader.skipped)


class Catalogue:
    """The run's articles keep their numbers. Today's add to them, and correct what they state."""

    def __init__(self, own: Articles, today: Articles | None = None) -> None:
        self.own = self.articles = own
        self._numbers = numbers = own.numbers()
        self.today = self.changed = np.zeros(0, np.int64)
        if today is None:
            return
        self.today = np.array([numbers.setdefault(name, len(numbers)) for name in today.ids])
        columns, changed = {}, set()
        for name in (field.name for field in fields(Articles)):
            blank = NO_TIME if name == "published" else ""
            columns[name] = column = getattr(own, name) + [blank] * (len(numbers) - len(own))
            for number, value in zip(self.today.tolist(), getattr(today, name), strict=True):
                if value not in (blank, column[number]):
                    column[number] = value
                    if name != "published":
                        changed.add(number)
        self.articles = Articles(**columns)
        self.changed = np.array(sorted(changed), np.int64)

    def take(self, numbers: Indices) -> Articles:
        columns = (getattr(self.articles, field.name) for field in fields(Articles))
        return Articles(*([column[number] for number in numbers] for column in columns))

    @cached_property
    def stories(self) -> Indices:
        """For each article, the first that has its title. One with no title stands alone."""
        first: dict[str | int, int] = {}
        titles = (" ".join(title.casefold().split()) for title in self.articles.titles)
        return np.array([first.setdefault(title or n, n) for n, title in enumerate(titles)])

    def known(self, ids: Sequence[str]) -> tuple[list[str], str]:
        """Returns a history without its unknown ids, and a note on those that names none."""
        _check_list(ids)
        kept = [article for article in ids if article in self._numbers]
        note = (
            f"Skipped {len(ids) - len(kept):,} of the history's {len(ids):,} ids, which are not in "
            f"the run's catalogue; its ids look like {self.articles.ids[0]!r}."
        )
        return kept, note if len(kept) < len(ids) else ""

    def look_up(self, ids: Sequence[str]) -> Indices:
        _check_list(ids)
        if unknown := [article for article in ids if article not in self._numbers]:
            raise DataError(
                f"{len(unknown)} of the ids are not in the run's catalogue, first "
                f"{unknown[0]!r}; its ids look like {self.articles.ids[0]!r}, and new articles "
                "come from --articles"
            )
        return np.array([self._numbers[article] for article in ids], np.int64)

    def recent(self, among: Indices, time: int | None) -> Indices:
        """Picks the articles of the two days up to `time` or the newest, and today's undated."""
        published = np.array(self.articles.published)
        undated = among[published[among] == NO_TIME]
        if len(undated) == len(among):
            return self.today if len(self.today) else among
        now = _present(published[among]) if time is None else time
        out = np.setdiff1d(among if time is None else among[published[among] <= now], undated)
        newest = out[np.argsort(-published[out], kind="stable")]
        count = max(_FEWEST, np.count_nonzero(published[out] > now - _RECENT))
        return np.append(newest[:count], np.intersect1d(undated, self.today))


def _check_list(ids: Sequence[str]) -> None:
    if isinstance(ids, str):
        raise DataError("give a list of article ids, not one string")


def _present(published: Indices) -> int:
    """The newest date, but for those to come and a few that are over a day ahead of the rest.

    The real clock alone cannot tell, since the data may be years old.
    """
    dates = np.sort(published[published != NO_TIME])
    past = dates[dates <= datetime.now(UTC).timestamp() + DAY]  # the data's zone may be ahead
    newest = (past if len(past) else dates)[-_MOST_STRAYS - 1 :]
    gaps = np.flatnonzero(np.diff(newest) > DAY)
    return int(newest[gaps[0] if len(gaps) else -1])

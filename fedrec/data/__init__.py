"""Reads data sets of news clicks. The names of the files in a folder tell its format."""

from pathlib import Path
from typing import get_args

from fedrec.data.clicklog import ClickLog, to_impressions, to_next_clicks
from fedrec.data.dataset import Articles, Dataset, Impressions, Ragged
from fedrec.data.formats.columns import Columns
from fedrec.data.formats.layouts import TABLES, locate
from fedrec.data.formats.mind_writer import write_mind
from fedrec.data.formats.tables import read_tables
from fedrec.data.negatives import Negatives
from fedrec.errors import DataError

__all__ = [
    "Articles",
    "ClickLog",
    "Dataset",
    "Impressions",
    "Negatives",
    "Ragged",
    "read_dataset",
    "write_mind",
]


def read_dataset(
    path: Path | str,
    *,
    columns: Columns | None = None,
    negatives: Negatives = "recent",
    seed: int = 0,
    next_click: bool = False,
) -> Dataset:
    """Reads MIND, Adressa, Globo or a publisher's tables from a folder or an archive.

    `columns` maps names such as `reader` to the headings of your tables. The other options apply to
    logs of clicks, and so not to MIND. `negatives` says where the articles that a click is ranked
    against come from, and `seed` fixes their draw. With `next_click`, each row is one click to
    predict.

    It raises `DataError`, which names the file and the line, for data that it cannot read.
    """
    if negatives not in get_args(Negatives):
        raise DataError(f"negatives must be uniform or recent, not {negatives!r}")
    if seed < 0:
        raise DataError(f"the seed must be 0 or more, not {seed}")
    return view(read_source(path, columns), negatives, seed, next_click)


def read_source(path: Path | str, columns: Columns | None = None) -> Dataset | ClickLog:
    """Reads the files. A log of clicks is not yet split, since that depends on the recipe."""
    layout, source = locate(Path(path))
    if columns and layout is not TABLES:
        raise DataError(f"--columns is for a publisher's tables; {path} holds {layout.description}")
    return read_tables(source, columns) if columns else layout.read(source)


def view(
    source: Dataset | ClickLog,
    negatives: Negatives,
    seed: int,
    next_click: bool,
    hold_out: bool = True,
) -> Dataset:
    """Splits a log into impressions, or into next clicks if it has no titles, as Globo's has not.

    Data that comes in splits, as MIND does, keeps them whatever `hold_out` says.
    """
    if isinstance(source, Dataset):
        return source
    if next_click or not any(source.articles.titles):
        return to_next_clicks(source, hold_out)
    return to_impressions(source, negatives, seed, hold_out)

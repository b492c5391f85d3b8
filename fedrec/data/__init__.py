"""Data sets. What a folder holds names its format."""

from pathlib import Path
from typing import get_args

from fedrec.data.clicklog import ClickLog, to_impressions
from fedrec.data.dataset import Articles, Dataset, Impressions, Ragged
from fedrec.data.layouts import locate
from fedrec.data.mind_writer import write_mind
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


def read_dataset(path: Path | str, *, negatives: Negatives = "uniform", seed: int = 0) -> Dataset:
    """Reads MIND, Adressa or a publisher's tables.

    `negatives` and `seed` apply to logs that hold only clicks. MIND says what else was shown.
    """
    if negatives not in get_args(Negatives):
        raise DataError(f"negatives must be uniform or recent, not {negatives!r}")
    if seed < 0:
        raise DataError(f"the seed must be 0 or more, not {seed}")
    layout, source = locate(Path(path))
    data = layout.read(source)
    return to_impressions(data, negatives, seed) if isinstance(data, ClickLog) else data

"""Data sets. A folder's layout names its format."""

from pathlib import Path

from fedrec.data.dataset import Articles, Dataset, Impressions, Ragged
from fedrec.data.mind import read_mind, write_mind
from fedrec.errors import DataError

__all__ = ["Articles", "Dataset", "Impressions", "Ragged", "read_dataset", "write_mind"]


def read_dataset(folder: Path) -> Dataset:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    return read_mind(folder)

"""Tells a data set's format from the names of its files."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fedrec.data.clicklog import ClickLog
from fedrec.data.dataset import Dataset
from fedrec.data.formats import adressa, files, globo, mind, tables
from fedrec.data.formats.files import File
from fedrec.errors import DataError


class Layout(NamedTuple):
    description: str
    is_in: Callable[[File], object]
    read: Callable[[File], Dataset | ClickLog]


_ADRESSA = Layout("Adressa's day files (20170101)", adressa.has_days, adressa.read_adressa)
TABLES = Layout(
    "tables named articles and clicks (.csv, .jsonl, .parquet)",
    tables.find_tables,
    tables.read_tables,
)
_LAYOUTS = [
    Layout("MIND's train and dev folders or zips", mind.find_splits, mind.read_mind),
    _ADRESSA,
    Layout("Globo's clicks folder (clicks_hour_000.csv)", globo.find_hours, globo.read_globo),
    TABLES,
]


def locate(path: Path) -> tuple[Layout, File]:
    """Looks in `path`, then one level down, where a download or its unpacking often puts things."""
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if _is_tar(path):
        return _ADRESSA, path
    if not path.is_dir() and path.suffix.lower() != ".zip":
        raise DataError(f"{path} is not a folder, a .zip or a .tar.gz; give the data set's folder")
    root = path if path.is_dir() else files.open_zip(path)
    inside = [child for child in files.children(root) if not child.name.startswith((".", "__"))]
    found = (
        _layouts_in([root])
        or _layouts_in([child for child in inside if child.is_dir()])
        or [(_ADRESSA, child) for child in inside if _is_tar(child)]
    )
    if len(found) > 1:
        first, second = (f"{layout.description} in {source}" for layout, source in found[:2])
        raise DataError(f"found both {first} and {second}; give a folder with one data set")
    if found:
        return found[0]
    if any(child.name.lower() == "behaviors.tsv" for child in inside):
        raise DataError(f"{path} is one split of MIND; give the folder that holds train and dev")
    expected = "; ".join(layout.description for layout in _LAYOUTS)
    raise DataError(f"{path} holds none of these: {expected}")


def _layouts_in(folders: list[File]) -> list[tuple[Layout, File]]:
    return [(layout, folder) for folder in folders for layout in _LAYOUTS if layout.is_in(folder)]


def _is_tar(file: File) -> bool:
    return (
        isinstance(file, Path) and file.name.lower().endswith(adressa.ARCHIVES) and file.is_file()
    )

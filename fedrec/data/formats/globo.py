"""Globo's log: a CSV file of clicks for each hour and, in the full download, two article files."""

import os
import re
import zipfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedrec.data.clicklog import ClickLog
from fedrec.data.dataset import NO_TIME, Articles, Floats
from fedrec.data.formats import files
from fedrec.data.formats.files import File, check_limit
from fedrec.data.formats.pickled_array import read_pickled_array
from fedrec.data.formats.table_files import ROUNDED, Table, read_table
from fedrec.data.formats.times import EPOCH_RANGE, parse_times
from fedrec.errors import DataError

_HOUR_FILE = re.compile(r"clicks_hour_([0-9]+)\.csv", re.IGNORECASE)
_WRAPPERS = "clicks", "clicks.zip"  # the folder first, as its zip often stays beside it
_MOST_WRAPPERS = 3
_METADATA = "articles_metadata.csv"
_EMBEDDINGS = "articles_embeddings.pickle"
_CLICK_COLUMNS = {
    name: [name] for name in ("user_id", "session_id", "click_article_id", "click_timestamp")
}
_METADATA_COLUMNS = {name: [name] for name in ("article_id", "category_id", "created_at_ts")}


def find_hours(folder: File, depth: int = _MOST_WRAPPERS) -> list[File]:
    """The folders from `folder` down to the one with the hour files, or none."""
    inside = {child.name.lower(): child for child in files.children(folder)}
    if any(map(_HOUR_FILE.fullmatch, inside)):
        return [folder]
    for wrapper in (inside[name] for name in _WRAPPERS if name in inside and depth):
        if wrapper.is_dir():
            below = find_hours(wrapper, depth - 1)
        else:
            is_zip = wrapper.name.lower().endswith(".zip")
            below = find_hours(files.open_zip(wrapper), depth - 1) if is_zip else []
        if below:
            return [folder, *below]
    return []


def read_globo(folder: File) -> ClickLog:
    """Reads Globo's log. Its times are UTC, and articles and readers are in order of their ids."""
    folders = find_hours(folder)
    hours = _hour_files(folders[-1])
    clicks = _read_clicks(hours)
    beside = {child.name.lower(): child for at in _around(folders) for child in files.children(at)}
    metadata, embeddings = _saved_as(_METADATA, beside), _saved_as(_EMBEDDINGS, beside)
    array = read_pickled_array(embeddings) if embeddings else None

    every = len(clicks)
    if metadata:
        catalogue = _read_metadata(metadata)
        clicks = files.known_clicks(clicks, pl.col("id").is_in(catalogue["id"].implode()), metadata)
    else:
        if embeddings and array is not None:
            clicks = files.known_clicks(clicks, pl.col("id") < len(array), embeddings)
        catalogue = clicks.select(
            pl.col("id").unique().sort(), category=pl.lit(""), published=NO_TIME
        )
        check_limit(folder, len(catalogue), files.MOST_ARTICLES, "articles")

    # By the millisecond, and with every tie broken, so that the order of rows changes nothing.
    clicks = clicks.drop("file", "line").sort("millisecond", "reader", "id", "session")
    ids = catalogue["id"]
    articles = Articles(
        ids=ids.cast(pl.String).to_list(),
        titles=[""] * len(ids),
        categories=catalogue["category"].to_list(),
        published=catalogue["published"].to_list(),
    )
    clicks = clicks.with_columns(
        article=pl.col("id").replace_strict(ids, np.arange(len(ids))),
        time=pl.col("millisecond") // 1000,
        opens=pl.struct("reader", "session").is_first_distinct(),
    )
    return replace(
        ClickLog.of(articles, clicks, "Globo"),
        skipped={"clicks on unknown articles": every - len(clicks)} if every > len(clicks) else {},
        opens_session=clicks["opens"].to_numpy(),
        vectors=None if array is None else _vectors(embeddings, array, ids),
    )


def _saved_as(name: str, beside: dict[str, File]) -> File | None:
    """That file, or its one copy, such as a browser's `articles_metadata (1).csv`."""
    stem, suffix = name.split(".")
    suffixes = (".pickle", ".pkl") if suffix == "pickle" else (f".{suffix}",)
    copies = sorted(each for each in beside if each.startswith(stem) and each.endswith(suffixes))
    if name not in beside and len(copies) > 1:
        raise DataError(f"{beside[copies[0]]} and {copies[1]} could each be {name}; keep one")
    return beside.get(name) or next(map(beside.get, copies), None)


def _around(folders: list[File]) -> list[File]:
    """Returns the folders where the article files may lie, with the nearest last."""
    around = list(folders)
    while (len(around) == 1 or around[0].name.lower() in _WRAPPERS) and (up := _above(around[0])):
        around.insert(0, up)
    return around


def _above(folder: File) -> File | None:
    if isinstance(folder, zipfile.Path) and folder.at:
        return cast(zipfile.Path, folder.parent)
    # Not resolved: files beside a link belong to the folder as it was named.
    parent = Path(os.path.normpath(Path(str(folder)).absolute())).parent
    return parent if os.access(parent, os.R_OK) else None


def _hour_files(folder: File) -> list[File]:
    matches = ((_HOUR_FILE.fullmatch(child.name), child) for child in files.children(folder))
    hours = sorted(((int(match[1]), file) for match, file in matches if match), key=lambda h: h[0])
    for (hour, _), (following, _) in pairwise(hours):
        if following == hour:
            raise DataError(f"{folder} holds hour {hour} twice; keep one")
        if following != hour + 1:
            raise DataError(f"{folder} lacks clicks_hour_{hour + 1:03}.csv")
    return [file for _, file in hours]


def _read_clicks(hours: list[File]) -> pl.DataFrame:
    parts, count = [], 0
    earliest, latest = (1000 * second for second in EPOCH_RANGE)
    for file in hours:
        table = read_table(file, _CLICK_COLUMNS, {}, files.MOST_ROWS, may_be_empty=True)
        table = _with_numbers(table, *_CLICK_COLUMNS)
        table.refuse(
            ~pl.col("click_timestamp").is_between(earliest, latest),
            "the click_timestamp is not in milliseconds since 1970",
        )
        table.refuse(  # 1.50683E+15, written out again in full
            (pl.col("session_id") > 10**15) & (pl.col("session_id") % 10**10 == 0),
            _rounded("session_id"),
        )
        parts.append(
            table.rows.select(
                "line",
                file=pl.lit(str(file), pl.Categorical),
                reader="user_id",
                session="session_id",
                id="click_article_id",
                millisecond="click_timestamp",
            )
        )
        count += len(table.rows)
        check_limit(file, count, files.MOST_ROWS, "clicks, with the hours before it")
    if not count:
        raise DataError(f"{hours[0].parent} has no clicks")
    return pl.concat(parts, rechunk=True)


def _read_metadata(file: File) -> pl.DataFrame:
    table = read_table(file, _METADATA_COLUMNS, {}, files.MOST_ARTICLES)
    table = _with_numbers(table, "article_id", "category_id")
    table.refuse(pl.col("created_at_ts").is_null(), "the created_at_ts is missing")
    table.refuse(pl.col("created_at_ts").str.contains(ROUNDED), _rounded("created_at_ts"))
    rows = table.rows.select(
        "line",
        id="article_id",
        category=pl.col("category_id").cast(pl.String),
        published=parse_times(table.rows["created_at_ts"], table.blame),
    )
    Table(file, rows).refuse(
        ~pl.col("id").is_first_distinct() & pl.struct(pl.exclude("line")).is_first_distinct(),
        "this article already has another category or time",
    )
    return rows.unique("id").sort("id")


def _with_numbers(table: Table, *columns: str) -> Table:
    numbers = table.rows.with_columns(pl.col(columns).cast(pl.Int64, strict=False))
    for name in columns:
        if numbers[name].has_nulls():  # seldom, so that a clean file pays for no pattern
            table.refuse(pl.col(name).is_null(), f"the {name} is missing")
            table.refuse(pl.col(name).str.contains(ROUNDED), _rounded(name))
            whole = table.rows[name].str.replace(r"[.,]0{1,2}$", "").cast(pl.Int64, strict=False)
            numbers = numbers.with_columns(whole)
        if (wrong := (numbers[name] < 0).fill_null(True)).any():
            row = wrong.arg_true()[0]
            text = table.rows[name][row][:40]
            raise table.blame(row, f"the {name} {text!r} is not a whole number of 0 or more")
    return Table(table.file, numbers)


def _rounded(column: str) -> str:
    return f"a spreadsheet rounded the {column}, as in 1.50683E+15; use the file as downloaded"


def _vectors(file: object, array: NDArray[np.number], ids: pl.Series) -> Floats:
    if ids[-1] >= len(array):
        raise DataError(
            f"{file} has {len(array):,} rows, too few for article {ids[-1]} of {_METADATA}"
        )
    with np.errstate(over="ignore"):
        vectors = np.ascontiguousarray(array[ids.to_numpy()], np.float32)
    if len(wrong := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
        raise DataError(f"{file}: the vector of article {ids[int(wrong[0])]} is not finite")
    return vectors

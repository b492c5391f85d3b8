"""A publisher's own data: a table of articles and a table of clicks, each in one file or many."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from fedrec.data.clicklog import ClickLog
from fedrec.data.dataset import DAY, NO_TIME, Articles, Events
from fedrec.data.formats import files, globo
from fedrec.data.formats.columns import (
    Columns,
    check_columns,
    headings,
    overlooked,
    spelled_times,
    were_clicked,
)
from fedrec.data.formats.files import File
from fedrec.data.formats.table_files import Table, read_table
from fedrec.data.formats.times import ZONED, dated, parse_times, spelled_out
from fedrec.data.titles import plain_text
from fedrec.errors import DataError

_NAMED = re.compile(r"(?i)(?<![a-z])(articles|clicks)(?![a-z])")
_FOLDER = re.compile(r"(?i)(articles|clicks)(?:\.\w+)?")
_READABLE = re.compile(r"(?i)\.(?:(?:[ct]sv|jsonl|ndjson)(?:\.gz)?|parquet)$")
_EXTRAS = "category", "subcategory", "abstract", "published"
_NAMELESS = (
    r"(?i)^(?:[(<]?(?:not set|none|null|nil|na|n/a|other|unknown|undefined|anonymous|anon|guest)"
    r"[)>]?|-1?|0{8}-[0-]+)$"
)


def find_tables(folder: File) -> dict[str, list[File]]:
    """Returns each table's files, and none for Globo, whose names hold the same words."""
    found: dict[str, list[File]] = {}
    for child in _visible(folder):
        match = _FOLDER.fullmatch(child.name) if child.is_dir() else _NAMED.search(child.name)
        if match and (parts := [f for f in _files(child) if _READABLE.search(f.name)]):
            found.setdefault(match[1].lower(), []).extend(parts)
    # One folder alone may be the data set itself, under such a name.
    whole = len(found) > 1 or any(c.is_file() and _NAMED.match(c.name) for c in _visible(folder))
    return found if found and whole and not globo.find_hours(folder) else {}


def _visible(folder: File) -> list[File]:
    return [child for child in files.children(folder) if not child.name.startswith(tuple("._~"))]


def _files(path: File) -> list[File]:
    return [file for child in _visible(path) for file in _files(child)] if path.is_dir() else [path]


def read_tables(folder: File, columns: Columns | None = None) -> ClickLog:
    found, reader = find_tables(folder), TableReader(columns or {})
    for name in {"articles", "clicks"} - found.keys():
        raise DataError(f"{folder} has no {name}.csv, {name}.jsonl or {name}.parquet")
    used = {str(file) for parts in found.values() for file in parts}
    unread = [c.name for c in _visible(folder) if c.is_file() and str(c) not in used]
    if unread:
        reader.notes.append(f"Files not read: {', '.join(unread)}.")
    return reader.log(reader.articles(found["articles"]), found["clicks"])


class TableReader:
    """Reads tables of articles and clicks, and counts each row that it leaves out."""

    def __init__(self, columns: Columns) -> None:
        check_columns(columns)
        self.columns = columns
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        self._zones: dict[bool, str] = {}  # the first column whose times have one, and have none
        self._event = ""  # the heading of the events

    def articles(self, parts: list[File]) -> Articles:
        rows = pl.concat(map(self._articles, parts))
        rows = self._keep(rows, pl.col("id").is_not_null(), "articles with no id")
        rows = self._keep(rows, pl.col("title") != "", "articles with no title")
        first = pl.col("title") == pl.col("title").first().over("id")
        rows = self._keep(rows, first, "later titles of an article").unique("id", keep="first")
        if rows.is_empty():
            raise DataError(f"{parts[0]} has no row with an id and a title")
        files.check_limit(parts[0], len(rows), files.MOST_ARTICLES, "articles")
        rows = rows.sort("id")
        return Articles(*(rows[name].to_list() for name in ("id", "title", *_EXTRAS)))

    def log(self, articles: Articles, parts: list[File]) -> ClickLog:
        rows = pl.concat(self._clicks(part, articles, len(parts) > 1) for part in parts)
        files.check_limit(parts[0], len(rows), files.MOST_ROWS, "rows, with the other files")
        if self.columns.keys() & {"click", "shown"} and not self._event:
            raise DataError(
                f"{parts[0]} has no column of events; name it with --columns event=HEADING"
            )
        clicked = were_clicked(rows["event"], self.columns, parts[0], self._event)
        rows = rows.with_columns(clicked=pl.col("unmarked") | clicked)
        rows = self._keep(rows, pl.col("clicked").is_not_null(), "rows of other events")
        rows = rows.with_columns(time=pl.when(pl.col("time") >= DAY).then("time"))  # not 1970-01-01
        for name in "reader", "id", "time":
            reason = f"rows with no {'article' if name == 'id' else name}"
            rows = self._keep(rows, pl.col(name).is_not_null(), reason)
        clicks = rows.filter("clicked")
        known = files.known_clicks(clicks, pl.col("article").is_not_null(), "the articles")
        self.skipped["clicks on unknown articles"] += len(clicks) - len(known)
        clicks = known.select("time", "reader", "article").unique().sort(pl.all())
        self.skipped["repeats of a click in the same second"] += len(known) - len(clicks)
        if clicks.is_empty():
            left = "".join(f"; {count:,} {why}" for why, count in (+self.skipped).items())
            raise DataError(f"{parts[0]} has no clicks{left}")
        if (clicks["time"] % DAY == 0).all():
            self.notes.append("The clicks have dates, and no times of day.")
        log = ClickLog.of(articles, clicks, "tables")
        shown = self._shown(rows.filter(~pl.col("clicked")), log)
        notes = list(dict.fromkeys(self.notes))
        return replace(log, shown=shown, skipped=dict(+self.skipped), notes=notes)

    def _shown(self, rows: pl.DataFrame, log: ClickLog) -> Events | None:
        if rows.is_empty():
            return None
        self.notes.append(f"{len(rows):,} rows say what was shown.")
        rows = self._keep(rows, pl.col("article").is_not_null(), "unknown articles shown")
        number = pl.col("reader").cast(pl.Enum(log.readers), strict=False).to_physical()
        rows = rows.select(number, "article", "time").drop_nulls().unique()
        reader, article, time = rows.sort("time", "reader", "article").cast(pl.Int64).to_numpy().T
        return Events(reader, article, time, np.ones(len(rows), np.bool_))

    def _articles(self, file: File) -> pl.DataFrame:
        wanted = headings(self.columns, "id", "title"), headings(self.columns, *_EXTRAS)
        table = read_table(file, *wanted, files.MOST_ARTICLES)
        self._check(table, "articles", list(wanted[1]), "id")
        times = self._times(table, "published", table.rows["published"])
        blank = times.null_count() - table.rows["published"].null_count()
        self.skipped["publication times that are zero"] += blank
        text = (
            pl.exclude("line", "id", "published").fill_null("").map_elements(plain_text, pl.String)
        )
        rows = table.rows.with_columns(text, published=times.fill_null(NO_TIME))
        return rows.select("id", "title", *_EXTRAS)

    def _clicks(self, file: File, articles: Articles, may_be_empty: bool) -> pl.DataFrame:
        def read(columns: Columns) -> Table:
            required = headings(columns, "reader", "article", "time")
            optional = headings(columns, "date", "event")
            return read_table(file, required, optional, files.MOST_ROWS, may_be_empty=may_be_empty)

        whole = read(self.columns)
        table = whole.without_totals("reader", "article", "time")
        if more := overlooked(table, self.columns):
            table = read({**self.columns, **more}).without_totals("reader", "article", "time")
        self.skipped["rows of totals"] += len(whole.rows) - len(table.rows)
        self._event = table.found.get("event", self._event)
        self._check(table, "clicks", ["date", "event"], "reader", "article")
        return table.rows.select(
            "line",
            file=pl.lit(str(file), pl.Categorical),
            reader=pl.when(~pl.col("reader").str.contains(_NAMELESS)).then("reader"),
            id="article",
            article=pl.col("article").cast(pl.Enum(articles.ids), strict=False).to_physical(),
            time=self._times(table, "time", spelled_times(table)),
            event="event",
            unmarked=pl.col("event").is_null().all(),
        )

    def _check(self, table: Table, kind: str, optional: list[str], *ids: str) -> None:
        for name in optional:
            if self.columns.get(name) and name not in table.found:
                raise DataError(f"{table.file} has no column {self.columns[name]!r} for the {name}")
        if table.unused:
            self.notes.append(f"Columns of the {kind} not used: {', '.join(table.unused)}.")
        for name in ids:
            what, column = f"{'article' if name == 'id' else name} id", pl.col(name).str
            table.refuse(
                table.rounded(name),
                f"the {what} was rounded, as in 1.23E+15, or stored as a float too short for it, "
                "so that ids may have merged; export that column again as text",
            )
            table.refuse(
                column.contains("\n"), f"a quote opens the {what} and runs on into later rows"
            )

    def _times(self, table: Table, name: str, text: pl.Series) -> pl.Series:
        text, zone = dated(text), self.columns.get("zone", "")
        if not zone and (full := spelled_out(text)).str.contains(":").any():
            column = f"{table.found[name]} in {table.file}"
            self._zones.setdefault(full.str.contains(ZONED).any(), column)
        if len(self._zones) > 1:
            raise DataError(
                f"the times of {self._zones[True]} have a zone, and those of {self._zones[False]} "
                "have none, so they may be hours apart; name their zone, as in "
                "--columns zone=Europe/Berlin"
            )
        return parse_times(text, table.blame_time(name), zone=zone)

    def _keep(self, rows: pl.DataFrame, wanted: pl.Expr, reason: str) -> pl.DataFrame:
        kept = rows.filter(wanted)
        self.skipped[reason] += len(rows) - len(kept)
        return kept

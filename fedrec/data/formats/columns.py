"""Which column of a publisher's tables is which, and what its clicks' columns say."""

import re
from collections.abc import Mapping
from contextlib import suppress

import polars as pl

from fedrec.data.dataset import DAY
from fedrec.data.formats.table_files import Headings, Table, plain
from fedrec.data.formats.times import check_zone, dated, parse_times, read_times
from fedrec.errors import DataError

Columns = Mapping[str, str]  # from our name to the publisher's heading; "" ignores the column

_ARTICLE = "article article_id news_id item_id"
_PUBLISHED = [
    f"{stem}_{end}{utc}"
    for stem in ("published", "publish", "publication", "pub", "first_published", "posted", "post")
    for end in ("at", "time", "datetime", "timestamp", "ts", "date", "on")
    for utc in ("", "_utc")
]
_USUAL = {
    "id": f"{_ARTICLE} id",
    "title": "title headline",
    "category": "category section",
    "subcategory": "subcategory subsection",
    "abstract": "abstract summary description",
    "published": "published published_at publish_time publication_time "
    f"{' '.join(_PUBLISHED)} time_published date_published first_published",
    "reader": "reader reader_id user user_id effective_user_id",
    "article": _ARTICLE,
    "time": "time timestamp clicked_at click_time datetime date "
    "date_hour_minute date_hour_and_minute date_hour date_hour_yyyymmddhh",
    "date": "date day event_date click_date",
    "event": "clicked is_click is_clicked click label event_type event_name event action",
}
_CLICK = "click|clicks|clicked|1|true|t|yes|y"
_SHOWN = "impression|impressions|shown|0|false|f|no|n"
# Headings and values that may tell clicks from other events, or may tell something else.
_VAGUE = r"(?:event|action|interaction|activity|behaviou?r|hit|log|record|row)?(?:type|kind|name)?"
_EVENT = r"(?i)^(?:\w+[_ -])?(?:click(?:ed)?|impression|open(?:ed)?|seen|shown|view(?:ed)?)$"
_CLOCK = r"(?i)^[0-9]{1,2}:[0-9:.,]+ *(?:[AP]M)? *(?:Z|UTC|GMT|[+-][0-9:]+)?$"
_WIDEST_ZONE = 14 * 3600


def check_columns(columns: Columns) -> None:
    names = [*_USUAL, "click", "shown", "zone"]
    for name in columns.keys() - names:
        raise DataError(f"--columns has no name {name!r}; choose from {', '.join(names)}")
    if columns.get("zone"):
        check_zone(columns["zone"])


def headings(columns: Columns, *names: str) -> Headings:
    usual = {name: _USUAL[name].split() for name in names}
    if "id" in usual and "article" in columns:  # both tables often have one heading for it
        usual["id"].insert(0, columns["article"])
    given = {name: [columns[name]] if columns[name] else [] for name in names if name in columns}
    return usual | given


def overlooked(clicks: Table, columns: Columns) -> Columns:
    """Finds events and times under other headings, lest every row be a click or at midnight."""
    found: dict[str, str] = {}
    if "event" not in {*columns, *clicks.found}:
        for hints in _marks_clicks, _may_mark_clicks:
            found = found or _only(clicks, "event", [c.name for c in clicks.others if hints(c)])
    if "time" not in columns and not clicks.rows["time"].str.contains(_CLOCK).any():
        days, _ = read_times(text := dated(clicks.rows["time"]), give_up=True)
        if days.count() == text.count() and (days % DAY == 0).all():
            finer = [each.name for each in clicks.others if _refines(each, days)]
            found |= _only(clicks, "time", finer)
    return found


def _only(table: Table, name: str, candidates: list[str]) -> dict[str, str]:
    if len(candidates) > 1:
        raise DataError(
            f"{table.file}: the {name} could be in {' or '.join(candidates)}; "
            f"choose with --columns {name}=HEADING"
        )
    return dict(zip([name], candidates, strict=False))


def _marks_clicks(column: pl.Series) -> bool:
    if column.str.contains("(?i)^(?:click|clicked|impression)$").any():
        return True
    is_flag = column.str.contains(rf"(?i)^(?:{_CLICK}|{_SHOWN})(?:\.0)?$").all()
    return is_flag and "click" in plain(column.name)


def _may_mark_clicks(column: pl.Series) -> bool:
    values = column.drop_nulls().unique()
    if _is_vague(column.name):
        return len(values) <= 20
    return 1 < len(values) <= 20 and values.str.contains(_EVENT).any()


def _is_vague(heading: str) -> bool:
    usual = map(plain, _USUAL["event"].split())
    return plain(heading) not in {"", "name", *usual} and bool(re.fullmatch(_VAGUE, plain(heading)))


def _refines(column: pl.Series, days: pl.Series) -> bool:
    if column.str.contains(_CLOCK).all() or plain(column.name) == "hour":
        return True
    with suppress(DataError):
        times = parse_times(column, lambda *_: DataError())
        near = (times - days.head(len(times))).is_between(-_WIDEST_ZONE, DAY + _WIDEST_ZONE)
        return near.all() and (times % DAY != 0).any()
    return False


def spelled_times(clicks: Table) -> pl.Series:
    """Returns the column of times, with the date put first where it holds only a time of day."""
    time = clicks.rows["time"]
    if plain(clicks.found["time"]) == "hour":
        time = time.str.replace("^([0-9]{1,2})$", "$1:00")
    if not time.str.contains(_CLOCK).any():
        return time
    if "date" not in clicks.found:
        raise DataError(
            f"{clicks.file}: the column {clicks.found['time']} has times of day and no dates; "
            "name their column with --columns date=HEADING"
        )
    return clicks.rows["date"].str.replace("[ T]00:00:00[.0]*$", "") + " " + time


def were_clicked(events: pl.Series, columns: Columns, file: object, heading: str) -> pl.Series:
    """True for a click, false for what was only shown, and null for any other row."""
    events = events.str.to_lowercase().str.strip_suffix(".0")
    click, shown = (
        re.split(r"\s*\|\s*", columns.get(name, usual).lower())
        for name, usual in (("click", _CLICK), ("shown", _SHOWN))
    )
    values = set(events.drop_nulls().unique())
    if "click" in values and "shown" not in columns:
        shown.append("view")  # with no clicks beside it, a view may be the reading itself
    unknown = sorted(values - {*click, *shown})
    if _is_vague(heading) and not values & {"click", "clicked", "impression"}:
        unknown = sorted(values)  # a type of 0 or 1 need not say whether there was a click
    if "click" not in columns:
        if not values or (len(values) == 1 and unknown):  # an export of one kind of event
            return pl.repeat(True, len(events), eager=True)
        if unknown:
            raise DataError(
                f"{file}: are rows whose {heading} is "
                f"{', '.join(unknown[:5])[:200]} clicks? Name the values with --columns "
                "'click=A|B,shown=C', or take every row as a click with --columns event="
            )
    meanings = dict.fromkeys(shown, False) | dict.fromkeys(click, True)
    return events.replace_strict(meanings, default=None, return_dtype=pl.Boolean)

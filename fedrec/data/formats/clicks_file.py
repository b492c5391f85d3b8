"""Reads a device's `clicks.json`.

A device that failed on a click would tell the server of it. So this reader leaves out what it
cannot use, and reports that only on the device.
"""

import json
import logging
import math
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import polars as pl

import secagg
from fedrec.data.dataset import Articles
from fedrec.data.device_clicks import Clicks, Event, Impression, Time, as_ids, as_text
from fedrec.data.formats.times import dated, read_times

FORMAT = 1
PROBLEMS = "clicks-problems.txt"

_LOG = logging.getLogger(__name__)

Row = TypeVar("Row", Impression, Event)


class _Rows(msgspec.Struct):
    format: int = FORMAT
    impressions: list[Any] = []
    events: list[Any] = []


def read_clicks(path: Path, articles: Articles) -> Clicks:
    """Returns what is usable, and keeps a list of the problems beside the file while it has any."""
    clicks, problems = check_clicks(path, articles)
    for problem in problems:
        _LOG.warning("%s: %s", path, problem)
    with suppress(OSError, secagg.SecAggError):  # the log has them too
        if problems:
            text = "".join(f"{problem}\n" for problem in problems)
            secagg.replace_file(path.with_name(PROBLEMS), text.encode(), private=True)
        else:
            path.with_name(PROBLEMS).unlink(missing_ok=True)
    return clicks


def check_clicks(path: Path, articles: Articles) -> tuple[Clicks, list[str]]:
    """Returns what is usable, and the problems, which name no article and no time."""
    try:
        content = json.loads(path.read_bytes())  # msgspec would refuse it all for one NaN
        rows = msgspec.convert(content, _Rows)
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        return Clicks([]), [f"nothing is read: {getattr(error, 'strerror', error)}"]
    if rows.format != FORMAT:
        return Clicks([]), [f"nothing is read: the format is {rows.format}, not {FORMAT}"]
    problems = _unknown([content], _Rows, "the file")
    impressions = _sound(rows.impressions, Impression, problems)
    events = _sound(rows.events, Event, problems)
    every: list[Impression | Event] = [*impressions, *events]
    _read_times(every, problems)
    ids = [i for row in impressions for i in row.history + as_ids(row.clicked) + as_ids(row.shown)]
    known = set(articles.ids)
    counts = {
        "ids are not in the catalogue": sum(
            each not in known for each in ids + [event.article for event in events]
        ),
        "impressions have neither clicked nor shown": sum(
            not row.clicked and not row.shown for row in impressions
        ),
        "rows have no usable time, and go unreported": sum(row.time is None for row in every),
    }
    problems += [f"{count} {problem}" for problem, count in counts.items() if count]
    return Clicks(impressions, events), problems


def _unknown(rows: list[Any], kind: type[msgspec.Struct], where: str) -> list[str]:
    known = kind.__struct_fields__
    names = sorted({name for row in rows if isinstance(row, dict) for name in row} - set(known))
    found = ", ".join(map(repr, names))[:200]
    problem = f"unknown fields of {where} are ignored: {found} (known: {', '.join(known)})"
    return [problem] if names else []


def _sound(rows: list[Any], kind: type[Row], problems: list[str]) -> list[Row]:
    problems += _unknown(rows, kind, f"{kind.__name__.lower()}s")
    kept, faults = [], []
    for number, row in enumerate(rows, 1):
        try:
            kept.append(msgspec.convert(row, kind, strict=False))
        except (msgspec.ValidationError, UnicodeError) as error:
            faults.append(f"number {number}: {error}")
    if faults:
        problems.append(f"{len(faults)} {kind.__name__.lower()}s are left out, first {faults[0]}")
    return kept


def _time_text(time: Time) -> str | None:
    """Spells a time as a table would, since Python knows more forms of ISO 8601 than tables use."""
    text = as_text(int(time) if isinstance(time, float) and math.isfinite(time) else time).strip()
    if not text.replace(".", "").isdigit():
        with suppress(ValueError):
            return datetime.fromisoformat(text).isoformat()
    return text if text and time is not None else None


def _read_times(rows: list[Impression | Event], problems: list[str]) -> None:
    """Turns each row's time into seconds, or into None."""
    text = pl.Series([_time_text(row.time) for row in rows], dtype=pl.String)
    seconds, faults = read_times(dated(text))
    for cause, wrong in faults.items():
        if wrong.any():
            problems.append(f"{wrong.sum()} rows have a time that {cause}")
    for row, time in zip(rows, seconds, strict=True):
        row.time = None if time is None or time < 0 else time

"""A column of times, however it was spelled, as seconds since 1970."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import polars as pl

from fedrec.data.dataset import DAY
from fedrec.errors import DataError

Blame = Callable[[int, str], DataError]  # makes the error for a row's position and a cause

_EPOCH = datetime(1970, 1, 1)
EPOCH_RANGE = 631_152_000, 4_102_444_800  # 1990 to 2100, so that the size tells the unit
_STAMP = (
    r"(?i)^(?<date>[^:]+?)(?:(?:T|,? +)(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9])(?:[.,][0-9]+)?)?\s*(?<half>[AP]M)?"
    r" *(?<zone>Z|UTC|GMT|(?<sign>[+-])(?<hours>[01][0-9]):?(?<minutes>[0-5][0-9])?)?)?$"
)
ZONED = r"(?i):.*(?:Z|UTC|GMT|[+-][0-9:]+)$"
_ZERO = r"^(?:0000-00-00|0001-01-01|0$|-1$)"
_COMPACT = (  # 2024013118, which would also pass for seconds since 1970
    r"^((?:199|20[0-9])[0-9](?:0[1-9]|1[0-2])[0-3][0-9])[T ]?([01][0-9]|2[0-3])"
    r"([0-5][0-9])?([0-5][0-9])?(Z?)$"
)
_LIKE_COMPACT = r"^((?:199|20[0-9])[0-9]{5})([0-9]{2})$"
_PLAIN = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%a %d %b %Y"]


def dated(text: pl.Series) -> pl.Series:
    """Replaces with null what databases write where they have no date, such as 0000-00-00."""
    return text.set(text.str.contains(_ZERO).fill_null(False), None)


def spelled_out(text: pl.Series) -> pl.Series:
    """Rewrites 2024013118 as 20240131 18:00:00, unless most such numbers can only be seconds."""
    compact, alike = text.str.contains(_COMPACT), text.str.contains(_LIKE_COMPACT)
    if not compact.any() or 2 * (compact & alike).sum() < alike.sum():
        return text
    text = text.str.replace(_COMPACT, "$1 $2:$3:$4$5").str.replace("::", ":00:")
    # One with an hour of 25 gets a space too, so that it fails and does not pass for seconds.
    return text.str.replace(":(Z?)$", ":00$1").str.replace(_LIKE_COMPACT, "$1 $2")


def check_zone(zone: str) -> None:
    try:
        pl.Series([_EPOCH]).dt.replace_time_zone(zone)
    except pl.exceptions.ComputeError:
        raise DataError(f"{zone!r} is no time zone; give one like Europe/Berlin or UTC") from None


def parse_times(
    text: pl.Series, blame: Blame, *, american: bool = False, zone: str = ""
) -> pl.Series:
    """Nulls stay null. Times with a zone become UTC, and so do the others if `zone` names theirs.

    The whole column settles whether 1/2/2024 starts with the day. With `american`, AM or PM
    settles it too.
    """
    seconds, faults = read_times(text, american=american, zone=zone, give_up=True)
    for cause, wrong in faults.items():
        if wrong.any():
            row = wrong.arg_true()[0]
            raise blame(row, f"time {text[row][:40]!r} {cause}")
    return seconds


def read_times(
    text: pl.Series, *, american: bool = False, zone: str = "", give_up: bool = False
) -> tuple[pl.Series, dict[str, pl.Series]]:
    """The seconds, null where they are not known, and for each fault the rows that have it.

    With `give_up`, dates after the first unreadable one are not tried.
    """
    text = spelled_out(text)
    seconds = _from_numbers(text)
    spelled = text.set(seconds.is_not_null(), None)
    if spelled.null_count() == len(text):
        return seconds, {}
    parts = spelled.str.extract_groups(_STAMP).struct.unnest()
    zoned, clocked = parts["zone"].is_not_null(), parts["hour"].is_not_null()

    month_first, day_first = _midnights(parts["date"], give_up)
    settled = american and parts["half"].is_not_null().any()
    both_fit = month_first.null_count() == day_first.null_count()
    unsure = (month_first != day_first).fill_null(False) & (both_fit and not settled)
    midnight = min(month_first, day_first, key=pl.Series.null_count)
    stated = midnight + parts.select(_clock()).to_series()
    unread = stated.is_null() & spelled.is_not_null()
    utc = stated
    if zone:
        local = pl.from_epoch(stated).dt.replace_time_zone(
            zone, ambiguous="earliest", non_existent="null"
        )
        utc = stated.zip_with(zoned, local.dt.epoch("s"))
    return seconds.fill_null(utc).set(unsure, None), {
        "has no zone, while others have one": clocked & ~zoned & (zoned.any() and not zone),
        "is not like 2024-01-31 18:42:51, nor seconds since 1970, "
        "nor a date in the order of any other rows": unread,
        "may start with the day or with the month; write times like 2024-01-31 18:42:51": unsure,
        f"never was in {zone}, whose clocks skipped it": utc.is_null() & stated.is_not_null(),
    }


def _from_numbers(text: pl.Series) -> pl.Series:
    # No exponents: a spreadsheet's 1.7E+12 has lost its digits.
    number = pl.lit(text.str.replace(r"\.[0-9]*$", "").cast(pl.Int64, strict=False))
    units = (number // 1000**power for power in range(4))
    return pl.select(
        pl.coalesce(pl.when(value.is_between(*EPOCH_RANGE)).then(value) for value in units)
    ).to_series()


def _midnights(dates: pl.Series, give_up: bool) -> list[pl.Series]:
    """Returns each date's midnight twice: read with the month first, and with the day first."""
    readings = {}
    for date in dates.drop_nulls().unique(maintain_order=True):
        readings[date] = _midnight(date, "%m %d"), _midnight(date, "%d %m")
        if give_up and readings[date] == (None, None):
            break  # a column of other things has millions of values, each slow to rule out
    return [
        dates.replace_strict(
            list(readings),
            [pair[side] for pair in readings.values()],
            default=None,
            return_dtype=pl.Int64,
        )
        for side in (0, 1)
    ]


def _midnight(date: str, order: str) -> int | None:
    if re.fullmatch(r"\d+\.\d+\.\d\d(\d\d)?", date):
        order = "%d %m"  # no country puts the month first between dots
    formats = [*_PLAIN, f"{order} %Y"]
    if "-" not in date:  # 24-01-05 may start with the year
        formats.append(f"{order} %y")
    if len(date) == 8:
        formats.append("%Y%m%d")
    for spelling in formats:
        with suppress(ValueError):
            day = datetime.strptime(" ".join(re.findall(r"\w+", date)), spelling)
            return (day - _EPOCH).days * DAY
    return None


def _clock() -> pl.Expr:
    hour, minute, second, hours, minutes = (
        pl.col(name).cast(pl.Int64).fill_null(0)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    half = pl.col("half").str.to_uppercase()
    hour = (
        pl.when(half.is_null())
        .then(hour)
        .when(hour <= 12)
        .then(hour % 12 + 12 * (half == "PM").cast(pl.Int64))
    )
    offset = (60 * hours + minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return 3600 * hour + 60 * (minute - offset) + second

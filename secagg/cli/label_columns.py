"""Which columns of a table label its rows, when the party has not said."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from secagg.cli.sheets import Sheet
from secagg.errors import UsageError

_CALENDAR = (
    "year|yr|quarter|month|week|wk|jahr|quartal|monat|woche|kw|ann[eé]e|mois|semaine|a[nñ]o|anno"
    "|mes|semana|settimana|jaar"
)
_CODES = r"id|code|zip|zipcode|postcode|plz|fips|geoid|\w*schl(ü|ue)ssel|age group"
_KEYS = "day|date|hour|period|age|sex|gender|epiweek|yearweek|lat|latitude|lon|lng|longitude"
# Only on their own: "second wave" and "in ward" head amounts.
_NOUNS = "wave|round|cohort|site|ward|district|county|tract|state|region|long"
_NUMBERED = "( (no|nr|num|number))?"
_SURE_HEADING = re.compile(
    rf"((iso|epi|mmwr|calendar|fiscal|report|reporting) ?|melde|kalender)?({_CALENDAR}){_NUMBERED}"
    rf"|(\w+ )?({_CODES})"
)
_LIKELY_HEADING = re.compile(
    rf"((.* )?({_CALENDAR}|{_CODES}|{_KEYS})|{_NOUNS})( group)?{_NUMBERED}"
)
_RATE_HEADING = re.compile(r"\b(per|by|this|last|previous|to|mean|median|average|total)\b")
# "12%", "$5", "<5" and "3 kg" are amounts that were meant to be added.
_AMOUNT = r"^[-+(<>~\p{Sc}\s]*(\p{Lu}{3} )?\d[\d.,'\s]*[-\p{Sc}\p{L}%)*]*$"
_YEAR = r"^(19|20)\d\d$"
_FEWEST_YEARS, _FEWEST_CODES = 3, 5
_SHORTEST_CODE = 4


def find_labels(sheet: Sheet, is_number: NDArray[np.bool_], used: Sequence[int]) -> list[int]:
    """Return the first column, and the columns of text, years or the like that follow it."""
    labels, unsure = [used[0]], []
    for place in used[1:]:
        if _is_text(sheet, is_number, place) or (
            _SURE_HEADING.fullmatch(_words(sheet, place)) and _is_headed_like_a_label(sheet, place)
        ):
            labels.append(place)
        elif _is_headed_like_a_label(sheet, place):
            unsure.append(place)
        else:
            break
    # A number that tells rows apart is a label. One that does not may be an amount.
    if unsure and pl.DataFrame({str(i): sheet.column(i) for i in labels}).is_duplicated().any():
        return sorted(labels + unsure)
    return labels


def require_amounts(sheet: Sheet, places: Sequence[int]) -> None:
    """Refuse to add up what may be years, weeks or codes."""
    years = sheet.grid(sheet.cells.str.contains(_YEAR)).all(axis=0)
    codes = sheet.grid(sheet.cells.str.contains(r"^0\d+$")).any(axis=0)
    doubtful = set(np.flatnonzero(codes | (years & (len(sheet.lines) >= _FEWEST_YEARS))).tolist())
    # Labels come before numbers, and a table's only column of numbers is no label.
    if len(places) > 1 and _is_patterned(sheet.column(places[0])):
        doubtful.add(places[0])
    for place in places:
        if place in doubtful or _is_headed_like_a_label(sheet, place):
            raise UsageError(
                f"{sheet.name(place)} may hold labels, such as years or codes, or numbers to add: "
                "name each column of labels with --column, and all others are added"
            )


def counts_rows(sheet: Sheet, is_number: NDArray[np.bool_], used: Sequence[int]) -> bool:
    """Say whether the first column is the index that pandas or R writes before the real labels."""
    if sheet.head.cells[used[0]] or not _is_text(sheet, is_number, used[1]):
        return False
    index = sheet.column(used[0]).cast(pl.Int64, strict=False)
    return index[0] in (0, 1) and bool((np.diff(index.to_numpy()) == 1).all())


def _is_patterned(cells: pl.Series) -> bool:
    """Amounts seldom stay the same, count the rows, or rise while they keep one length."""
    numbers = cells.cast(pl.Int64, strict=False)
    if len(numbers) < _FEWEST_CODES or numbers.has_nulls() or (numbers == 0).all():
        return False
    rises, lengths = np.diff(numbers.to_numpy()), cells.str.len_bytes().unique()
    if (rises == 0).all() or (rises == 1).all():
        return True
    return bool((rises >= 0).all() and len(lengths) == 1 and lengths[0] >= _SHORTEST_CODE)


def _is_text(sheet: Sheet, is_number: NDArray[np.bool_], place: int) -> bool:
    if is_number[:, place].any():
        return False
    cells = sheet.column(place)
    return (cells.str.contains(r"\w") & ~cells.str.contains(_AMOUNT)).any()


def _is_headed_like_a_label(sheet: Sheet, place: int) -> bool:
    words = _words(sheet, place)
    likely = _SURE_HEADING.fullmatch(words) or _LIKELY_HEADING.fullmatch(words)
    return bool(likely) and not _RATE_HEADING.search(words) and _is_filled(sheet, place)


def _is_filled(sheet: Sheet, place: int) -> bool:
    """The server's table may be blank where the parties' have numbers."""
    return (sheet.column(place) != "").any()


def _words(sheet: Sheet, place: int) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", sheet.head.cells[place])
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()

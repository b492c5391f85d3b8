"""Lists of ids as text. An id is private, so an error gives its line and never quotes it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Set
from typing import Any

from secagg.cli import sheets
from secagg.errors import CorruptRound, UsageError

MAX_LIST_BYTES = 2**30

# A spreadsheet pads a single column with separators, and may quote it.
_PADDING = " \t\xa0,;\ufeff\u200b\x1a"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NEEDS_QUOTES = re.compile(r'[\s,;"]')
_HEADING = re.compile(r"(?i:(\w*_)?(ids?|identifiers?))|[a-z]+I[Dd]s?")
_NOUN = re.compile(
    r"(?i:(\w*_)?(account|client|code|customer|e-?mail|item|key|member|name|number|patient|phone"
    r"|product|region|sku|user|username)s?)"
)
_WRAPPING = re.compile(r"sep=\|?|```\w*")  # Excel's hint, and a code fence
_ROUNDED = re.compile(r"-?\d([.,]\d+[Ee]\+?|[Ee]\+)\d+")
_IP_ADDRESS = r"\.".join([r"(25[0-5]|2[0-4]\d|1?\d?\d)"] * 4)
# A whole number with decimals, or with thousands marks.
_FORMATTED = re.compile(rf"-?\d+[.,]0+|(?!{_IP_ADDRESS}$)[1-9]\d{{0,2}}([.,' ]\d{{3}})+")
_CODE = re.compile(r"\d+\.\d*[1-9]\d*")
_PLACEHOLDER = re.compile(r"[-?.\u2013\u2014]+|#[A-Z/0]+[!?]|\\N|<NA>|(?i:#?n/a|null)|nan|NaN|None")
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?")
_NUMBER = re.compile(r"([0-9]{1,18})(\.0{1,2})?")
_LETTER = re.compile(r"[^\W\dE]")
_DIGIT_OR_AT = re.compile(r"[\d@]")
# What all ids of a list may be, and its heading not: numbered, or without letters, or without
# small letters, or as long as a hash.
_ID_FORMS = _DIGIT_OR_AT, *map(re.compile, [r"^[\W\d]+$", r"^[\W\d_A-Z]+$", r"^.{32}"])
_FEWEST_ALIKE = 3
_AS_THEY_ARE = "or if the ids are meant so, list them one on a line in double quotes"


class IdList:
    """The ids of a plain list, or of the column of a table that has the heading `column`."""

    def __init__(self, text: str, column: str | None = None) -> None:
        self._text = text
        self._sheet = sheet = sheets.read_sheet(text, column) if column else None
        self._column = column or ""
        self.source = "one on each line"
        if sheet:
            self._place = sheet.place_of(self._column)
            self.source = (
                f"from {sheet.name(self._place)}, number {self._place + 1} of the headings on "
                f"line {sheet.head.line}"
            )

    def texts(self, max_length: int) -> set[str]:
        ids, formatted, has_codes = set(), 0, False
        for line, item, quoted in self._items():
            if len(item.encode()) > max_length:
                raise UsageError(f"the id on line {line} is longer than --max-length, {max_length}")
            if not _FORMATTED.fullmatch(item):
                has_codes = has_codes or bool(_CODE.fullmatch(item))
            elif not quoted:
                formatted = formatted or line
            ids.add(item)
        # Beside 250.1, the id 250.0 is a code.
        if formatted and not has_codes:
            raise UsageError(
                f"the id on line {formatted} looks like a whole number saved with decimals or "
                "thousands marks, and would not match the same id without them: export the ids "
                f"as text, {_AS_THEY_ARE}"
            )
        return ids

    def numbers(self, universe: int) -> set[int]:
        ids = set()
        for line, item, _ in self._items():
            if not (found := _NUMBER.fullmatch(item)) or int(found[1]) >= universe:
                raise UsageError(f"line {line} is not a whole number from 0 to {universe - 1}")
            ids.add(int(found[1]))
        return ids

    def earlier_readings(self, ids: Set[str]) -> Iterator[Set[str]]:
        """Yield what earlier releases may have sent for these ids, as their records hold that."""
        yield {f"{item}.0" if item.isdigit() else item for item in ids}
        if sheet := self._sheet:
            # They took a title that matched for the headings, and the rows under it for ids.
            rows = [*sheet.titles, sheet.head]
            top = next(i for i, row in enumerate(rows) if sheets.places_of(row, self._column))
            above = (cell for row in rows[top + 1 :] for cell in row.cells[self._place :][:1])
            yield ids | {unicodedata.normalize("NFC", cell) for cell in above if cell}

    def _items(self) -> Iterator[tuple[int, str, bool]]:
        items = _cells(self._sheet, self._place) if self._sheet else _lines(self._text)
        for line, item, quoted in items:
            if not item.isprintable():
                raise UsageError(f"line {line} has an invisible character in it")
            if not quoted and _ROUNDED.fullmatch(item):
                raise UsageError(
                    f"the id on line {line} looks like a long number that a spreadsheet has "
                    f"rounded: export the ids again as text, {_AS_THEY_ARE}"
                )
            if not quoted and _PLACEHOLDER.fullmatch(item):
                raise UsageError(
                    f"line {line} has a placeholder for a missing id: delete it, {_AS_THEY_ARE}"
                )
            if item:
                yield line, unicodedata.normalize("NFC", item), quoted


def ids_text(ids: Set[Any]) -> str:
    if not all(type(item) is int for item in ids) and not all(map(_is_id, ids)):
        raise CorruptRound("a client sent an item that no list of ids can hold")
    items = list(map(str, sorted(ids)))
    lines = [_quoted(item) if _is_doubtful(item) else item for item in items]
    if items and _is_heading(items[0], items[1:]):
        lines[0] = _quoted(items[0])
    return "".join(f"{line}\n" for line in lines)


def _is_id(item: object) -> bool:
    return isinstance(item, str) and item.isprintable() and item.strip() == item != ""


def _is_doubtful(item: str) -> bool:
    forms = _HEADING, _WRAPPING, _ROUNDED, _FORMATTED, _PLACEHOLDER
    return bool(_NEEDS_QUOTES.search(item)) or any(form.fullmatch(item) for form in forms)


def _quoted(item: str) -> str:
    return '"' + item.replace('"', '""') + '"'


def _is_heading(first: str, others: Iterable[str]) -> bool:
    """A heading is a usual word for ids, or the only line of its kind."""
    if _HEADING.fullmatch(first) or _NOUN.fullmatch(first):
        return True
    forms, count = [form for form in _ID_FORMS if not form.search(first)], 0
    for item in others:
        if not (forms := [form for form in forms if form.search(item)]):
            return False
        count += 1
    return count >= (1 if _DIGIT_OR_AT in forms else _FEWEST_ALIKE)


def _cells(sheet: sheets.Sheet, place: int) -> Iterator[tuple[int, str, bool]]:
    head = sheet.head.cells
    last = sheet.cells.tail(len(head)).to_list()
    # A row of totals has the word at its start, and only numbers after it.
    first, *rest = [cell for cell in last if cell] or [""]
    if last and last[place] and _TOTAL.fullmatch(first) and not any(map(_LETTER.search, rest)):
        raise UsageError(f"line {sheet.lines[-1]} looks like a row of totals: delete it")
    for row, (line, cell) in enumerate(zip(sheet.lines.tolist(), sheet.column(place), strict=True)):
        if cell == head[place] and sheet.cells.slice(row * len(head), len(head)).to_list() == head:
            raise UsageError(f"line {line} repeats the headings: delete it")
        if cell == '"':
            raise UsageError(f"line {line} has a ditto mark for an id: write the id out")
        yield line, cell, False  # many programs quote every cell, so quotes say nothing here


def _lines(text: str) -> Iterator[tuple[int, str, bool]]:
    items = _filled_lines(text)
    line, first, quoted = next(items, (0, "", True))
    if not quoted and _is_heading(first, (item for _, item, _ in items)):
        raise UsageError(
            f"line {line} looks like a heading: delete it, name it with --column, or if it is an "
            "id, put it in double quotes"
        )
    return _filled_lines(text)


def _filled_lines(text: str) -> Iterator[tuple[int, str, bool]]:
    for line, raw in enumerate(text.split("\n"), start=1):
        item = raw.strip(_PADDING)
        if _WRAPPING.fullmatch(item):
            continue
        if quoted := _QUOTED.fullmatch(item):
            item = quoted[1].replace('""', '"').strip()
        elif _NEEDS_QUOTES.search(item):
            raise UsageError(
                f"line {line} has a space, a separator or a quote in it: delete titles and other "
                "columns, name a table's column with --column, or put the id in double quotes"
            )
        if item:
            yield line, item, bool(quoted)

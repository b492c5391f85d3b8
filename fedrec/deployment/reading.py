"""What a reader was shown and clicked, and what its device has learned. None of it leaves."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

import secagg
from fedrec.data.dataset import Articles, Events, Impressions
from fedrec.data.node_clicks import TIME_LIMIT, Clicks, Impression
from fedrec.errors import DataError
from fedrec.federation.holdings import DeviceState
from fedrec.federation.periods import Period
from fedrec.federation.spending import OWN
from fedrec.runs.storage import Versioned, read_json

_LOG = logging.getLogger(__name__)
_RECORDED, _BROUGHT, _PERSONAL = "reading.jsonl", "clicks.json", "personal.json"


class _Line(msgspec.Struct):
    time: Annotated[int, msgspec.Meta(ge=0, lt=TIME_LIMIT)]
    clicked: list[str | int]
    shown: list[str | int]
    format: Literal[1] = 1


class Personal(Versioned):
    values: list[float]
    period: int = 0  # of the reading that it was learned from


@dataclass(frozen=True, repr=False)
class PeriodHoldings:
    clicks: Impressions
    events: Events
    state: DeviceState


class Reading:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def record(self, time: float, clicked: object, shown: object) -> None:
        try:
            given = {"time": time // 1, "clicked": clicked, "shown": shown}
            line = msgspec.json.encode(msgspec.convert(given, _Line, strict=False))
        except msgspec.ValidationError as error:
            raise DataError(
                f"give lists of article ids, and a time in seconds since 1970: {error}"
            ) from None
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        with open(os.open(self._folder / _RECORDED, flags, 0o600), "ab") as file:
            file.write(b"\n" + line)  # so that a line which a crash cut short spoils no other

    def history(self, articles: Articles) -> list[str]:
        """Every article that was ever clicked, once, with the latest last."""
        brought = self._brought(articles)
        rows = brought.impressions + self._recorded()
        clicks = [(0, each) for row in rows for each in row.history]
        clicks += [(int(row.time or 0), each) for row in rows for each in row.clicked]  # type: ignore[union-attr]
        clicks += [(int(each.time or 0), each.article) for each in brought.events if not each.view]
        clicks.sort(key=lambda click: click[0])
        return list(dict.fromkeys(str(each) for _, each in reversed(clicks)))[::-1]

    def holdings(
        self, period: Period, articles: Articles, secret: bytes, personal_width: int | None
    ) -> PeriodHoldings:
        """Only what was read and learned in this period. A report has no `personal_width`."""
        cut = Clicks.between if personal_width is None else Clicks.of_period
        brought = cut(self._brought(articles), period.start, period.end)
        recorded = cut(Clicks(self._recorded()), max(0, period.start), period.end)
        own = Clicks(brought.impressions + recorded.impressions, brought.events)
        trained_on = Clicks([]) if personal_width is None else own
        state = DeviceState(np.zeros(personal_width or 0, np.float32))
        learned = self.personal()
        if learned.period == period.number and len(learned.values) == personal_width:
            state.personal[:] = learned.values
        clicks = trained_on.for_training(articles, OWN, False, secret)
        return PeriodHoldings(clicks, own.for_reports(articles, OWN, views=False), state)

    def personal(self) -> Personal:
        path = self._folder / _PERSONAL
        return read_json(path, Personal) if path.exists() else Personal([])

    def keep(self, state: DeviceState, period: Period) -> None:
        learned = msgspec.json.encode(Personal(state.personal.tolist(), period.number))
        secagg.replace_file(self._folder / _PERSONAL, learned, private=True)

    def _brought(self, articles: Articles) -> Clicks:
        path = self._folder / _BROUGHT
        return Clicks.read(path, articles, timed=True) if path.exists() else Clicks([])

    def _recorded(self) -> list[Impression]:
        path, rows = self._folder / _RECORDED, []
        lines = list(filter(None, path.read_bytes().split(b"\n"))) if path.exists() else []
        for text in lines:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                line = msgspec.json.decode(text, type=_Line)
                rows.append(Impression([], line.clicked, line.shown, line.time))
        if len(rows) < len(lines):
            _LOG.warning("%s: %d damaged lines are left out", path, len(lines) - len(rows))
        return rows

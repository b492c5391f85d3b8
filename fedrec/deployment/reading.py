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
from fedrec.data.device_clicks import TIME_LIMIT, Clicks, Impression
from fedrec.data.formats.clicks_file import read_clicks
from fedrec.errors import DataError
from fedrec.federation.holdings import DeviceState
from fedrec.federation.periods import Period
from fedrec.federation.terms import FederationTerms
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
        except (msgspec.ValidationError, TypeError) as error:
            raise DataError(
                f"give lists of article ids, and a time in seconds since 1970: {error}"
            ) from None
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        with open(os.open(self._folder / _RECORDED, flags, 0o600), "ab") as file:
            file.write(b"\n" + line)  # so that a line which a crash cut short spoils no other

    def history(self, articles: Articles) -> list[str]:
        """Returns every article that the reader ever clicked, once, with the latest last."""
        return _joined(self._brought(articles), self._recorded()).ever_read()

    def holdings(self, period: Period, terms: FederationTerms, secret: bytes) -> PeriodHoldings:
        """Returns what was read and learned in this period. A report needs no rows to train on."""
        articles, longest = terms.reports.articles, terms.recipe.model.history
        brought, recorded = self._brought(articles), self._recorded()
        events = _joined(brought, recorded).between(period.start, period.end).for_reports(articles)
        trained_on, state = Clicks([]), DeviceState(np.zeros(0, np.float32))
        if terms.user:
            trained_on = _joined(
                brought.of_period(period.start, period.end, longest),
                recorded.of_period(max(0, period.start), period.end, longest),
            )
            state.personal, learned = (
                np.zeros(terms.user.personal_width, np.float32),
                self.personal(),
            )
            if learned.period == period.number and len(learned.values) == len(state.personal):
                state.personal[:] = learned.values
        return PeriodHoldings(trained_on.for_training(articles, secret), events, state)

    def personal(self) -> Personal:
        path = self._folder / _PERSONAL
        return read_json(path, Personal) if path.exists() else Personal([])

    def keep(self, state: DeviceState, period: Period) -> None:
        learned = msgspec.json.encode(Personal(state.personal.tolist(), period.number))
        secagg.replace_file(self._folder / _PERSONAL, learned, private=True)

    def _brought(self, articles: Articles) -> Clicks:
        path = self._folder / _BROUGHT
        return read_clicks(path, articles) if path.exists() else Clicks([])

    def _recorded(self) -> Clicks:
        path, rows = self._folder / _RECORDED, []
        lines = list(filter(None, path.read_bytes().split(b"\n"))) if path.exists() else []
        for text in lines:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                line = msgspec.json.decode(text, type=_Line)
                rows.append(Impression([], line.clicked, line.shown, line.time))
        if len(rows) < len(lines):
            _LOG.warning("%s: %d damaged lines are left out", path, len(lines) - len(rows))
        return Clicks(rows)


def _joined(brought: Clicks, recorded: Clicks) -> Clicks:
    return Clicks(brought.impressions + recorded.impressions, brought.events)

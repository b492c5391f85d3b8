"""The publisher's counts: a round for each period, which stays open through the next one."""

from pathlib import Path

import msgspec
import numpy as np

from fedrec.deployment.feed import COUNTS, Board, Question
from fedrec.deployment.library import Library
from fedrec.deployment.rounds import Opened, Rounds
from fedrec.deployment.terms import report_terms
from fedrec.federation.report_terms import ReportTerms
from fedrec.runs.storage import Versioned, read_json, write_json
from fedrec.trends.popularity import FadedSums

_KEPT_BOARDS = 8  # for devices that got an older index from a cache


class _State(Versioned):
    asked: int = 0  # the last period whose round has ended
    counted: int = 0  # the last period whose round gave a sum
    sums: bytes = b""
    variances: list[float] = msgspec.field(default_factory=list)
    opened: Opened | None = None


class Counting:
    def __init__(self, path: Path, library: Library, edition: str, readers: int) -> None:
        self._path, self._library, self._edition, self._readers = path, library, edition, readers
        self._state = read_json(path, _State) if path.exists() else _State()

    async def run(self, rounds: Rounds) -> None:
        state, library = self._state, self._library
        while True:
            opened = state.opened or await self._open(rounds)
            question = opened.question
            catalogue = library.catalogue(question.entries)
            terms = report_terms(library.recipe, catalogue, question.readers).reports
            if terms.article_slots(question.round) and (
                result := await rounds.sum(COUNTS, opened, terms.codec(question.round))
            ):
                self._add(terms, question.round, result.value, rounds.members)
            state.asked, state.opened = question.round, None
            write_json(self._path, state)

    async def _open(self, rounds: Rounds) -> Opened:
        """Opens the round of the period that ended last. Any that were missed are not asked for."""
        state, length = self._state, self._library.recipe.trends.report_period
        await rounds.until((state.asked + 2) * length)
        period, entries = int(rounds.clock.now()) // length - 1, len(self._library.log)
        question = Question(self._edition, "report", period, entries, self._readers)
        state.opened = Opened(question, (period + 2) * length)
        write_json(self._path, state)
        return state.opened

    def _add(self, terms: ReportTerms, period: int, summed: dict[int, int], members: int) -> None:
        """Adds one period's sum to the fading counts, and publishes the articles' new rates."""
        state, faded, settings = self._state, FadedSums(), terms.recipe.trends
        if state.variances:
            faded.variances = np.array(state.variances)
            faded.sums = np.frombuffer(state.sums, "<f4").reshape(len(faded.sums), -1).copy()
        counts = np.zeros(terms.slots(period), np.int64)
        counts[list(summed)] = list(summed.values())
        counted = terms.counted(period, counts, terms.variance(members))
        length = settings.report_period
        faded.add(counted, (period - state.counted) * length, len(terms.articles))
        best, rates = faded.board(
            counted.articles, terms.published, (period + 1) * length, terms.enrolled, settings.pool
        )
        self._library.write(
            "counts", period, Board.of(best, rates.astype(np.float32)), _KEPT_BOARDS
        )
        state.counted, state.variances = period, faded.variances.tolist()
        state.sums = faded.sums.astype("<f4").tobytes()

"""The publisher's training: one run of the federation's server a day, its rounds evenly spread.

Only a run's sums are stored. The server is deterministic, so playing them to it again leads to the
next task, after a restart as at any other time.
"""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import safetensors.numpy

from fedrec.data.dataset import DAY
from fedrec.deployment.feed import TRAINING, Question, Weights
from fedrec.deployment.library import Library
from fedrec.deployment.rounds import Opened, Rounds
from fedrec.deployment.terms import report_terms
from fedrec.deployment.trained import model_over, training_terms
from fedrec.federation.server import Server
from fedrec.federation.tasks import UpdateTask
from fedrec.federation.transport import Aggregate, Request
from fedrec.model.gradients import flatten_weights
from fedrec.runs.storage import Versioned, read_json, write_json

_WHOLE = "whole"  # the name under which a sum that is one array is stored


class _Sum(msgspec.Struct):
    arrays: bytes
    senders: int


class _State(Versioned):
    entries: int = 0  # of the catalogue of this run, or 0 before it has begun
    run: int = 0
    asked: int = 0  # rounds of all runs, which numbers their weights
    free_from: int = 0  # when the last round's time ends
    sums: list[_Sum | None] = msgspec.field(default_factory=list)
    opened: Opened | None = None


@dataclass
class _Playback:
    """A `Transport` that gives the stored sums, and notes the requests that come after them."""

    sums: list[_Sum | None]
    requests: list[Request] = field(default_factory=list)

    def aggregate(self, request: Request) -> Aggregate | None:
        self.requests.append(request)
        place = len(self.requests) - 1
        if place >= len(self.sums) or (stored := self.sums[place]) is None:
            return None
        arrays = safetensors.numpy.load(stored.arrays)
        return Aggregate(arrays.get(_WHOLE, arrays), tuple(range(stored.senders)))


class Learning:
    def __init__(self, path: Path, library: Library, edition: str, readers: int) -> None:
        self._path, self._library, self._edition, self._readers = path, library, edition, readers
        self._state = read_json(path, _State) if path.exists() else _State()

    async def run(self, rounds: Rounds) -> None:
        state, library = self._state, self._library
        while True:
            state.entries = state.entries or len(library.log)
            requests, weights = await asyncio.to_thread(self._played)
            if not requests:
                return
            if len(state.sums) == len(requests):
                library.write("model", state.run, weights, keep=2)
                state.entries, state.run, state.sums = 0, state.run + 1, []
            else:
                request = requests[len(state.sums)]
                opened = state.opened or await self._open(rounds, request, DAY // len(requests))
                result = await rounds.sum(TRAINING, opened, request.codec)
                state.sums.append(_stored(result.value, len(result.included)) if result else None)
                state.asked, state.free_from, state.opened = state.asked + 1, opened.closes, None
            write_json(self._path, state)

    async def _open(self, rounds: Rounds, request: Request, length: int) -> Opened:
        state, task = self._state, request.task
        await rounds.until(state.free_from)  # or full rounds would use up a month's budget in days
        question = Question(self._edition, "pairs", task.round, state.entries, self._readers)
        if isinstance(task, UpdateTask):
            self._library.write("weights", state.asked, Weights(task.weights), keep=1)
            question.kind, question.weights = "update", state.asked
        state.opened = Opened(question, (int(rounds.clock.now()) // length + 1) * length)
        write_json(self._path, state)
        return state.opened

    def _played(self) -> tuple[list[Request], Weights]:
        """All of this run's requests, which are right up to the first that has no sum yet."""
        state, library = self._state, self._library
        catalogue = library.catalogue(state.entries)
        terms = training_terms(report_terms(library.recipe, catalogue, self._readers), catalogue)
        start = library.read("model", state.run - 1, Weights) if state.run else None
        server, playback = (
            Server(model_over(terms.recipe, catalogue, start), terms),
            _Playback(state.sums),
        )
        for number in range(server.rounds):
            server.run_round(number, playback)
        weights = flatten_weights(server.model.user).astype("<f4").tobytes()
        return playback.requests, Weights(weights)


def _stored(value: Any, senders: int) -> _Sum:
    arrays = value if isinstance(value, dict) else {_WHOLE: value}
    return _Sum(safetensors.numpy.save(arrays), senders)

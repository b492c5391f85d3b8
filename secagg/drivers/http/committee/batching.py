"""Gathers senders' requests, so that many share one transaction and one query."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from secagg.drivers.http import log
from secagg.drivers.http.committee.stored_senders import Standing, Standings
from secagg.drivers.http.errors import ErrorResponse, failed

J = TypeVar("J")

Outcome = tuple[Standing, int] | ErrorResponse

_MOST_GAPS = 10


class Pace(NamedTuple):
    """A batch leaves once it has `size` jobs, or after `longest` seconds, or when no more come.

    It waits `gap` seconds for each job that it holds, up to ten. A lone sender is thus served at
    once, and a steady stream shares large batches however many workers it is spread over.
    """

    size: int
    gap: float
    longest: float


class Batcher(Generic[J]):
    """Runs one batch at a time. An identity has one job here, whose outcome a repeat shares."""

    def __init__(self, pace: Pace, run: Callable[[Mapping[bytes, J]], Awaitable[Standings]]):
        self.outcomes: dict[bytes, asyncio.Future[Outcome]] = {}
        self._pace, self._run = pace, run
        self._jobs: dict[bytes, J] = {}
        self._full = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def submit(self, identity: bytes, job: J) -> asyncio.Future[Outcome]:
        if identity not in self.outcomes:
            self._jobs[identity] = job
            self.outcomes[identity] = asyncio.get_running_loop().create_future()
            if len(self._jobs) >= self._pace.size:
                self._full.set()
            self._task = self._task or asyncio.create_task(self._work())
        return self.outcomes[identity]

    async def finish(self) -> None:
        if self._task:
            await self._task

    async def _work(self) -> None:
        while self._jobs:
            await self._gather()
            await self._settle(list(islice(self._jobs, self._pace.size)))
        self._task = None

    async def _gather(self) -> None:
        (size, gap, longest), seen = self._pace, 0
        clock = asyncio.get_running_loop().time
        leave = clock() + longest
        self._full.clear()
        while seen < len(self._jobs) < size and (left := leave - clock()) > 0:
            seen = len(self._jobs)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(gap * min(seen, _MOST_GAPS), left)):
                    await self._full.wait()

    async def _settle(self, identities: list[bytes]) -> None:
        outcome: Standings | ErrorResponse
        try:
            outcome = await self._run({who: self._jobs.pop(who) for who in identities})
        except ErrorResponse as error:
            outcome = error.copy()
        except Exception:
            log.exception("a batch failed")
            outcome = failed()
        for who in identities:
            self.outcomes.pop(who).set_result(
                (outcome.of[who], outcome.contributors) if isinstance(outcome, tuple) else outcome
            )

"""Keeps a stored round's time and moves it from phase to phase.

All its state is in the database, so it may stop at any point, or run on several hubs at once.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from sqlalchemy import Row

from secagg.drivers.http.committee import stored_rounds
from secagg.drivers.http.committee.database import Unavailable
from secagg.drivers.http.committee.schema import State
from secagg.drivers.http.committee.worker import Worker
from secagg.drivers.http.reports import Progress, report
from secagg.errors import CorruptRound, Refusal, RoundAborted
from secagg.protocol.committee.proposal import (
    Proposal,
    result_of,
    too_few_members,
    too_few_senders,
)
from secagg.protocol.committee.totals import Total
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result

T = TypeVar("T")
R = TypeVar("R")

_TICK, _RETRY = 0.1, 0.25


class RoundKeeper(Generic[T]):
    def __init__(
        self,
        worker: Worker,
        new: Proposal[T],
        clock: Callable[[], float],
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        self.stored: Row[Any] | None = None
        self._worker, self._new, self._clock, self._on_progress = worker, new, clock, on_progress
        self._enrolled = len(worker.senders.identities) if worker.senders else None
        self._state: str | None = None
        self._waiting_since = time.monotonic()
        self._elapsed = 0.0
        self._last_tick: float | None = None

    async def run(self, name: str, payload: bytes, wait: float) -> Result[T]:
        worker, new = self._worker, self._new
        self.stored = stored = await self.patiently(
            lambda: worker.write(stored_rounds.begin, name, new, payload, wait, time.time())
        )
        await self.patiently(lambda: worker.database.write(stored_rounds.remove_old_names))
        self._terms = terms = stored_rounds.terms_of(stored)
        encoding = new.encoding_of(terms)
        while not await self.patiently(lambda: self._step(stored.id)):
            pass
        read, number = worker.database.read, stored.number
        accepted, rejected = await self.patiently(lambda: read(stored_rounds.verdicts, number))
        saved = await self.patiently(lambda: read(stored_rounds.read_parts, number, "sum"))
        if not saved:
            raise RoundAborted("the round has been removed from the database")
        return await asyncio.to_thread(
            lambda: result_of(encoding, Total(terms, saved), worker.senders, accepted, rejected)
        )

    async def patiently(self, attempt: Callable[[], Awaitable[R]]) -> R:
        """Repeat `attempt` while the database is unavailable, and stop the round's time."""
        while not self._worker.stopped:
            try:
                return await attempt()
            except Unavailable:
                self._last_tick, self._waiting_since = None, time.monotonic()
                await asyncio.sleep(_RETRY)
        raise RoundAborted("the hub was closed during the round")

    async def _step(self, round_id: str) -> bool:
        """Do what is due, or wait a little. Say whether the sum is there."""
        worker = self._worker
        round = worker.view.rounds.get(round_id)
        if round and round.state == State.DONE:
            return True
        if round is None or round.state == State.ABORTED:
            if round and round.accepted < round.least and self._was_due(round):
                raise too_few_senders(round.accepted, round.rejected, round.least)
            raise RoundAborted("the round was abandoned")
        if not worker.database.healthy:
            self._waiting_since = time.monotonic()  # no member can be blamed
        if round.state != self._state:
            self._enter(round)
        owing = self._members_owing(round)
        if round.state == State.INPUT:
            await self._pass_time(round, not owing and worker.database.healthy)
        elif round.state == State.KEYS and not owing:
            try:
                await worker.write(stored_rounds.open_list, round.number, self._terms)
            except Refusal as error:
                raise CorruptRound(str(error)) from None
        if worker.view.rounds.get(round_id) == round:
            await worker.news(_TICK)
        return False

    def _enter(self, round: Row[Any]) -> None:
        self._state, self._waiting_since = round.state, time.monotonic()
        members = self._terms.parties
        done, wanted = (
            (round.accepted, round.wanted) if round.state == State.INPUT else (0, members)
        )
        report(self._on_progress, Progress(Phase(round.state), done, wanted - done, {}))

    def _members_owing(self, round: Row[Any]) -> set[int]:
        """Return the committee members that hold the round up, or raise if they take too long."""
        worker, phase = self._worker, Phase(round.state)
        duties = worker.view.duties_in(round)
        missing = {duty.member: "declined" for duty in duties if duty.declined}
        if phase is Phase.INPUT:
            owing = worker.away(round)
        else:
            owing = {duty.member for duty in duties if not duty.replied}
        # A member's last reply is an upload, and takes the work of all the senders' masks.
        deadline = worker.limits.deadline_of(phase if phase is Phase.KEYS else Phase.INPUT)
        if not owing:
            self._waiting_since = time.monotonic()
        elif time.monotonic() - self._waiting_since > deadline:
            missing = dict.fromkeys(owing, f"no reply in phase '{phase}'") | missing
        if missing:
            error = too_few_members(self._terms.parties - len(missing), self._terms.parties)
            error.dropped = missing
            raise error
        return owing

    async def _pass_time(self, round: Row[Any], serving: bool) -> None:
        now = self._clock()
        if serving and self._last_tick is not None:
            self._elapsed += max(0.0, now - self._last_tick)
        self._elapsed, self._last_tick = max(self._elapsed, round.elapsed), now if serving else None
        step = min(1.0, self._worker.limits.place / 10)
        ahead = self._elapsed - round.elapsed
        overtime = self._elapsed >= round.wait and (round.elapsed < round.wait or ahead >= _TICK)
        if ahead >= step or overtime or stored_rounds.is_full(round, self._enrolled):
            await self._worker.write(
                stored_rounds.pass_time,
                round.number,
                self._elapsed,
                self._enrolled,
                self._terms.parties,
                time.time(),
            )

    def _was_due(self, round: Row[Any]) -> bool:
        return round.elapsed >= round.wait or stored_rounds.is_full(round, self._enrolled)

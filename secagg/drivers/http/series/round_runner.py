"""One round on the server: who is asked when, and how long each is waited for."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http import log
from secagg.drivers.http.errors import ErrorResponse
from secagg.drivers.http.limits import Limits
from secagg.drivers.http.reports import Progress, report
from secagg.drivers.http.series import wire
from secagg.drivers.http.series.presence import Presence
from secagg.errors import BadMessage, Silence
from secagg.protocol.framing import Frame
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.series import SeriesRound

T = TypeVar("T")
R = TypeVar("R")

_SMALL_UPLOAD_BYTES = 2**20


def not_awaited() -> ErrorResponse:
    return ErrorResponse(409, "not-awaited", "no reply is due from this client in that step")


@dataclass
class _Seat:
    index: int
    presence: Presence
    request: bytes | None = None
    """Set while a reply is due."""
    parts: dict[int, int] = field(default_factory=dict)
    """How many parts have come in each step. A client that has sent any has finished training."""
    heard_at: float = 0.0
    expelled: str | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class RoundRunner(Generic[T]):
    """Runs one round among `clients`, who are in the order of their indices.

    Calls on the round run one at a time: in `worker`, a single thread, or while that is idle.
    """

    def __init__(
        self,
        round: SeriesRound[T],
        clients: Mapping[PublicIdentity, Presence],
        begin: wire.Begin,
        payload: bytes,
        limits: Limits,
        worker: Executor,
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        self.begin, self.payload = begin, payload
        self._round = round
        self._limits = limits
        self._worker = worker
        self._on_progress = on_progress
        self._jobs = 0
        """How many calls the thread may still be at. One that failed or was cut counts for good."""
        self._loop = asyncio.get_running_loop()
        self._seats = {who: _Seat(i, clients[who]) for i, who in enumerate(clients)}
        self._step, self._phase = 0, round.phase
        self._phases: set[Phase] = set()
        self._dropped: dict[int, str] = {}
        self._answered = self._waiting = self._queued = 0
        self._sufficient, self._grace_ends = False, math.inf

    async def run(self, on_open: Callable[[], None]) -> Result[T]:
        """`on_open` is called once the first requests stand, so that they go with the offers."""
        while True:
            requests = await self._work(self._next_requests)
            if self._round.done:
                return self._round.result
            self._step += 1
            async with asyncio.TaskGroup() as group:
                self._open_exchange(requests, group)
                if self._step == 1:
                    self._loop.call_soon(on_open)

    @property
    def asked_for_inputs(self) -> bool:
        return Phase.INPUT in self._phases

    def offers_to(self, who: PublicIdentity) -> bool:
        seat = self._seats.get(who)
        return bool(self._step and seat and seat.index not in self._dropped)

    def request_to(self, who: PublicIdentity, after: int) -> tuple[wire.Request | None, bytes]:
        seat = self._seats.get(who)
        if seat is None or seat.request is None or self._step <= after:
            return None, b""
        return wire.Request(self._step, len(seat.request)), seat.request

    def presence_changed(self, who: PublicIdentity) -> None:
        if (seat := self._seats.get(who)) and not seat.presence.is_here():
            seat.changed.set()

    def restarted(self, who: PublicIdentity) -> None:
        if (seat := self._seats.get(who)) and seat.parts:
            self.expel(who, Silence("restarted during the round"))

    def expel(self, who: PublicIdentity, reason: str) -> None:
        if seat := self._seats.get(who):
            seat.expelled = seat.expelled or reason
            seat.changed.set()

    def wants(self, who: PublicIdentity, part: wire.Part) -> bool:
        """Say whether a part is the next one or a repeat, and refuse any other."""
        seat = self._seats.get(who)
        if seat is None or seat.expelled or part.round != self.begin.round:
            raise not_awaited()
        if part.part < (due := seat.parts.get(part.step, 0)):
            return False
        if seat.request is None or part.step != self._step:
            raise not_awaited()
        if part.part > due:
            raise ErrorResponse(409, "out-of-order", f"part {due} of this reply is due")
        return True

    async def receive(self, who: PublicIdentity, part: wire.Part, frames: list[Frame]) -> None:
        """Take a part. Its client waits for the response meanwhile, which is the back-pressure."""
        if not self.wants(who, part):
            return
        seat = self._seats[who]
        seat.parts[part.step], seat.heard_at = part.part + 1, math.inf
        accept = partial(self._accept, seat.index, frames)
        # Handing a small reply to the thread would cost more than taking it.
        is_quick = not self._jobs and self._round.upload_bytes <= _SMALL_UPLOAD_BYTES
        try:
            whole = accept() if is_quick else await self._work(accept)
        except BadMessage as error:
            self.expel(who, str(error).removeprefix(f"client {seat.index}: "))
            raise ErrorResponse(400, "bad-reply", str(error)) from None
        if part.step == self._step:
            seat.request, seat.heard_at = None if whole else seat.request, time.monotonic()
            seat.changed.set()

    def _open_exchange(self, requests: dict[int, bytes], group: asyncio.TaskGroup) -> None:
        self._phase, self._dropped = self._round.phase, dict(self._round.dropped)
        self._phases.add(self._phase)
        self._grace_ends = math.inf
        seats = [seat for seat in self._seats.values() if seat.index in requests]
        self._answered, self._waiting, self._queued = 0, len(seats), len(seats)
        self._report()
        turns = asyncio.Semaphore(self._uploads() if self._phase is Phase.INPUT else len(seats))
        for seat in seats:
            group.create_task(self._collect(seat, requests[seat.index], turns))

    def _uploads(self) -> int:
        return max(1, int(self._limits.staging_bytes) // self._round.upload_bytes)

    async def _collect(self, seat: _Seat, request: bytes, turns: asyncio.Semaphore) -> None:
        # A client's clock starts with its turn, so those ahead of it cannot use up its time.
        async with turns:
            self._queued -= 1
            fault = seat.expelled or await self._await_reply(seat, request)
            seat.request = None
            if fault:
                await self._work(partial(self._drop, seat.index, fault))
        if self._sufficient and self._grace_ends == math.inf:
            self._grace_ends = time.monotonic() + self._limits.grace
            for other in self._seats.values():
                other.changed.set()
        self._waiting -= 1
        if lost := self._round.dropped.get(seat.index):
            self._dropped[seat.index] = lost
            log.info("client %d dropped out: %s", seat.index, lost)
        else:
            self._answered += 1
        self._report()

    async def _await_reply(self, seat: _Seat, request: bytes) -> str | None:
        """Return None once the reply is whole, or why it is no longer waited for."""
        seat.request, seat.heard_at = request, time.monotonic()
        deadline = seat.heard_at + self._limits.deadline_of(self._phase)
        if self._phase is Phase.INPUT and not seat.parts:
            deadline += self._limits.deadline_of(Phase.KEYS)
        seat.presence.news.set()
        while seat.request is not None:
            if seat.expelled:
                return seat.expelled
            when, fault = self._next_limit(seat, deadline)
            if when <= time.monotonic():
                return Silence(f"{fault} in phase '{self._phase}'")
            seat.changed.clear()
            alarm = self._loop.call_later(when - time.monotonic(), seat.changed.set)
            try:
                await seat.changed.wait()
            finally:
                alarm.cancel()
        return None

    def _next_limit(self, seat: _Seat, deadline: float) -> tuple[float, str]:
        limits = [
            (min(deadline, self._grace_ends), "no reply"),
            (seat.presence.away_from + self._limits.reconnect, "not connected"),
        ]
        if self._queued and seat.parts:
            limits.append((seat.heard_at + self._limits.stall, "stalled"))
        return min(limits)

    def _report(self) -> None:
        if self._on_progress is not None:
            progress = Progress(self._phase, self._answered, self._waiting, dict(self._dropped))
            report(self._on_progress, progress)

    async def _work(self, call: Callable[[], R]) -> R:
        self._jobs += 1
        outcome = await self._loop.run_in_executor(self._worker, call)
        self._jobs -= 1
        return outcome

    def _next_requests(self) -> dict[int, bytes]:
        if self._step:
            self._round.advance()
        self._sufficient = False
        return dict(self._round.requests())

    def _accept(self, index: int, frames: list[Frame]) -> bool:
        self._round._receive_frames(index, frames)
        if whole := not self._round.awaits(index):
            self._sufficient = self._round.sufficient
        return whole

    def _drop(self, index: int, fault: str) -> None:
        # A reply that came in time counts, even if it was still queued for this thread.
        if self._round.awaits(index):
            self._round.drop(index, fault)
        self._sufficient = self._round.sufficient

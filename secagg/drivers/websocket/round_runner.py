"""One round on the server: who is asked when, and how long each is waited for."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.limits import Limits
from secagg.drivers.websocket import wire
from secagg.drivers.websocket.reports import Progress, report
from secagg.drivers.websocket.server_connection import ConnectionToClient
from secagg.errors import BadMessage
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.series import SeriesRound

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Presence:
    """An identity on the roster, and its connection if it has one."""

    absent_since: float
    connection: ConnectionToClient | None = None
    session: bytes | None = None

    def is_here(self) -> bool:
        return self.connection is not None and self.connection.open


@dataclass
class _Seat:
    index: int
    member: Presence
    joined: bool = False
    """Whether it has been heard in this round, and so has downloaded and trained."""
    request: bytes | None = None
    """Set while a reply is due."""
    received: int = 0
    heard_at: float = 0.0
    expelled: str | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class RoundRunner(Generic[T]):
    """Every call on the round runs in `worker`, a single thread, and so in order."""

    def __init__(
        self,
        round: SeriesRound[T],
        members: Mapping[PublicIdentity, Presence],
        begin: wire.Begin,
        payload: bytes,
        limits: Limits,
        worker: Executor,
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        """`members` are the round's clients, in the order of their indices."""
        self.id = begin.round
        self._round = round
        self._begin = begin
        self._payload = payload
        self._limits = limits
        self._worker = worker
        self._on_progress = on_progress
        self._loop = asyncio.get_running_loop()
        self._seats = {who: _Seat(i, members[who]) for i, who in enumerate(members)}
        self._step, self._phase = 0, round.phase
        self._dropped: dict[int, str] = {}
        self._answered = self._waiting = self._queued = 0
        self._grace_ends = math.inf

    async def run(self) -> Result[T]:
        for seat in self._seats.values():
            self._offer(seat)
        while not self._round.done:
            await self._exchange()
            await self._work(self._round.advance)
            self._step += 1
        return self._round.result

    def connected(self, who: PublicIdentity, resumed: bool) -> None:
        """Bring a client's new connection up to date."""
        seat = self._seats.get(who)
        if seat is None:
            return
        if not resumed and seat.joined:
            self.expel(who, "restarted during the round")
        elif seat.index not in self._dropped:
            if not resumed:
                self._offer(seat)
            self._ask(seat)
            seat.changed.set()

    def disconnected(self, who: PublicIdentity) -> None:
        if seat := self._seats.get(who):
            seat.changed.set()

    def expel(self, who: PublicIdentity, reason: str) -> None:
        if seat := self._seats.get(who):
            seat.expelled = seat.expelled or reason
            seat.changed.set()

    async def receive(self, who: PublicIdentity, reply: wire.Reply) -> None:
        """Take one frame. Its connection is not read meanwhile, which is the back-pressure."""
        seat = self._seats.get(who)
        if seat is None or seat.request is None or seat.expelled or reply.step != self._step:
            return
        if reply.number != seat.received:
            return  # it came on the old connection too
        seat.joined, seat.received, seat.heard_at = True, seat.received + 1, math.inf
        request = seat.request
        try:
            whole = await self._work(lambda: self._accept(seat.index, reply.frame))
        except BadMessage as error:
            self.expel(who, str(error).removeprefix(f"client {seat.index}: "))
            return
        if seat.request is request:
            seat.request, seat.heard_at = None if whole else request, time.monotonic()
            seat.changed.set()

    async def _exchange(self) -> None:
        self._phase, self._dropped = self._round.phase, dict(self._round.dropped)
        self._grace_ends = math.inf
        seats = [seat for seat in self._seats.values() if self._round.awaits(seat.index)]
        self._answered, self._waiting, self._queued = 0, len(seats), len(seats)
        self._report()
        turns = asyncio.Semaphore(self._uploads() if self._phase is Phase.INPUT else len(seats))
        async with asyncio.TaskGroup() as group:
            for seat in seats:
                group.create_task(self._collect(seat, turns))

    def _uploads(self) -> int:
        return max(1, int(self._limits.staging_bytes) // self._round.upload_bytes)

    async def _collect(self, seat: _Seat, turns: asyncio.Semaphore) -> None:
        # A client's clock starts with its turn, so those ahead of it cannot use up its time.
        async with turns:
            self._queued -= 1
            fault = seat.expelled or await self._await_reply(seat)
            seat.request = None
            fault, sufficient = await self._work(lambda: self._settle(seat.index, fault))
        if sufficient and self._grace_ends == math.inf:
            self._grace_ends = time.monotonic() + self._limits.grace
            for other in self._seats.values():
                other.changed.set()
        self._waiting -= 1
        if fault:
            self._dropped[seat.index] = fault
            wire.log.info("client %d dropped out: %s", seat.index, fault)
        else:
            self._answered += 1
        self._report()

    async def _await_reply(self, seat: _Seat) -> str | None:
        """Return None once the reply is whole, or why it is no longer waited for."""
        request = await self._work(lambda: self._round.request(seat.index))
        seat.request, seat.received, seat.heard_at = request, 0, time.monotonic()
        deadline = seat.heard_at + self._limits.deadline_of(self._phase)
        if self._phase is Phase.INPUT and not seat.joined:
            deadline += self._limits.deadline_of(Phase.KEYS)
        self._ask(seat)
        while seat.request is not None:
            if seat.expelled:
                return seat.expelled
            when, fault = self._next_limit(seat, deadline)
            if when <= time.monotonic():
                return f"{fault} in phase '{self._phase}'"
            seat.changed.clear()
            alarm = self._loop.call_later(when - time.monotonic(), seat.changed.set)
            try:
                await seat.changed.wait()
            finally:
                alarm.cancel()
        return None

    def _next_limit(self, seat: _Seat, deadline: float) -> tuple[float, str]:
        limits = [(min(deadline, self._grace_ends), "no reply")]
        if seat.member.connection is None:
            limits.append((seat.member.absent_since + self._limits.reconnect, "not connected"))
        if self._queued and seat.joined:
            limits.append((seat.heard_at + self._limits.stall, "stalled"))
        return min(limits)

    def _offer(self, seat: _Seat) -> None:
        if connection := seat.member.connection:
            connection.post(wire.with_payload(self._begin, self._payload))

    def _ask(self, seat: _Seat) -> None:
        if seat.request is not None and (connection := seat.member.connection):
            connection.post([wire.Request(self.id, self._step, seat.received, seat.request)])

    def _report(self) -> None:
        if self._on_progress is not None:
            progress = Progress(self._phase, self._answered, self._waiting, dict(self._dropped))
            report(self._on_progress, progress)

    async def _work(self, call: Callable[[], R]) -> R:
        return await self._loop.run_in_executor(self._worker, call)

    def _accept(self, index: int, frame: bytes) -> bool:
        self._round.receive(index, frame)
        return not self._round.awaits(index)

    def _settle(self, index: int, fault: str | None) -> tuple[str | None, bool]:
        """Return why the client has lost its place, if it has, and whether others are needless."""
        # A reply that came in time counts, even if it was still queued for this thread.
        if fault and self._round.awaits(index):
            self._round.drop(index, fault)
        return self._round.dropped.get(index), self._round.sufficient

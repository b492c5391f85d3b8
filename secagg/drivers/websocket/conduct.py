"""One round on the server: who is asked when, and how long each is waited for."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from secagg.crypto import entropy
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.websocket import wire
from secagg.drivers.websocket.limits import Limits
from secagg.drivers.websocket.link import Link
from secagg.drivers.websocket.reports import Progress, Report
from secagg.errors import BadMessage
from secagg.protocol.messages import Phase
from secagg.protocol.packing import packed_size
from secagg.protocol.server import Server

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Member:
    """An identity on the roster, and its connection if it has one."""

    absent_since: float
    link: Link | None = None


@dataclass
class _Seat:
    index: int
    member: Member
    joined: bool = False
    request: bytes | None = None
    """Set while a reply is due."""
    received: int = 0
    heard_at: float = 0.0
    expelled: str | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Conductor(Generic[T]):
    """Every call on the `Server` runs in `worker`, a single thread, and so in order."""

    def __init__(
        self,
        server: Server[T],
        members: Mapping[PublicIdentity, Member],
        payload: bytes,
        limits: Limits,
        worker: Executor,
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        self.id = entropy.random_bytes(16)
        self._server = server
        self._payload = payload
        self._limits = limits
        self._worker = worker
        self._on_progress = on_progress
        self._loop = asyncio.get_running_loop()
        self._seats = {who: _Seat(i, members[who]) for i, who in enumerate(server.round.roster)}
        self._phase = server.phase
        self._dropped: dict[int, str] = {}
        self._answered = self._waiting = self._queued = 0

    async def run(self) -> Report[T]:
        for seat in self._seats.values():
            self._offer(seat)
        while not self._server.done:
            await self._run_phase()
            await self._work(self._server.advance)
        result = self._server.result
        return Report(result.value, result.included, self._server.round.roster, self._dropped)

    def connected(self, who: PublicIdentity, resumed: bool) -> None:
        """Bring a client's new connection up to date."""
        seat = self._seats.get(who)
        if seat is None or seat.index in self._dropped:
            return
        if not resumed and seat.joined:
            self.expel(who, "restarted during the round")
            return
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
        if seat is None or seat.request is None or seat.expelled or reply.phase != self._phase:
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

    async def _run_phase(self) -> None:
        self._phase = self._server.phase
        seats = [seat for seat in self._seats.values() if seat.index not in self._dropped]
        self._answered, self._waiting, self._queued = 0, len(seats), len(seats)
        self._report()
        turns = asyncio.Semaphore(self._uploads() if self._phase is Phase.INPUT else len(seats))
        async with asyncio.TaskGroup() as group:
            for seat in seats:
                group.create_task(self._collect(seat, turns))

    def _uploads(self) -> int:
        size = sum(map(packed_size, self._server.round.terms.vector.blocks))
        return max(1, int(self._limits.staging_bytes) // size)

    async def _collect(self, seat: _Seat, turns: asyncio.Semaphore) -> None:
        # A client's clock starts with its turn, so those ahead of it cannot use up its time.
        async with turns:
            self._queued -= 1
            fault = seat.expelled or await self._await_reply(seat)
            seat.request = None
            if fault:
                fault = await self._work(lambda: self._drop(seat.index, fault))
        self._waiting -= 1
        if fault:
            self._dropped[seat.index] = fault
            wire.log.info("client %d dropped out: %s", seat.index, fault)
        else:
            self._answered += 1
        self._report()

    async def _await_reply(self, seat: _Seat) -> str | None:
        """Return None once the reply is whole, or why it is no longer waited for."""
        request = await self._work(lambda: self._server.request(seat.index))
        seat.request, seat.received, seat.heard_at = request, 0, time.monotonic()
        deadline = seat.heard_at + self._limits.deadline_of(self._phase)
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
        limits = [(deadline, "no reply")]
        if seat.member.link is None:
            limits.append((seat.member.absent_since + self._limits.reconnect, "not connected"))
        if self._queued:
            limits.append((seat.heard_at + self._limits.stall, "stalled"))
        return min(limits)

    def _offer(self, seat: _Seat) -> None:
        if link := seat.member.link:
            link.post(wire.with_payload(wire.Begin(self.id, len(self._payload)), self._payload))

    def _ask(self, seat: _Seat) -> None:
        if seat.request is not None and (link := seat.member.link):
            link.post([wire.Request(self.id, self._phase, seat.received, seat.request)])

    def _report(self) -> None:
        if self._on_progress is None:
            return
        try:
            self._on_progress(
                Progress(self._phase, self._answered, self._waiting, dict(self._dropped))
            )
        except Exception:
            # Clients may have spent their inputs; a fault in a display must not waste them.
            wire.log.exception("the progress callback failed")

    async def _work(self, call: Callable[[], R]) -> R:
        return await self._loop.run_in_executor(self._worker, call)

    def _accept(self, index: int, frame: bytes) -> bool:
        self._server.receive(index, frame)
        return index not in self._server.waiting

    def _drop(self, index: int, fault: str | None) -> str | None:
        # A reply that came in time counts, even if it was still in line for this thread.
        if fault and index in self._server.waiting:
            self._server.drop(index, fault)
        return self._server.dropped.get(index)

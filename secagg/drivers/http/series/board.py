"""What a hub's rounds and its endpoints share: who is there, and what each has yet to hear."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.limits import Limits
from secagg.drivers.http.series import wire
from secagg.drivers.http.series.presence import Presence
from secagg.drivers.http.series.round_runner import RoundRunner
from secagg.errors import RoundAborted, Silence


@dataclass
class Ending:
    """How a round ended. The last one is kept for clients that were away."""

    round: int
    included: set[PublicIdentity] = field(default_factory=set)
    abort: str = RoundAborted.__name__
    reason: str = "the server gave up the round"
    payload: bytes = b""

    def told_to(self, who: PublicIdentity) -> tuple[wire.End, bytes]:
        included = who in self.included
        shared = self.payload if included else b""
        reason = self.reason[: wire.MAX_REASON_CHARS]
        end = wire.End(self.round, included, len(self.included), self.abort, reason, len(shared))
        return end, shared


class Board:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.clients: dict[PublicIdentity, Presence] = {}
        self.restarted: set[PublicIdentity] = set()
        """The clients that may have lost the keys that were prepared for the next round."""
        self.runner: RoundRunner[Any] | None = None
        self.ending: Ending | None = None
        self.finished = False
        self._attendance = asyncio.Event()

    def admit(self, roster: Iterable[PublicIdentity]) -> None:
        before, self.clients = self.clients, {}
        for who in roster:
            known = before.pop(who, None)
            self.clients[who] = known or Presence(self.limits, partial(self._changed, who))
        self.restarted.update(before)
        for who, presence in before.items():
            if self.runner:
                self.runner.expel(who, Silence("taken off the roster"))
            presence.close_session()
        self._attendance.set()

    def open_session(self, who: PublicIdentity, number: int) -> None:
        presence = self.clients[who]
        if presence.session:
            self.restarted.add(who)
        if self.runner:
            self.runner.restarted(who)
        presence.session, presence.session_is_open = number, True
        presence.news.set()

    def news_for(self, who: PublicIdentity, heard: wire.Heard) -> wire.News | None:
        """Return all that a client has yet to hear, given what it has `heard`, or None."""
        head, runner = wire.Head(finished=self.finished), self.runner
        shared = payload = frames = b""
        current = runner is not None and heard.round == runner.begin.round
        if heard.round and not heard.ended and not current:
            kept = self.ending if self.ending and self.ending.round == heard.round else None
            head.end, shared = kept.told_to(who) if kept else (wire.End(heard.round), b"")
        if runner is not None and not self.finished:
            fits = head.end is None or len(runner.payload) <= wire.SMALL_PAYLOAD_BYTES
            if not current and fits and runner.offers_to(who):
                head.offer, payload = runner.begin, runner.payload
            if head.offer or (current and not heard.ended):
                head.request, frames = runner.request_to(who, heard.step if current else 0)
        return None if head == wire.Head() else wire.News(head, shared, payload, frames)

    def announce(self) -> None:
        for presence in self.clients.values():
            presence.news.set()

    async def wait_until(self, attended: Callable[[], bool], timeout: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not attended():
                    await self.next_change(None)

    async def next_change(self, timeout: float | None) -> None:
        self._attendance.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._attendance.wait(), timeout)

    def _changed(self, who: PublicIdentity) -> None:
        self._attendance.set()
        if self.runner:
            self.runner.presence_changed(who)

"""The server's dealings with the members: one request each, repeated on every new connection."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.limits import Limits
from secagg.drivers.websocket import wire
from secagg.drivers.websocket.committee.open_round import OpenRound
from secagg.drivers.websocket.server_connection import ConnectionToClient
from secagg.errors import BadMessage
from secagg.protocol.committee.batch import Batch


class _Question(NamedTuple):
    round: OpenRound[Any]
    member: int
    duty: wire.Duty
    request: bytes
    batch: Batch | None


class Seats:
    def __init__(self, limits: Limits) -> None:
        self.connections: dict[PublicIdentity, ConnectionToClient] = {}
        self._limits = limits
        self._questions: dict[PublicIdentity, _Question] = {}
        self._news = asyncio.Event()

    async def ask_all(
        self, round: OpenRound[Any], seconds: float, batch: Batch | None = None
    ) -> None:
        """Collect a phase's or a batch's replies. An absent member has all the time to return."""
        step = next(round.steps)
        try:
            for index, who in enumerate(round.server.committee):
                request = await round.work((batch or round.server).request, index)
                duty = wire.Duty(round.id, step, len(request))
                self._questions[who] = _Question(round, index, duty, request, batch)
                self._ask(who)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self._questions and not round.abandoned:
                        self._news.clear()
                        await self._news.wait()
        finally:
            self._questions = {}

    def wake(self) -> None:
        self._news.set()

    async def attend(
        self, who: PublicIdentity, connection: ConnectionToClient, _: wire.Hello
    ) -> None:
        if not connection.replaces(self.connections.get(who), self._limits.reconnect):
            return
        self.connections[who] = connection
        self._ask(who)
        try:
            while True:
                await self._take(who, await connection.receive(wire.from_client))
        finally:
            if self.connections.get(who) is connection:
                del self.connections[who]

    def _ask(self, who: PublicIdentity) -> None:
        if (question := self._questions.get(who)) and who in self.connections:
            self.connections[who].post(wire.with_payload(question.duty, question.request))

    async def _take(self, who: PublicIdentity, message: wire.FromClient) -> None:
        if isinstance(message, wire.Hello):
            raise BadMessage("a second greeting")
        question = self._questions.get(who)
        if question is None or message.round != question.round.id:
            return
        if isinstance(message, wire.Reply) and message.step != question.duty.step:
            return
        if await question.round.work(_settles, question, message):
            if self._questions.get(who) is question:
                del self._questions[who]
            self.wake()


def _settles(question: _Question, message: wire.Reply | wire.Decline) -> bool:
    server, member = question.round.server, question.member
    if question.batch and isinstance(message, wire.Reply):
        with suppress(BadMessage):
            question.batch.receive(member, message.frame)
            return member not in question.batch.waiting
    if question.batch:
        return True
    if isinstance(message, wire.Decline):
        server.drop(member, "declined; its own log says why")
    else:
        with suppress(BadMessage):  # the server has dropped the member, and kept the reason
            server.receive(member, message.frame)
    return not server.awaits(member)

"""A sender's visits to the server: one for the task, and one for the upload."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from secagg._checks import whole_number
from secagg.codecs.base import Codec
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.drivers.http.errors import Disconnected
from secagg.drivers.websocket import tls, wire
from secagg.drivers.websocket.answers import Answer, Input, bound_context, task_of
from secagg.drivers.websocket.client_connection import ConnectionToHub
from secagg.drivers.websocket.dialler import Dialler
from secagg.drivers.websocket.offer import Receipt
from secagg.errors import BadMessage
from secagg.parties.sender import Sender
from secagg.parties.task_ledger import TaskLedger
from secagg.privacy import Budget
from secagg.privacy.ledger import Ledger
from secagg.protocol.round import checked_codec

# Thousands may be waiting for room, and each try costs the server a handshake.
_LONGEST_PAUSE = 15.0


class _Task(NamedTuple):
    begin: wire.Begin
    payload: bytes
    call: bytes


class Courier:
    """Takes a sender's inputs to a `CommitteeHub`. It is connected only while it sends or waits.

    `committee`, `min_senders`, `ledger` and `budget` are those of a `Sender`, and the other
    arguments those of a `Session`.

    >>> async def main(identity, committee, codec, train):
    ...     courier = Courier("wss://hub.example:8765", identity, committee, min_senders=100)
    ...     return await courier.send(codec, lambda payload: train(payload))
    """

    def __init__(
        self,
        url: str,
        identity: Identity,
        committee: Iterable[PublicIdentity],
        *,
        min_senders: int | None = None,
        ledger: tls.File | Ledger | None = None,
        budget: Budget | None = None,
        ca: tls.File | None = None,
        allow_plaintext: bool = False,
        patience: float = 60.0,
        silence: float = 30.0,
        max_payload: int = 2**31,
    ) -> None:
        self._ledger = TaskLedger(ledger, identity)
        self._sender = Sender(
            identity, committee, min_senders=min_senders, ledger=self._ledger, budget=budget
        )
        self._dialler = Dialler(url, identity, wire.SENDER, ca, allow_plaintext, patience, silence)
        self._max_payload = whole_number("max_payload", max_payload, 0, 2**60)
        self._last_round: bytes | None = None
        self.sent = False
        """Whether any of the last input may have left this client."""

    @property
    def clipped(self) -> int:
        """How many values of the last input were clipped. The count never leaves this client."""
        return self._sender.clipped if self.sent else 0

    async def send(
        self,
        codec: Codec[Any] | Callable[[bytes], Codec[Any]],
        value: object,
        *,
        context: bytes = b"",
    ) -> Receipt:
        """Send `value` in the next round that is open, and return once the server has it.

        `codec` and `value` may be functions of the round's payload, and `value` an async one.
        If it fails, or does not fit, a blank input goes out all the same and the error is raised
        afterwards. The receipt's `contributors` are those so far: the round may yet fail.
        """
        self.sent, own, before = False, Input(repeatable=False), self._last_round
        upload: _Upload | None = None

        async def prepare(task: _Task) -> _Upload:
            self._last_round = task.begin.round
            chosen = checked_codec(codec(task.payload) if callable(codec) else codec)
            bound = await asyncio.to_thread(bound_context, *task[:2], chosen, context)
            await own.make(partial(value, task.payload) if callable(value) else value)

            def answer() -> Answer:
                payload = task.payload if callable(value) else None
                self._ledger.task = lambda: task_of(chosen, payload, context)
                frames = self._sender.stream(task.call, chosen, own, context=bound)
                self.sent = True
                return Answer(0, frames)

            return _Upload(task.begin.round, answer)

        async def visit(connection: ConnectionToHub) -> Receipt | _Task:
            nonlocal upload
            if upload is None:
                task = await self._fetch(connection)
                if callable(value):
                    return task  # training must not take up a place at the server
                upload = await prepare(task)
            return await upload.deliver(connection)

        try:
            while isinstance(outcome := await self._dialler.persist(visit, _LONGEST_PAUSE), _Task):
                upload = await prepare(outcome)
        except (Disconnected, asyncio.CancelledError):
            self._last_round = before  # so that the next call may finish this round
            raise
        if (failure := (self._sender.failure if self.sent else None) or own.error) is not None:
            raise failure
        return outcome

    async def _fetch(self, connection: ConnectionToHub) -> _Task:
        await connection.send(wire.Fetch(self._last_round))
        begin = await connection.expect(wire.Begin)
        payload = await connection.download(begin.size, self._max_payload)
        return _Task(begin, payload, (await connection.expect(wire.Request)).frame)


class _Upload:
    """It is paid for and masked when its turn first comes, so a latecomer spends nothing."""

    def __init__(self, round: bytes, make_answer: Callable[[], Answer]) -> None:
        self._round = round
        self._make_answer = make_answer
        self._answer: Answer | None = None

    async def deliver(self, connection: ConnectionToHub) -> Receipt:
        await connection.send(wire.Knock(self._round))
        if isinstance(message := await connection.receive(), wire.Turn):
            self._answer = self._answer or await asyncio.to_thread(self._make_answer)
            await self._answer.send(connection, self._round)
            message = await connection.receive()
        if not isinstance(message, wire.End):
            raise BadMessage("the server's message is out of turn")
        return Receipt(message.included, message.contributors, b"")

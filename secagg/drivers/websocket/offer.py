"""One round on a client."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count

from secagg.crypto.identity import Identity
from secagg.drivers.websocket import wire
from secagg.drivers.websocket.line import Line
from secagg.errors import (
    BadMessage,
    CapacityExceeded,
    CorruptRound,
    RoundAborted,
    TooFewClients,
    UsageError,
)
from secagg.protocol.client import Client
from secagg.protocol.messages import Phase
from secagg.protocol.policy import Policy

_ABORTS = {kind.__name__: kind for kind in (TooFewClients, CorruptRound, CapacityExceeded)}


@dataclass(frozen=True)
class Outcome:
    """How a round ended, by the server's word.

    >>> Outcome(included=True, contributors=20, payload=b"the new model")
    Outcome(included=True, contributors=20)
    """

    included: bool | None
    """Whether the result holds this client's input; None if the client was away too long."""
    contributors: int
    payload: bytes = field(repr=False)
    """What the server shared, if anything. Nothing proves that it is the true result."""


class Mailbox:
    """The newest word from the server on one round. Nothing queues here."""

    def __init__(self, round: bytes, line: Line) -> None:
        self.round = round
        self.line = line
        self.request: wire.Request | None = None
        self.ending: Outcome | Exception | None = None
        self.declined = False
        self.changed = asyncio.Event()

    async def ask(self, request: wire.Request, line: Line) -> None:
        self.request, self.line = request, line
        self.changed.set()
        if self.declined:
            await self.decline()

    async def decline(self) -> None:
        self.declined = True
        if self.ending is None:
            await self.line.send(wire.Decline(self.round))

    def end(self, ending: Outcome | Exception) -> None:
        if self.ending is None:
            self.ending = ending
            self.changed.set()


def ending_of(end: wire.End, payload: bytes) -> Outcome | RoundAborted:
    if not end.abort:
        return Outcome(end.included, end.contributors, payload)
    reason = "".join(letter if letter.isprintable() else "?" for letter in end.reason)
    return _ABORTS.get(end.abort, RoundAborted)(reason)


class _Answer:
    """A reply's frames. Each is made once and kept, because masking twice would leak."""

    def __init__(self, request: bytes, source: Iterator[bytes]) -> None:
        self.request = request
        self._source = source
        self._frames: list[bytes] = []

    def frame(self, number: int) -> bytes | None:
        while len(self._frames) <= number:
            frame = next(self._source, None)
            if frame is None:
                return None
            self._frames.append(frame)
        return self._frames[number]


class Offer:
    """An invitation to one round, from a `Session`. It can be taken up once.

    >>> async def take_part(session, policy, train):
    ...     async for offer in session:
    ...         update = await asyncio.to_thread(train, offer.payload)
    ...         await offer.contribute(policy, update)
    """

    def __init__(self, mailbox: Mailbox, identity: Identity, payload: bytes) -> None:
        self.payload = payload
        """What the server sent with the offer. A round has a result only if all got the same."""
        self.clipped = 0
        """How many values of the input were clipped. The count never leaves this client."""
        self._mailbox = mailbox
        self._identity = identity
        self._spent = False

    async def contribute(
        self,
        policy: Policy,
        value: object,
        *,
        context: bytes = b"",
        on_phase: Callable[[Phase], object] | None = None,
    ) -> Outcome:
        """Take part with `value`, on the terms of this client's own `policy`.

        `on_phase` is called, and awaited if it can be, before each phase is answered. It can raise
        to leave the round. After `InputError`, `Refusal` or `RoundAborted` the session is still
        good, and the server is never told why a client left.

        Do not give an unchanged value to a second round, even after an abort: the server may be
        lying, and two sums that differ by one client give away that client's input.
        """
        if self._spent:
            raise UsageError("this offer has been answered already")
        self._spent = True

        def prepare() -> Client:
            bound = wire.round_context(self.payload, wire.checked_bytes("context", context))
            client = Client(self._identity, policy, context=bound)
            client.provide(value)
            return client

        try:
            return await self._converse(await asyncio.to_thread(prepare), on_phase)
        except BaseException:
            await self._mailbox.decline()
            raise

    async def decline(self) -> None:
        """Tell the server not to wait. It does nothing once the offer has been answered."""
        if not self._spent:
            self._spent = True
            await self._mailbox.decline()

    async def _converse(
        self, client: Client, on_phase: Callable[[Phase], object] | None
    ) -> Outcome:
        mailbox, answer = self._mailbox, None
        while mailbox.ending is None:
            request, mailbox.request, line = mailbox.request, None, mailbox.line
            if request is None:
                mailbox.changed.clear()
                await mailbox.changed.wait()
                continue
            if answer is None or request.frame != answer.request:
                if request.phase != client.phase or client.done:
                    raise BadMessage("the server's request is out of turn")
                if on_phase and inspect.isawaitable(called := on_phase(client.phase)):
                    await called
                frames = await asyncio.to_thread(client.stream, request.frame)
                answer, self.clipped = _Answer(request.frame, frames), client.clipped
            await self._send(answer, request, line)
        if isinstance(mailbox.ending, Exception):
            raise mailbox.ending
        return mailbox.ending

    async def _send(self, answer: _Answer, request: wire.Request, line: Line) -> None:
        for number in count(request.received):
            frame = await asyncio.to_thread(answer.frame, number)
            if frame is None or self._mailbox.ending is not None:
                return
            if not await line.send(wire.Reply(request.round, request.phase, number, frame)):
                return

"""One round on a client."""

import asyncio
import inspect
from collections.abc import Callable, Iterator

from secagg.drivers.http.reports import Receipt as Receipt
from secagg.drivers.websocket import wire
from secagg.drivers.websocket.answers import Answer, Input, bound_context, task_of
from secagg.drivers.websocket.client_connection import ConnectionToHub
from secagg.errors import (
    BadMessage,
    CapacityExceeded,
    CorruptRound,
    RangeTooSmall,
    RoundAborted,
    TooFewClients,
    UsageError,
)
from secagg.parties.member import Member
from secagg.parties.task_ledger import TaskLedger
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import EXCHANGES, Call, Message, Phase, Setup
from secagg.protocol.policy import Policy

_ABORTS = {
    kind.__name__: kind for kind in (TooFewClients, CorruptRound, CapacityExceeded, RangeTooSmall)
}
_PHASES: dict[type[Message], Phase] = {
    Setup: Phase.KEYS,
    Call: Phase.INPUT,
    **{request: phase for phase, (request, _) in EXCHANGES.items()},
}


class Mailbox:
    """The newest word from the server on one round. Nothing queues here."""

    def __init__(self, begin: wire.Begin, connection: ConnectionToHub) -> None:
        self.begin = begin
        self.round = begin.round
        self.connection = connection
        self.request: wire.Request | None = None
        self.ending: Receipt | Exception | None = None
        self.declined = False
        self.changed = asyncio.Event()

    async def ask(self, request: wire.Request, connection: ConnectionToHub) -> None:
        self.request, self.connection = request, connection
        self.changed.set()
        if self.declined:
            await self.decline()

    async def decline(self) -> None:
        self.declined = True
        if self.ending is None:
            await self.connection.send(wire.Decline(self.round))

    def end(self, ending: Receipt | Exception) -> None:
        if self.ending is None:
            self.ending = ending
            self.changed.set()


def ending_of(end: wire.End, payload: bytes) -> Receipt | RoundAborted:
    if not end.abort:
        return Receipt(end.included, end.contributors, payload)
    reason = "".join(letter if letter.isprintable() else "?" for letter in end.reason)
    return _ABORTS.get(end.abort, RoundAborted)(reason)


class Offer:
    """An invitation to one round, from a `Session`. It can be taken up once.

    >>> async def take_part(session, policy, train):
    ...     async for offer in session:
    ...         await offer.contribute(policy, lambda: train(offer.payload))
    """

    def __init__(
        self, mailbox: Mailbox, member: Member, ledger: TaskLedger, payload: bytes
    ) -> None:
        self.clipped = 0
        """How many values of the input were clipped. The count never leaves this client."""
        self.sent = False
        """Whether any of the masked input may have left this client."""
        self._mailbox = mailbox
        self._member = member
        self._ledger = ledger
        self._payload = payload
        self._was_read = False
        self._failure: Exception | None = None
        self._spent = False

    @property
    def payload(self) -> bytes:
        """What the server sent with the offer. A round has a result only if all got the same."""
        self._was_read = True
        return self._payload

    async def contribute(
        self,
        policy: Policy,
        value: object,
        *,
        context: bytes = b"",
        on_phase: Callable[[Phase], object] | None = None,
    ) -> Receipt:
        """Take part with `value`, on the terms of this client's own `policy`.

        `value` may be a function, plain or async, that makes it. If that fails, or the value does
        not fit, the client answers like any other and raises the error once the round has ended.

        `on_phase` is called, and awaited if it can be, before each phase is answered. It can raise
        to leave the round. After `InputError`, `Refusal` or `RoundAborted` the session is still
        good, and the server is never told why a client left.
        """
        if self._spent:
            raise UsageError("this offer has been answered already")
        self._spent = True
        try:
            bound = await asyncio.to_thread(self._checked_context, policy, context)
            own = Input(policy.codec.repeatable)
            # Now, and not when it is due: uploads take turns, and training must not.
            await own.make(value)
            # A function that failed before it read the payload must not show that by a refusal.
            is_read = self._was_read or own.error is not None
            self._ledger.task = lambda: task_of(
                policy.codec, self._payload if is_read else None, context
            )
            ending = await self._converse(
                lambda request: self._respond(request, policy, own, bound), on_phase
            )
        except BaseException:
            await self._mailbox.decline()
            raise
        if (failure := self._failure or own.error) is not None:
            raise failure
        if isinstance(ending, Exception):
            raise ending
        return ending

    async def decline(self) -> None:
        """Tell the server not to wait. It does nothing once the offer has been answered."""
        if not self._spent:
            self._spent = True
            await self._mailbox.decline()

    def _checked_context(self, policy: Policy, context: bytes) -> bytes:
        if not isinstance(policy, Policy):
            raise UsageError(f"a client needs a Policy, not {type(policy).__name__}")
        return bound_context(self._mailbox.begin, self._payload, policy.codec, context)

    def _respond(
        self, request: bytes, policy: Policy, own: Input, context: bytes
    ) -> Iterator[bytes]:
        before = own.times_given
        frames = self._member.stream(request, policy, own, context=context)
        if own.times_given > before:
            self.sent, self.clipped = True, self._member.clipped
            self._failure = self._member.failure
        return frames

    async def _converse(
        self,
        respond: Callable[[bytes], Iterator[bytes]],
        on_phase: Callable[[Phase], object] | None,
    ) -> Receipt | Exception:
        mailbox, answer = self._mailbox, None
        while mailbox.ending is None:
            request, mailbox.request, connection = mailbox.request, None, mailbox.connection
            if request is None:
                mailbox.changed.clear()
                await mailbox.changed.wait()
                continue
            if answer is None or request.step != answer.step:
                if on_phase and inspect.isawaitable(called := on_phase(_phase_of(request))):
                    await called
                answer = Answer(request.step, await asyncio.to_thread(respond, request.frame))
            await answer.send(
                connection, request.round, request.received, lambda: mailbox.ending is None
            )
        return mailbox.ending


def _phase_of(request: wire.Request) -> Phase:
    """By the message itself, so that a server cannot pass an input off as another phase."""
    *_, frame = read_frames(request.frame)
    if frame.kind not in _PHASES:
        raise BadMessage("the server's request is out of turn")
    return _PHASES[frame.kind]

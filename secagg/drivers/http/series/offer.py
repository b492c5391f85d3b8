"""One round of a series on a client."""

import asyncio
import inspect
from collections.abc import Callable, Iterator

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.bodies import in_thread_if_large
from secagg.drivers.http.errors import Finished
from secagg.drivers.http.inputs import Input, checked_bytes, task_of
from secagg.drivers.http.reports import Receipt
from secagg.drivers.http.series import wire
from secagg.drivers.http.series.link import Link, Mailbox
from secagg.errors import BadMessage, UsageError
from secagg.parties.admission import task_context
from secagg.parties.member import Member
from secagg.parties.patience import MOST_INPUTS, inputs_can_repeat
from secagg.parties.task_ledger import TaskLedger
from secagg.protocol.client_turns import check_task
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import EXCHANGES, Call, Message, Phase, Setup
from secagg.protocol.policy import Policy
from secagg.protocol.terms import context_digest

_PHASES: dict[type[Message], Phase] = {
    Setup: Phase.KEYS,
    Call: Phase.INPUT,
    **{request: phase for phase, (request, _) in EXCHANGES.items()},
}


class Offer:
    """An invitation to one round, from a `Session`. It can be taken up once.

    >>> async def take_part(session, policy, train):
    ...     async for offer in session:
    ...         await offer.contribute(policy, lambda: train(offer.payload))
    """

    def __init__(self, link: Link, mailbox: Mailbox, member: Member, ledger: TaskLedger) -> None:
        self.clipped = 0
        """How many values of the input were clipped. The count never leaves this client."""
        self.sent = False
        """Whether any of the masked input may have left this client."""
        self.roster: dict[PublicIdentity, str] = {}
        """The client's newest roster, if its session was given the path of one."""
        self._link, self._mailbox = link, mailbox
        self._member = member
        self._ledger = ledger
        self._payload = mailbox.payload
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

        `value` may be a function, plain or async, that makes the input. If that fails, or the value
        does not fit the codec, the client answers like any other, since leaving would show the
        server who had failed. It raises the error once the round has ended. Unless the whole sum is
        noised, the server learns how many clients failed.

        `context` must be the same as the server's. `on_phase` is called, and awaited if it can be,
        before each phase is answered. It can raise to leave the round.

        If the hub waits for an absent client and repeats the round, this call answers the repeat
        with the same value. A round under another roster is a new offer.

        It raises `Refusal` if the round has other terms than `policy`, and `RoundAborted` if the
        round has no result. After these or an `InputError` the session goes on, and the server is
        never told why a client left. After `Disconnected` the session is over.
        """
        if self._spent:
            raise UsageError("this offer has been answered already")
        self._spent = True
        try:
            bound = await self._checked_context(policy, context)
            own = Input(policy.codec.repeatable)
            # The value is made now, since uploads take turns and training should not wait for one.
            await own.make(value)
            # A function that failed before it read the payload must not show that by a refusal.
            is_read = self._was_read or own.error is not None
            self._ledger.task = lambda: task_of(
                policy.codec, self._payload if is_read else None, context
            )
            ending = await self._through_repeats(policy, own, bound, on_phase)
        except BaseException:
            await self._link.decline(self._mailbox)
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
            await self._link.decline(self._mailbox)

    async def _through_repeats(
        self,
        policy: Policy,
        own: Input,
        context: bytes,
        on_phase: Callable[[Phase], object] | None,
    ) -> Receipt | Exception:
        given = 0
        while True:
            ending = await self._converse(
                lambda request: self._respond(request, policy, own, context), on_phase
            )
            given, own.times_given = given + own.times_given, 0
            most = MOST_INPUTS if inputs_can_repeat(policy.threat, policy.codec) else 1
            if not isinstance(ending, wire.Postponed) or given >= most:
                return ending
            try:
                mailbox = await self._link.untaken()
            except Finished:
                return ending
            if not mailbox.begin.repeats or mailbox.begin.context != self._mailbox.begin.context:
                return Receipt(False, 0, b"")
            self._mailbox, mailbox.taken = mailbox, True

    async def _checked_context(self, policy: Policy, context: bytes) -> bytes:
        """Refuse other terms at once. The protocol would too, but only as the others upload."""
        if not isinstance(policy, Policy):
            raise UsageError(f"a client needs a Policy, not {type(policy).__name__}")
        task, begin = (self._payload, checked_bytes("context", context)), self._mailbox.begin
        bound = await in_thread_if_large(len(self._payload), task_context, *task)
        offered = bytes.fromhex(begin.context)
        check_task(begin.codec, offered, policy.codec.description, context_digest(bound))
        return bound

    def _respond(
        self, request: bytes, policy: Policy, own: Input, context: bytes
    ) -> Iterator[bytes]:
        before = own.times_given
        frames = self._member.stream(request, policy, own, context=context)
        if own.times_given > before:
            self.sent, self.clipped = True, self._member.clipped
            self._failure = self._member.failure
        yield from frames

    async def _converse(
        self,
        respond: Callable[[bytes], Iterator[bytes]],
        on_phase: Callable[[Phase], object] | None,
    ) -> Receipt | Exception:
        mailbox = self._mailbox
        while mailbox.ending is None:
            step, request, mailbox.request = mailbox.step, mailbox.request, None
            if request is None:
                await self._link.hear()
                continue
            phase = _phase_of(request)
            if on_phase and inspect.isawaitable(called := on_phase(phase)):
                await called
            if mailbox.ending is None:
                await self._upload(step, wire.uploads_of(respond(request)))
        return mailbox.ending

    async def _upload(self, step: int, parts: Iterator[wire.Upload]) -> None:
        """Send a reply in parts, making each while the one before goes up.

        No part is ever made twice, since two versions under one mask would show their difference.
        """
        self._link.expect_reply()
        number, part = 0, await asyncio.to_thread(parts.__next__)
        while not part.last:
            wanted, part = await asyncio.gather(
                self._link.reply(self._mailbox, step, number, part),
                asyncio.to_thread(parts.__next__),
            )
            if not wanted:
                return
            number += 1
        await self._link.reply(self._mailbox, step, number, part)


def _phase_of(request: bytes) -> Phase:
    """Tell the phase from the message, so that a server cannot disguise a request for an input."""
    *_, frame = read_frames(request)
    if frame.kind not in _PHASES:
        raise BadMessage("the server's request is out of turn")
    return _PHASES[frame.kind]

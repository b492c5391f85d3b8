"""A client's turn-taking in a lone round or a series: which request is due, and which a repeat."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from secagg.codecs.base import Lanes
from secagg.crypto.hashing import tagged
from secagg.crypto.identity import Identity
from secagg.errors import BadMessage, Refusal, UsageError
from secagg.privacy.ledger import Ledger
from secagg.protocol.client_state import ClientState
from secagg.protocol.client_steps import ClientSteps
from secagg.protocol.framing import Frame, write_frame
from secagg.protocol.messages import (
    EXCHANGES,
    Call,
    Delivery,
    Invite,
    KeyList,
    Message,
    Phase,
    Setup,
    Survivors,
    Unmask,
    phase_after,
)
from secagg.protocol.policy import Membership, Policy
from secagg.protocol.terms import Terms
from secagg.protocol.vector import Tally

Encoder = Callable[[Terms, bytes], tuple[Iterator[Lanes], Tally]]
"""Encodes the input, given the round's terms and the public mask key of this one input."""


def check_identity(identity: Identity | None, policy: Membership) -> None:
    if not isinstance(identity, Identity) and (
        identity is not None or policy.threat.server == "malicious"
    ):
        raise UsageError(f"a client needs its own Identity, not {type(identity).__name__}")


class ClientTurns:
    """Continues a round from `state`. Raises `Refusal` if that round does not meet `policy`."""

    def __init__(
        self, state: ClientState, identity: Identity | None, policy: Membership, threads: int | None
    ) -> None:
        self.state = state
        self._identity = identity
        self._policy = policy
        self._threads = threads
        self._steps: ClientSteps | None = None
        if (opening := state.invite or state.setup) and state.phase in EXCHANGES:
            # Format 1 allowed part of a roster, and such a round may finish.
            self._join(opening, state.index, any_part=state.first_defaults)

    def repeated(self, frame: Frame) -> bytes | None:
        """Return the last reply if this is the request that it answered."""
        if frame.checksum != self.state.last_request:
            return None
        if not self.state.last_reply:
            # Two inputs under the same masks would reveal their difference.
            raise BadMessage("the request is a repeat, and an input is sent once only")
        return self.state.last_reply

    def checked(self, frame: Frame) -> Message:
        """Return the message of a frame that is due. `BadMessage` leaves the state as it was."""
        phase, terms = self.state.phase, self._steps and self._steps.terms
        if phase not in EXCHANGES or frame.kind not in (
            terms.exchanges[phase][:1] if terms else (Invite, Setup)
        ):
            name = frame.kind.__name__
            raise BadMessage(f"the {name} message is out of turn for <Client in phase {phase}>")
        if terms and frame.round_digest != terms.digest:
            raise BadMessage("the request belongs to another round")
        if terms and frame.client != self.state.index:
            raise BadMessage("the request is meant for another client")
        return frame.message()

    def answer(
        self, frame: Frame, message: Message, encode: Encoder, ledger: Ledger | None
    ) -> Iterator[bytes]:
        """Answer a checked request, and return the reply's frames.

        Give a `ledger` if a copy of the state may exist, so that only one copy can take this step.
        """
        state, phase = self.state, self.state.phase
        # The client counts as aborted until the step succeeds, so a failure allows no retry.
        state.phase, state.last_request, state.last_reply = Phase.ABORTED, b"", b""
        try:
            steps = self._steps or self._accept(frame, message)
            with self._spending(ledger, steps.terms, message):
                replies = self._take_step(steps, message, encode)
        except BaseException as error:
            state.forget_secrets()
            if isinstance(error, BadMessage):
                raise Refusal(str(error)) from None
            raise
        state.phase, state.last_request = phase_after(phase, steps.terms.exchanges), frame.checksum
        frames = (write_frame(reply, state.index, steps.terms.digest) for reply in replies)
        if phase is Phase.INPUT:
            return frames
        state.last_reply = next(frames)
        return iter([state.last_reply])

    @contextmanager
    def _spending(self, ledger: Ledger | None, terms: Terms, message: Message) -> Iterator[None]:
        """Let all copies of a state deal once, mask once, and go by one list of survivors."""
        state, refusal = self.state, "this client's state is an old one: it has {} under these keys"
        if ledger is None or isinstance(message, Setup):
            yield
        elif isinstance(message, Survivors | Unmask):
            # The client's own secrets are gone by now, so the shares that it holds name the entry.
            # The same list may come again, since it fixes the signature and which shares leave.
            held = (tagged("held", who, pair or b"") for who, pair in sorted(state.held.items()))
            secret = tagged("spent-shares", terms.digest, state.index, *held)
            yield
            what = "answered for another list of survivors"
            ledger.spend(secret, message.survivors, refusal.format(what))
        else:
            # Shares are drawn afresh and an input may be, so neither can come again.
            dealing = isinstance(message, KeyList)
            secret = tagged("spent-key", dealing, state.secrets.mask_key if state.secrets else b"")
            what = "dealt shares" if dealing else "sent an input"
            with ledger.spending(secret, None, refusal.format(what)):
                yield

    def _accept(self, frame: Frame, message: Message) -> ClientSteps:
        assert isinstance(message, Setup)
        steps = self._join(message, frame.client, any_part=False)
        if frame.round_digest != steps.terms.digest:
            raise Refusal("the invitation's digest does not match its description")
        return steps

    def _join(self, opening: Setup, index: int, *, any_part: bool) -> ClientSteps:
        terms = self._policy.admit(opening, index, self._identity, any_part=any_part)
        if isinstance(opening, Invite):
            self._take_task(terms, opening.codec, b"", opening.context)
            self.state.invite = opening
        else:
            self.state.setup = opening
        self.state.index = index
        self._steps = ClientSteps(self.state, terms, self._identity)
        return self._steps

    def _take_task(self, terms: Terms, description: str, tuning: bytes, context: bytes) -> None:
        if not isinstance(self._policy, Policy):
            raise Refusal("the server asks for an input, and has stated no task")
        codec = self._policy.codec
        if self.state.first_defaults and description != codec.description:
            codec = codec.with_first_defaults()
        check_task(description, context, codec.description, self.state.context)
        try:
            terms.take_task(codec.tuned(tuning), context)
        except UsageError as error:
            raise Refusal(f"the round cannot work for this client: {error}") from None

    def _take_step(
        self, steps: ClientSteps, message: Message, encode: Encoder
    ) -> Iterable[Message]:
        match message:
            case KeyList():
                return [steps.deal_shares(message)]
            case Delivery(sealed=table) | Call(table=table):
                if isinstance(message, Call):
                    self._take_task(steps.terms, message.codec, message.tuning, message.context)
                return steps.mask_input(table, partial(encode, steps.terms), self._threads)
            case Survivors():
                return [steps.confirm(message)]
            case Unmask():
                return [steps.unmask(message)]
        return [steps.advertise_keys()]


def check_task(codec: str, context: bytes, own_codec: str, own_context: bytes) -> None:
    if codec != own_codec:
        raise Refusal(f"the round's codec is {codec!a}, but this client's is {own_codec!a}")
    if context != own_context:
        raise Refusal("the round's context differs from the one that this client computed")

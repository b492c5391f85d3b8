"""The client: one request in and one reply out, for each phase of one round."""

import threading
from collections.abc import Iterable, Iterator
from typing import Self

from secagg.crypto.identity import Identity
from secagg.errors import BadMessage, InputError, Refusal, UsageError
from secagg.protocol.client_state import ClientState, read_state, write_state
from secagg.protocol.client_steps import ClientSteps
from secagg.protocol.framing import Frame, read_frames, write_frame
from secagg.protocol.messages import (
    EXCHANGES,
    Delivery,
    Invite,
    KeyList,
    Message,
    Phase,
    Survivors,
    Unmask,
    next_phase,
)
from secagg.protocol.policy import Policy
from secagg.protocol.terms import context_digest
from secagg.protocol.vector import checked_threads


class Client:
    """One party's side of one round. It does no I/O, and cannot be used twice.

    `identity` may be None under a curious server. Give `value` here or through `provide`, at any
    time before the input phase. `context` must equal the round's, and must be computed from what
    this client received, not copied from the server. `Server` shows a whole round.

    Count an input that has been sent as revealed in a sum, even if the server reports an abort.
    Offered again, the same value can be found from the difference of two sums.

    >>> import numpy as np, secagg
    >>> me, *others = [secagg.Identity.generate() for _ in range(3)]
    >>> roster = [party.public for party in (me, *others)]
    >>> codec = secagg.codecs.Sum(np.zeros(2), bound=8.0)
    >>> client = Client(me, secagg.Policy(roster, codec), np.array([1.0, 2.0]))
    >>> reply = client.respond(secagg.Server(secagg.Round(roster, codec)).request(0))
    >>> client
    <Client in phase shares>
    """

    def __init__(
        self,
        identity: Identity | None,
        policy: Policy,
        value: object = None,
        *,
        context: bytes = b"",
        threads: int | None = None,
    ) -> None:
        if not isinstance(policy, Policy):
            raise UsageError(f"a client needs a Policy, not {type(policy).__name__}")
        if not isinstance(identity, Identity) and (
            identity is not None or policy.threat.server == "malicious"
        ):
            raise UsageError(f"a client needs its own Identity, not {type(identity).__name__}")
        self._identity = identity
        self._policy = policy
        self._threads = checked_threads(threads)
        self._state = ClientState(context_digest(context))
        self._steps: ClientSteps | None = None
        self._value: object = None
        # Two requests answered at once on two threads would be a split view.
        self._lock = threading.Lock()
        self.clipped = 0
        """How many values of the input were clipped. The count never leaves this client."""
        if value is not None:
            self.provide(value)

    @property
    def phase(self) -> Phase:
        """The phase of the request that this client expects next."""
        return self._state.phase

    @property
    def done(self) -> bool:
        """Whether the client has sent its last reply or refused to go on."""
        return self.phase not in EXCHANGES

    def provide(self, value: object) -> None:
        """Check the input, and keep a reference to it until the input phase."""
        with self._lock:
            if self.phase not in (Phase.KEYS, Phase.SHARES, Phase.INPUT):
                raise UsageError("it is too late to provide an input: a client serves one round")
            self._policy.codec.check(value)
            self._value = value

    def respond(self, request: bytes) -> bytes:
        """Return the reply to `request`.

        `BadMessage` for a damaged or out-of-turn request leaves the client as it was. A request
        that breaks the protocol or the policy raises `Refusal` and ends its part in the round.
        """
        return b"".join(self.stream(request))

    def stream(self, request: bytes) -> Iterator[bytes]:
        """Like `respond`, but in frames of at most about 8 MiB, each masked when it is taken.

        The state has moved on by the time this returns, so it can be saved before any frame leaves.
        """
        frames = read_frames(request)
        frame = next(frames)
        if next(frames, None) is not None:
            raise BadMessage("a request is one frame")
        with self._lock:
            if frame.checksum == self._state.last_request:
                if not self._state.last_reply:
                    # Two inputs under the same masks would reveal their difference.
                    raise BadMessage("the request is a repeat, and an input is sent once only")
                return iter([self._state.last_reply])
            self._check_turn(frame)
            message = frame.message()
            if isinstance(message, Delivery) and self._value is None:
                raise InputError("the server asks for the input, and none was provided")
            return self._answer(frame, message)

    def save(self) -> bytes:
        """Return the state, without the identity and the input.

        It is secret. Store it before the reply leaves, over the previous one: a client restored
        from an older state can be made to answer twice, which reveals its input.
        """
        with self._lock:
            return write_state(self._state)

    @classmethod
    def restore(
        cls, saved: bytes, identity: Identity | None, policy: Policy, *, threads: int | None = None
    ) -> Self:
        """Continue from `save`. Before the input phase, `provide` the input again."""
        client = cls(identity, policy, threads=threads)
        state = client._state = read_state(saved)
        if state.phase is not Phase.KEYS and not client.done:
            if state.invite is None:
                raise UsageError("the saved client is malformed")
            if state.phase is Phase.CONFIRM and not state.invite.malicious:
                raise UsageError("the saved client is malformed")
            try:
                client._join(state.invite, state.index)
            except Refusal as error:
                raise UsageError(f"the saved client does not fit this policy: {error}") from None
        return client

    def __repr__(self) -> str:
        return f"<Client in phase {self.phase}>"

    def __reduce__(self) -> str:
        raise UsageError("a copy of a client could answer twice; use save() and restore()")

    def _check_turn(self, frame: Frame) -> None:
        if self.done or frame.kind is not EXCHANGES[self.phase][0]:
            raise BadMessage(f"the {frame.kind.__name__} message is out of turn for {self!r}")
        if self._steps is None:
            return
        if frame.round_digest != self._steps.terms.digest:
            raise BadMessage("the request belongs to another round")
        if frame.client != self._state.index:
            raise BadMessage("the request is meant for another client")

    def _answer(self, frame: Frame, message: Message) -> Iterator[bytes]:
        state, phase = self._state, self.phase
        # Spent before the work begins, so that a failure cannot leave a client open to a retry.
        state.phase, state.last_request, state.last_reply = Phase.ABORTED, b"", b""
        try:
            steps = self._steps or self._accept(frame, message)
            replies = self._take_step(steps, message)
        except BaseException as error:
            state.forget_secrets()
            self._value = None
            if isinstance(error, BadMessage):
                raise Refusal(str(error)) from None
            raise
        state.phase = next_phase(phase, steps.terms.plan.malicious)
        state.last_request = frame.checksum
        frames = (write_frame(reply, state.index, steps.terms.digest) for reply in replies)
        if phase is Phase.INPUT:
            return frames
        state.last_reply = next(frames)
        return iter([state.last_reply])

    def _accept(self, frame: Frame, message: Message) -> ClientSteps:
        assert isinstance(message, Invite)
        steps = self._join(message, frame.client)
        if frame.round_digest != steps.terms.digest:
            raise Refusal("the invitation's digest does not match its description")
        return steps

    def _join(self, invite: Invite, index: int) -> ClientSteps:
        terms = self._policy.admit(invite, index, self._identity, self._state.context)
        self._state.invite, self._state.index = invite, index
        self._steps = ClientSteps(self._state, terms, self._identity)
        return self._steps

    def _take_step(self, steps: ClientSteps, message: Message) -> Iterable[Message]:
        match message:
            case KeyList():
                return [steps.deal_shares(message)]
            case Delivery():
                encoded = steps.terms.encoding.encode(self._value)
                self._value, self.clipped = None, encoded.clipped
                return steps.mask_input(message, encoded.pieces, self._threads)
            case Survivors():
                return [steps.confirm(message)]
            case Unmask():
                return [steps.unmask(message)]
        return [steps.advertise_keys()]

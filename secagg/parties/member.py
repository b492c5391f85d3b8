"""A client's side of a series, under any driver."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Self

from secagg._files import File
from secagg.codecs.base import Lanes
from secagg.crypto.identity import Identity
from secagg.errors import BadMessage, PeerError, Refusal, UsageError
from secagg.parties.contributor import Contributor, check_value
from secagg.privacy import Budget
from secagg.privacy.ledger import Ledger
from secagg.protocol.client_state import ClientState, read_states, write_states
from secagg.protocol.client_turns import ClientTurns, Encoder, check_identity
from secagg.protocol.framing import Frame, read_frames, write_frame
from secagg.protocol.messages import Phase, Setup, Unprepared
from secagg.protocol.policy import Membership
from secagg.protocol.terms import Terms, context_digest
from secagg.protocol.vector import Tally

# A few series may each have a round prepared, while one at a time is past its input.
_MOST_ROUNDS = 8
_BEFORE_INPUT = (Phase.KEYS, Phase.SHARES, Phase.INPUT)


class Member(Contributor):
    """A series client: it answers a `Series` round after round, and keeps the next keys ready.

    It is not a member of a committee; that is `CommitteeMember`. `Series` shows a whole round.

    - `identity` is the client's own. It may be None only against a curious server.
    - `ledger` is the folder of the client's records, by default `secagg` in the user's state
      folder. If its policy states a dropout, the client records each task there and answers it once
      only. Once the client has been saved or restored, it also records each key that it spends.
    - `budget` pays for a codec with an epsilon. By default it is kept in the `ledger` folder.
    - `threads` limits the threads that mask an input.

    >>> import secagg
    >>> me = secagg.Identity.generate()
    >>> Member.restore(Member(me).save(), me)
    <Member with 0 rounds under way>
    """

    def __init__(
        self,
        identity: Identity | None,
        *,
        ledger: File | Ledger | None = None,
        budget: Budget | None = None,
        threads: int | None = None,
    ) -> None:
        self._identity = identity
        super().__init__(identity, ledger, budget, threads)
        self._rounds: dict[bytes, ClientState] = {}
        self._copied = False
        # Two threads that answered at once could give the server two answers under one key.
        self._lock = threading.Lock()

    def respond(
        self,
        request: bytes,
        policy: Membership,
        value: Callable[[], object],
        *,
        context: bytes = b"",
    ) -> bytes:
        """Return the reply to `request`, or raise `BadMessage` or `Refusal` as a `Client` does.

        `value` is called whenever an input is due, once the request has passed every check. If it
        fails, or its result does not fit the codec, a reply goes out all the same, and the server
        learns only how many clients had no input. It may raise `Refusal` to leave the round openly,
        for a reason that does not depend on private data.
        """
        return b"".join(self.stream(request, policy, value, context=context))

    def stream(
        self,
        request: bytes,
        policy: Membership,
        value: Callable[[], object],
        *,
        context: bytes = b"",
    ) -> Iterator[bytes]:
        """Like `respond`, but yield the reply in frames, so that a large input needs less memory.

        The state has already changed when this returns, so you can `save` it before the first frame
        leaves.
        """
        if not isinstance(policy, Membership):
            raise UsageError(f"a series client needs a Policy, not {type(policy).__name__}")
        check_value(value)
        check_identity(self._identity, policy)
        *ahead, frame = read_frames(request)
        if len(ahead) > 1:
            raise BadMessage("a request of a series is one frame or two")
        hashed = context_digest(context)

        def encode(terms: Terms, own_key: bytes) -> tuple[Iterator[Lanes], Tally]:
            may_drop = bool(policy.threat.dropout)
            return self._input(
                terms, value, own_key, members_can_differ=may_drop, fresh_masks=False
            )

        with self._lock:
            replies = self._answer(frame, policy, hashed, encode)
            for early in ahead:
                # A fault in the next round's set-up costs only that round.
                with suppress(PeerError):
                    replies = chain(self._answer(early, policy, hashed, _no_input), replies)
            return replies

    def save(self) -> bytes:
        """Return the client's state, without its identity, for `restore`.

        The state is secret. Store it over the previous one before each reply leaves.
        """
        with self._lock:
            self._copied = True
            return write_states(self._rounds)

    @classmethod
    def restore(
        cls,
        saved: bytes,
        identity: Identity | None,
        *,
        ledger: File | Ledger | None = None,
        budget: Budget | None = None,
        threads: int | None = None,
    ) -> Self:
        """Return the client whose state `save` gave, or raise `UsageError` if `saved` is damaged.

        Give every copy of a client the same `ledger`, which stops two copies from using one key.
        """
        member = cls(identity, ledger=ledger, budget=budget, threads=threads)
        member._rounds, member._copied = read_states(saved), True
        return member

    def __repr__(self) -> str:
        return f"<Member with {len(self._rounds)} rounds under way>"

    def __reduce__(self) -> str:
        raise UsageError("a copy of a Member could answer twice; use save() and restore()")

    def _answer(
        self, frame: Frame, policy: Membership, context: bytes, encode: Encoder
    ) -> Iterator[bytes]:
        state = self._rounds.get(frame.round_digest)
        if state is None and frame.kind is not Setup:
            return iter([write_frame(Unprepared(), frame.client, frame.round_digest)])
        state = state or ClientState(context, first_defaults=False)
        # The caller's policy applies, even if the keys were prepared under another one.
        turns = ClientTurns(state, self._identity, policy, self._threads)
        if repeated := turns.repeated(frame):
            return iter([repeated])
        message = turns.checked(frame)
        if state.phase is Phase.INPUT:
            state.context = context
            self._rounds = {k: s for k, s in self._rounds.items() if s.phase in _BEFORE_INPUT}
        replies = turns.answer(frame, message, encode, self._payer.ledger if self._copied else None)
        self._rounds[frame.round_digest] = state
        self._rounds = dict(list(self._rounds.items())[-_MOST_ROUNDS:])
        return replies


def _no_input(terms: Terms, own_key: bytes) -> tuple[Iterator[Lanes], Tally]:
    raise Refusal("a request holds one round's input at most")

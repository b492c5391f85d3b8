"""The client: one request in and one reply out, for each phase of one round."""

import threading
from collections.abc import Callable, Iterator
from typing import Self

from secagg._files import File
from secagg.codecs.base import Lanes
from secagg.crypto.hashing import digest, tagged
from secagg.crypto.identity import Identity
from secagg.errors import BadMessage, InputError, Refusal, UsageError
from secagg.privacy import Budget
from secagg.privacy.ledger import Ledger
from secagg.protocol.client_state import ClientState, read_state, write_state
from secagg.protocol.client_turns import ClientTurns, check_identity
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import EXCHANGES, Phase
from secagg.protocol.payment import Payer
from secagg.protocol.policy import Policy
from secagg.protocol.same_value import value_digest
from secagg.protocol.terms import Terms, context_digest
from secagg.protocol.vector import Tally, checked_threads


class Client:
    """One client's side of one lone round. Make a new one for each round.

    Pass each request from the server to `respond`, and send back what it returns. `Server` shows a
    whole round. For many rounds among the same clients, use `Member` instead.

    `identity` may be None if the `policy` assumes a curious server. Give the input as `value` here,
    or through `provide` at any time before the input phase. `context` must equal the round's.
    Compute it from what this client received, and never copy it from the server. `threads` is how
    many threads mask the input; by default only a long input gets more than one.

    `ledger` is the folder in which the client keeps its records, by default `secagg` in the user's
    state folder. A client with no identity keeps records only if it is given a folder of its own.
    If the codec has an epsilon, the client pays for its input from `budget`, or by default from a
    budget in that folder.

    Any other input is recorded in the folder as a keyed hash. The client then refuses to give the
    same value to a round whose clients may differ, because a server can lie that a round aborted
    and subtract the two sums. That refusal shows the server that the value is an earlier one. To
    avoid that, name the task with a `label`, which must not come from the server: the client then
    answers that label once, whatever the value.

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
        label: str = "",
        ledger: File | Ledger | None = None,
        budget: Budget | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(policy, Policy):
            raise UsageError(f"a client needs a Policy, not {type(policy).__name__}")
        check_identity(identity, policy)
        if not isinstance(label, str):
            raise UsageError(f"a label must be a string, not {type(label).__name__}")
        self._policy = policy
        self._label = label.encode(errors="surrogatepass")
        self._payer = Payer(identity, ledger, budget)
        self._copied = False
        state = ClientState(context_digest(context), first_defaults=False)
        self._turns = ClientTurns(state, identity, policy, checked_threads(threads))
        self._value: Callable[[], object] | None = None
        # Without it, two threads could each answer a different request of one phase.
        self._lock = threading.Lock()
        self.clipped = 0
        """How many values of the input were clipped. The count never leaves this client."""
        if value is not None:
            self.provide(value)

    @property
    def phase(self) -> Phase:
        """The phase of the request that this client expects next."""
        return self._turns.state.phase

    @property
    def done(self) -> bool:
        """Whether the client has sent its last reply or refused to go on."""
        return self.phase not in EXCHANGES

    def provide(self, value: object) -> None:
        """Check the input, and keep a reference to it until the input phase.

        Raises `InputError` if the value does not fit the codec, and `UsageError` after that phase.
        """
        self._require_input_ahead()
        self._policy.codec.check(value)
        self.provide_later(lambda: value)

    def provide_later(self, value: Callable[[], object]) -> None:
        """Give a function that the client calls for its input, once the server asks for that.

        If its value does not fit the codec, `respond` raises `InputError` and the client is done.
        """
        with self._lock:
            self._require_input_ahead()
            self._value = value

    def respond(self, request: bytes) -> bytes:
        """Return the reply to one request of the server.

        A damaged or out-of-turn request raises `BadMessage`, and leaves the client as it was. A
        request that breaks the protocol or the policy raises `Refusal`, and ends the client's part
        in the round. `InputError` says that the input is due and is missing or does not fit.
        """
        return b"".join(self.stream(request))

    def stream(self, request: bytes) -> Iterator[bytes]:
        """Like `respond`, but return the reply in frames of at most `MAX_FRAME_BYTES`.

        Each frame is masked only when it is taken, which saves memory. The state has moved on by
        the time this returns, so it can be saved before any frame leaves.
        """
        frames = read_frames(request)
        frame = next(frames)
        if next(frames, None) is not None:
            raise BadMessage("a request is one frame")
        with self._lock:
            if repeated := self._turns.repeated(frame):
                return iter([repeated])
            message = self._turns.checked(frame)
            if self.phase is Phase.INPUT and self._value is None:
                raise InputError("the server asks for the input, and none was provided")
            try:
                ledger = self._payer.ledger if self._copied else None
                return self._turns.answer(frame, message, self._encode, ledger)
            finally:
                if self.done:
                    self._value = None

    def save(self) -> bytes:
        """Return the client's state, without its identity and its input, for `restore`.

        The state is secret. Store it over the previous one before each reply leaves. From now on
        the client records each key that it uses in its ledger, so that an older state cannot reuse
        one.
        """
        with self._lock:
            self._copied = True
            return write_state(self._turns.state)

    @classmethod
    def restore(
        cls,
        saved: bytes,
        identity: Identity | None,
        policy: Policy,
        *,
        label: str = "",
        ledger: File | Ledger | None = None,
        budget: Budget | None = None,
        threads: int | None = None,
    ) -> Self:
        """Return a client that continues from what `save` returned.

        Give it the same `label` and `ledger` as before. If the input phase is still ahead,
        `provide` the input again. Raises `UsageError` if the state is damaged or does not fit
        `policy`.
        """
        client = cls(identity, policy, label=label, ledger=ledger, budget=budget, threads=threads)
        client._copied = True
        state = read_state(saved)
        try:
            client._turns = ClientTurns(state, identity, policy, checked_threads(threads))
        except Refusal as error:
            raise UsageError(f"the saved client does not fit this policy: {error}") from None
        return client

    def __repr__(self) -> str:
        return f"<Client in phase {self.phase}>"

    def __reduce__(self) -> str:
        raise UsageError("a copy of a client could answer twice; use save() and restore()")

    def _require_input_ahead(self) -> None:
        if self.phase not in (Phase.KEYS, Phase.SHARES, Phase.INPUT):
            raise UsageError("it is too late to provide an input: a client serves one round")

    def _encode(self, terms: Terms, own_key: bytes) -> tuple[Iterator[Lanes], Tally]:
        value, self._value = self._value, None
        assert value is not None
        paid = self._payer.pay(terms.codec, own_key, fresh_masks=False)
        given = value()
        pieces, self.clipped = terms.encoding.encode(given)
        if not paid:
            self._record(terms, given)
        return pieces, Tally()

    def _record(self, terms: Terms, value: object) -> None:
        """Record the label or value. It may come again only in a sum of the same whole roster."""
        ledger, policy = self._payer.ledger, self._policy
        if (key := ledger.value_key()) is None:
            return
        roster = None
        if terms.quorum >= terms.parties and policy.pins_roster(series=False):
            roster = digest("value-roster", *sorted(peer.key for peer in policy.identities))
        if self._label:
            # The value plays no part, so the refusal tells the server nothing about it.
            secret, what = tagged("spent-label", key, self._label), "answered under this label"
        else:
            secret = tagged("spent-value", key, value_digest(terms.codec, value))
            what = "given the same value"
        ledger.spend(
            secret,
            roster,
            f"this client has {what} before, and two sums over different clients "
            "give away whoever is in only one; for a new task, give the client a new label",
        )

"""A committee member: it advertises a key, and takes one list of senders' masks out of the sum.

These rules keep a sender's input private:

- The committee member never reveals its key, and answers with that key once, even if its state is
  restored twice.
- It answers only for a list of distinct senders on its own roster, as many as the summons asks for,
  who have all signed this call. With no roster it vouches for no number, and so needs an epsilon.
- Its answer holds the whole noise, and opens the sum of that list alone.
- It verifies only under the seed that the summons is bound to, so each mask meets three points.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Self

from secagg._checks import whole_number
from secagg._files import File
from secagg.codecs.noise import secret_generator
from secagg.crypto import entropy
from secagg.crypto.agreement import KEY_BYTES, KeyPair
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.errors import BadMessage, MissingExtra, Refusal, UsageError
from secagg.privacy.ledger import Ledger, ledger_of
from secagg.protocol.client_state import read_secrets, write_secrets
from secagg.protocol.committee.effort import MAX_VALUES, MAX_WORK, check_effort, most_verified
from secagg.protocol.committee.headers import HeaderList
from secagg.protocol.committee.member_work import MemberWork
from secagg.protocol.committee.terms import (
    CommitteeTerms,
    Opening,
    SenderRoster,
    roster_digest,
    roster_or_none,
)
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import InputBlock, MaskKey, OpenCall, Query, SenderList, Summons
from secagg.protocol.vector import checked_threads

_MOST_ROUNDS = 8
_NO_KEY = "this committee member has answered this round already, or has lost its key"


class CommitteeMember:
    """One committee member, for any number of rounds. It holds no input, and helps to sum.

    Pass each request from the server to `respond`, and send back what it returns. `CommitteeServer`
    shows a whole round. A committee member needs no codec, because the senders check the lanes and
    the noise that it is asked for.

    `senders` is the roster of those who may send, and must come from someone other than the server.
    If it is None, the committee member serves only rounds that have an epsilon and no roster.

    It refuses at once a round of more than `max_values` lanes, or one whose work could pass
    `max_work`. Work is about the lanes times the most senders, and a core does 10^9 of it a second.
    Verifying proofs takes about twenty times as long for each lane. In one round it verifies at
    most twice as many uploads as `max_work` would let it add, counted since it was built or
    restored. These limits stop one round from taking too long; they do not stop a server that opens
    many.

    Once it has been saved or restored, it records each key that it uses in the folder `ledger`, by
    default `secagg` in the user's state folder. Until then it does no I/O.

    >>> import secagg
    >>> me, sender = secagg.Identity.generate(), secagg.Identity.generate()
    >>> CommitteeMember(me, [sender.public])
    <CommitteeMember with 0 rounds under way>
    """

    def __init__(
        self,
        identity: Identity,
        senders: SenderRoster | Iterable[PublicIdentity] | None,
        *,
        ledger: File | Ledger | None = None,
        max_values: int = MAX_VALUES,
        max_work: int = MAX_WORK,
        threads: int | None = None,
    ) -> None:
        if not isinstance(identity, Identity):
            raise UsageError(
                f"a committee member needs its own Identity, not {type(identity).__name__}"
            )
        self._identity = identity
        self._senders = roster_or_none(senders)
        self._max_values = whole_number("max_values", max_values, 1, 2**63)
        self._max_work = whole_number("max_work", max_work, 1, 2**63)
        self._threads = checked_threads(threads)
        self._secrets: dict[bytes, bytes] = {}
        self._verified = Counter[bytes]()
        self._ledger = ledger_of(ledger, identity)
        self._copied = False
        self._lock = threading.Lock()

    def respond(self, request: bytes) -> bytes:
        """Return the reply to one request of the server.

        A damaged request raises `BadMessage`. A round that this committee member will not serve, or
        a second request to open the same round's sum, raises `Refusal`.
        """
        return b"".join(self.stream(request))

    def stream(self, request: bytes) -> Iterator[bytes]:
        """Like `respond`, but in frames. The state can be saved before the first one leaves."""
        first, *rest = (frame.message() for frame in read_frames(request))
        if isinstance(first, Summons) and not rest:
            terms, me = self._admit(first)
            return iter([write_frame(self._advertise(terms, me), me, terms.digest)])
        query = rest[0] if rest and isinstance(rest[0], Query) else None
        lists = [part for part in rest if isinstance(part, SenderList)]
        if not isinstance(first, OpenCall) or not 0 < len(lists) == len(rest) - bool(query):
            raise BadMessage(
                "a committee member's request is a summons, or a call with its senders"
            )
        terms, me = self._admit(first.summons)
        try:
            if query:
                masked = self._verify(terms, me, first.keys, lists, query)
            else:
                masked = self._answer(terms, me, first.keys, lists)
        except BadMessage as error:
            raise Refusal(str(error)) from None
        return (write_frame(InputBlock(*block), me, terms.digest) for block in enumerate(masked))

    def save(self) -> bytes:
        """Return the state, without the identity, for `restore`.

        The state is secret. Store it over the previous one before each reply leaves.
        """
        with self._lock:
            self._copied = True
            return write_secrets(self._secrets)

    @classmethod
    def restore(
        cls,
        saved: bytes,
        identity: Identity,
        senders: SenderRoster | Iterable[PublicIdentity] | None,
        *,
        ledger: File | Ledger | None = None,
        max_values: int = MAX_VALUES,
        max_work: int = MAX_WORK,
        threads: int | None = None,
    ) -> Self:
        """Return a committee member that continues from what `save` returned.

        Give every copy the same `ledger`, which keeps two copies from both answering a round.
        Raises `UsageError` if the state is damaged.
        """
        member = cls(
            identity,
            senders,
            ledger=ledger,
            max_values=max_values,
            max_work=max_work,
            threads=threads,
        )
        member._secrets, member._copied = read_secrets(saved), True
        return member

    def __repr__(self) -> str:
        return f"<CommitteeMember with {len(self._secrets)} rounds under way>"

    def __reduce__(self) -> str:
        raise UsageError(
            "a copy of a committee member could answer twice; use save() and restore()"
        )

    def _admit(self, summons: Summons) -> tuple[CommitteeTerms, int]:
        try:
            terms = CommitteeTerms(summons)
            if any(run.noise for run in terms.noise):
                secret_generator()  # raises for a missing extra before any sender spends an input
        except MissingExtra:
            raise
        except UsageError as error:
            raise Refusal(f"the round cannot work: {error}") from None
        if self._identity.public not in terms.members:
            raise Refusal("the round's committee does not hold this member")
        if summons.senders != roster_digest(self._senders):
            raise Refusal("the round's roster of senders is not this committee member's")
        # The server could make up any number of senders, so only noise can hide a real one.
        if self._senders is None and (terms.claim is None or summons.least != 1):
            raise Refusal(
                "a committee member with no roster serves only rounds that have an epsilon, and "
                "that promise no number of senders"
            )
        enrolled = len(self._senders.identities) if self._senders else summons.most
        check_effort(terms, enrolled, self._max_values, self._max_work)
        return terms, terms.members.index(self._identity.public)

    def _advertise(self, terms: CommitteeTerms, me: int) -> MaskKey:
        with self._lock:
            if terms.digest not in self._secrets:
                self._secrets = dict(list(self._secrets.items())[1 - _MOST_ROUNDS :])
                self._secrets[terms.digest] = entropy.random_bytes(KEY_BYTES)
            key = KeyPair(self._secrets[terms.digest]).public
        return MaskKey(key, terms.sign_key(self._identity, me, key))

    def _verify(
        self, terms: CommitteeTerms, me: int, table: bytes, lists: list[SenderList], query: Query
    ) -> Iterator[memoryview]:
        if terms.claim is None:
            raise Refusal("the round's inputs are not proved, so there is nothing to verify")
        listed = HeaderList(terms, lists)
        listed.check(self._senders, 1, terms.batch_size)
        with self._lock:
            if (secret := self._secrets.get(terms.digest)) is None:
                raise Refusal(_NO_KEY)
        work = MemberWork(Opening(terms, table), me, KeyPair(secret), listed, self._threads)
        # Only the server knows the seed, so nobody else can use up the limit.
        seed, reply_key = work.unsealed(query)
        with self._lock:
            self._verified = Counter({key: self._verified[key] for key in self._secrets})
            self._verified[terms.digest] += len(listed)
            if self._verified[terms.digest] > most_verified(terms, self._max_work):
                raise Refusal(
                    "this committee member has verified as many uploads as its max_work allows"
                )
        return work.reply(terms.claim, seed, reply_key)

    def _answer(
        self, terms: CommitteeTerms, me: int, table: bytes, lists: list[SenderList]
    ) -> Iterator[memoryview]:
        # The key is given up first, since answers for two lists would reveal senders' masks.
        with self._lock:
            if (secret := self._secrets.pop(terms.digest, None)) is None:
                raise Refusal(_NO_KEY)
        opening, listed = Opening(terms, table), HeaderList(terms, lists)
        listed.check(self._senders, terms.summons.least, terms.summons.most)
        with self._spending(secret, opening, listed):
            return MemberWork(opening, me, KeyPair(secret), listed, self._threads).answer()

    def _spending(
        self, secret: bytes, opening: Opening, listed: HeaderList
    ) -> AbstractContextManager[None]:
        if not self._copied:
            return nullcontext()
        # An exact answer comes out the same again. Two draws of noise could be averaged.
        noised = any(run.noise for run in opening.terms.noise)
        use = None if noised else opening.digest + listed.digest
        return self._ledger.spending(
            secret, use, "this committee member has answered this round already"
        )

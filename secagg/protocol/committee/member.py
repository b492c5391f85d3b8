"""A committee member: it advertises a key, and takes one list of senders' masks out of the sum.

The rules that keep an input private:

- Its key is never revealed, and it answers with that key once, even if its state is restored twice.
- It answers only for a list of distinct senders on its own roster, as many as the summons asks for,
  who have all signed this call.
- Its answer holds the whole noise, and masks with the other members that cancel only for that list.
"""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Self

import numpy as np

from secagg._checks import whole_number
from secagg._files import File
from secagg.codecs.base import Lanes
from secagg.codecs.noise import NoiseRun, secret_generator
from secagg.crypto import entropy
from secagg.crypto.agreement import KEY_BYTES, KeyPair
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.crypto.masks import ManyMasks
from secagg.errors import BadMessage, MissingExtra, Refusal, UsageError
from secagg.privacy.ledger import Ledger, ledger_of
from secagg.protocol.client_state import read_secrets, write_secrets
from secagg.protocol.committee.effort import MAX_VALUES, MAX_WORK, check_effort
from secagg.protocol.committee.terms import (
    HEADER,
    CommitteeTerms,
    SenderRoster,
    checked_senders,
    header_is_signed,
    member_mask_key,
    sender_mask_key,
)
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import InputBlock, MaskKey, OpenCall, SenderList, Summons
from secagg.protocol.vector import Tally, checked_threads

_MOST_ROUNDS = 8
_NOISE_PIECE = 2**16
_HEADERS_A_JOB = 512
# Below this many senders x values, with a header counted as so many values, threads do not pay.
_THREADED_WORK, _HEADER_WORK = 2**28, 2**17


class CommitteeMember:
    """One of a committee's members, for any number of rounds.

    `senders` must come from someone other than the server. A member needs no codec: the senders
    check the lanes and the noise that it is asked for. `CommitteeServer` shows a whole round.

    It refuses at once a round of more than `max_values` lanes, or one whose work could pass
    `max_work`: about the lanes times the most senders, of which a core does 10^9 a second.

    Once it has been saved or restored, it records each key that it spends in the folder `ledger`,
    by default `secagg` in the user's state folder. Until then it does no I/O.

    >>> import secagg
    >>> me, sender = secagg.Identity.generate(), secagg.Identity.generate()
    >>> CommitteeMember(me, [sender.public])
    <CommitteeMember with 0 rounds under way>
    """

    def __init__(
        self,
        identity: Identity,
        senders: SenderRoster | Iterable[PublicIdentity],
        *,
        ledger: File | Ledger | None = None,
        max_values: int = MAX_VALUES,
        max_work: int = MAX_WORK,
        threads: int | None = None,
    ) -> None:
        if not isinstance(identity, Identity):
            raise UsageError(f"a member needs its own Identity, not {type(identity).__name__}")
        self._identity = identity
        self._senders = checked_senders(senders)
        self._max_values = whole_number("max_values", max_values, 1, 2**63)
        self._max_work = whole_number("max_work", max_work, 1, 2**63)
        self._threads = checked_threads(threads)
        self._secrets: dict[bytes, bytes] = {}
        self._ledger = ledger_of(ledger, identity)
        self._copied = False
        self._lock = threading.Lock()

    def respond(self, request: bytes) -> bytes:
        """Return the reply to `request`, or raise `BadMessage` or `Refusal` as a `Client` does."""
        return b"".join(self.stream(request))

    def stream(self, request: bytes) -> Iterator[bytes]:
        """Like `respond`, but in frames. The state can be saved before the first one leaves."""
        first, *rest = (frame.message() for frame in read_frames(request))
        lists = [part.headers for part in rest if isinstance(part, SenderList)]
        if isinstance(first, Summons) and not rest:
            terms, me = self._admit(first)
            return iter([write_frame(self._advertise(terms, me), me, terms.digest)])
        if not isinstance(first, OpenCall) or not lists or len(lists) < len(rest):
            raise BadMessage("a member's request is a summons, or a call with its senders")
        terms, me = self._admit(first.summons)
        # Spent before the work begins: answers for two lists would differ by their senders' masks.
        with self._lock:
            secret = self._secrets.pop(terms.digest, None)
        if secret is None:
            raise Refusal("this member has answered this round already, or has lost its key")
        try:
            with self._spending(secret, terms, first.keys, lists):
                masks = self._masks(terms, me, KeyPair(secret), first.keys, lists)
        except BadMessage as error:
            raise Refusal(str(error)) from None
        masked = terms.vector.masked_blocks(member_noise(terms.noise), Tally(), masks)
        return (write_frame(InputBlock(*block), me, terms.digest) for block in enumerate(masked))

    def save(self) -> bytes:
        """Return the state, without the identity. Store it as you would a `Client`'s."""
        with self._lock:
            self._copied = True
            return write_secrets(self._secrets)

    @classmethod
    def restore(
        cls,
        saved: bytes,
        identity: Identity,
        senders: SenderRoster | Iterable[PublicIdentity],
        *,
        ledger: File | Ledger | None = None,
        max_values: int = MAX_VALUES,
        max_work: int = MAX_WORK,
        threads: int | None = None,
    ) -> Self:
        """Continue from `save`. Give every copy of a member the same `ledger`."""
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
        raise UsageError("a copy of a member could answer twice; use save() and restore()")

    def _spending(
        self, secret: bytes, terms: CommitteeTerms, table: bytes, lists: Sequence[memoryview]
    ) -> AbstractContextManager[None]:
        if not self._copied:
            return nullcontext()
        # An exact answer comes out the same again. Two draws of noise could be averaged.
        noised = any(run.noise for run in terms.noise)
        use = None if noised else terms.call_digest(table) + _list_digest(lists)
        return self._ledger.spending(secret, use, "this member has answered this round already")

    def _admit(self, summons: Summons) -> tuple[CommitteeTerms, int]:
        try:
            terms = CommitteeTerms(summons)
            if any(run.noise for run in terms.noise):
                secret_generator()  # before any sender spends an input
        except MissingExtra:
            raise
        except UsageError as error:
            raise Refusal(f"the round cannot work: {error}") from None
        if self._identity.public not in terms.members:
            raise Refusal("the round's committee does not hold this member")
        if summons.senders != self._senders.digest:
            raise Refusal("the round's roster of senders is not this member's")
        check_effort(terms, len(self._senders.identities), self._max_values, self._max_work)
        return terms, terms.members.index(self._identity.public)

    def _advertise(self, terms: CommitteeTerms, me: int) -> MaskKey:
        with self._lock:
            if terms.digest not in self._secrets:
                self._secrets = dict(list(self._secrets.items())[1 - _MOST_ROUNDS :])
                self._secrets[terms.digest] = entropy.random_bytes(KEY_BYTES)
            key = KeyPair(self._secrets[terms.digest]).public
        return MaskKey(key, terms.sign_key(self._identity, me, key))

    def _masks(
        self,
        terms: CommitteeTerms,
        me: int,
        own: KeyPair,
        table: bytes,
        lists: Sequence[memoryview],
    ) -> ManyMasks:
        keys, call = terms.checked_keys(table), terms.call_digest(table)
        if keys[me] != own.public:
            raise Refusal("the call does not hold this member's own key")
        senders = self._counted(terms, lists)
        work = senders * (terms.vector.words + _HEADER_WORK)
        threads = self._threads or (min(os.cpu_count() or 1, 16) if work >= _THREADED_WORK else 1)

        def mask_keys(headers: memoryview) -> list[bytes]:
            found = []
            for identity, key, signature in HEADER.iter_unpack(headers):
                if not header_is_signed(call, identity, key, signature):
                    raise Refusal("a sender on the list has not signed this call")
                found.append(sender_mask_key(own.agree(key), call, identity, key, own.public))
            return found

        size = _HEADERS_A_JOB * HEADER.size
        jobs = [part[start : start + size] for part in lists for start in range(0, len(part), size)]
        with ThreadPoolExecutor(threads) as pool:
            subtracted = list(
                chain.from_iterable((pool.map if threads > 1 else map)(mask_keys, jobs))
            )
        listed, added = _list_digest(lists), list[bytes]()
        for other, key in enumerate(keys):
            if other != me:
                mask_key = member_mask_key(own.agree(key), call, listed, (me, other))
                (added if me < other else subtracted).append(mask_key)
        return ManyMasks(added, subtracted, threads)

    def _counted(self, terms: CommitteeTerms, lists: Sequence[memoryview]) -> int:
        if any(len(part) % HEADER.size for part in lists):
            raise Refusal("the list of senders does not hold whole rows")
        count, least, most = (
            sum(map(len, lists)) // HEADER.size,
            terms.summons.least,
            terms.summons.most,
        )
        if not least <= count <= most:
            raise Refusal(f"the list has {count:,} senders, and must have {least:,} to {most:,}")
        previous = b""
        for identity, _, _ in chain.from_iterable(map(HEADER.iter_unpack, lists)):
            if identity <= previous:
                raise Refusal("the list of senders repeats one, or is out of order")
            if identity not in self._senders.places:
                raise Refusal("the list holds a sender that is not on this member's roster")
            previous = identity
        return count


def _list_digest(lists: Sequence[memoryview]) -> bytes:
    listed = hashlib.sha256()
    for part in lists:
        listed.update(part)
    return listed.digest()


def member_noise(runs: Sequence[NoiseRun]) -> Iterator[Lanes]:
    for lanes, noise in runs:
        source = noise and secret_generator()
        for start in range(0, lanes, _NOISE_PIECE):
            size = min(_NOISE_PIECE, lanes - start)
            yield (
                noise.sample(source, noise.std, size) if noise and source else np.zeros(size, "u4")
            )

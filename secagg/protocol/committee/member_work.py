"""What a committee member computes: its share of each query, and the sum of senders' masks."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from secagg.codecs.base import Lanes
from secagg.codecs.noise import NoiseRun, secret_generator
from secagg.crypto.agreement import KeyPair
from secagg.crypto.field import Elements
from secagg.crypto.masks import ManyMasks
from secagg.crypto.sealing import seal, unseal
from secagg.errors import Refusal
from secagg.protocol.committee.batch import queries_for, reply_lanes
from secagg.protocol.committee.headers import HeaderList, first_challenge_of, header_is_signed
from secagg.protocol.committee.keys import SenderKeys, member_mask_key, query_keys
from secagg.protocol.committee.proofs.challenges import seed_hash
from secagg.protocol.committee.proofs.claim import Claim
from secagg.protocol.committee.proofs.verifier import Queries
from secagg.protocol.committee.terms import Opening
from secagg.protocol.committee.totals import FieldSum, answer_blocks
from secagg.protocol.messages import Header, Query
from secagg.protocol.packing import pack_blocks
from secagg.protocol.vector import BLOCK_WORDS, Tally

R = TypeVar("R")

_NOISE_PIECE = 2**16
# Threads pay only from this many senders times values. Checking a header counts as so many values.
_THREADED_WORK, _HEADER_WORK = 2**28, 2**17


class MemberWork:
    """A committee member's work on one list of senders, whose order and roster were checked."""

    def __init__(
        self, opening: Opening, me: int, own: KeyPair, listed: HeaderList, threads: int | None
    ) -> None:
        if opening.keys[me] != own.public:
            raise Refusal("the call does not hold this committee member's own key")
        self._opening, self._terms = opening, opening.terms
        self._me, self._own, self._listed = me, own, listed
        work = len(listed) * (self._terms.vector.words + _HEADER_WORK)
        self._threads = threads or (min(os.cpu_count() or 1, 16) if work >= _THREADED_WORK else 1)

    def unsealed(self, query: Query) -> tuple[bytes, bytes]:
        """Return the round's seed, and the key that seals the reply."""
        call = self._opening.digest
        seed_key, reply_key = query_keys(
            self._own.agree(query.key), call, self._me, query.key, self._listed.digest
        )
        seed = unseal(seed_key, query.sealed_seed)
        # Under a second seed there would be more points, and they would reveal the inputs.
        if seed is None or seed_hash(seed) != self._terms.seed_hash:
            raise Refusal("the query does not hold the seed that the summons is bound to")
        return seed, reply_key

    def reply(self, claim: Claim, seed: bytes, reply_key: bytes) -> Iterator[memoryview]:
        """Return the sealed shares, in blocks. A sender's share is the same in every batch."""
        call = self._opening.digest

        def share(header: Header, queries: Queries) -> Elements:
            keys = self._sender_keys(header)
            (first,), (second,) = keys.first_masks(), keys.second_masks(first_challenge_of(header))
            return queries.answer(claim.first_mask(first), claim.second_mask(second))

        asked = queries_for(claim, call, seed, self._listed)
        shares = np.concatenate(list(map(share, self._listed, asked)))
        (packed,) = pack_blocks(shares, [reply_lanes(claim, len(self._listed))])
        sealed = memoryview(seal(reply_key, bytes(packed)))
        return (sealed[at : at + BLOCK_WORDS] for at in range(0, len(sealed), BLOCK_WORDS))

    def answer(self) -> Iterator[memoryview]:
        """Return the blocks that add this committee member's noise and cancel its masks."""
        keys = list(chain.from_iterable(self._in_threads(self._first_masks)))
        if claim := self._terms.claim:
            return self._answer_in_field(claim, keys)
        call, added = self._opening.digest, list[bytes]()
        for other, key in enumerate(self._opening.keys):
            if other != self._me:
                pair = self._me, other
                mask_key = member_mask_key(self._own.agree(key), call, self._listed.digest, pair)
                (added if self._me < other else keys).append(mask_key)
        masks = ManyMasks(added, keys, self._threads)
        return self._terms.vector.masked_blocks(member_noise(self._terms.noise), Tally(), masks)

    def _answer_in_field(self, claim: Claim, keys: Sequence[bytes]) -> Iterator[memoryview]:
        def total(thread: int) -> Elements:
            masks = FieldSum(claim.field, claim.lanes)
            for key in keys[thread :: self._threads]:
                masks.add(claim.first_mask(key))
            return masks.reduced()

        answer = np.concatenate(list(member_noise(self._terms.noise)), dtype=np.int64)
        for masks in self._in_threads(total):
            answer -= masks
        yield from pack_blocks(claim.field.reduce(answer), answer_blocks(claim)[:-1])
        yield memoryview(self._listed.digest)

    def _first_masks(self, thread: int) -> list[bytes]:
        headers = islice(self._listed, thread, None, self._threads)
        return [self._sender_keys(header).first_masks()[0] for header in headers]

    def _sender_keys(self, header: Header) -> SenderKeys:
        call = self._opening.digest
        if not header_is_signed(self._terms, call, header):
            raise Refusal("a sender on the list has not signed this call")
        return SenderKeys.of_member(call, header.identity, header.key, self._own)

    def _in_threads(self, job: Callable[[int], R]) -> list[R]:
        if self._threads == 1:
            return [job(0)]
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(job, range(self._threads)))


def member_noise(runs: Sequence[NoiseRun]) -> Iterator[Lanes]:
    for lanes, noise in runs:
        source = noise and secret_generator()
        for start in range(0, lanes, _NOISE_PIECE):
            size = min(_NOISE_PIECE, lanes - start)
            yield (
                noise.sample(source, noise.std, size) if noise and source else np.zeros(size, "u4")
            )

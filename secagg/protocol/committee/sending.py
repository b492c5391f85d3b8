"""What a sender checks, and the one message that it sends."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from secagg.codecs.base import Codec, Lanes, blockwise
from secagg.crypto import entropy
from secagg.crypto.agreement import KEY_BYTES, KeyPair
from secagg.crypto.field import Elements
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.crypto.masks import Masks
from secagg.errors import BadMessage, Refusal, UsageError
from secagg.protocol.client_turns import check_task
from secagg.protocol.committee.headers import signed_header
from secagg.protocol.committee.keys import SenderKeys
from secagg.protocol.committee.proofs.claim import Claim
from secagg.protocol.committee.proofs.prover import Prover
from secagg.protocol.committee.terms import (
    CommitteeTerms,
    Opening,
    claim_in,
    encoding_for,
    lanes_of,
    stated_claim,
)
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import InputBlock, OpenCall
from secagg.protocol.vector import Tally


class CheckedCall:
    """A call that meets a sender's own terms. Raises `BadMessage` or `Refusal` for any other."""

    everyone = False

    def __init__(
        self,
        call: bytes,
        identity: Identity,
        committee: frozenset[PublicIdentity],
        min_senders: int,
        codec: Codec[Any],
        context: bytes,
    ) -> None:
        message = read_call(call)
        summons, self.context = message.summons, context
        check_task(summons.codec, summons.context, codec.description, context)
        try:
            self.terms = terms = CommitteeTerms(summons)
            self.codec = codec.tuned(summons.tuning)
            self.encoding = encoding_for(self.codec, summons.round_id, terms.parties, summons.most)
        except UsageError as error:
            raise Refusal(f"the round cannot work for this sender: {error}") from None
        if frozenset(terms.members) != committee:
            raise Refusal("the round's committee is not this sender's")
        if summons.least < min_senders:
            raise Refusal(
                f"the round could reveal a sum of {summons.least} inputs, "
                f"and this sender asks for {min_senders}"
            )
        if lanes_of(self.encoding) != (summons.segments, summons.noise):
            raise Refusal("the round's lanes or noise are not those of this sender's codec")
        own_claim = claim_in(self.encoding, terms.parties, summons.most)
        if stated_claim(own_claim, terms.seed_hash) != summons.claim:
            raise Refusal("the round's bound on an input is not that of this sender's codec")
        self._identity = identity
        self._opening = Opening(terms, message.keys)
        self.digest = self._opening.digest
        try:
            self._keys = [self._fresh_keys()]  # made now, so a bad key is refused before payment
        except BadMessage as error:
            raise Refusal(str(error)) from None

    def message(
        self, pieces: Iterator[Lanes], tally: Tally, threads: int | None
    ) -> Iterator[bytes]:
        """Return the header and then the masked blocks. Its keys serve one message."""
        vector, claim = self.terms.vector, self.terms.claim
        if claim:
            (lanes,) = blockwise(pieces, vector.segments)
            return self.proved_message(_within_bound(lanes.view(np.int64), claim), Prover)
        keys = self._keys.pop()
        masks = Masks(keys.first_masks(), [], vector.threads(threads))
        return self._frames(keys, b"", vector.masked_blocks(pieces, tally, masks))

    def proved_message(self, lanes: Elements, prover: type[Prover]) -> Iterator[bytes]:
        keys, claim = self._keys.pop(), self.terms.claim
        assert claim is not None
        while not (proved := prover(claim, self.digest, keys).prove(lanes)):
            keys = self._fresh_keys()
        return self._frames(keys, proved.first_challenge + proved.proof_hash, proved.blocks)

    def _fresh_keys(self) -> SenderKeys:
        own = KeyPair(entropy.random_bytes(KEY_BYTES))
        agreed = [(key, own.agree(key)) for key in self._opening.keys]
        return SenderKeys(self.digest, self._identity.public.key, own.public, agreed)

    def _frames(
        self, keys: SenderKeys, hashes: bytes, masked: Iterable[memoryview]
    ) -> Iterator[bytes]:
        header = signed_header(self._identity, self.digest, keys.key, hashes)
        blocks = (InputBlock(number, lanes) for number, lanes in enumerate(masked))
        return (write_frame(part, 0, self.terms.digest) for part in chain([header], blocks))


def read_call(call: bytes) -> OpenCall:
    frame, *more = read_frames(call)
    if more or not isinstance(message := frame.message(), OpenCall):
        raise BadMessage("these bytes are not the call of a committee round")
    return message


def _within_bound(lanes: Elements, claim: Claim) -> Elements:
    """An input over the bound becomes zeros, since a refusal would depend on its value."""
    rough = lanes.astype(np.float64)  # exact wherever the sum is near the bound
    return lanes if rough @ rough <= claim.bound else np.zeros_like(lanes)

"""Sums in the field of a proved round, and the members' answers that open them."""

from collections.abc import Sequence

import numpy as np

from secagg.codecs.base import Lanes, Segment
from secagg.crypto.field import MOST_TERMS, Elements, Field
from secagg.crypto.hashing import DIGEST_BYTES
from secagg.errors import BadMessage
from secagg.protocol.committee.proofs.claim import Claim
from secagg.protocol.packing import unpack_blocks
from secagg.protocol.vector import blocks_of


class FieldSum:
    """A sum of vectors of field elements, which is reduced only as often as 64 bits require."""

    def __init__(self, field: Field, lanes: int) -> None:
        self._field = field
        self._total = np.zeros(lanes, np.int64)
        self._terms = 0

    def add(self, elements: Lanes) -> None:
        """Add the first of `elements`. Any that follow, such as an upload's offset, stay out."""
        if self._terms == MOST_TERMS:
            self.reduced()
        own = elements[: len(self._total)]
        self._total += own.view(np.int64) if own.itemsize == 8 else own
        self._terms += 1

    def reduced(self) -> Elements:
        self._total, self._terms = self._field.reduce(self._total), 1
        return self._total


def answer_blocks(claim: Claim) -> list[Segment]:
    """A member's answer in a proved round: the lanes, and then the hash of the list."""
    return [*blocks_of(Segment(claim.lanes, claim.field.bits)), Segment(DIGEST_BYTES, 8)]


def read_answer(claim: Claim, blocks: Sequence[memoryview], listed: bytes) -> Lanes:
    if blocks[-1] != listed:
        raise BadMessage("the member has answered for another list of senders")
    lanes = unpack_blocks(blocks, answer_blocks(claim)[:-1])
    if lanes.max() >= claim.field.prime:
        raise BadMessage("the member's answer holds a number that is not in the field")
    return lanes

"""The sum of a committee round, in its ring or its field, and the answers that open it."""

from collections.abc import Iterator, Sequence

import numpy as np

from secagg.codecs.base import Lanes, Segment
from secagg.crypto.field import MOST_TERMS, Elements, Field
from secagg.crypto.hashing import DIGEST_BYTES
from secagg.errors import BadMessage
from secagg.protocol.committee.proofs.claim import Claim
from secagg.protocol.committee.terms import CommitteeTerms
from secagg.protocol.packing import pack_blocks, unpack_blocks
from secagg.protocol.vector import RunningSum, StagedInput, Tally, blocks_of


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


class Total:
    """The sum of masked inputs and committee members' answers. `saved` came from `packed`."""

    def __init__(self, terms: CommitteeTerms, saved: Sequence[bytes] = ()) -> None:
        self._terms = terms
        claim = terms.claim
        self._sum = FieldSum(claim.field, claim.lanes) if claim else RunningSum(terms.vector)
        self.answer_blocks = answer_blocks(claim) if claim else terms.vector.blocks
        if saved and claim:
            self.add(unpack_blocks(map(memoryview, saved), self.answer_blocks[:-1]))
        elif saved:
            staged = StagedInput(self.answer_blocks)
            for number, block in enumerate(saved):
                staged.add(number, memoryview(block))
            self.add(staged)

    def add(self, masked: Lanes | StagedInput) -> None:
        """Add field elements in a proved round, and packed blocks in any other."""
        if isinstance(masked, StagedInput):
            assert isinstance(self._sum, RunningSum)
            self._sum.add(masked)
        else:
            assert isinstance(self._sum, FieldSum)
            self._sum.add(masked)

    def add_answer(self, answer: StagedInput, listed: bytes) -> None:
        """Add a committee member's answer for the list whose hash is `listed`."""
        claim = self._terms.claim
        self.add(read_answer(claim, answer.in_order(), listed) if claim else answer)

    def packed(self) -> Iterator[memoryview]:
        if isinstance(self._sum, RunningSum):
            return self._sum.packed()
        return pack_blocks(self._sum.reduced(), self.answer_blocks[:-1])

    def opened(self, inputs: int) -> tuple[list[Lanes], Tally]:
        """Return the sum of so many `inputs`, once every committee member's answer is in it."""
        if isinstance(self._sum, RunningSum):
            return self._sum.opened(inputs, self._terms.summons.least)
        assert self._terms.claim is not None
        return [self._terms.claim.field.centred(self._sum.reduced()).view(np.uint64)], Tally()


def answer_blocks(claim: Claim) -> list[Segment]:
    """Return the blocks of an answer in a proved round: the lanes, and then the list's hash."""
    return [*blocks_of(Segment(claim.lanes, claim.field.bits)), Segment(DIGEST_BYTES, 8)]


def read_answer(claim: Claim, blocks: Sequence[memoryview], listed: bytes) -> Lanes:
    if blocks[-1] != listed:
        raise BadMessage("the committee member has answered for another list of senders")
    lanes = unpack_blocks(blocks, answer_blocks(claim)[:-1])
    if lanes.max() >= claim.field.prime:
        raise BadMessage("the committee member's answer holds a number that is not in the field")
    return lanes

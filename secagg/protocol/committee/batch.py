"""The server's side of verifying some uploads, for which it asks each committee member once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from secagg._checks import whole_number
from secagg.codecs.base import Lanes, Segment
from secagg.crypto import entropy
from secagg.crypto.agreement import KEY_BYTES, KeyPair
from secagg.crypto.field import Elements
from secagg.crypto.sealing import OVERHEAD_BYTES, seal, unseal
from secagg.errors import BadMessage, UsageError
from secagg.protocol.committee.headers import HeaderList, first_challenge_of, row_of
from secagg.protocol.committee.keys import query_keys
from secagg.protocol.committee.proofs import challenges
from secagg.protocol.committee.proofs.claim import BLINDS, DIGIT_ROWS, Claim, Shares
from secagg.protocol.committee.proofs.verifier import Queries, fault_in
from secagg.protocol.committee.terms import Opening
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import Header, InputBlock, Message, Query
from secagg.protocol.packing import packed_size, unpack_blocks
from secagg.protocol.vector import StagedInput, blocks_of


class ProvedUpload(NamedTuple):
    """An upload that is whole and well formed, and awaits its verdict."""

    header: Header
    first_part: Lanes
    digits: Lanes
    proofs: Lanes
    second_challenge: bytes

    @classmethod
    def checked(
        cls, claim: Claim, call: bytes, header: Header, blocks: Sequence[memoryview]
    ) -> "ProvedUpload":
        """Raise `BadMessage` unless these are the elements that the sender's header binds."""
        *first_part, digits, proofs = blocks
        first = challenges.first_challenge(call, header.identity, header.key, first_part)
        second = challenges.second_challenge(first, digits)
        if header.hashes != first + challenges.proof_hash(second, proofs):
            raise BadMessage("the upload is not the one that its header was signed for")
        parts = (
            unpack_blocks(first_part, claim.input_blocks),
            unpack_blocks([digits], claim.blocks[-2:-1]),
            unpack_blocks([proofs], claim.blocks[-1:]),
        )
        if any(part.max() >= claim.field.prime for part in parts):
            raise BadMessage("the upload holds a number that is not in the field")
        return cls(header, *parts, second)

    def share(self, claim: Claim) -> Shares:
        """Return the server's share. Its share of the blinds is zero, since they are never sent."""
        return Shares(
            self.digits.astype(np.int64).reshape(DIGIT_ROWS, -1),
            np.zeros((BLINDS, claim.columns), np.int64),
            np.zeros((BLINDS, claim.digit_columns), np.int64),
            self.proofs.astype(np.int64),
        )


class Batch:
    """Uploads whose proofs are verified together. `CommitteeServer.batch` returns one.

    Send its `requests` to the committee members, pass their replies to `receive`, and give the
    batch to `CommitteeServer.settle`. A request may be sent any number of times. The seed and the
    replies are sealed, so whoever relays them can neither read nor change them.

    >>> def verify(batch, members):
    ...     for index, request in batch.requests():
    ...         batch.receive(index, members[index].respond(request))
    """

    def __init__(self, opening: Opening, seed: bytes, uploads: Sequence[ProvedUpload]) -> None:
        terms, own = opening.terms, KeyPair(entropy.random_bytes(KEY_BYTES))
        assert terms.claim is not None
        self.uploads = sorted(uploads, key=lambda upload: upload.header.identity)
        self._opening, self._claim, self._seed = opening, terms.claim, seed
        rows = {upload.header.identity: row_of(upload.header) for upload in uploads}
        self._list = HeaderList.of(terms, rows)
        keys = [
            query_keys(own.agree(key), opening.digest, member, own.public, self._list.digest)
            for member, key in enumerate(opening.keys)
        ]
        self._queries = [Query(own.public, seal(seed_key, seed)) for seed_key, _ in keys]
        self._reply_keys = [reply_key for _, reply_key in keys]
        self._reply = reply_lanes(terms.claim, len(uploads))
        self._staged: dict[int, StagedInput] = {}
        self._replies: dict[int, Elements] = {}

    @property
    def waiting(self) -> frozenset[int]:
        """The indices of the committee members that still owe a reply."""
        return frozenset(range(len(self._queries))).difference(self._replies)

    def request(self, index: int) -> bytes:
        """Return the request for the committee member at this place in the committee."""
        digest = self._opening.terms.digest
        return b"".join(write_frame(message, index, digest) for message in self.messages(index))

    def requests(self) -> Iterator[tuple[int, bytes]]:
        """Yield the index and request of each committee member that is waited for."""
        return ((index, self.request(index)) for index in sorted(self.waiting))

    def receive(self, index: int, reply: bytes) -> None:
        """Take a reply, or some whole frames of one. After `BadMessage` it may be sent again."""
        index = whole_number("a committee member's index", index, 0, len(self._queries) - 1)
        try:
            for frame in read_frames(reply):
                if not isinstance(block := frame.message(), InputBlock):
                    raise BadMessage("these bytes are not a committee member's reply to a query")
                self.accept(index, block)
        except BadMessage:
            self._staged.pop(index, None)
            raise

    def __repr__(self) -> str:
        return f"<Batch of {len(self.uploads)} uploads>"

    def messages(self, member: int) -> list[Message]:
        """Return a committee member's request before it is framed."""
        return [self._opening.call, self._queries[member], *self._list.parts]

    def accept(self, member: int, block: InputBlock) -> bool:
        """Keep a block of a committee member's reply, and say whether that is now whole."""
        if member in self._replies:
            return True
        if not block.number or member not in self._staged:
            sealed = Segment(packed_size(self._reply) + OVERHEAD_BYTES, 8)
            self._staged[member] = StagedInput(list(blocks_of(sealed)))
        if not self._staged[member].add(block.number, block.lanes):
            return False
        packed = unseal(self._reply_keys[member], b"".join(self._staged.pop(member).in_order()))
        if packed is None:
            raise BadMessage("the committee member's reply is not sealed for this query")
        reply = unpack_blocks([memoryview(packed)], [self._reply]).astype(np.int64)
        self._replies[member] = reply.reshape(len(self.uploads), -1)
        return True

    def verdicts(self) -> Iterator[tuple[ProvedUpload, str | None]]:
        """Yield each upload, with the reason if it is rejected."""
        if self.waiting:
            raise UsageError(f"committee member {min(self.waiting)} has not replied for this batch")
        claim, of_members = self._claim, np.sum(list(self._replies.values()), axis=0)
        asked = queries_for(claim, self._opening.digest, self._seed, self._list)
        for upload, queries, masks in zip(self.uploads, asked, of_members, strict=True):
            own = queries.answer(upload.first_part, upload.share(claim))
            opened = claim.field.reduce(own - masks)
            yield upload, fault_in(queries, opened, upload.second_challenge)


def queries_for(claim: Claim, call: bytes, seed: bytes, listed: HeaderList) -> Iterator[Queries]:
    points = [claim.points(seed, call, header.identity, header.key) for header in listed]
    return Queries.at(claim, list(map(first_challenge_of, listed)), points)


def reply_lanes(claim: Claim, uploads: int) -> Segment:
    return Segment(uploads * claim.reply_length, claim.field.bits)

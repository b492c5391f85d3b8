"""Where senders' uploads come in. It gives their sum, and the headers of those that are in it."""

from itertools import islice

import numpy as np

from secagg.codecs.base import Lanes, Segment
from secagg.crypto import entropy
from secagg.crypto.agreement import KEY_BYTES, KeyPair
from secagg.errors import BadMessage
from secagg.protocol.committee.batch import Batch, ProvedUpload
from secagg.protocol.committee.headers import header_is_signed, row_of
from secagg.protocol.committee.terms import Opening, SenderRoster
from secagg.protocol.committee.totals import FieldSum, answer_blocks, read_answer
from secagg.protocol.framing import Frame, read_frames
from secagg.protocol.messages import Header, InputBlock
from secagg.protocol.vector import RunningSum, StagedInput, Tally


class Intake:
    """An identity's first well-formed upload gets the one verdict that it will ever have."""

    def __init__(self, opening: Opening, seed: bytes, senders: SenderRoster) -> None:
        self.opening, self.terms = opening, opening.terms
        self.open = True
        self.headers: dict[bytes, bytes] = {}
        """The row of each identity whose input is in the sum."""
        self.rejected: dict[bytes, str] = {}
        self.pending: dict[bytes, ProvedUpload] = {}
        self._seed = seed
        self._senders = senders
        self._probe = KeyPair(entropy.random_bytes(KEY_BYTES))
        claim = self.terms.claim
        self._sum = FieldSum(claim.field, claim.lanes) if claim else RunningSum(self.terms.vector)

    def place_of(self, header: Header) -> int:
        place = self._senders.places.get(header.identity)
        if place is None:
            raise BadMessage("the sender is not on the roster")
        if not header_is_signed(self.terms, self.opening.digest, header):
            raise BadMessage("the sender's header is not signed for this call")
        self._probe.agree(header.key)  # members would refuse the list
        return place

    def add(self, header: Header, staged: StagedInput) -> None:
        """Take a whole upload, whose header has passed `place_of`."""
        identity, claim = header.identity, self.terms.claim
        if identity in self.headers or identity in self.pending or identity in self.rejected:
            return
        if len(self.headers) + len(self.pending) == self.terms.summons.most:
            raise BadMessage("the round has as many senders as it can hold")
        if isinstance(self._sum, RunningSum):
            self._sum.add(staged)
            self.headers[identity] = row_of(header)
        elif claim:
            call = self.opening.digest
            self.pending[identity] = ProvedUpload.checked(claim, call, header, staged.in_order())

    def batch(self) -> Batch:
        uploads = islice(self.pending.values(), self.terms.batch_size)
        return Batch(self.opening, self._seed, list(uploads))

    def settle(self, batch: Batch) -> dict[bytes, str | None]:
        """Add the uploads that pass, and return each new verdict."""
        assert isinstance(self._sum, FieldSum)
        verdicts = {}
        for upload, fault in batch.verdicts():
            identity = upload.header.identity
            if self.pending.get(identity) is not upload:
                continue
            if fault:
                self.rejected[identity] = fault
            else:
                self._sum.add(upload.first_part)
                self.headers[identity] = row_of(upload.header)
            del self.pending[identity]
            verdicts[identity] = fault
        return verdicts

    @property
    def answer_blocks(self) -> list[Segment]:
        return answer_blocks(self.terms.claim) if self.terms.claim else self.terms.vector.blocks

    def add_answer(self, answer: StagedInput, listed: bytes) -> None:
        """Add a member's answer for the list whose hash is `listed`."""
        if isinstance(self._sum, RunningSum):
            self._sum.add(answer)
        elif claim := self.terms.claim:
            self._sum.add(read_answer(claim, answer.in_order(), listed))

    def opened(self) -> tuple[list[Lanes], Tally]:
        """Return the sum, once every member's answer is in it."""
        if isinstance(self._sum, RunningSum):
            return self._sum.opened(len(self.headers), self.terms.summons.least)
        assert self.terms.claim is not None
        return [self.terms.claim.field.centred(self._sum.reduced()).view(np.uint64)], Tally()


class Upload:
    """One sender's message on its way in. Nothing of it counts until all of it has come.

    A sender that has sent already may send again, as after a lost receipt; that adds nothing.
    The transport must keep others from changing a message, as TLS does: in an exact round only its
    header is signed.

    >>> async def receive(server, connection):
    ...     upload = server.upload()
    ...     while not upload.add(await connection.recv()):
    ...         pass
    """

    def __init__(self, intake: Intake | None) -> None:
        self.sender: int | None = None
        """The sender's place on the roster, once its header has been checked."""
        self._intake = intake
        self._header: Header | None = None
        self._staged = StagedInput(intake.terms.upload_blocks if intake else ())

    def add(self, frames: bytes) -> bool:
        """Take whole frames in order, and say whether the message is now whole."""
        intake = self._intake
        if intake is None or not intake.open:
            raise BadMessage("the round is not in phase 'input', and takes no senders")
        whole = [self._add(intake, frame) for frame in read_frames(frames)][-1]
        if whole:
            assert self._header is not None
            intake.add(self._header, self._staged)
        return whole

    def _add(self, intake: Intake, frame: Frame) -> bool:
        if frame.round_digest != intake.terms.digest:
            raise BadMessage("the sender's message belongs to another round")
        message = frame.message()
        if self._header is None and isinstance(message, Header):
            self.sender, self._header = intake.place_of(message), message
            return False
        if self._header is None or not isinstance(message, InputBlock):
            raise BadMessage("a sender's message is a header and then its blocks")
        return self._staged.add(message.number, message.lanes)

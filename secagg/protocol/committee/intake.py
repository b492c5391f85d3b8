"""The server's intake of senders' uploads, which keeps their sum and their headers."""

from itertools import islice
from typing import NamedTuple

from secagg.crypto.agreement import require_usable
from secagg.errors import BadMessage
from secagg.protocol.committee.batch import Batch, ProvedUpload
from secagg.protocol.committee.headers import header_is_signed, row_of
from secagg.protocol.committee.terms import Opening, SenderRoster
from secagg.protocol.committee.totals import Total
from secagg.protocol.framing import Frame, read_frames
from secagg.protocol.messages import Header, InputBlock
from secagg.protocol.vector import StagedInput


class ExactUpload(NamedTuple):
    """A whole upload in a round without proofs, which needs no verdict."""

    header: Header
    first_part: StagedInput


WholeUpload = ProvedUpload | ExactUpload


class UploadCheck:
    """All that a server can check of an upload by itself. It remembers nothing."""

    def __init__(self, opening: Opening, senders: SenderRoster | None) -> None:
        self.opening, self.terms = opening, opening.terms
        self.senders = senders

    def read(self, message: bytes) -> WholeUpload:
        """Return a sender's whole message, or raise `BadMessage`."""
        reading = _Reading(self)
        if not reading.add(message):
            raise BadMessage("a sender's message is cut short")
        return reading.whole()

    def check_header(self, header: Header) -> None:
        if self.senders and header.identity not in self.senders.places:
            raise BadMessage("the sender is not on the roster")
        if not header_is_signed(self.terms, self.opening.digest, header):
            raise BadMessage("the sender's header is not signed for this call")
        require_usable(header.key)  # or the committee would refuse the whole list


class _Reading:
    def __init__(self, check: UploadCheck) -> None:
        self.header: Header | None = None
        self._check = check
        self._staged = StagedInput(check.terms.upload_blocks)

    def add(self, frames: bytes) -> bool:
        return [self._add(frame) for frame in read_frames(frames)][-1]

    def whole(self) -> WholeUpload:
        assert self.header is not None
        if claim := self._check.terms.claim:
            call = self._check.opening.digest
            return ProvedUpload.checked(claim, call, self.header, self._staged.in_order())
        return ExactUpload(self.header, self._staged)

    def _add(self, frame: Frame) -> bool:
        if frame.round_digest != self._check.terms.digest:
            raise BadMessage("the sender's message belongs to another round")
        message = frame.message()
        if self.header is None and isinstance(message, Header):
            self._check.check_header(message)
            self.header = message
            return False
        if self.header is None or not isinstance(message, InputBlock):
            raise BadMessage("a sender's message is a header and then its blocks")
        return self._staged.add(message.number, message.lanes)


class Intake(UploadCheck):
    """Sums the uploads. Only an identity's first well-formed upload ever gets a verdict."""

    def __init__(self, opening: Opening, seed: bytes, senders: SenderRoster | None) -> None:
        super().__init__(opening, senders)
        self.open = True
        self.total = Total(self.terms)
        self.headers: dict[bytes, bytes] = {}
        """The row of each identity whose input is in the sum."""
        self.rejected: dict[bytes, str] = {}
        self.pending: dict[bytes, ProvedUpload] = {}
        self._seed = seed

    def add(self, reading: _Reading) -> None:
        assert reading.header is not None
        identity = reading.header.identity
        if identity in self.headers or identity in self.pending or identity in self.rejected:
            return
        if len(self.headers) + len(self.pending) == self.terms.summons.most:
            raise BadMessage("the round has as many senders as it can hold")
        if isinstance(upload := reading.whole(), ProvedUpload):
            self.pending[identity] = upload
        else:
            self._accept(upload)

    def batch(self) -> Batch:
        uploads = islice(self.pending.values(), self.terms.batch_size)
        return Batch(self.opening, self._seed, list(uploads))

    def settle(self, batch: Batch) -> dict[bytes, str | None]:
        """Add the uploads that pass, and return each new verdict."""
        verdicts = {}
        for upload, fault in batch.verdicts():
            identity = upload.header.identity
            if self.pending.get(identity) is not upload:
                continue
            if fault:
                self.rejected[identity] = fault
            else:
                self._accept(upload)
            del self.pending[identity]
            verdicts[identity] = fault
        return verdicts

    def _accept(self, upload: WholeUpload) -> None:
        self.total.add(upload.first_part)
        self.headers[upload.header.identity] = row_of(upload.header)


class Upload:
    """One sender's message on its way in, which `CommitteeServer.upload` returns.

    Nothing of the message counts until all of it has come. A sender that has sent already may send
    again, as after a lost receipt; that adds nothing. The transport must keep others from changing
    a message, as TLS does, because in a round without an epsilon only its header is signed.

    >>> async def receive(server, connection):
    ...     upload = server.upload()
    ...     while not upload.add(await connection.recv()):
    ...         pass
    """

    def __init__(self, intake: Intake | None) -> None:
        self._intake = intake
        self._reading = _Reading(intake) if intake else None

    @property
    def sender(self) -> int | None:
        """The sender's place on the roster, or None until its header has been checked."""
        if self._intake and self._intake.senders and self._reading and self._reading.header:
            return self._intake.senders.places[self._reading.header.identity]
        return None

    def add(self, frames: bytes) -> bool:
        """Take whole frames in order, and say whether the message is now whole.

        Raises `BadMessage` if they are malformed, or if the round takes no more senders.
        """
        if not (self._intake and self._intake.open and self._reading):
            raise BadMessage("the round is not in phase 'input', and takes no senders")
        if whole := self._reading.add(frames):
            self._intake.add(self._reading)
        return whole

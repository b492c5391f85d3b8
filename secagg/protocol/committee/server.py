"""The server of a committee round: one running sum, and a header for each sender in it."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Generic, TypeVar

from secagg.codecs.base import Codec, Encoding
from secagg.crypto.identity import PublicIdentity
from secagg.errors import BadMessage, UsageError
from secagg.protocol.committee.batch import Batch
from secagg.protocol.committee.headers import HeaderList
from secagg.protocol.committee.intake import Intake, Upload
from secagg.protocol.committee.proposal import (
    Proposal,
    key_row,
    result_of,
    too_few_members,
    too_few_senders,
)
from secagg.protocol.committee.terms import (
    CommitteeTerms,
    Opening,
    SenderRoster,
    checked_committee,
    checked_senders,
)
from secagg.protocol.framing import write_frame
from secagg.protocol.messages import InputBlock, MaskKey, Message, Phase, write_table
from secagg.protocol.result import Result
from secagg.protocol.server_turns import ServerTurns
from secagg.protocol.vector import StagedInput

T = TypeVar("T")


class _Steps(Generic[T]):
    """What the server asks of the committee members. From phase "input" on, it has an intake."""

    intake: Intake
    _batch: Batch | None = None
    _list: HeaderList

    def __init__(
        self, terms: CommitteeTerms, encoding: Encoding[T], senders: SenderRoster, seed: bytes
    ) -> None:
        self.senders = senders
        self._terms = terms
        self._encoding = encoding
        self._seed = seed
        self._keys: dict[int, bytes] = {}
        self._staged: dict[int, StagedInput] = {}

    def request(self, phase: Phase, client: int) -> list[Message]:
        if phase is Phase.KEYS:
            return [self._terms.summons]
        if self._batch:
            return self._batch.messages(client)
        return [self.intake.opening.call, *self._list.parts]

    def accept(self, client: int, reply: Message) -> bool:
        if isinstance(reply, InputBlock):
            return self._batch.accept(client, reply) if self._batch else self._answer(client, reply)
        assert isinstance(reply, MaskKey)
        row = key_row(self._terms, client, reply)
        if any(other.startswith(reply.mask_key) for other in self._keys.values()):
            raise BadMessage("a key has been advertised already")
        self._keys[client] = row
        return True

    def discard_upload(self, client: int) -> None:
        self._staged.pop(client, None)

    def can_unmask(self) -> bool:
        return False

    def close(self, phase: Phase, remaining: Collection[int]) -> Phase | None:
        if len(remaining) < (members := self._terms.parties):
            raise too_few_members(len(remaining), members)
        if phase is Phase.KEYS:
            opening = Opening(self._terms, write_table(self._keys))
            self.intake = Intake(opening, self._seed, self.senders)
        return self._verify_or_list() if phase in (Phase.INPUT, Phase.VERIFY) else None

    def result(self, dropped: Mapping[int, str]) -> Result[T]:
        intake = self.intake
        return result_of(
            self._encoding, intake.total, self.senders, intake.headers, intake.rejected
        )

    def _verify_or_list(self) -> Phase:
        intake, least = self.intake, self._terms.summons.least
        if self._batch:
            intake.settle(self._batch)
        self._batch = intake.batch() if intake.pending else None
        if self._batch:
            return Phase.VERIFY
        if len(intake.headers) < least:
            raise too_few_senders(len(intake.headers), len(intake.rejected), least)
        self._list = HeaderList.of(self._terms, intake.headers)
        return Phase.UNMASK

    def _answer(self, member: int, block: InputBlock) -> bool:
        staged = self._staged.setdefault(member, StagedInput(self.intake.total.answer_blocks))
        if whole := staged.add(block.number, block.lanes):
            self.intake.total.add_answer(self._staged.pop(member), self._list.digest)
        return whole


class CommitteeServer(ServerTurns[T]):
    """The server of one committee round. It does no I/O and keeps no time.

    `committee` lists the committee members, and `senders` those who may send. In phase "input",
    hand `call` to any senders and pass their messages to `take`; `advance` closes the list of
    senders. In every other phase, drive it as a `Server` whose clients are the committee members.
    The result's `included` are places in `senders`.

    If the codec has an epsilon, each sender proves that its input's norm is within the bound, and
    the result's `left_out` names those whose proofs failed. Uploads that `batch` has not verified
    by the time the list closes are held until phase "verify", which comes once for each batch.

    A codec with no epsilon needs `min_senders`, the fewest inputs that a revealed sum may hold.
    `max_senders` is the most, by default the roster's size, and sets how wide the lanes are.
    `context` is what all senders must agree on, as in a `Round`. Pass the same `memory` dict to
    every round, so that a `ModelMean` learns its ranges.

    >>> import secagg
    >>> members, senders = ([secagg.Identity.generate() for _ in range(n)] for n in (2, 5))
    >>> committee, roster = [me.public for me in members], [me.public for me in senders]
    >>> members = [secagg.CommitteeMember(me, roster) for me in members]
    >>> server = CommitteeServer(committee, roster, codec := secagg.codecs.Sum(0.0), min_senders=3)
    >>> while not server.done:
    ...     for index, request in server.requests():
    ...         server.receive(index, members[index].respond(request))
    ...     for me in senders[1:] if server.phase == "input" else ():
    ...         sender = secagg.Sender(me, committee, min_senders=3)
    ...         _ = server.take(sender.respond(server.call, codec, lambda: 1.5))
    ...     server.advance()
    >>> server.result
    Result(value=6.0, included=[1, 2, 3, 4])
    """

    def __init__(
        self,
        committee: Iterable[PublicIdentity],
        senders: SenderRoster | Iterable[PublicIdentity],
        codec: Codec[T],
        *,
        min_senders: int | None = None,
        max_senders: int | None = None,
        context: bytes = b"",
        memory: dict[str, Any] | None = None,
    ) -> None:
        self.committee, roster = checked_committee(committee), checked_senders(senders)
        memory = {} if memory is None else memory
        new = Proposal(self.committee, roster, codec, min_senders, max_senders, context, memory)
        self.terms = new.terms
        self._round = _Steps(self.terms, new.encoding, roster, new.seed)
        self._intake: Intake | None = None
        super().__init__(self.terms, self._round)

    @property
    def call(self) -> bytes:
        """The message to give to every sender. Raises `UsageError` outside phase "input"."""
        self._open_intake()
        return self._call

    @property
    def senders(self) -> int:
        """How many senders' inputs are in the sum, or await their verdict."""
        return len(self._intake.headers) + len(self._intake.pending) if self._intake else 0

    def take(self, message: bytes) -> int:
        """Take a sender's whole message, and return the sender's place on the roster.

        A message that is malformed, late or from a stranger raises `BadMessage`, and changes
        nothing.
        """
        upload = self.upload()
        if not upload.add(message):
            raise BadMessage("a sender's message is cut short")
        assert upload.sender is not None
        return upload.sender

    def upload(self) -> Upload:
        """Begin to take a sender's message frame by frame."""
        return Upload(self._intake)

    def batch(self, *, full: bool = True) -> Batch | None:
        """Return uploads to verify in phase "input", so that the server need not hold them all.

        It returns None until a whole batch has come, or with `full=False` until any upload has. It
        always returns None if the codec has no epsilon, because nothing is proved then.

        >>> def take(server, members, message):
        ...     server.take(message)
        ...     if batch := server.batch():
        ...         for index, request in batch.requests():
        ...             batch.receive(index, members[index].respond(request))
        ...         server.settle(batch)
        """
        intake = self._open_intake()
        # Once the round is full, only a verdict can make room for another sender.
        enough = not full or self.senders == self.terms.summons.most
        return intake.batch() if len(intake.pending) >= (enough or self.terms.batch_size) else None

    def settle(self, batch: Batch) -> dict[int, str | None]:
        """Add the uploads of a verified batch whose proofs hold.

        Return the reason for each rejection, or None for an upload that was added, by its sender's
        place. Raises `UsageError` if a committee member has not yet replied for this batch.
        """
        verdicts = self._open_intake().settle(batch)
        return {self._round.senders.places[identity]: why for identity, why in verdicts.items()}

    def advance(self) -> None:
        """End the phase, which in phase "input" closes the list of senders.

        Raises `TooFewClients` if a committee member has not answered, or too few senders have sent.
        """
        self._close_intake()
        super().advance()
        if self.phase is Phase.INPUT:
            self._intake = self._round.intake
            self._call = write_frame(self._intake.opening.call, 0, self.terms.digest)
            self._excuse_all()

    def abandon(self) -> None:
        """End the round with no result."""
        self._close_intake()
        super().abandon()

    def _open_intake(self) -> Intake:
        if self._intake is None or not self._intake.open:
            raise UsageError(f"the round is in phase '{self.phase}', and takes no senders")
        return self._intake

    def _close_intake(self) -> None:
        if self._intake:
            self._intake.open = False

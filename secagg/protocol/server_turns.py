"""A server's turn-taking in any kind of round: who is waited for, and who has lost their place."""

from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType
from typing import Generic, Protocol, TypeVar

from secagg._checks import whole_number
from secagg.errors import BadMessage, Reason, RoundAborted, Silence, UsageError
from secagg.protocol.framing import Frame, read_frames, write_frame
from secagg.protocol.messages import Exchanges, Message, Phase, phase_after
from secagg.protocol.result import Result

T = TypeVar("T")


class RoundTerms(Protocol):
    """What turn-taking needs of the terms of any kind of round."""

    digest: bytes
    parties: int
    exchanges: Exchanges


class Steps(Protocol[T]):
    """What a kind of round asks, checks and keeps in each phase."""

    def request(self, phase: Phase, client: int) -> list[Message]: ...
    def accept(self, client: int, reply: Message) -> bool: ...
    def discard_upload(self, client: int) -> None: ...
    def can_unmask(self) -> bool: ...
    def close(self, phase: Phase, remaining: Collection[int]) -> Phase | None:
        """End a phase. Return the one that follows, if that is not simply the next."""

    def result(self, dropped: Mapping[int, str]) -> Result[T]: ...


class ServerTurns(Generic[T]):
    """Runs the phases in `terms`, and leaves what is asked and checked in each to `steps`."""

    def __init__(self, terms: RoundTerms, steps: Steps[T]) -> None:
        self._terms = terms
        self._steps = steps
        self._phase = Phase.KEYS
        self._waiting = set(range(terms.parties))
        self._answered: set[int] = set()
        self._accepted_frames: set[tuple[int, bytes]] = set()
        self._dropped: dict[int, str] = {}
        self._causes: dict[int, Reason | str] = {}
        self._result: Result[T] | None = None

    @property
    def phase(self) -> Phase:
        """The phase whose replies are being collected."""
        return self._phase

    @property
    def done(self) -> bool:
        """Whether the round has ended, with a result or an abort."""
        return self._phase not in self._terms.exchanges

    @property
    def waiting(self) -> frozenset[int]:
        """The clients that still owe a reply in this phase."""
        return frozenset(self._waiting)

    @property
    def sufficient(self) -> bool:
        """Whether the sum can be unmasked already, so that a straggler need not be waited for."""
        return self._phase in (Phase.CONFIRM, Phase.UNMASK) and self._steps.can_unmask()

    @property
    def dropped(self) -> Mapping[int, str]:
        """Why each client lost its place, by index. Its input counts if it had arrived whole."""
        return MappingProxyType(self._dropped)

    @property
    def result(self) -> Result[T]:
        """The aggregate. Raises `UsageError` until the round has ended well."""
        if self._result is None:
            raise UsageError(f"there is no result: the round's phase is '{self._phase}'")
        return self._result

    def awaits(self, index: int) -> bool:
        """Say whether a client is in `waiting`, without the cost of building that set."""
        return index in self._waiting

    def request(self, index: int) -> bytes:
        """Return this phase's request for a client that is waited for. It may be sent again."""
        index = self.checked_index(index)
        if index not in self._waiting:
            raise UsageError(f"no reply is due from client {index} in phase '{self._phase}'")
        messages = self._steps.request(self._phase, index)
        return b"".join(write_frame(message, index, self._terms.digest) for message in messages)

    def requests(self) -> Iterator[tuple[int, bytes]]:
        """Yield the index and request of each client that is waited for, one at a time."""
        for index in sorted(self._waiting):
            if index in self._waiting:
                yield index, self.request(index)

    def receive(self, index: int, reply: bytes) -> None:
        """Take a client's reply, or some whole frames of it. An exact repeat is ignored.

        A bad reply raises `BadMessage` and costs that client its place. Catch it and carry on.
        """
        index = self.checked_index(index)
        try:
            for frame in read_frames(reply):
                self.accept(index, frame)
        except BadMessage as error:
            self.drop(index, str(error))
            raise BadMessage(f"client {index}: {error}").blaming(index) from None

    def drop(self, index: int, reason: str = "dropped by the caller") -> None:
        """Stop waiting for a client, for the rest of the round."""
        index = self.checked_index(index)
        if index in self._waiting or index in self._answered:
            self._dropped[index] = reason.sentence if isinstance(reason, Reason) else reason
            self._causes[index] = reason
            self._waiting.discard(index)
            self._answered.discard(index)
            self._steps.discard_upload(index)

    def abandon(self) -> None:
        """End the round with no result."""
        self._phase, self._waiting = Phase.ABORTED, set()

    def advance(self) -> None:
        """End the phase, dropping whoever has not answered. Raises `RoundAborted` if it must."""
        if self.done:
            raise UsageError("the round has ended; a server serves one round")
        for index in sorted(self._waiting):
            self.drop(index, Silence(f"no reply in phase '{self._phase}'"))
        phase, remaining = self._phase, self._answered
        following = Phase.DONE if self.sufficient else phase_after(phase, self._terms.exchanges)
        # The round counts as aborted until the phase has closed, so a failed one cannot go on.
        self._phase, self._answered = Phase.ABORTED, set()
        try:
            following = self._steps.close(phase, remaining) or following
            if following is Phase.DONE:
                self._result = self._steps.result(dict(self._dropped))
            else:
                self._waiting = remaining
        except RoundAborted as error:
            error.dropped = dict(self._dropped)
            raise
        self._phase = following

    def __repr__(self) -> str:
        return f"<Server in phase {self._phase}>"

    def checked_index(self, index: int) -> int:
        """Return `index` as an int, or raise `UsageError` if no client has it."""
        return whole_number("a client's index", index, 0, self._terms.parties - 1)

    def accept(self, index: int, frame: Frame) -> None:
        """Take one parsed frame for `receive`. On `BadMessage` the caller must drop the client."""
        if (index, frame.checksum) in self._accepted_frames:
            return
        if frame.round_digest != self._terms.digest:
            raise BadMessage("the reply belongs to another round")
        if frame.client != index:
            raise BadMessage("the reply was written by another client")
        if index not in self._waiting or frame.kind is not self._terms.exchanges[self._phase][1]:
            raise BadMessage(f"the {frame.kind.__name__} message is out of turn in '{self._phase}'")
        if self._steps.accept(index, frame.message()):
            self._waiting.remove(index)
            self._answered.add(index)
        self._accepted_frames.add((index, frame.checksum))

    def _excuse_all(self) -> None:
        """Ask nothing of anyone in this phase."""
        self._waiting, self._answered = set(), self._waiting

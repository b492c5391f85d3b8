"""The server's side of many rounds among the same clients.

The keys and shares of a round need no input, so they ride on the messages of the round before. A
request or reply is then the next round's frame, followed by this round's.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar

from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.errors import (
    BadMessage,
    RangeTooSmall,
    Reason,
    RoundAborted,
    Silence,
    TooFewClients,
    UsageError,
)
from secagg.protocol.framing import Frame, read_frames
from secagg.protocol.messages import Phase, Unprepared
from secagg.protocol.result import Result
from secagg.protocol.round import Group, checked_codec
from secagg.protocol.server_steps import ServerSteps
from secagg.protocol.server_turns import ServerTurns
from secagg.protocol.terms import Terms, context_digest
from secagg.protocol.threat import MALICIOUS, MIN_CONTRIBUTORS, Threat
from secagg.protocol.vector import checked_threads

T = TypeVar("T")

Replies = Mapping[int, bytes | Exception] | Iterable[tuple[int, bytes | Exception]]
Exchange = Callable[[dict[int, bytes]], Replies]

# A round may be repeated once for a client that restarted, and once for a range that was too small.
_MOST_ATTEMPTS = 3


class _PreparedTurns(ServerTurns[Any]):
    """One round of a series, whose keys may be exchanged before its task is known."""

    def __init__(
        self, terms: Terms, roster: tuple[PublicIdentity, ...], threads: int | None
    ) -> None:
        super().__init__(terms, ServerSteps(terms, roster, threads))
        self.terms = terms

    @property
    def causes(self) -> Mapping[int, Reason | str]:
        """Like `dropped`, but with the `Reason` itself where there was one."""
        return self._causes


class Series:
    """The server of many rounds among the same clients, each of which keeps a `Member`.

    It does no I/O: you give `run` a function that moves the bytes. `roster`, `threat` and
    `min_contributors` are those of a `Round`, and must meet each client's `Policy`.

    By default every sum needs every client, and takes one exchange once the series is under way.
    With a `dropout` in the threat a sum takes two exchanges, or three if someone is missing.

    >>> import secagg
    >>> identities = [secagg.Identity.generate() for _ in range(3)]
    >>> roster, codec = [me.public for me in identities], secagg.codecs.Sum(0.0)
    >>> members, policy = [secagg.Member(me) for me in identities], secagg.Policy(roster, codec)
    >>> def exchange(requests):  # your transport
    ...     return {i: members[i].respond(x, policy, lambda: 1.5) for i, x in requests.items()}
    >>> series = Series(roster)
    >>> [series.run(codec, exchange).value for _ in range(2)]
    [4.5, 4.5]
    """

    def __init__(
        self,
        roster: Iterable[PublicIdentity] | int,
        *,
        threat: Threat = MALICIOUS,
        min_contributors: int = MIN_CONTRIBUTORS,
        threads: int | None = None,
    ) -> None:
        self._group = Group(roster, threat, min_contributors, series=True)
        self.roster, self.plan, self.threat = self._group.roster, self._group.plan, threat
        self.min_contributors = self._group.min_contributors
        self.memory: dict[str, Any] = {}
        """What codecs have learned from the sums so far. A later series may take it over."""
        self._threads = checked_threads(threads)
        self._prepared: _PreparedTurns | None = None

    def run(
        self,
        codec: Codec[T],
        exchange: Exchange,
        *,
        context: bytes = b"",
        absent: Collection[int] = (),
    ) -> Result[T]:
        """Run one round, or raise `RoundAborted`. The series can go on either way.

        `exchange` takes a dict with a request for each client's index. It returns the replies that
        came in time, as a dict or as pairs of index and reply. An exception in place of a reply
        says why there is none. `context` is what all clients must agree on, as in a `Round`. The
        clients whose indices are in `absent` are asked nothing.
        """
        return self.start(codec, context=context, absent=absent).run(exchange)

    def start(
        self, codec: Codec[T], *, context: bytes = b"", absent: Collection[int] = ()
    ) -> "SeriesRound[T]":
        """Begin a round that you drive as you would a `Server`. The arguments are those of `run`.

        Raises `TooFewClients` if too many clients are `absent`.
        """
        return SeriesRound(self, checked_codec(codec), context_digest(context), set(absent))

    def reset(self) -> None:
        """Give up the prepared keys. Call it when a client has restarted, to save an exchange."""
        self._prepared = None

    def _new_turns(self) -> _PreparedTurns:
        return _PreparedTurns(Terms(self._group.new_setup()), self.roster, self._threads)


class SeriesRound(Generic[T]):
    """One round of a `Series`, which `Series.start` returns. Drive it as you would a `Server`.

    If the round needs every client and the codec is `repeatable`, the input phase can come again,
    so go on until `done` is true.

    >>> import secagg
    >>> series = Series(3, threat=secagg.Threat.curious())
    >>> series.start(secagg.codecs.Sum(0.0)).waiting
    frozenset({0, 1, 2})
    """

    _current: _PreparedTurns

    def __init__(self, series: Series, codec: Codec[T], context: bytes, absent: set[int]) -> None:
        self._series = series
        self._codec = codec
        self._context = context
        self._absent = absent
        self._can_repeat = codec.repeatable and not series.threat.dropout
        self._attempts = 0
        self._accepted_frames: set[tuple[int, bytes]] = set()
        self._begin()

    @property
    def phase(self) -> Phase:
        """The phase whose replies are being collected."""
        return self._current.phase

    @property
    def done(self) -> bool:
        """Whether the round has ended, with a result or an abort."""
        return self._current.done

    @property
    def waiting(self) -> frozenset[int]:
        """The clients that still owe a reply in this exchange."""
        return self._current.waiting & self._probed if self._probed else self._current.waiting

    @property
    def sufficient(self) -> bool:
        """Whether the sum can be unmasked already, so that a straggler need not be waited for."""
        return self._current.sufficient

    @property
    def dropped(self) -> Mapping[int, str]:
        """Why each client lost its place in this round, by its index."""
        return self._current.dropped

    @property
    def result(self) -> Result[T]:
        """The aggregate. Raises `UsageError` until the round has ended well."""
        return self._current.result

    @property
    def upload_bytes(self) -> int:
        """The size of one client's masked input."""
        return self._current.terms.vector.packed_bytes

    def awaits(self, index: int) -> bool:
        """Say whether a client is in `waiting`, without the cost of building that set."""
        return self._current.awaits(index) and (not self._probed or index in self._probed)

    def request(self, index: int) -> bytes:
        """Return the request for a client that is waited for. It may be sent again."""
        ahead = self._next.request(index) if self._next and self._next.awaits(index) else b""
        return ahead + self._current.request(index)

    def requests(self) -> Iterator[tuple[int, bytes]]:
        """Yield the index and request of each client that is waited for."""
        for index in filter(self.awaits, sorted(self.waiting)):
            yield index, self.request(index)

    def receive(self, index: int, reply: bytes) -> None:
        """Take a client's reply, or some whole frames of it. An exact repeat is ignored.

        A bad reply raises `BadMessage` and costs that client its place. Catch it and carry on.
        """
        self._receive_frames(index, read_frames(reply))

    def _receive_frames(self, index: int, frames: Iterable[Frame]) -> None:
        """Like `receive`, for a driver that has split the reply and need not hash it again."""
        index = self._current.checked_index(index)
        try:
            for frame in frames:
                # Repeats are caught here too, since `_next` is let go before this round ends.
                if (index, frame.checksum) not in self._accepted_frames:
                    self._accept(index, frame)
                    self._accepted_frames.add((index, frame.checksum))
        except BadMessage as error:
            self.drop(index, str(error))
            raise BadMessage(f"client {index}: {error}").blaming(index) from None

    def drop(self, index: int, reason: str = "dropped by the caller") -> None:
        """Stop waiting for a client, for the rest of the round."""
        for turns in filter(None, (self._current, self._next)):
            turns.drop(index, reason)

    def advance(self) -> None:
        """End the exchange, dropping whoever has not answered. Raises `RoundAborted` if it must."""
        if self._probed:
            self._end_probe()
            return
        self._advance_next()
        try:
            self._current.advance()
        except RoundAborted as error:
            causes = self._current.causes.values()
            restarted = bool(causes) and all(cause is Reason.UNPREPARED for cause in causes)
            curable = restarted or isinstance(error, RangeTooSmall)
            if not (curable and self._can_repeat and self._attempts < _MOST_ATTEMPTS):
                raise
            self._begin()
        else:
            self._look_ahead()

    def run(self, exchange: Exchange) -> Result[T]:
        """Drive the round to its end, as `Series.run` does."""
        while not self.done:
            replies = exchange(dict(self.requests()))
            for index, reply in replies.items() if isinstance(replies, Mapping) else replies:
                if isinstance(reply, Exception):
                    self.drop(index, str(reply))
                else:
                    with suppress(BadMessage):
                        self.receive(index, reply)
                if self.phase is Phase.UNMASK and self._next is None and self.sufficient:
                    break
            self.advance()
        return self.result

    def _accept(self, index: int, frame: Frame) -> None:
        turns = self._current
        if self._next and frame.round_digest == self._next.terms.digest:
            turns = self._next
        addressed = (frame.client, frame.round_digest) == (index, turns.terms.digest)
        if addressed and frame.kind is Unprepared:
            frame.message()  # raises if the body is malformed
            turns.drop(index, Reason.UNPREPARED)
        else:
            turns.accept(index, frame)

    def _begin(self) -> None:
        """Use the prepared keys, unless someone without them can take part."""
        series = self._series
        self._attempts += 1
        self._tuned = self._codec.tuned_by(series.memory, series.plan.clients, self._can_repeat)
        self._next: _PreparedTurns | None = None
        self._probed: frozenset[int] = frozenset()
        self._current = fresh = series._new_turns()
        # The task is taken now, so that a codec that cannot work fails before anyone is asked.
        fresh.terms.take_task(self._tuned, self._context)
        self._leave_out(fresh, dict.fromkeys(self._absent, Reason.ABSENT))
        prepared, series._prepared = series._prepared, None
        if prepared is None:
            return
        lacking = fresh.waiting - prepared.waiting
        if not lacking:
            self._use(prepared)
        elif all(prepared.causes[client] is not Reason.ABSENT for client in lacking):
            # These clients fell silent, and may still be. They are asked alone first, so that the
            # others make new keys only if one of them answers.
            self._probed, self._fallback = lacking, prepared

    def _end_probe(self) -> None:
        fresh, probed, self._probed = self._current, self._probed, frozenset()
        if probed <= fresh.waiting | fresh.dropped.keys():
            self._use(self._fallback)
        else:
            for client in probed & fresh.waiting:
                fresh.drop(client, Silence(f"no reply in phase '{fresh.phase}'"))

    def _use(self, prepared: _PreparedTurns) -> None:
        prepared.terms.take_task(self._tuned, self._context)
        faults, self._current = self._current.causes, prepared
        self._leave_out(prepared, faults)
        self._look_ahead()

    def _leave_out(self, turns: _PreparedTurns, reasons: Mapping[int, str]) -> None:
        for client, reason in reasons.items():
            turns.drop(client, reason)
        if len(turns.waiting) < turns.terms.quorum:
            error = TooFewClients(
                f"only {len(turns.waiting)} clients can take part; {turns.terms.quorum} are needed"
            )
            error.dropped = dict(turns.dropped)
            turns.abandon()
            raise error

    def _look_ahead(self) -> None:
        if self.phase is Phase.INPUT:
            self._next = self._series._new_turns()
            for client, reason in self._current.causes.items():
                self._next.drop(client, reason)

    def _advance_next(self) -> None:
        if self.done:
            raise UsageError("the round has ended; start the next from the series")
        if self._next is None:
            return
        with suppress(RoundAborted):
            self._next.advance()
        if self._next.phase is Phase.INPUT:
            self._series._prepared = self._next
        if self._next.phase is not Phase.SHARES:
            self._next = None

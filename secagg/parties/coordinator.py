"""The server's side of rounds of any codec, over any `Route` to its nodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from secagg._files import File
from secagg.codecs.base import Codec
from secagg.crypto import entropy
from secagg.crypto.identity import PublicIdentity
from secagg.errors import PeerError, Reason, RoundAborted, TooFewClients
from secagg.parties.aborts import explained
from secagg.parties.committee_round import run_committee
from secagg.parties.introductions import Attendance, Introductions
from secagg.parties.kept_series import KeptSeries, Lineup
from secagg.parties.messages import NodeTerms, Route, Step
from secagg.parties.patience import MOST_INPUTS, inputs_can_repeat, is_silence
from secagg.parties.rosters import ServerRoster
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.series import _MOST_ATTEMPTS, SeriesRound
from secagg.protocol.threat import MALICIOUS, MIN_CONTRIBUTORS

T = TypeVar("T")

# A place in a series is named by its client's identity, or by its node's number if it has none.
# A negative number holds the place of a client that is expected and has not come.
Seat = PublicIdentity | int


@dataclass
class _Attempts:
    """What the attempts at one round have in common."""

    context: bytes
    name: bytes = field(default_factory=lambda: entropy.random_bytes(16))
    inputs_asked: int = 0
    unrefused: int = 0
    """How many requests for an input may have been answered, though perhaps too late."""
    refused_under: NodeTerms | None = None


class Coordinator:
    """Meets nodes, adopts the terms that most have, and runs a series or committee rounds.

    With a `roster` it leaves out strangers, whom the other nodes would refuse to work with. It
    reads a roster's file anew for each round, and relays a signed roster.

    If an error names someone in `awaited`, the driver may wait and run the same task again. The
    nodes count both attempts as one round.
    """

    def __init__(self, roster: File | Iterable[PublicIdentity] | None = None) -> None:
        self._roster = None if roster is None else ServerRoster(roster)
        self.introductions = Introductions(self._roster)
        self._unfinished: _Attempts | None = None
        self._working: set[str] = set()  # handlers that have given a result
        self._series = KeptSeries()
        self._seats: list[Seat] = []
        self._nodes: set[int] = set()
        self._founders: list[Seat] = []

    def terms_of(self, present: Attendance, route: Route) -> NodeTerms:
        """Return the terms of most nodes, or raise `RoundAborted` if nobody can take part."""
        if present.terms is None:
            raise self._too_few(present, route)
        return present.terms

    def run(
        self,
        codec: Codec[T],
        present: Attendance,
        route: Route,
        spec: bytes = b"",
        group: Collection[PublicIdentity] = (),
    ) -> Result[T]:
        """Run one round, or raise `RoundAborted`. The result and the error hold node numbers."""
        if present.terms and present.terms.committee_keys:
            return self._run_committee(codec, present, route, spec)
        seats, terms = self._seats_for(present, group), present.terms
        if terms is None or (len(seats) < terms.min_contributors and not terms.roster):
            raise self._too_few(present, route)
        seated = {who or node: node for node, who in present.clients.items()}
        seated |= {node: node for node in present.clients}
        nodes = {index: seated[seat] for index, seat in enumerate(seats) if seat in seated}
        left_out = present.left_out | dict.fromkeys(
            present.clients.keys() - nodes.values(), "it was not in the first round"
        )
        roster = tuple(seat for seat in seats if isinstance(seat, PublicIdentity))
        lineup = Lineup(roster, terms.threat, terms.min_contributors)
        if terms.threat.server != "malicious":
            lineup = lineup._replace(roster=(), anonymous=len(seats))
        restarted = seats != self._seats or not self._nodes.issuperset(nodes.values())
        self._seats, self._nodes = seats, set(nodes.values())
        context = route.context(terms.run_config, spec)
        attempts, self._unfinished = self._unfinished, None
        if attempts is None or attempts.context != context:
            attempts = _Attempts(context)

        def reasons(dropped: Mapping[int, str]) -> dict[int, str]:
            lost = {nodes[index]: why for index, why in dropped.items() if index in nodes}
            self.introductions.forget(lost)
            return left_out | lost

        absent = [index for index in range(len(seats)) if index not in nodes]
        try:
            round = self._series.start(lineup, codec, context, restarted=restarted, absent=absent)
            result = round.run(lambda asked: _exchange(round, asked, nodes, route, spec, attempts))
        except RoundAborted as error:
            lost = {nodes[index]: why for index, why in error.dropped.items() if index in nodes}
            error.dropped = reasons(error.dropped)
            error.culprit = None if error.culprit is None else nodes[error.culprit]
            empty = [seats[index] for index in absent]
            if isinstance(error, TooFewClients):
                needed = len(empty) - self._series.dropouts
                if needed > 0:
                    curable = self._may_come(needed, left_out, route)
                else:
                    curable = self._may_repeat(attempts, lost, terms, codec, route)
                if curable:
                    away = [*empty, *(present.clients[node] or node for node in lost)]
                    self._await(error, [self._name(seat, route) for seat in away])
                    error.exhausted = attempts.inputs_asked + _MOST_ATTEMPTS > MOST_INPUTS
                    self._unfinished = None if error.exhausted else attempts
            raise self._explained(error, present, route, empty) from None
        self._founders = self._founders or seats
        self._working.add(route.handler)
        included = sorted(nodes[index] for index in result.included)
        return replace(result, included=included, roster=(), dropped=reasons(result.dropped))

    def _run_committee(
        self, codec: Codec[T], present: Attendance, route: Route, spec: bytes
    ) -> Result[T]:
        if not present.has_committee:
            others = set(route.nodes()) - present.left_out.keys()
            present = present._replace(serving=self.introductions.attendance(others, route).serving)
        try:
            result = run_committee(codec, present, route, spec, self._series.memory)
        except RoundAborted as error:
            self.introductions.forget(error.dropped)
            assert present.terms is not None
            away = [who for who in present.terms.committee if who not in present.serving]
            lacking = max(0, (present.terms.min_senders or 1) - len(present.clients))
            if (away or lacking) and self._may_come(len(away) or lacking, present.left_out, route):
                self._await(error, [self._name(who, route) for who in away] or ["more senders"])
            raise self._explained(error, present, route, []) from None
        self._working.add(route.handler)
        return result

    def _may_come(self, needed: int, left_out: Mapping[int, str], route: Route) -> bool:
        """Say whether it is worth waiting for `needed` more nodes.

        A run that is set up wrongly should fail at once, but one that has had a result waits for
        its nodes to be mended.
        """
        refusing = sum(not is_silence(why) for why in left_out.values())
        return route.handler in self._working or refusing < needed

    def _may_repeat(
        self,
        attempts: _Attempts,
        lost: Mapping[int, str],
        terms: NodeTerms,
        codec: Codec[T],
        route: Route,
    ) -> bool:
        """Say whether another attempt could succeed without any node paying for a second input."""
        if not lost or (attempts.unrefused and not inputs_can_repeat(terms.threat, codec)):
            return False
        if all(map(is_silence, lost.values())):
            return True
        # A node's roster may have changed since it introduced itself. If not, it refuses again.
        before, attempts.refused_under = attempts.refused_under, terms
        return route.handler in self._working and before != terms

    def _await(self, error: RoundAborted, names: Iterable[str]) -> None:
        error.awaited = tuple(sorted(names))
        # The wait may end because the others take the absent node off their rosters.
        self.introductions.forget_all()

    def _name(self, seat: Seat, route: Route) -> str:
        if isinstance(seat, PublicIdentity):
            return (self._roster and self._roster.names.get(seat)) or str(seat)
        return route.name(seat) if seat >= 0 else "a node of the group"

    def _seats_for(self, present: Attendance, group: Collection[PublicIdentity]) -> list[Seat]:
        """Return everyone whom the round counts on, in order, whether or not they are present."""
        terms, clients = present.terms, present.clients
        known = (terms and terms.roster) or sorted(group, key=lambda who: who.key)
        if known and set(known).issuperset(clients.values()):
            return list(known)
        # Nodes with no roster cannot tell who is missing, so the first sum says who everyone is.
        if terms and not (known or terms.threat.dropout) and self._founders:
            return self._founders
        return [
            *(who or node for node, who in clients.items()),
            *range(len(clients) - len(known), 0),
        ]

    def _too_few(self, present: Attendance, route: Route) -> RoundAborted:
        needed = present.terms.min_contributors if present.terms else MIN_CONTRIBUTORS
        error = TooFewClients(
            f"only {len(present.clients)} nodes can take part; {needed} are needed"
        )
        error.dropped = present.left_out
        if self._may_come(needed - len(present.clients), present.left_out, route):
            self._await(error, ["more nodes"])
        return self._explained(error, present, route, [])

    def _explained(
        self, error: RoundAborted, present: Attendance, route: Route, absent: Iterable[Seat]
    ) -> RoundAborted:
        missing = {}
        for node, why in error.dropped.items():
            who = present.clients.get(node)
            missing[route.name(node, who and self._name(who, route))] = why
        for seat in absent:
            if isinstance(seat, PublicIdentity):
                # A node that has the same name as its key may have given a better reason.
                name = self._name(seat, route)
                missing.setdefault(name, "no node that can take part has this key")
            elif seat >= 0:
                missing.setdefault(route.name(seat), "it was in the first round, and is gone")
        terms = present.terms
        if terms is None or terms.committee_keys:
            return explained(error, missing, MALICIOUS, None)
        return explained(error, missing, terms.threat, "secagg-dropout")


def _exchange(
    round: SeriesRound[T],
    requests: Mapping[int, bytes],
    nodes: Mapping[int, int],
    route: Route,
    spec: bytes,
    attempts: _Attempts,
) -> Iterator[tuple[int, bytes | Exception]]:
    indices = {node: index for index, node in nodes.items()}
    input_due = round.phase is Phase.INPUT
    attempts.inputs_asked += input_due
    for attempt in route.unmasking() if round.phase is Phase.UNMASK else [route]:
        steps = {
            nodes[index]: Step(request, spec, attempts.name) if input_due else Step(request)
            for index, request in requests.items()
            if round.awaits(index)
        }
        attempts.unrefused += input_due * len(steps)
        for node, reply in attempt.exchange(steps):
            attempts.unrefused -= input_due and isinstance(reply, PeerError) and _refuses(reply)
            yield indices[node], reply
        if round.sufficient:
            return


def _refuses(error: PeerError) -> bool:
    """Say whether the node refused before it paid for its input or recorded the task."""
    return error.reason in (Reason.REFUSED, Reason.MISCONFIGURED)

"""The server's side of rounds of any codec, over any `Route` to its nodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from secagg.codecs.base import Codec
from secagg.crypto import entropy
from secagg.crypto.identity import PublicIdentity
from secagg.errors import RoundAborted, TooFewClients
from secagg.parties.aborts import explained
from secagg.parties.committee_round import run_committee
from secagg.parties.introductions import Attendance, Introductions
from secagg.parties.kept_series import KeptSeries, Lineup
from secagg.parties.messages import NodeTerms, Route, Step
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.round import checked_identities
from secagg.protocol.series import SeriesRound
from secagg.protocol.threat import MALICIOUS, MIN_CONTRIBUTORS

T = TypeVar("T")

# A place in a series: an identity, or where there is none a node's id, or below 0 nobody's.
Seat = PublicIdentity | int


class Coordinator:
    """Meets nodes, adopts the terms of most, and runs a series or committee rounds with them.

    With a `roster` it leaves out strangers, whom the other nodes would refuse to work with.
    """

    def __init__(self, roster: Iterable[PublicIdentity] | None = None) -> None:
        self._names = roster if isinstance(roster, Mapping) else {}
        known = None if roster is None else frozenset(checked_identities(roster))
        self.introductions = Introductions(known)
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
        seated = {who or node: node for node, who in present.members.items()}
        seated |= {node: node for node in present.members}
        nodes = {index: seated[seat] for index, seat in enumerate(seats) if seat in seated}
        left_out = present.left_out | dict.fromkeys(
            present.members.keys() - nodes.values(), "it was not in the first round"
        )
        roster = tuple(seat for seat in seats if isinstance(seat, PublicIdentity))
        lineup = Lineup(roster, terms.threat, terms.min_contributors)
        if terms.threat.server != "malicious":
            lineup = lineup._replace(roster=(), anonymous=len(seats))
        restarted = seats != self._seats or not self._nodes.issuperset(nodes.values())
        self._seats, self._nodes = seats, set(nodes.values())
        context = route.context(terms.run_config, spec)

        def reasons(dropped: Mapping[int, str]) -> dict[int, str]:
            lost = {nodes[index]: why for index, why in dropped.items() if index in nodes}
            self.introductions.forget(lost)
            return left_out | lost

        absent = [index for index in range(len(seats)) if index not in nodes]
        try:
            round = self._series.start(lineup, codec, context, restarted=restarted, absent=absent)
            due = Step(b"", spec, entropy.random_bytes(16))
            result = round.run(lambda asked: _exchange(round, asked, nodes, route, due))
        except RoundAborted as error:
            error.dropped = reasons(error.dropped)
            error.culprit = None if error.culprit is None else nodes[error.culprit]
            raise self._explained(
                error, present, route, [seats[index] for index in absent]
            ) from None
        self._founders = self._founders or seats
        included = sorted(nodes[index] for index in result.included)
        return replace(result, included=included, roster=(), dropped=reasons(result.dropped))

    def _run_committee(
        self, codec: Codec[T], present: Attendance, route: Route, spec: bytes
    ) -> Result[T]:
        if not present.has_committee:
            others = set(route.nodes()) - present.left_out.keys()
            present = present._replace(serving=self.introductions.attendance(others, route).serving)
        try:
            return run_committee(codec, present, route, spec, self._series.memory)
        except RoundAborted as error:
            self.introductions.forget(error.dropped)
            raise self._explained(error, present, route, []) from None

    def _seats_for(self, present: Attendance, group: Collection[PublicIdentity]) -> list[Seat]:
        terms, members = present.terms, present.members
        known = (terms and terms.roster) or sorted(group, key=lambda who: who.key)
        if known and set(known).issuperset(members.values()):
            return list(known)
        # Nodes with no roster cannot tell who is missing, so the first sum says who everyone is.
        if terms and not (known or terms.threat.dropout) and self._founders:
            return self._founders
        return [
            *(who or node for node, who in members.items()),
            *range(len(members) - len(known), 0),
        ]

    def _too_few(self, present: Attendance, route: Route) -> RoundAborted:
        needed = present.terms.min_contributors if present.terms else MIN_CONTRIBUTORS
        error = TooFewClients(
            f"only {len(present.members)} nodes can take part; {needed} are needed"
        )
        error.dropped = present.left_out
        return self._explained(error, present, route, [])

    def _explained(
        self, error: RoundAborted, present: Attendance, route: Route, absent: Iterable[Seat]
    ) -> RoundAborted:
        missing = {}
        for node, why in error.dropped.items():
            who = present.members.get(node)
            missing[route.name(node, who and self._names.get(who, who))] = why
        for seat in absent:
            if isinstance(seat, PublicIdentity):
                missing[self._names.get(seat, str(seat))] = (
                    "no node that can take part has this key"
                )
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
    due: Step,
) -> Iterator[tuple[int, bytes | Exception]]:
    indices = {node: index for index, node in nodes.items()}
    input_due = round.phase is Phase.INPUT
    for attempt in route.unmasking() if round.phase is Phase.UNMASK else [route]:
        steps = {
            nodes[index]: Step(request, due.spec, due.round) if input_due else Step(request)
            for index, request in requests.items()
            if round.awaits(index)
        }
        for node, reply in attempt.exchange(steps):
            yield indices[node], reply
        if round.sufficient:
            return

"""The server's side of a round of any codec, over a Flower grid."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from flwr.app import RecordDict
from flwr.serverapp import Grid

from secagg.codecs.base import Codec
from secagg.crypto import entropy
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.flower import wire
from secagg.drivers.flower.committee import run_committee
from secagg.drivers.flower.introductions import Attendance, Introductions
from secagg.drivers.flower.route import Route
from secagg.errors import RoundAborted, TooFewClients, UsageError
from secagg.parties.aborts import explained
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.round import checked_identities
from secagg.protocol.series import Series, SeriesRound
from secagg.protocol.threat import MALICIOUS, MIN_CONTRIBUTORS

T = TypeVar("T")

# A place in a series: an identity, or where there is none a node's id, or below 0 nobody's.
Seat = PublicIdentity | int

# Unmasking takes a node no time, so a straggler is waited for longer only if it is needed.
_UNMASK_SECONDS = 60.0


class Coordinator:
    """Runs rounds over a grid, with nodes whose handler calls `answer_round`.

    It asks each node once for its identity and terms, and uses the terms that most nodes have.
    With a `roster` it leaves out strangers, whom the other nodes would refuse to work with.
    `timeout` is in seconds, for each exchange. Keep one coordinator for all rounds, since each
    round prepares the keys of the next.

    >>> from flwr.clientapp import ClientApp
    >>> from flwr.serverapp import ServerApp
    >>> from secagg.codecs import BitmapUnion
    >>> from secagg.flower import answer_round
    >>> client, server = ClientApp(), ServerApp()
    >>> @client.query("union")
    ... def offer(message, context):
    ...     return answer_round(message, context, lambda spec: BitmapUnion(99), lambda _: {4, 7})
    >>> @server.main()
    ... def main(grid, context):
    ...     print(Coordinator(grid).run(BitmapUnion(99), grid.get_node_ids(), "query.union").value)
    """

    def __init__(self, grid: Grid, *, roster: Iterable[PublicIdentity] | None = None) -> None:
        self._grid = grid
        self._names = roster if isinstance(roster, Mapping) else {}
        known = None if roster is None else frozenset(checked_identities(roster))
        self._introductions = Introductions(known)
        self._series: Series | None = None
        self._seats: list[Seat] = []
        self._nodes: set[int] = set()
        self._founders: list[Seat] = []
        self._memory: dict[str, Any] = {}

    def identities(
        self, nodes: Iterable[int], message_type: str, *, timeout: float | None = 3600
    ) -> dict[int, PublicIdentity]:
        """Return the identity of each node that proves one, for choosing groups by identity."""
        met, _ = self._introductions.meet(nodes, Route(self._grid, message_type, timeout))
        return {node: said.identity for node, said in met.items() if said.identity}

    def settings(
        self, nodes: Iterable[int], message_type: str, *, timeout: float | None = 3600
    ) -> tuple[bytes, list[int], dict[int, str]]:
        """Return the `settings` that most nodes have, those nodes, and why any other is out."""
        present = self._introductions.attendance(nodes, Route(self._grid, message_type, timeout))
        if present.terms is None:
            raise self._too_few(present)
        return present.terms.settings, list(present.members), present.left_out

    def run(
        self,
        codec: Codec[T],
        nodes: Iterable[int],
        message_type: str,
        content: RecordDict | None = None,
        *,
        spec: bytes = b"",
        group: Iterable[PublicIdentity] = (),
        timeout: float | None = 3600,
        group_id: str = "",
        ttl: float | None = None,
    ) -> Result[T]:
        """Run one round, or raise `RoundAborted`. The result and the error hold node ids.

        Each node builds its codec from `spec` and computes its input from `content`. Nodes that
        were given different ones cannot complete a round together. With a `group`, only nodes with
        those identities take part. Whoever is on the nodes' roster and not there is a dropout.
        If the nodes name a committee, `nodes` are the senders, and any may stay away.
        """
        route = Route(self._grid, message_type, timeout, group_id, ttl)
        group = frozenset(checked_identities(group))
        present = self._introductions.attendance(nodes, route, group)
        return self._run(codec, present, route, content or RecordDict(), spec, group)

    def _run(
        self,
        codec: Codec[T],
        present: Attendance,
        route: Route,
        content: RecordDict,
        spec: bytes,
        group: Collection[PublicIdentity] = (),
    ) -> Result[T]:
        if wire.RECORD in content:
            raise UsageError(f"the record name {wire.RECORD!r} is reserved")
        if present.terms and present.terms.committee_keys:
            return self._run_committee(codec, present, route, content, spec)
        seats, terms = self._seats_for(present, group), present.terms
        if terms is None or (len(seats) < terms.min_contributors and not terms.roster):
            raise self._too_few(present)
        seated = {who or node: node for node, who in present.members.items()}
        seated |= {node: node for node in present.members}
        nodes = {index: seated[seat] for index, seat in enumerate(seats) if seat in seated}
        left_out = present.left_out | dict.fromkeys(
            present.members.keys() - nodes.values(), "it was not in the first round"
        )
        series = self._series_for(seats, terms, nodes.values())
        context = wire.round_context(
            route.message_type, route.group_id, terms.run_config, spec, content
        )

        def reasons(dropped: Mapping[int, str]) -> dict[int, str]:
            lost = {nodes[index]: why for index, why in dropped.items() if index in nodes}
            self._introductions.forget(lost)
            return left_out | lost

        absent = [index for index in range(len(seats)) if index not in nodes]
        try:
            round = series.start(codec, context=context, absent=absent)
            due = wire.Step(b"", spec, entropy.random_bytes(16))
            result = round.run(lambda asked: _exchange(round, asked, nodes, route, content, due))
        except RoundAborted as error:
            error.dropped = reasons(error.dropped)
            error.culprit = None if error.culprit is None else nodes[error.culprit]
            raise self._explained(error, present, [seats[index] for index in absent]) from None
        self._founders = self._founders or seats
        included = sorted(nodes[index] for index in result.included)
        return replace(result, included=included, roster=(), dropped=reasons(result.dropped))

    def _run_committee(
        self, codec: Codec[T], present: Attendance, route: Route, content: RecordDict, spec: bytes
    ) -> Result[T]:
        if not present.has_committee:
            others = set(self._grid.get_node_ids()) - present.left_out.keys()
            present = present._replace(
                serving=self._introductions.attendance(others, route).serving
            )
        try:
            return run_committee(codec, present, route, content, spec, self._memory)
        except RoundAborted as error:
            self._introductions.forget(error.dropped)
            raise self._explained(error, present, []) from None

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

    def _series_for(self, seats: list[Seat], terms: wire.Terms, nodes: Iterable[int]) -> Series:
        old, wanted = self._series, (seats, terms.threat, terms.min_contributors)
        if old is None or (self._seats, old.threat, old.min_contributors) != wanted:
            roster = [seat for seat in seats if isinstance(seat, PublicIdentity)]
            self._series = Series(
                roster if terms.threat.server == "malicious" else len(seats),
                threat=terms.threat,
                min_contributors=terms.min_contributors,
            )
            self._series.memory = self._memory
        assert self._series is not None
        if not self._nodes.issuperset(nodes):
            self._series.reset()
        self._seats, self._nodes = seats, set(nodes)
        return self._series

    def _too_few(self, present: Attendance) -> RoundAborted:
        needed = present.terms.min_contributors if present.terms else MIN_CONTRIBUTORS
        error = TooFewClients(
            f"only {len(present.members)} nodes can take part; {needed} are needed"
        )
        error.dropped = present.left_out
        return self._explained(error, present, [])

    def _explained(
        self, error: RoundAborted, present: Attendance, absent: Iterable[Seat]
    ) -> RoundAborted:
        missing = {}
        for node, why in error.dropped.items():
            who = present.members.get(node)
            missing[f"node {node}, {self._names.get(who, who)}" if who else f"node {node}"] = why
        for seat in absent:
            if isinstance(seat, PublicIdentity):
                missing[self._names.get(seat, str(seat))] = (
                    "no node that can take part has this key"
                )
            elif seat >= 0:
                missing.setdefault(f"node {seat}", "it was in the first round, and is gone")
        terms = present.terms
        if terms is None or terms.committee_keys:
            return explained(error, missing, MALICIOUS, None)
        return explained(error, missing, terms.threat, "secagg-dropout")


def _exchange(
    round: SeriesRound[T],
    requests: Mapping[int, bytes],
    nodes: Mapping[int, int],
    route: Route,
    content: RecordDict,
    due: wire.Step,
) -> Iterator[tuple[int, bytes | Exception]]:
    indices = {node: index for index, node in nodes.items()}
    asks_input, routes = round.phase is Phase.INPUT, [route]
    if round.phase is Phase.UNMASK and (route.timeout is None or route.timeout > _UNMASK_SECONDS):
        routes.insert(0, route._replace(timeout=_UNMASK_SECONDS))
    for attempt in routes:
        steps = {
            nodes[index]: wire.Step(request, due.spec, due.round)
            if asks_input
            else wire.Step(request)
            for index, request in requests.items()
            if round.awaits(index)
        }
        for node, reply in attempt.exchange(steps, content if asks_input else None):
            yield indices[node], reply
        if round.sufficient:
            return

"""The server's side of a round of any codec, over a Flower grid."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import msgspec
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from secagg.codecs.base import Codec
from secagg.crypto import entropy
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.flower import wire
from secagg.errors import BadMessage, PeerError, RoundAborted, TooFewClients, UsageError
from secagg.protocol.messages import Phase
from secagg.protocol.round import Round, checked_identities
from secagg.protocol.server import Result, Server
from secagg.protocol.threat import MIN_CLIENTS

T = TypeVar("T")

_INTRODUCTION = msgspec.msgpack.Decoder(wire.Introduction)
_REASONS_SHOWN = 5


@dataclass(frozen=True)
class Outcome(Result[T], Generic[T]):
    """A `Result` whose `included` holds node ids, with the reason why each other node is not in.

    >>> Outcome({4, 7}, included=[11, 12, 13], left_out={14: "no reply"}).left_out
    {14: 'no reply'}
    """

    left_out: dict[int, str]


class _Member(NamedTuple):
    identity: PublicIdentity | None
    terms: wire.Terms


class _Route(NamedTuple):
    message_type: str
    timeout: float | None
    group_id: str = ""
    ttl: float | None = None


class Coordinator:
    """Runs rounds over a grid, with nodes whose handler calls `answer_round`.

    It asks each node once for its identity and terms, and uses the terms that most nodes have.
    With a `roster` it leaves out strangers, whom the other nodes would refuse to work with.
    `timeout` is in seconds, for each phase.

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
        self._roster = None if roster is None else frozenset(checked_identities(roster))
        # By message type, since each handler of a node may have terms of its own.
        self._members: dict[str, dict[int, _Member]] = {}

    def identities(
        self, nodes: Iterable[int], message_type: str, *, timeout: float | None = 3600
    ) -> dict[int, PublicIdentity]:
        """Return the identity of each node that proves one, for choosing groups by identity."""
        members, _ = self._meet(nodes, _Route(message_type, timeout))
        return {node: member.identity for node, member in members.items() if member.identity}

    def settings(
        self, nodes: Iterable[int], message_type: str, *, timeout: float | None = 3600
    ) -> tuple[bytes, list[int], dict[int, str]]:
        """Return the `settings` that most nodes have, those nodes, and why any other is out."""
        terms, members, left_out = self._group(nodes, _Route(message_type, timeout))
        return terms.settings, list(members), left_out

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
    ) -> Outcome[T]:
        """Run one round, or raise `RoundAborted`.

        Each node builds its codec from `spec` and computes its input from `content`. Nodes that
        were given different ones cannot complete a round together. Identities in `group` that no
        node answers for keep their places, as dropouts, which nodes with a fixed roster demand.
        """
        content = RecordDict() if content is None else content
        if wire.RECORD in content:
            raise UsageError(f"the record name {wire.RECORD!r} is reserved")
        route = _Route(message_type, timeout, group_id, ttl)
        terms, members, left_out = self._group(nodes, route)
        task = wire.Task(spec, wire.fingerprint(content))
        roster = [member.identity for member in members.values() if member.identity]
        absent = set(checked_identities(group)).difference(roster)
        seats = len(members) + len(absent)
        description = Round(
            [*roster, *absent] if terms.threat.server == "malicious" else seats,
            codec,
            threat=terms.threat,
            context=wire.round_context(message_type, group_id, terms.run_config, task),
            min_contributors=terms.min_contributors,
        )
        server, places = Server(description), list(members)
        if len(absent) > description.plan.dropouts:
            raise TooFewClients(
                f"{len(absent)} of the group's {seats} cannot take part, and at most "
                f"{description.plan.dropouts} may be missing{_reasons(left_out)}"
            )
        for index in range(len(places), seats):
            server.drop(index)

        def dropped() -> dict[int, str]:
            return {node: server.dropped[i] for i, node in enumerate(places) if i in server.dropped}

        try:
            while not server.done:
                self._run_phase(server, places, route, task, content)
        except RoundAborted as error:
            raise type(error)(f"{error}{_reasons(left_out | dropped())}") from None
        finally:
            # It may come back with other settings.
            for node in dropped():
                del self._members[message_type][node]
        included = {places[index] for index in server.result.included}
        left_out |= {node: why for node, why in dropped().items() if node not in included}
        return Outcome(server.result.value, sorted(included), left_out)

    def _run_phase(
        self,
        server: Server[T],
        places: list[int],
        route: _Route,
        task: wire.Task,
        content: RecordDict,
    ) -> None:
        steps = {
            places[index]: wire.Step(task, server.phase is Phase.KEYS, request)
            for index, request in server.requests()
        }
        indices = {node: index for index, node in enumerate(places)}
        extra = content if server.phase is Phase.INPUT else RecordDict()
        for node, reply in self._exchange(steps, route, extra):
            try:
                server.receive(indices[node], _payload(reply))
            except PeerError as error:
                server.drop(indices[node], str(error))
        server.advance()

    def _exchange(
        self, requests: Mapping[int, wire.Hello | wire.Step], route: _Route, extra: RecordDict
    ) -> Iterator[tuple[int, Message]]:
        messages = [
            Message(
                RecordDict({**extra, wire.RECORD: wire.pack(msgspec.msgpack.encode(request))}),
                node,
                route.message_type,
                group_id=route.group_id,
                ttl=route.ttl,
            )
            for node, request in requests.items()
        ]
        if messages:
            for reply in self._grid.send_and_receive(messages, timeout=route.timeout):
                # The SuperLink answers in its own name for a node that is gone.
                if reply.metadata.src_node_id in requests:
                    yield reply.metadata.src_node_id, reply

    def _meet(
        self, nodes: Iterable[int], route: _Route
    ) -> tuple[dict[int, _Member], dict[int, str]]:
        """Return the nodes that have introduced themselves, latest last, and the others' faults."""
        wanted, known = set(nodes), self._members.setdefault(route.message_type, {})
        hello = wire.Hello(entropy.random_bytes(32))
        faults = dict.fromkeys(sorted(wanted - known.keys()), "no reply")
        for node, reply in self._exchange(dict.fromkeys(faults, hello), route, RecordDict()):
            try:
                known[node] = self._member(node, hello, _payload(reply))
            except PeerError as error:
                faults[node] = str(error)
        members = {node: member for node, member in known.items() if node in wanted}
        return members, {node: why for node, why in faults.items() if node not in members}

    def _member(self, node: int, hello: wire.Hello, payload: bytes) -> _Member:
        said = wire.decode(_INTRODUCTION, payload)
        identity = None if said.identity is None else PublicIdentity(said.identity)
        if identity is None:
            if said.terms.threat.server == "malicious":
                raise BadMessage("it has no identity")
        elif not identity.signed(said.signature, wire.HELLO_PURPOSE, hello.challenge, node):
            raise BadMessage("it did not prove its identity")
        if self._roster is not None and identity not in self._roster:
            raise BadMessage("its identity is not on the server's roster")
        return _Member(identity, said.terms)

    def _group(
        self, nodes: Iterable[int], route: _Route
    ) -> tuple[wire.Terms, dict[int, _Member], dict[int, str]]:
        met, left_out = self._meet(nodes, route)
        # A restarted node has a new id, while the grid still lists its old one for a time.
        latest = {member.identity or node: node for node, member in met.items()}
        votes = Counter(met[node].terms for node in latest.values())
        terms = max(votes, key=votes.__getitem__, default=None)
        for node, member in met.items():
            if latest[member.identity or node] != node:
                left_out[node] = "a newer node has the same identity"
            elif member.terms != terms:
                left_out[node] = "its secagg settings or run config differ from most nodes'"
        members = {node: met[node] for node in sorted(met) if node not in left_out}
        needed = max(MIN_CLIENTS, terms.min_contributors if terms else 0)
        if terms is None or len(members) < needed:
            raise TooFewClients(
                f"only {len(members)} nodes can take part; {needed} are needed{_reasons(left_out)}"
            )
        return terms, members, left_out


def _payload(reply: Message) -> bytes:
    if reply.has_error():
        # A node's text goes into the server's log, so it is cut and its control codes escaped.
        raise PeerError(f"it answered {reply.error.reason!a:.1000}")
    return wire.unpack(reply.content)


def _reasons(left_out: Mapping[int, str]) -> str:
    shown = list(left_out.items())[:_REASONS_SHOWN]
    return "".join(f"\n  node {node}: {why}" for node, why in shown)

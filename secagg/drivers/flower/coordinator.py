"""The server's side of a round of any codec, over a Flower grid."""

from collections.abc import Iterable
from typing import TypeVar

from flwr.app import RecordDict
from flwr.serverapp import Grid

from secagg._files import File
from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.flower.route import GridRoute
from secagg.parties import coordinator
from secagg.protocol.result import Result
from secagg.protocol.round import checked_identities

T = TypeVar("T")


class Coordinator:
    """Runs rounds of any codec over a Flower grid, with nodes whose handler calls `answer_round`.

    It asks each node once for its identity and terms, and uses the terms that most nodes have. Keep
    one coordinator for all rounds, since each round prepares the keys of the next.

    With a `roster` it leaves out strangers, whom the other nodes would refuse to work with. It
    reads a roster's file anew for each round, and relays a signed roster.

    In each method, `message_type` names the nodes' handler, such as "query.union", and `timeout` is
    how many seconds the nodes have for each exchange.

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

    def __init__(
        self, grid: Grid, *, roster: File | Iterable[PublicIdentity] | None = None
    ) -> None:
        self._grid = grid
        self._rounds = coordinator.Coordinator(roster)

    def identities(
        self, nodes: Iterable[int], message_type: str, *, timeout: float | None = 3600
    ) -> dict[int, PublicIdentity]:
        """Return the identity of each node that proves one, for choosing groups by identity."""
        met, _ = self._rounds.introductions.meet(
            nodes, GridRoute(self._grid, message_type, timeout)
        )
        return {node: said.identity for node, said in met.items() if said.identity}

    def settings(
        self, nodes: Iterable[int], message_type: str, *, timeout: float | None = 3600
    ) -> tuple[bytes, list[int], dict[int, str]]:
        """Return the `settings` that most nodes give to `answer_round`.

        With them come the ids of those nodes, and the reason for each node that is left out. It
        raises `TooFewClients` if no node can take part.
        """
        route = GridRoute(self._grid, message_type, timeout)
        present = self._rounds.introductions.attendance(nodes, route)
        terms = self._rounds.terms_of(present, route)
        return terms.settings, list(present.clients), present.left_out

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
        """Run one round of `codec` among `nodes`, and return a result that names them by node id.

        Each node builds its codec from `spec` and computes its input from `content`. Nodes that
        were given different ones cannot complete a round together. `group_id` and `ttl` are those
        of Flower's messages.

        With a `group`, only nodes with those identities take part. Anyone who is on the nodes'
        roster and is not there counts as a dropout. If the nodes name a committee, `nodes` are the
        senders, and any may stay away.

        It raises `RoundAborted` if the round has no result. If that error names someone in
        `awaited`, you can wait and call `run` again with the same task.
        """
        route = GridRoute(self._grid, message_type, timeout, group_id, ttl, content)
        group = frozenset(checked_identities(group))
        present = self._rounds.introductions.attendance(nodes, route, group)
        return self._rounds.run(codec, present, route, spec, group)

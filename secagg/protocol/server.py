"""The server of a lone round."""

from typing import TypeVar

from secagg.errors import UsageError
from secagg.protocol.round import Round
from secagg.protocol.server_steps import ServerSteps
from secagg.protocol.server_turns import ServerTurns

T = TypeVar("T")


class Server(ServerTurns[T]):
    """The server's side of one lone round. It does no I/O and keeps no time.

    In each phase send the `requests`, pass each reply to `receive`, and `advance` when all have
    answered or your deadline has passed. The transport must authenticate who sent a reply.
    `threads` is how many threads unmask the sum; by default only a long sum gets more than one.

    >>> import numpy as np, secagg
    >>> identities = [secagg.Identity.generate() for _ in range(3)]
    >>> roster = [identity.public for identity in identities]
    >>> codec = secagg.codecs.Sum(np.zeros(2), bound=8.0)
    >>> clients = [secagg.Client(me, secagg.Policy(roster, codec), np.ones(2)) for me in identities]
    >>> server = Server(secagg.Round(roster, codec))
    >>> while not server.done:
    ...     for index, request in server.requests():
    ...         server.receive(index, clients[index].respond(request))
    ...     server.advance()
    >>> server.result
    Result(value=array([3., 3.]), included=[0, 1, 2])
    """

    def __init__(self, round: Round[T], *, threads: int | None = None) -> None:
        if not isinstance(round, Round):
            raise UsageError(f"a server needs a Round, not {type(round).__name__}")
        super().__init__(round.terms, ServerSteps(round.terms, round.roster, threads))
        self.round = round

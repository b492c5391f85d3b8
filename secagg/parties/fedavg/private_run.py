"""The server's side of FedAvg among nodes that state an epsilon: their turns, and its log."""

from secagg._checks import whole_number
from secagg.errors import UsageError
from secagg.parties.fedavg.clipping import NormLimit
from secagg.parties.fedavg.update import Update
from secagg.parties.introductions import Attendance
from secagg.parties.turns import Turns
from secagg.privacy.target import MAX_ROUNDS


class PrivateRun:
    """Spreads the nodes' budgets over `num_rounds` rounds, and reports what they have spent."""

    def __init__(self, num_rounds: int | None) -> None:
        if num_rounds is not None:
            num_rounds = whole_number("num_rounds", num_rounds, 1, MAX_ROUNDS)
        self._num_rounds = num_rounds
        self._turns: Turns | None = None
        self._limit: NormLimit | None = None

    @property
    def turns(self) -> int | None:
        """How many rounds like the last one that was planned share a node's epsilon."""
        return self._turns.each if self._turns else None

    def invite(self, number: int, limit: NormLimit, present: Attendance, count: int) -> Attendance:
        """Return the `count` nodes whose turn it is in round `number`, from 1."""
        if self._turns is None:
            if not (length := self._num_rounds or limit.rounds):
                raise UsageError(
                    "the nodes state an epsilon and no rounds, so the server must spread it over "
                    "the run: give it num_rounds, as in SecureGrid(grid, strategy, num_rounds=100)"
                )
            self._turns = Turns(length)
        self._limit = limit
        # A budget belongs to an identity, which outlasts a node's number.
        nodes = {who or node: node for node, who in present.clients.items()}
        chosen = self._turns.invite(number, nodes, count, each=limit.rounds)
        invited = sorted(nodes[who] for who in chosen)
        return present._replace(clients={node: present.clients[node] for node in invited})

    def summary(self, mean: Update) -> str:
        """Return a line for the server's log, after a round."""
        target = self._limit and self._limit.privacy
        assert self._turns and target
        spent = self._turns.epsilon_spent(target.epsilon, target.delta)
        return (
            f"this run has cost a node at most epsilon {spent:.3g} of {target.epsilon:g}, at delta "
            f"{target.delta:g}; {mean.clipping}"
        )

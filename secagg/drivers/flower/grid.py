"""The server's wrapper: a grid on which training and evaluation are secure rounds."""

import logging
from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from flwr.app import ArrayRecord, Error, Message, MessageType
from flwr.common.constant import ErrorCode
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from flwr.supercore.run import Run

from secagg._files import File
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.flower import wire
from secagg.drivers.flower.averaging import as_reply
from secagg.drivers.flower.route import GridRoute
from secagg.drivers.flower.settings import MEAN_TERMS, Spec, mean_for
from secagg.drivers.flower.strategies import checked_strategy
from secagg.drivers.waiting import patiently
from secagg.errors import RoundAborted, UsageError
from secagg.parties.coordinator import Coordinator
from secagg.parties.fedavg.private_run import PrivateRun
from secagg.parties.introductions import Attendance
from secagg.parties.messages import decode
from secagg.parties.patience import DEFAULT_PATIENCE, checked_patience
from secagg.protocol.threat import plan

_LOG = logging.getLogger("secagg.flower")
# A run's progress goes where Flower prints its own. Other loggers show only warnings by default.
_PROGRESS = logging.getLogger("flwr")

_FLOATS = ("float", "complex")


class SecureGrid(Grid):
    """Wraps the server's grid, so that training and evaluation run as secure rounds.

    Give it to `strategy.start` in place of the grid. The nodes must use `SecureMod`. The strategy
    then gets one reply, with the weighted mean and the total weight, and an error for each node
    that is not in it. After a failed round it gets only errors. Queries pass through unchanged.

    - `num_rounds` is the same as for `strategy.start`. Nodes that state an epsilon are invited in
      turns that spread it over so many rounds.
    - `roster` leaves all other nodes out. Give its path if it may change during the run. A signed
      roster is relayed to the nodes.
    - `patience` is how many seconds a round waits for nodes that it needs.
    - `needs_only_mean` is your word that a strategy with its own aggregation code works with one
      reply that holds the mean. Without it such a strategy raises `UsageError`, as one that needs
      each node's update always does.

    >>> from flwr.app import ArrayRecord
    >>> from flwr.serverapp import ServerApp
    >>> from flwr.serverapp.strategy import FedAvg
    >>> app = ServerApp()
    >>> @app.main()
    ... def main(grid, context):
    ...     strategy = FedAvg(min_train_nodes=3, min_evaluate_nodes=3)
    ...     strategy.start(SecureGrid(grid, strategy), ArrayRecord([np.zeros(10)]))
    """

    def __init__(
        self,
        grid: Grid,
        strategy: Strategy,
        *,
        num_rounds: int | None = None,
        roster: File | Iterable[PublicIdentity] | None = None,
        patience: float = DEFAULT_PATIENCE,
        needs_only_mean: bool = False,
    ) -> None:
        self._grid = grid
        self._strategy = checked_strategy(strategy, needs_only_mean)
        self._coordinator = Coordinator(roster)
        self._patience = checked_patience(patience)
        self._private_run, self._round = PrivateRun(num_rounds), 0
        self._counts_replies = strategy is not self._strategy
        self._heeds_sample = self._has_result = self._noised = False
        self._whole: set[str] = set()
        self._said: set[str] = set()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Run a secure round for training or evaluation messages, and pass any others through.

        `timeout` applies to each exchange. It raises `UsageError` if the messages differ between
        nodes. It raises `RoundAborted` if the first training round fails, or if patience runs out.
        """
        batch = list(messages)
        if not any(map(_is_secured, batch)):
            return self._grid.send_and_receive(batch, timeout=timeout)
        requests = _one_round(batch)
        kind = batch[0].metadata.message_type
        if self._noised and not wire.trains(kind):
            return self._no_evaluation()
        # Evaluation can work where training does not, and gives no model.
        decisive = wire.trains(kind) or not self._strategy.fraction_train
        self._round += decisive
        try:
            replies = patiently(lambda: self._average(requests, timeout), self._patience)
        except RoundAborted as error:
            # Flower would end a run with no result as a success, with an empty model. Nor can
            # `num_rounds` tell which round is the last, since `start` may have been given fewer.
            if error.awaited or (decisive and not self._has_result):
                raise
            _LOG.warning("secagg: the %s round failed: %s", kind, error)
            return [_failure(request, "the round failed") for request in batch]
        self._has_result |= decisive
        return replies

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Push queries, or raise `UsageError`: a secure round needs `send_and_receive`."""
        batch = list(messages)
        if any(map(_is_secured, batch)):
            raise UsageError("secure training and evaluation need send_and_receive")
        return self._grid.push_messages(batch)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """Pull the replies to queries from the wrapped grid."""
        return self._grid.pull_messages(message_ids)

    def get_node_ids(self) -> Iterable[int]:
        """Return the ids of the wrapped grid's nodes."""
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[NodeInfo]:
        """Return what the wrapped grid knows of its nodes."""
        return self._grid.get_nodes()

    def create_message(self, *args: Any, **kwargs: Any) -> Message:
        """Create a message, as the wrapped grid does."""
        return self._grid.create_message(*args, **kwargs)

    def set_run(self, run: Run) -> None:
        """Set the wrapped grid's run."""
        self._grid.set_run(run)

    @property
    def run(self) -> Run:
        """The wrapped grid's run."""
        return self._grid.run

    def _average(self, requests: dict[int, Message], timeout: float | None) -> list[Message]:
        first = next(iter(requests.values()))
        kind, content = first.metadata.message_type, first.content
        arrays_key, weight_key = self._strategy.arrayrecord_key, self._strategy.weighted_by_key
        arrays = content.array_records.get(arrays_key, ArrayRecord())
        self._whole |= {name for name, x in arrays.items() if not x.dtype.startswith(_FLOATS)}
        route = GridRoute(
            self._grid, kind, timeout, first.metadata.group_id, first.metadata.ttl, content
        )
        present = self._invited(requests, route)
        settings = decode(MEAN_TERMS, self._coordinator.terms_of(present, route).settings)
        if settings.weight_key != weight_key:
            raise UsageError(
                f"the strategy weights by {weight_key!r}, but the nodes by "
                f"{settings.weight_key!r}; set weight_key on SecureMod"
            )
        self._noised = bool(settings.limit and settings.limit.privacy)
        if self._noised and not wire.trains(kind):
            return self._no_evaluation()
        spec = Spec(arrays_key, tuple(sorted(self._whole)) if settings.limit else ())
        if settings.limit and self._noised:
            count = _turns_a_round(present, len(requests))
            present = self._private_run.invite(self._round, settings.limit, present, count)
        codec = mean_for(kind, content, spec, settings.limit, self._private_run.turns)
        result = self._coordinator.run(codec, present, route, msgspec.msgpack.encode(spec))
        if self._noised:
            _PROGRESS.info("secagg: %s", self._private_run.summary(result.value))
        if blank := result.unusable + result.altered:
            _LOG.warning(
                "secagg: %d of %d nodes failed or diverged, and sent no change; their logs say why",
                blank,
                len(result.included),
            )
        asked = next((requests[node] for node in result.included if node in requests), first)
        left_out = {node: why for node, why in result.left_out.items() if node in requests}
        mean = Message(as_reply(result.value, weight_key, arrays_key), reply_to=asked)
        means = [mean] * (len(result.included) if self._counts_replies else 1)
        return [*means, *(_failure(requests[node], why) for node, why in left_out.items())]

    def _no_evaluation(self) -> list[Message]:
        self._say_once("with an epsilon the nodes send no metrics, so evaluate on the server")
        return []

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            _LOG.warning("secagg: %s", text)

    def _invited(self, sample: Collection[int], route: GridRoute) -> Attendance:
        """Return the strategy's sample if the nodes allow a sum of it, and otherwise all nodes.

        Nodes with an epsilon are all returned, since they are invited in turns.
        """
        meet = self._coordinator.introductions.attendance
        if self._heeds_sample and _suffices(present := meet(sample, route)):
            return present
        present = meet(route.nodes(), route)
        terms, sampled = present.terms, present.among(sample)
        if terms and (limit := decode(MEAN_TERMS, terms.settings).limit) and limit.privacy:
            return present
        if terms and _allows(sampled):
            self._heeds_sample = not terms.committee_keys  # whose members a sample may lack
            return sampled
        if len(sampled.clients) < len(present.clients):
            self._say_once(
                "the whole roster is invited, whatever the strategy samples: sums over different "
                "nodes give single updates away, and the nodes' settings do not allow so few"
            )
        return present


def _turns_a_round(present: Attendance, sampled: int) -> int:
    """Return how many nodes to invite: as many as the strategy sampled, if they allow so few."""
    few = present.among(set(list(present.clients)[:sampled]))
    return len((few if _allows(few) else present).clients)


def _allows(sample: Attendance) -> bool:
    """Say whether the nodes' terms allow a sum of only this sample."""
    terms = sample.terms
    return bool(terms and (terms.threat.dropout or terms.committee_keys)) and _suffices(sample)


def _suffices(present: Attendance) -> bool:
    """Say whether enough nodes are present for a round on their terms."""
    terms, count = present.terms, len(present.clients)
    if terms and terms.committee_keys:
        return present.has_committee and count >= (terms.min_senders or 1)
    if terms is None or count < terms.min_contributors:
        return False
    seats = len(terms.roster_keys)
    if not seats:
        return count >= (terms.threat.colluders or 0) + 2
    return count >= seats - plan(seats, terms.threat, series=True).dropouts


def _is_secured(message: Message) -> bool:
    return wire.category(message.metadata.message_type) in (MessageType.TRAIN, MessageType.EVALUATE)


def _one_round(batch: list[Message]) -> dict[int, Message]:
    requests = {message.metadata.dst_node_id: message for message in batch}
    routes = {(message.metadata.message_type, message.metadata.group_id) for message in batch}
    contents = {id(message.content): message.content for message in batch}.values()
    alike = len(contents) == 1 or len(set(map(wire.fingerprint, contents))) == 1
    if len(requests) < len(batch) or len(routes) > 1 or not alike:
        raise UsageError(
            "a secure round sends each node the same message, once: a server that could send "
            "different models or configs could single a node out"
        )
    return requests


def _failure(request: Message, reason: str) -> Message:
    return Message(Error(ErrorCode.UNKNOWN, f"secagg: {reason}"), reply_to=request)

"""The server's wrapper: a grid on which training and evaluation are secure rounds."""

import logging
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from flwr.supercore.run import Run

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.flower import averaging, wire
from secagg.drivers.flower.coordinator import Coordinator
from secagg.drivers.flower.strategies import checked_strategy
from secagg.errors import RoundAborted, UsageError

_LOG = logging.getLogger("secagg.flower")


class SecureGrid(Grid):
    """Wrap the server's grid for nodes that use `SecureMod`, and give it to `strategy.start`.

    The strategy gets one reply, with the weighted mean and the total weight, and an error for each
    node that is not in it. After an abort it gets only errors. Queries pass through unchanged.

    A strategy that needs single updates is refused. So is one with aggregation code of its own,
    unless you vouch for it with `needs_only_mean`. With a `roster`, other nodes are left out.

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
        roster: Iterable[PublicIdentity] | None = None,
        needs_only_mean: bool = False,
    ) -> None:
        self._grid = grid
        self._strategy = checked_strategy(strategy, needs_only_mean)
        self._coordinator = Coordinator(grid, roster=roster)
        self._counters: set[str] = set()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Run a secure round for a batch of like messages. `timeout` applies to each phase."""
        batch = list(messages)
        if not any(map(_is_secured, batch)):
            return self._grid.send_and_receive(batch, timeout=timeout)
        requests = _one_round(batch)
        try:
            return self._average(requests, timeout)
        except RoundAborted as error:
            _LOG.warning("secagg: the %s round failed: %s", batch[0].metadata.message_type, error)
            return [_failure(request, "the round failed") for request in batch]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Push queries. A secure round has several phases, so it needs `send_and_receive`."""
        batch = list(messages)
        if any(map(_is_secured, batch)):
            raise UsageError("secure training and evaluation need send_and_receive")
        return self._grid.push_messages(batch)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[NodeInfo]:
        return self._grid.get_nodes()

    def create_message(self, *args: Any, **kwargs: Any) -> Message:
        return self._grid.create_message(*args, **kwargs)

    def set_run(self, run: Run) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Run:
        return self._grid.run

    def _average(self, requests: dict[int, Message], timeout: float | None) -> list[Message]:
        first = next(iter(requests.values()))
        kind = first.metadata.message_type
        tensors = self._describe(first.content) if kind.startswith("train") else []
        announced, nodes, left_out = self._coordinator.settings(requests, kind, timeout=timeout)
        settings = wire.decode(averaging.SETTINGS, announced)
        if settings.weight_key != self._strategy.weighted_by_key:
            raise UsageError(
                f"the strategy weights by {self._strategy.weighted_by_key!r}, but the nodes by "
                f"{settings.weight_key!r}; set weight_key on SecureMod"
            )
        outcome = self._coordinator.run(
            averaging.mean_codec(tensors, settings),
            nodes,
            kind,
            first.content,
            spec=msgspec.msgpack.encode(tensors),
            timeout=timeout,
            group_id=first.metadata.group_id,
            ttl=first.metadata.ttl,
        )
        mean = averaging.to_reply(outcome.value, tensors, settings, self._strategy.arrayrecord_key)
        left_out |= outcome.left_out
        failures = [_failure(requests[node], why) for node, why in left_out.items()]
        return [Message(mean, reply_to=requests[outcome.included[0]]), *failures]

    def _describe(self, content: RecordDict) -> list[averaging.Tensor]:
        arrays = content.array_records.get(self._strategy.arrayrecord_key)
        if not arrays:
            raise UsageError(
                "secure training needs initial arrays with the names and shapes of the replies"
            )
        tensors = []
        for name, array in arrays.items():
            dtype = np.dtype(array.dtype)
            # FedAvg turns integers into floats, while the nodes go on answering with integers.
            # A run resumed from its output starts so too, which is why any scalar may be a counter.
            if dtype.kind != "f" or not array.shape:
                self._counters.add(name)
            mean_dtype: Any = dtype.name if dtype.kind == "f" else "float64"
            tensors.append(averaging.Tensor(name, array.shape, mean_dtype, name in self._counters))
        return tensors


def _is_secured(message: Message) -> bool:
    return message.metadata.message_type.partition(".")[0] in ("train", "evaluate")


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

"""The server's `Link` over a Flower grid."""

import logging
import time

import msgspec
from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

import secagg
from fedrec.errors import FedRecError
from fedrec.federation.server import Aggregate, Request
from fedrec.federation.tasks import ReportTask, Task, UpdateTask
from fedrec.federation.terms import Terms
from fedrec.flower.folders import Public
from fedrec.flower.wire import MESSAGE_TYPE, RECORD, Shape
from secagg.flower import Coordinator

_LOG = logging.getLogger("flwr")
_POLL_SECONDS = 1


def shape_of(task: Task | ReportTask, terms: Terms) -> Shape:
    return Shape(terms.dense, len(task.union) // 4 if isinstance(task, UpdateTask) else None)


class FlowerLink:
    """`timeout` is in seconds, for each phase and for a group's members to connect."""

    def __init__(self, grid: Grid, public: Public, terms: Terms, timeout: float) -> None:
        self._grid = grid
        self._public = public
        self._terms = terms
        self._timeout = timeout
        self._readers = {identity: reader for reader, identity in enumerate(public.roster)}
        self._coordinator = Coordinator(grid, roster=public.roster)

    def aggregate(self, request: Request) -> Aggregate | None:
        readers = self._wait_for(set(request.task.members))
        shape = shape_of(request.task, self._terms)
        try:
            digest, _, _ = self._coordinator.settings(readers, MESSAGE_TYPE, timeout=self._timeout)
            if digest != self._public.digest:
                raise FedRecError("the nodes' public folder differs from the server's")
            outcome = self._coordinator.run(
                shape.codec(self._terms),
                readers,
                MESSAGE_TYPE,
                RecordDict({RECORD: ConfigRecord({RECORD: request.payload})}),
                spec=msgspec.msgpack.encode(shape),
                timeout=self._timeout,
                group_id=str(request.task.round),
            )
        except secagg.RoundAborted as error:
            _LOG.warning("Round %d is lost: %s", request.task.round + 1, error)
            return None
        return Aggregate(outcome.value, tuple(sorted(readers[node] for node in outcome.included)))

    def _wait_for(self, members: set[int]) -> dict[int, int]:
        """The members' reader numbers by node id, once all are there or the time is up."""
        deadline = time.monotonic() + self._timeout
        while True:
            nodes = self._grid.get_node_ids()
            known = self._coordinator.identities(nodes, MESSAGE_TYPE, timeout=self._timeout)
            found = {
                n: self._readers[who] for n, who in known.items() if self._readers[who] in members
            }
            if set(found.values()) == members or time.monotonic() >= deadline:
                return found
            time.sleep(_POLL_SECONDS)

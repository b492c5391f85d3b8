"""The server's workflow: NVFlare's own FedAvg loop, with a secure round for each broadcast."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.fuel.utils import fobs

from secagg._checks import whole_number
from secagg._files import File
from secagg.codecs.base import Codec
from secagg.drivers.nvflare import wire
from secagg.drivers.nvflare.route import SiteRoute
from secagg.drivers.waiting import patiently
from secagg.errors import (
    BadMessage,
    PeerError,
    RangeTooSmall,
    RoundAborted,
    TooFewClients,
    UsageError,
)
from secagg.parties.coordinator import Coordinator
from secagg.parties.fedavg.private_run import PrivateRun
from secagg.parties.fedavg.settings import training_mean
from secagg.parties.fedavg.update import Update
from secagg.parties.introductions import Attendance
from secagg.parties.messages import decode
from secagg.parties.patience import DEFAULT_PATIENCE, checked_patience, inputs_can_repeat
from secagg.parties.refusals import error_from
from secagg.protocol.result import Result

DEFAULT_TIMEOUT = 3600
_POLL_SECONDS = 0.05
_UNSUPPORTED = ("aggregator", "aggregation_weights", "exclude_vars", "enable_tensor_disk_offload")


class SecureFedAvg(FedAvg):
    """NVFlare's `FedAvg` workflow, for sites that run a `SecureExecutor`.

    Every site is invited to every round. A round that cannot finish ends the job with an error.

    - `timeout` is how many seconds a site has for each exchange.
    - `site_patience` is how many seconds a round waits for sites that it needs. The argument
      `patience` remains FedAvg's own, for early stopping.
    - `roster` is the path, on the server, of a signed roster to relay to the sites.

    It takes FedAvg's other arguments, and raises `UsageError` for those that need each site's
    update, such as `aggregator`.

    >>> from nvflare.job_config.api import FedJob
    >>> FedJob().to_server(SecureFedAvg(num_rounds=10))
    """

    def __init__(
        self,
        *args: Any,
        timeout: int = DEFAULT_TIMEOUT,
        site_patience: float = DEFAULT_PATIENCE,
        roster: File | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        for name in _UNSUPPORTED:
            if getattr(self, name):
                raise UsageError(
                    f"{name} needs each site's update, and the server sees only a mean"
                )
        self.timeout = whole_number("timeout", timeout, 1, 10**9)
        self.site_patience = checked_patience(site_patience)
        # NVFlare writes these attributes into the job, as JSON.
        self.roster = None if roster is None else os.fspath(roster)
        self._sites: list[str] = []
        self._coordinator: Coordinator | None = None
        self._private_run: PrivateRun | None = None
        self._has_result = False

    def sample_clients(self, num_clients: int | None = None) -> list[str]:
        """Return every site, since sums over different sites give single updates away."""
        return [client.name for client in self.engine.get_clients()]

    def send_model(self, *, data: FLModel, targets: list[str], **_: object) -> None:
        """Run the whole round, so that `FedAvg` finds no task to wait for."""
        self.set_fl_context(data)
        mean, sites = patiently(lambda: self._mean(data), self.site_patience, self._sleep)
        self._aggregate = FLModel(
            params={**data.params, **mean.arrays},
            metrics=dict(mean.metrics or {}) or None,
            current_round=self.current_round,
            meta={"nr_aggregated": sites, "current_round": self.current_round},
        )
        if mean.metrics:
            self._offer_for_selection(self._aggregate)

    def _get_aggregated_result(self) -> FLModel:
        return self._aggregate

    def _sleep(self, seconds: float) -> None:
        if self.abort_signal.triggered:
            raise RoundAborted("the job was aborted")
        time.sleep(seconds)

    def _mean(self, model: FLModel) -> tuple[Update, int]:
        coordinator = self._coordinator = self._coordinator or Coordinator(self.roster)
        # A site's number is its place here, so none is ever taken out.
        self._sites += [site for site in self.sample_clients() if site not in self._sites]
        route = SiteRoute(self._sites, self._exchange, fobs.dumps(self._build_shareable(model)))
        present = coordinator.introductions.attendance(route.nodes(), route)
        limit = decode(wire.LIMIT, coordinator.terms_of(present, route).settings)
        run = self._private_run = self._private_run or PrivateRun(self.num_rounds)
        if limit and limit.privacy:
            run.invite(
                self.current_round - self.start_round + 1, limit, present, len(present.clients)
            )
        codec = training_mean(wire.TASK, wire.arrays_of(model), (), limit, run.turns)
        try:
            result = self._run(coordinator, codec, present, route)
        except RangeTooSmall as error:
            # With a dropout an input is never sent twice, but the next round has wider lanes.
            if (
                not self._has_result
                and self.current_round + 1 == self.start_round + self.num_rounds
            ):
                raise
            self.warning(f"secagg: the model stays as it was, since {error}")
            return Update({}, 0, None), 0
        self._has_result = True
        if result.value.clipping:
            self.info(f"secagg: {run.summary(result.value)}")
        for site, why in result.dropped.items():
            self.warning(f"secagg: {route.name(site)} dropped out: {why}")
        if blank := result.unusable + result.altered:
            self.warning(f"secagg: {blank} sites failed or diverged, and sent no change")
        return result.value, len(result.included)

    def _run(
        self, coordinator: Coordinator, codec: Codec[Update], present: Attendance, route: SiteRoute
    ) -> Result[Update]:
        """Give a failed script a second try. The other sites send what they have trained."""
        try:
            return coordinator.run(codec, present, route)
        except TooFewClients as error:
            threat = coordinator.terms_of(present, route).threat
            if error.dropped or error.awaited or not inputs_can_repeat(threat, codec):
                raise
            self.warning(f"secagg: the round is tried once more, since {error}")
        return coordinator.run(codec, present, route)

    def _offer_for_selection(self, mean: FLModel) -> None:
        """Present the mean as a contribution, since NVFlare picks its best model from those."""
        peer = FLContext()
        peer.set_prop(FLContextKey.SHAREABLE, self._build_shareable(mean))
        with self.engine.new_context() as fl_ctx:
            fl_ctx.set_peer_context(peer)
            self._set_ctx_prop_preserving_attrs(
                fl_ctx, AppConstants.CURRENT_ROUND, self.current_round
            )
            self.fire_event(AppEventType.BEFORE_CONTRIBUTION_ACCEPT, fl_ctx)

    def _exchange(
        self, tasks: Mapping[str, Mapping[str, bytes]]
    ) -> Iterator[tuple[str, bytes | PeerError]]:
        results = SimpleQueue[tuple[str, Shareable]]()

        def receive(client_task: ClientTask, fl_ctx: FLContext) -> None:
            results.put((client_task.client.name, client_task.result))
            client_task.result = None

        try:
            for site in filter(self._is_connected, tasks):
                data = Shareable({key: wire.split(part) for key, part in tasks[site].items()})
                task = Task(wire.TASK, data, timeout=self.timeout, result_received_cb=receive)
                # `broadcast` would copy the model for each site.
                self.send(task, self.fl_ctx, targets=[site])
            while self.get_num_standing_tasks() or not results.empty():
                if self.abort_signal.triggered:
                    raise RoundAborted("the job was aborted")
                with suppress(Empty):
                    site, result = results.get(timeout=_POLL_SECONDS)
                    yield site, _reply_in(result)
        finally:
            self.cancel_all_tasks()

    def _is_connected(self, site: str) -> bool:
        return site in self.sample_clients() and not self.get_client_disconnect_time(site)


def _reply_in(result: Shareable) -> bytes | PeerError:
    if wire.REPLY in result:
        try:
            return wire.joined(result[wire.REPLY])
        except BadMessage as error:
            return error
    if wire.REFUSAL in result:
        return error_from(result[wire.REFUSAL])
    return BadMessage("no secure reply; does it run a SecureExecutor?")

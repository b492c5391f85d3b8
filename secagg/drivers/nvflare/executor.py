"""A site's executor: it runs the site's own within a secure round, and refuses all else."""

import logging
from collections.abc import Callable
from functools import cache

import msgspec
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal

from secagg.codecs.base import Codec
from secagg.drivers.nvflare import wire
from secagg.drivers.nvflare.site import read_settings, require_no_bypass
from secagg.drivers.nvflare.training import model_in, task_of, train
from secagg.errors import Reason, Refusal
from secagg.parties.admission import task_context
from secagg.parties.fedavg.settings import training_mean
from secagg.parties.fedavg.update import Update
from secagg.parties.messages import REQUEST, Hello, MemberRequest, asks_input, decode
from secagg.parties.node import Node
from secagg.parties.refusals import refusal_for

_LOG = logging.getLogger("secagg.nvflare")


class SecureExecutor(Executor):
    """Wraps a site's own executor, so that its results leave the site only within a mean.

    `trainer_id` is the id of the component that is the site's own executor. Give this one every
    task, `"*"`, so that none is answered in the clear. It reads its settings from the site's
    `local/secagg.toml`.

    >>> from nvflare.job_config.api import FedJob
    >>> FedJob().to_clients(SecureExecutor("trainer"), tasks=["*"])
    """

    def __init__(self, trainer_id: str) -> None:
        super().__init__()
        self.trainer_id = trainer_id
        self._node: Node | None = None
        self._weights: dict[str, float] = {}
        self._last: tuple[bytes, Update] | None = None

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        """Answer one request of a secure round, or refuse the task with a fixed reason.

        The details of a refusal or a failure stay in the site's log.
        """
        try:
            if task_name != wire.TASK:
                raise Refusal(
                    f"this site requires secure aggregation, and refuses {task_name!a}"
                ).because(Reason.PLAIN_REQUEST)
            return Shareable({wire.REPLY: wire.split(self._reply(shareable, fl_ctx, abort_signal))})
        except Exception as error:
            refusal = make_reply(ReturnCode.BAD_TASK_DATA)
            refusal[wire.REFUSAL] = refusal_for(error, _LOG)
            return refusal

    def _reply(self, task: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> bytes:
        require_no_bypass(self, fl_ctx)
        if self._node is None:
            self._settings = read_settings(fl_ctx)
            self._node = Node(
                self._settings.trust, (wire.DRIVER, fl_ctx.get_identity_name().encode())
            )
        request = decode(REQUEST, wire.joined(task[wire.REQUEST]))
        if isinstance(request, Hello):
            limit = msgspec.msgpack.encode(self._settings.limit)
            return self._node.introduce(request, wire.NO_RUN_CONFIG, limit, whole_roster=True)
        if isinstance(request, MemberRequest):
            return self._node.serve(request)
        plain_task = wire.joined(task.pop(wire.PLAIN_TASK)) if asks_input(request) else b""
        codec, context = cache(lambda: self._codec(plain_task)), task_context(plain_task)

        def update() -> Update:
            return train(self.trainer_id, plain_task, fl_ctx, abort_signal)

        return self._node.answer(
            request,
            lambda _: codec(),
            lambda: self._input(update, codec(), context),
            context=context if plain_task else b"",
            task=lambda: task_of(plain_task),
        )

    def _codec(self, plain_task: bytes) -> Codec[Update]:
        return training_mean(wire.TASK, model_in(plain_task), (), self._settings.limit)

    def _input(self, update: Callable[[], Update], codec: Codec[Update], context: bytes) -> Update:
        # A round may ask again, for wider lanes, and a script expects each round once.
        if self._last is None or self._last[0] != context:
            self._last = context, self._settings.update(update, codec, self._weights, wire.TASK)
        return self._last[1]

"""A site's executor: it runs the site's own within a secure round, and refuses all else."""

import logging
from collections.abc import Callable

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
from secagg.parties import admission
from secagg.parties.fedavg.settings import training_mean
from secagg.parties.fedavg.update import Update
from secagg.parties.member import Member
from secagg.parties.refusals import refusal_for
from secagg.parties.task_ledger import TaskLedger

_LOG = logging.getLogger("secagg.nvflare")


class SecureExecutor(Executor):
    """Send the results of the executor that is the component `trainer_id` only within a mean.

    Give it every task, `"*"`. Its settings are in the site's `local/secagg.toml`.

    >>> from nvflare.job_config.api import FedJob
    >>> FedJob().to_clients(SecureExecutor("trainer"), tasks=["*"])
    """

    def __init__(self, trainer_id: str) -> None:
        super().__init__()
        self.trainer_id = trainer_id
        self._member: Member | None = None
        self._last: tuple[bytes, Update] | None = None

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        try:
            if task_name != wire.TASK:
                raise Refusal(
                    f"this site requires secure aggregation, and refuses {task_name!a}"
                ).because(Reason.PLAIN_REQUEST)
            return Shareable({wire.REPLY: self._reply(shareable, fl_ctx, abort_signal)})
        except Exception as error:
            refusal = make_reply(ReturnCode.BAD_TASK_DATA)
            refusal[wire.REFUSAL] = refusal_for(error, _LOG)
            return refusal

    def _reply(self, task: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> bytes:
        require_no_bypass(self, fl_ctx)
        if self._member is None:
            self._trust, self._limit = read_settings(fl_ctx)
            self._ledger = TaskLedger(self._trust.ledger, self._trust.identity, self._trust.label)
            self._member = Member(self._trust.identity, ledger=self._ledger)
        if wire.CHALLENGE in task:
            return self._introduction(task[wire.CHALLENGE], fl_ctx.get_identity_name())
        request, plain_task = bytes(task[wire.REQUEST]), task.get(wire.PLAIN_TASK)
        if plain_task is None:
            return self._member.respond(request, self._trust.membership, lambda: None)
        codec, context = self._codec(plain_task), admission.task_context(plain_task)
        self._ledger.task = lambda: task_of(plain_task)

        def update() -> Update:
            return train(self.trainer_id, plain_task, fl_ctx, abort_signal)

        policy = self._trust.policy(codec)
        return self._member.respond(
            request, policy, lambda: self._input(update, codec, context), context=context
        )

    def _introduction(self, challenge: bytes, site: str) -> bytes:
        trust, me = self._trust, self._trust.identity
        assert me is not None
        keys = tuple(sorted(identity.key for identity in trust.roster))
        terms = wire.Terms(trust.threat, trust.min_contributors, keys, self._limit)
        proof = admission.prove(me, challenge, wire.DRIVER, site.encode())
        return msgspec.msgpack.encode(wire.Introduction(terms, me.public.key, proof))

    def _codec(self, plain_task: bytes) -> Codec[Update]:
        return training_mean(wire.TASK, model_in(plain_task), (), self._limit)

    def _input(self, update: Callable[[], Update], codec: Codec[Update], context: bytes) -> Update:
        # A round may ask again, for wider lanes, and a script expects each round once.
        if self._last is None or self._last[0] != context:
            try:
                codec.check(trained := update())
            except Exception:
                # Without a dropout, or with noise, a failure shows no total.
                if self._last is None or not self._trust.threat.dropout or codec.noised:
                    raise
                _LOG.exception("secagg: the script failed, so this site sends no change")
                # With the usual weight, since a total that fell by it would name this site.
                trained = Update({}, self._last[1].weight, None)
            self._last = context, trained
        return self._last[1]

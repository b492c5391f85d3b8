"""One run of a site's own executor, and the update that its result stands for."""

from numbers import Real

from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import FilterKey, FLContextKey, ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.apis.utils.task_utils import apply_filters
from nvflare.app_common.abstract.fl_model import ParamsType
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.executors.client_api_executor import ClientAPIExecutor
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.base_fedavg import _get_num_steps_weight
from nvflare.client import api as client_api
from nvflare.fuel.utils import fobs
from nvflare.private.privacy_manager import Scope

from secagg.drivers.nvflare.wire import arrays_of
from secagg.errors import InputError
from secagg.parties.admission import task_context
from secagg.parties.fedavg.update import Arrays, Update
from secagg.parties.task_ledger import array_digest


def model_in(plain_task: bytes) -> Arrays:
    """Return the task's model as new arrays, which a script that trains in place cannot change."""
    return arrays_of(FLModelUtils.from_shareable(fobs.loads(plain_task)))


def task_of(plain_task: bytes) -> bytes:
    """Hash the model and the round's number. The rest can change while the script does the same."""
    model = FLModelUtils.from_shareable(fobs.loads(plain_task))
    arrays = arrays_of(model)
    parts = (
        part for name in sorted(arrays) for part in (name.encode(), array_digest(arrays[name]))
    )
    return task_context(str(model.current_round).encode(), *parts)


def train(trainer_id: str, plain_task: bytes, fl_ctx: FLContext, abort_signal: Signal) -> Update:
    """Take the parameters, the weight and the numbers among the metrics. All else is discarded."""
    runner, name = fl_ctx.get_prop(FLContextKey.RUNNER), AppConstants.TASK_TRAIN
    # NVFlare's own pass of the filters sees only opaque bytes, and would leave the model as it is.
    inward = runner.task_data_filters, name, FilterKey.IN
    outward = runner.task_result_filters, name, FilterKey.OUT
    task = apply_filters(Scope.TASK_DATA_FILTERS_NAME, fobs.loads(plain_task), fl_ctx, *inward)
    trainer = fl_ctx.get_engine().get_component(trainer_id)
    _restart_if_ended(trainer, fl_ctx)
    result = trainer.execute(name, task, fl_ctx, abort_signal)
    if not isinstance(result, Shareable) or result.get_return_code() != ReturnCode.OK:
        raise InputError("the training script failed")
    result = apply_filters(Scope.TASK_RESULT_FILTERS_NAME, result, fl_ctx, *outward)
    model = FLModelUtils.from_shareable(result)
    if not model.params:
        raise InputError("the training script sent no parameters")
    arrays = arrays_of(model)
    if model.params_type == ParamsType.DIFF:
        arrays = _moved(model_in(plain_task), arrays)
    metrics = {
        key: float(value)
        for key, value in (model.metrics or {}).items()
        if isinstance(value, Real) or getattr(value, "shape", None) == ()
    }
    return Update(arrays, _get_num_steps_weight(model), metrics)


def _restart_if_ended(trainer: Executor, fl_ctx: FLContext) -> None:
    """NVFlare starts a script once for each job, and fails every task after it has ended."""
    backend = trainer._backend if isinstance(trainer, ClientAPIExecutor) else None
    if backend is None or (backend._trainer_thread_is_alive() and not backend._abort):
        return
    trainer.log_warning(fl_ctx, "secagg: the script has ended, and is started again")
    trainer.handle_event(EventType.END_RUN, fl_ctx)
    # `flare.init()` would otherwise hand the new script the closed connection of the old one.
    client_api.context_dict.clear()
    trainer.handle_event(EventType.START_RUN, fl_ctx)


def _moved(received: Arrays, changes: Arrays) -> Arrays:
    if any(name not in received or x.shape != received[name].shape for name, x in changes.items()):
        raise InputError("the difference has other names or shapes than the received model")
    return {name: received[name] + change for name, change in changes.items()}

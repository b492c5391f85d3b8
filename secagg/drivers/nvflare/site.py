"""A site's settings, from its own `local` folder. The job is the server's, and is never read."""

import tomllib
from pathlib import Path

from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.executors.client_api_executor import ExecutionMode
from nvflare.app_common.widgets.convert_to_fed_event import ConvertToFedEvent

from secagg.drivers.nvflare.logs import require_private_logs
from secagg.errors import Reason, Refusal, UsageError
from secagg.parties.fedavg.settings import NodeSettings
from secagg.parties.keyfiles import read_text
from secagg.parties.trust import own_settings

_FILE, _MAX_BYTES = "secagg.toml", 2**16
_PATHS = ("identity", "roster", "ledger")
_TRUST = (
    "threat",
    "colluding",
    "colluders",
    "dropout",
    "min_contributors",
    "fixed_roster",
    "label",
)
_LIMIT = ("max_norm", "bits", "epsilon", "delta", "rounds")


def read_settings(fl_ctx: FLContext) -> NodeSettings:
    folder = Path(fl_ctx.get_prop(FLContextKey.WORKSPACE_OBJECT).get_site_config_dir())
    try:
        config = tomllib.loads(read_text(folder / _FILE, _MAX_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{_FILE} is not TOML: {error}") from None
    heeded = {f"secagg-{name}".replace("_", "-") for name in (*_PATHS, *_TRUST, *_LIMIT)}
    paths = own_settings(config, *_PATHS)
    if unheeded := config.keys() - heeded:
        raise UsageError(f"{_FILE} has {min(unheeded)!r}, which is not a setting under NVFlare")
    if not paths.keys() >= {"identity", "roster"}:
        raise UsageError(f"{_FILE} needs secagg-identity and secagg-roster")
    for name, path in paths.items():
        # The simulator gives every site a copy of one folder.
        own = Path(path.replace("{site}", fl_ctx.get_identity_name())).expanduser()
        config[f"secagg-{name}"] = str(folder / own)
    return NodeSettings().configured(config)


def require_no_bypass(executor: Executor, fl_ctx: FLContext) -> None:
    """Refuse while NVFlare has a way to the server that goes around `executor`."""
    require_private_logs(fl_ctx)
    routes = fl_ctx.get_prop(FLContextKey.RUNNER).task_router.task_table
    if any(other is not executor for other in routes.values()):
        raise Refusal("the job has another executor, which would answer in the clear").because(
            Reason.BYPASS
        )
    for component in fl_ctx.get_engine().get_all_components().values():
        require_in_process(component)
        if isinstance(component, ConvertToFedEvent):
            raise Refusal(
                "take ConvertToFedEvent out of the job: it streams a site's metrics"
            ).because(Reason.BYPASS)


def require_in_process(trainer: object) -> None:
    if getattr(trainer, "execution_mode", ExecutionMode.IN_PROCESS) != ExecutionMode.IN_PROCESS:
        raise UsageError(
            "the script must run in process: NVFlare sends an external one's logged metrics "
            "straight to the server"
        ).because(Reason.BYPASS)

"""The ways in which NVFlare shows a site's logs, which hold its metrics and its failures."""

import json
import math
from pathlib import Path

import psutil
from nvflare.apis.fl_constant import AdminCommandNames, FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.logging.constants import is_log_streaming_allowed
from nvflare.fuel.sec.authz import parse_policy_config
from nvflare.security.security import COMMAND_CATEGORIES, CommandCategory

from secagg.errors import Reason, Refusal

# `show_errors` returns the last errors that were logged. It comes with the right to view.
_READING = (
    *(name for name, kind in COMMAND_CATEGORIES.items() if kind == CommandCategory.SHELL_COMMANDS),
    AdminCommandNames.SHOW_ERRORS,
)
_NOBODY = {"none", "no"}
_OWN_PEOPLE = {"o:site", "org:site"}
_SITE_PROGRAM = "nvflare.private.fed.app.client.client_train"
# The system rounds a process's start, and a site takes a moment to reach its policy.
_START_SECONDS = 2


def require_private_logs(fl_ctx: FLContext) -> None:
    if fault := _way_to_logs(fl_ctx):
        raise Refusal(
            f"{fault}, and restart the site: its logs show its metrics and its failures"
        ).because(Reason.OPEN_LOGS)


def _way_to_logs(fl_ctx: FLContext) -> str | None:
    if is_log_streaming_allowed(fl_ctx):
        return (
            'set "allow_log_streaming": false in local/resources.json, which in a startup kit '
            "must begin as a copy of resources.json.default"
        )
    if fl_ctx.get_prop(FLContextKey.SIMULATE_MODE):  # which has no admins
        return None
    # In these two cases NVFlare lets everyone do everything.
    if not fl_ctx.get_prop(FLContextKey.SECURE_MODE):
        return "use a provisioned startup kit, in secure mode"
    if not (path := fl_ctx.get_prop(FLContextKey.WORKSPACE_OBJECT).get_authorization_file_path()):
        return "write a local/authorization.json"
    try:
        policy, error = parse_policy_config(json.loads(Path(path).read_bytes()), COMMAND_CATEGORIES)
    except ValueError as malformed:
        error = malformed
    if error:
        return f"mend {path} ({error})"
    for role, rights in policy.role_rights.items():
        # The project admin runs the server, whichever organisation it belongs to.
        harmless = _NOBODY if role == "project_admin" else _NOBODY | _OWN_PEOPLE
        for command in _READING:
            granted = rights.get("*", rights.get(command, "none"))
            conditions = [granted] if isinstance(granted, str) else granted
            if not harmless.issuperset(condition.strip().lower() for condition in conditions):
                return (
                    f'deny {command!r} to the role {role!r}, with "shell_commands": "none" and '
                    '"show_errors": "none" in local/authorization.json'
                )
    if Path(path).stat().st_mtime > _site_start() + _START_SECONDS:
        return f"the site has not read {path} since that changed; keep the file"
    return None


def _site_start() -> float:
    """Return when the site read its policy, or infinity if a job's container hides that."""
    parents = psutil.Process().parents()
    site = next(
        (p for p in parents if _SITE_PROGRAM in p.as_dict(["cmdline"], ())["cmdline"]), None
    )
    return float(site.create_time()) if site else math.inf

"""A site runs only while nobody outside it may read its logs."""

import json
from importlib.resources import files
from types import SimpleNamespace

import msgspec
import pytest
import yaml
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.shareable import Shareable
from nvflare.fuel.sec.authz import AuthzContext, Person
from nvflare.private.fed.app.client import client_train
from nvflare.security.security import FLAuthorizer

from secagg.drivers.nvflare import wire
from secagg.errors import Reason
from secagg.parties.messages import Hello
from secagg.parties.refusals import error_from
from tests.nvflare.manual import POLICY, RESOURCES, shell
from tests.nvflare.memory import sites_for

TEMPLATES = yaml.safe_load(
    files("nvflare.lighter").joinpath("templates/master_template.yml").read_text()
)
SHIPPED = json.loads(TEMPLATES["default_authz"])["permissions"]
DOCUMENTED = json.loads(POLICY)


@pytest.fixture
def site(tmp_path):
    return sites_for(tmp_path, [None] * 3)[0]


def is_refused(site):
    result = site.answer(
        wire.TASK, Shareable({wire.REQUEST: msgspec.msgpack.encode(Hello(bytes(32)))})
    )
    assert wire.REPLY in result or error_from(result[wire.REFUSAL]).reason is Reason.OPEN_LOGS
    return wire.REPLY not in result


def test_a_kit_as_it_is_shipped_is_refused_until_it_has_the_policy_of_the_manual(site, caplog):
    (site.local / "authorization.json").unlink()
    site.authorize(SHIPPED, "authorization.json.default")
    assert is_refused(site) and "project_admin" in caplog.text
    site.authorize(DOCUMENTED["permissions"])
    assert not is_refused(site)


@pytest.mark.parametrize("file", ["resources.json.default", "resources.json"])
def test_the_manual_stops_log_streaming_and_keeps_the_sites_other_settings(site, file):
    (site.local / "resources.json").unlink()
    (site.local / "resources.json.default").write_text("{}")
    kept = {"format_version": 2, "components": [{"id": "process_launcher"}]}
    (site.local / file).write_text(json.dumps(kept | {"allow_log_streaming": True}))
    assert is_refused(site)
    shell(RESOURCES, site.local)
    assert not is_refused(site)
    assert json.loads((site.local / "resources.json").read_text()).items() > kept.items()


def test_by_nvflares_own_rules_the_policy_of_the_manual_allows_jobs_and_no_logs():
    def may(role, right, org="elsewhere"):
        context = AuthzContext(right, Person("ann", org, role))
        return FLAuthorizer("hospital", DOCUMENTED).authorize(context)[0]

    assert not any(may(role, right) for role in SHIPPED for right in ("cat", "ls", "show_errors"))
    assert all(may("project_admin", right) for right in ("submit_job", "byoc", "abort_job"))
    assert may("org_admin", "cat", "hospital")


@pytest.mark.parametrize(
    "permissions",
    [
        {"project_admin": {"shell_commands": "o:site"}},
        {"project_admin": {"shell_commands": "none", "view": "any"}},
        {"project_admin": {"shell_commands": "none", "tail": "any"}},
        {"member": {"view": "any"}},
        {"lead": {"shell_commands": ["o:site", "n:ann"]}},
        {"lead": {"grep": "not o:site"}},
        {"lead": {"show_errors": "n:submitter"}},
        {"auditor": "any"},
        {"lead": {"cat": "nonsense"}},
    ],
    ids=str,
)
def test_any_role_and_any_command_that_reads_logs_is_refused(site, permissions):
    site.authorize(permissions)
    assert is_refused(site)


def test_where_nvflare_checks_nothing_only_the_simulator_runs(site):
    site.mode = {FLContextKey.SECURE_MODE: False}
    assert is_refused(site)
    site.mode = {FLContextKey.SECURE_MODE: True}
    (site.local / "authorization.json").write_text("{")
    assert is_refused(site)
    (site.local / "authorization.json").unlink()
    assert is_refused(site)
    site.mode = {FLContextKey.SIMULATE_MODE: True}
    assert not is_refused(site)


@pytest.mark.parametrize(("age", "refused"), [(0, False), (60, True)])
def test_a_policy_counts_only_once_the_site_has_restarted(site, monkeypatch, age, refused):
    parent = SimpleNamespace(
        as_dict=lambda *_: {"cmdline": ["python", "-m", client_train.__name__]},
        create_time=lambda: (site.local / "authorization.json").stat().st_mtime - age,
    )
    monkeypatch.setattr("psutil.Process.parents", lambda _: [parent])
    assert is_refused(site) == refused

"""A provisioned server and its sites, set up as the manual says. Run `make nvflare-deployment`.

Twice a site is killed in the middle of a secure job, and the model must still be the plain job's.
"""

import json
import os
import shutil
import subprocess
import time
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

import psutil
import torch
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.fuel.flare_api.api_spec import (
    AuthorizationError,
    InternalError,
    InvalidTarget,
    NoConnection,
)
from nvflare.fuel.flare_api.flare_api import new_secure_session

from secagg.nvflare import SecureRecipe
from tests.nvflare.manual import KEYS, POLICY, RESOURCES, SETTINGS, shell
from tests.nvflare.scratch import copy_of_example, difference, script_with

SERVER, ADMIN, SITES = "localhost", "admin@example.org", ["site-1", "site-2", "site-3"]
NEWCOMER = "site-4"
ROUNDS, KILLED_IN, START = 5, 2, Path("start.pt")
KITS = Path("kits/project/prod_00")
DEADLINE = 600
BUILDERS = ["workspace.WorkspaceBuilder", "static_file.StaticFileBuilder", "cert.CertBuilder"]
PROJECT = {
    "api_version": 3,
    "name": "project",
    "description": "hospitals",
    "participants": [
        {"name": SERVER, "type": "server", "org": "hub", "fed_learn_port": 8002},
        {"name": ADMIN, "type": "admin", "org": "hub", "role": "project_admin"},
        *(
            {"name": site, "type": "client", "org": f"hospital{site[-1]}"}
            for site in (*SITES, NEWCOMER)
        ),
    ],
    "builders": [
        {"path": f"nvflare.lighter.impl.{name}"}
        for name in (*BUILDERS, "signature.SignatureBuilder")
    ],
}
# By default NVFlare takes up to ten minutes to miss a site, and a minute more to give it up.
HEARTBEAT_SECONDS = 40
PROMPT = {"NVFLARE_DEAD_CLIENT_GRACE_PERIOD": "1", "NVFLARE_DEAD_CLIENT_CHECK_LEAD_TIME": "1"}


def provision():
    Path("project.yml").write_text(json.dumps(PROJECT))
    shell(f"nvflare provision -p project.yml -w kits\n{KEYS}secagg keygen {NEWCOMER}", ".")
    for site in (*SITES, NEWCOMER):
        local = KITS / site / "local"
        shutil.move(f"{site}.key", local)
        shutil.copy("roster.txt", local)
        (local / "secagg.toml").write_text(SETTINGS)
        (local / "authorization.json").write_text(POLICY)
        shell(RESOURCES, local)
    shipped = (KITS / SERVER / "local/resources.json.default").read_text()
    resources = json.loads(shipped.replace("/tmp/nvflare", str(Path.cwd())))
    resources["servers"][0]["heart_beat_timeout"] = HEARTBEAT_SECONDS
    (KITS / SERVER / "local/resources.json").write_text(json.dumps(resources))


class Party:
    def __init__(self, name, running):
        self.name, self._running = name, running

    def start(self):
        command = [KITS.resolve() / self.name / "startup/sub_start.sh", "--once"]
        with open(f"{self.name}.log", "ab") as log:
            self.process = psutil.Popen(
                command, stdout=log, stderr=subprocess.STDOUT, env=os.environ | PROMPT
            )
        self._running.callback(self.kill)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


def wait_for(what, find):
    deadline = time.monotonic() + DEADLINE
    while not (found := find()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(1)
    print(time.strftime("%X"), what, flush=True)
    return found


def log_in():
    with suppress(NoConnection, InternalError):
        return new_secure_session(ADMIN, str((KITS / ADMIN).resolve()), timeout=30)


def answers(admin, site):
    with suppress(InvalidTarget, InternalError):
        return "site_name" in admin.get_client_env(site)[0]


def submit(admin, name, start=START, rounds=ROUNDS, *, secure=True, script="client.py", **options):
    recipe = FedAvgRecipe(
        name=name,
        model=import_module("model").Net(),
        initial_ckpt=str(start.resolve()),
        train_script=script,
        min_clients=len(SITES),
        num_rounds=rounds,
    )
    (SecureRecipe(recipe, **options) if secure else recipe).export("jobs")
    return admin.submit_job(str(Path("jobs", name).resolve()))


def outcome(admin, job):
    """Return the job's status, and its workspace on the server."""

    def status():
        return admin.get_job_meta(job)["status"]

    wait_for(f"the end of job {job}", lambda: status().startswith("FINISHED"))
    return status(), Path(admin.download_job_result(job), "workspace")


def completed(admin, job):
    status, workspace = outcome(admin, job)
    assert status == "FINISHED:COMPLETED", (status, workspace)
    return workspace / "app_server"


def kill_in_round(admin, party, number, **options):
    """Submit a secure job, and kill `party` once it has trained in that round."""
    mark = Path(f"{party.name}.trained").resolve()
    script = script_with(
        f"slow{party.name[-1]}.py",
        f"if (site, received.current_round) == ({party.name[-1]}, {number}): "
        f"os.mkdir({str(mark)!r}); time.sleep({DEADLINE})",
    )
    job = submit(admin, f"without-{party.name}", script=script, **options)
    wait_for(f"{party.name} in round {number}", mark.exists)
    party.kill()
    return job


def logs_are_closed(admin):
    with suppress(AuthorizationError):
        read = admin.cat_target(SITES[0], file="log.txt")
        assert "not authorized" in read.lower(), read


def everyone_is_needed(admin, party, plain):
    """NVFlare starts no running job on a restarted site, so a second goes on from the model."""
    status, interrupted = outcome(admin, kill_in_round(admin, party, KILLED_IN))
    log = (interrupted / "log.txt").read_text()
    assert status != "FINISHED:COMPLETED" and f"{party.name} is deemed disconnected" in log, status
    party.start()
    wait_for(f"{party.name} again", lambda: answers(admin, party.name))
    saved = interrupted / "app_server"
    job = submit(admin, "resumed", saved / "FL_global_model.pt", ROUNDS - KILLED_IN)
    error, before = difference([plain, completed(admin, job)]), difference([plain, saved])
    print(f"RESULT resumed: off by {error:.1e}, and by {before:.1e} when the site was killed")
    assert error < 1e-4 < before


def a_dropout_is_stated(admin, newcomer, plain):
    """A signed roster admits a fourth site. It dies in the first round, and the job goes on."""
    shell("secagg keygen chair; secagg roster roster.txt --out signed.txt --sign chair.key", ".")
    for site in (*SITES, NEWCOMER):
        shutil.copy("signed.txt", KITS / site / "local/roster.txt")
        (KITS / site / "local/secagg.toml").write_text(f"{SETTINGS}secagg-dropout = 0.25\n")
    shell(f"secagg admit signed.txt {NEWCOMER}.pub --key chair.key", ".")
    newcomer.start()
    wait_for(NEWCOMER, lambda: answers(admin, NEWCOMER))
    job = kill_in_round(admin, newcomer, 0, roster=Path("signed.txt").resolve())
    error = difference([plain, completed(admin, job)])
    print(f"RESULT dropout: off by {error:.1e}")
    assert error < 1e-4


if __name__ == "__main__":
    with copy_of_example(), ExitStack() as running:
        provision()
        torch.save(import_module("model").Net().state_dict(), START)
        parties = {name: Party(name, running) for name in (SERVER, *SITES, NEWCOMER)}
        for name in (SERVER, *SITES):
            parties[name].start()
        admin = wait_for("the server", log_in)
        running.callback(admin.close)
        wait_for("the sites", lambda: all(answers(admin, site) for site in SITES))
        logs_are_closed(admin)
        plain = completed(admin, submit(admin, "plain", secure=False))
        everyone_is_needed(admin, parties["site-2"], plain)
        a_dropout_is_stated(admin, parties[NEWCOMER], plain)
    print("PASSED: deployment")

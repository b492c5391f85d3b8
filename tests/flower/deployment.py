"""Run the example on a real SuperLink and its SuperNodes, and kill one of them mid-round.

First everyone is needed, and the node is restarted. The model must be that of the simulation, with
secagg and without. Then the nodes state a dropout, and the model must be the deployed plain twin's.

`make flower` runs this. Everything stays on 127.0.0.1.
"""

import argparse
import importlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from tests.flower.conftest import EXAMPLE
from tests.flower.engine import simulate
from tests.flower.memory import node_configs

HOST = "127.0.0.1"
NODES = 4
TOLERANCE = 1e-6
PATIENCE = 1200
# A secure node has dealt its shares by its fourth message, so its masks must be recovered.
FATAL_MESSAGE = {"plain": 1, "secure": 4}


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def kill(process):
    """End a process of ours along with the workers that it started."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Deployment(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.processes, self.commands = {}, {}

    def start(self, name, *command):
        self.commands[name], home = command, self.folder / name
        home.mkdir(exist_ok=True)
        environment = os.environ | {
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_HOME": str(home),
            "TMPDIR": str(home),
            "OMP_NUM_THREADS": "1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        self.processes[name] = subprocess.Popen(
            list(map(str, command)),
            cwd=home,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        self.callback(kill, self.processes[name])

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(encoding="utf-8")

    def wait_for(self, name, text, times=1):
        deadline = time.monotonic() + PATIENCE
        while self.log(name).count(text) < times:
            ended = any(process.poll() is not None for process in self.processes.values())
            if ended or time.monotonic() > deadline:
                sys.exit(f"{name} never logged {text!r}; the logs are in {self.folder}")
            time.sleep(0.05)


@contextmanager
def federation(folder, nodes, **settings):
    """Start a SuperLink and its nodes, and wait until all have connected."""
    link, local = free_port(), ("--insecure", "--host", HOST, "--port")
    (folder / "run").mkdir(parents=True)
    (folder / "run" / "config.toml").write_text(
        f'[superlink.loop]\naddress = "{HOST}:{link}"\ninsecure = true\n'
    )
    with Deployment(folder) as deployment:
        offline = "--disable-runtime-dependency-installation"
        deployment.start("link", "flower-superlink", *local, link, offline)
        deployment.wait_for("link", "Uvicorn running")
        for place, config in enumerate(node_configs(folder / "keys", nodes, **settings)):
            options = ("--superlink", f"{HOST}:{link}", "--node-config", inline(config))
            deployment.start(f"node{place}", "flower-supernode", *local, free_port(), *options)
            deployment.wait_for(f"node{place}", "SuperNode ID")
        yield deployment


def submit(deployment, twin, rounds, nodes):
    app, output = deployment.folder / "app", deployment.folder / "model.npz"
    shutil.copytree(EXAMPLE, app, ignore=shutil.ignore_patterns("__pycache__"))
    project = app / "pyproject.toml"
    project.write_text(project.read_text().replace('"secure:', f'"{twin}:'))
    config = inline({"rounds": rounds, "nodes": nodes, "output": str(output)})
    deployment.start("run", "flwr", "run", app, "loop", "--stream", "--run-config", config)


def final_model(deployment, rounds):
    deployment.processes["run"].wait(PATIENCE * rounds)
    output = deployment.folder / "model.npz"
    if not output.exists() or "'accuracy'" not in deployment.log("run"):
        sys.exit(f"the app did not train and evaluate; the logs are in {deployment.folder}")
    return dict(np.load(output))


def checked_gap(models, rounds, folder):
    gap = max(np.abs(models["secure"][name] - x).max() for name, x in models["plain"].items())
    if not gap <= rounds * TOLERANCE:
        sys.exit(f"the models differ by {gap:.2g}; the logs are in {folder}")
    return gap


def run_and_kill(twin, folder, rounds):
    with federation(folder, NODES, **{"secagg-dropout": 1 / NODES}) as deployment:
        submit(deployment, twin, rounds, NODES - 1)
        deployment.wait_for("node0", "Receiving: train", FATAL_MESSAGE[twin])
        kill(deployment.processes.pop("node0"))
        model = final_model(deployment, rounds)
        if deployment.log("node0").count("Sending:") != FATAL_MESSAGE[twin] - 1:
            sys.exit(f"the node was killed too late; the logs are in {folder}")
    return model


def run_and_restart(folder, rounds):
    with federation(folder, NODES - 1) as deployment:
        submit(deployment, "secure", rounds, NODES - 1)
        # The first round takes three messages, so this one asks for the second round's input.
        deployment.wait_for("node0", "Receiving: train", 4)
        kill(deployment.processes.pop("node0"))
        deployment.wait_for("run", "the round waits")
        deployment.start("restarted", *deployment.commands["node0"])
        return final_model(deployment, rounds)


def simulated(twin, folder, rounds):
    app, output = importlib.import_module(twin), folder / f"simulated-{twin}.npz"
    simulate(app.server, app.client, NODES - 1, rounds=rounds, nodes=NODES - 1, output=str(output))
    return dict(np.load(output))


def check_restart(folder, rounds):
    sys.path.insert(0, str(EXAMPLE))
    models = {twin: simulated(twin, folder, rounds) for twin in ("plain", "secure")}
    print(f"simulated: largest difference {checked_gap(models, rounds, folder):.2g}", flush=True)
    models["secure"] = run_and_restart(folder / "restart", rounds)
    gap = checked_gap(models, rounds, folder)
    print(f"deployed, a node killed and restarted: largest difference {gap:.2g}", flush=True)


def inline(config):
    return " ".join(f"{key}={value!r}" for key, value in config.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    rounds = parser.parse_args().rounds
    folder, models = Path(tempfile.mkdtemp(prefix="secagg-flower-")), {}
    os.environ["FLWR_HOME"] = str(folder / "simulation")
    check_restart(folder, rounds + 1)
    for twin in ("secure", "plain"):
        began = time.monotonic()
        models[twin] = run_and_kill(twin, folder / twin, rounds)
        print(f"{twin}: 1 of {NODES} nodes killed, {time.monotonic() - began:.0f} s", flush=True)
    print(f"largest difference after {rounds} round(s): {checked_gap(models, rounds, folder):.2g}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

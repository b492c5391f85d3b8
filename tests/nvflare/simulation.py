"""PyTorch FedAvg among three sites in NVFlare's own simulator. Run it with `make nvflare`.

`ONLY` names some of the checks, as in `make nvflare ONLY=manual`.
"""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from importlib import import_module
from pathlib import Path

import torch
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import SimEnv

from secagg.nvflare import SecureRecipe

ROOT = Path(__file__).parents[2]
SITES, ROUNDS = 3, 5


def simulate(name, *, secure=True, script="client.py", **options):
    """Return what reached the server, and the folder of its models."""
    start, record = Path("start.pt").resolve(), Path(f"{name}.jsonl").resolve()
    recipe = FedAvgRecipe(
        name=name,
        model=import_module("model").Net(),
        initial_ckpt=str(start),
        train_script=script,
        min_clients=SITES,
        num_rounds=ROUNDS,
        **options,
    )
    recipe._job.to_server(import_module("meter").Meter(str(record)))
    if secure:
        import_module("job").set_up_sites(Path("workspace", name, "local"))
        recipe = SecureRecipe(recipe)
    recipe.execute(SimEnv(num_clients=SITES, workspace_root="workspace", log_config="ERROR"))
    return seen_in(name), Path("workspace", name, "server/simulate_job/app_server")


def seen_in(name):
    return list(map(json.loads, Path(f"{name}.jsonl").read_text().splitlines()))


def difference(folders, file):
    """The largest, as a share of its tensor's largest value."""
    plain, secure = (torch.load(folder / file)["model"] for folder in folders)
    assert plain.keys() == secure.keys()
    return max(float((x - secure[name]).abs().max() / x.abs().max()) for name, x in plain.items())


def comparison():
    plain, plain_models = simulate("plain", secure=False)
    assert any("event" in entry for entry in plain), "the meter misses streamed metrics"
    plain_size = max(entry.get("size", 0) for entry in plain)
    for transfer in ("FULL", "DIFF"):
        seen, models = simulate(transfer, params_transfer_type=transfer)
        assert all(entry.get("keys") == ["reply"] for entry in seen), seen
        assert len(seen) == SITES * (ROUNDS + 2), seen
        files = ("FL_global_model.pt", "best_FL_global_model.pt")
        error = max(difference([plain_models, models], file) for file in files)
        sizes = [entry["size"] for entry in seen[2 * SITES :: SITES]]
        print(f"RESULT {transfer}: off by {error:.1e}; uploads {sizes}, plain {plain_size}")
        assert error < 1e-4 and sizes[-1] < 1.1 * plain_size


def failure():
    crash = "    assert site != 2 or received.current_round < 1, 'patient 4711'\n    meta = "
    Path("crashing.py").write_text(Path("client.py").read_text().replace("    meta = ", crash))
    with suppress(RuntimeError):
        simulate("failure", script="crashing.py")
        raise AssertionError("a job with no result ended as a success")
    seen = seen_in("failure")
    assert all((entry.get("keys"), entry.get("code")) == (["reply"], "OK") for entry in seen), seen
    assert len({entry["size"] for entry in seen[-SITES:]}) == 1, seen
    log = Path("workspace/failure/server/error_log.txt").read_text()
    assert "input" in log and not re.search("site-2|patient", log), log


def manual():
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/nvflare.md").read_text(), re.DOTALL)
    (_, keys), (_, settings), (_, resources), _, (_, job) = blocks
    local = Path("workspace/fedavg/local")
    local.mkdir(parents=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", keys], cwd=local, env=os.environ | {"PATH": path}, check=True)
    (local / "secagg.toml").write_text(settings)
    (local / "resources.json").write_text(resources)
    exec(job, {})


def example():
    runpy.run_path("job.py", run_name="__main__")


CHECKS = {check.__name__: check for check in (comparison, failure, manual, example)}

if __name__ == "__main__":
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes:
        sys.exit("the simulator needs a network namespace of its own; use `make nvflare`")
    os.environ["PYTHONPATH"] = str(ROOT)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        shutil.copytree(ROOT / "examples/nvflare", scratch, dirs_exist_ok=True)
        shutil.copy(Path(__file__).with_name("meter.py"), scratch)
        sys.path.insert(0, scratch)
        torch.manual_seed(0)
        torch.save(import_module("model").Net().state_dict(), "start.pt")
        for name in sys.argv[1:] or CHECKS:
            CHECKS[name]()
            print(f"PASSED: {name}", flush=True)

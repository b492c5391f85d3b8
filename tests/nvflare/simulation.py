"""PyTorch FedAvg among three sites in NVFlare's own simulator. Run it with `make nvflare`.

`ONLY` names some of the checks, as in `make nvflare ONLY=manual`.
"""

import json
import os
import re
import runpy
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import torch
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import SimEnv

from secagg import Budget
from secagg.nvflare import SecureRecipe
from tests.nvflare.manual import JOB, KEYS, RESOURCES, SETTINGS, shell
from tests.nvflare.scratch import copy_of_example, difference, script_with

SITES, ROUNDS = 3, 5
BLOB_LIMIT = 2**22


def simulate(
    name, *, secure=True, script="client.py", model="model", rounds=ROUNDS, settings="", **options
):
    """Return what reached the server, and the folder of its models."""
    start, record = Path(f"{model}.pt").resolve(), Path(f"{name}.jsonl").resolve()
    if not start.exists():
        torch.save(import_module(model).Net().state_dict(), start)
    recipe = FedAvgRecipe(
        name=name,
        model=import_module(model).Net(),
        initial_ckpt=str(start),
        train_script=script,
        min_clients=SITES,
        num_rounds=rounds,
        **options,
    )
    recipe._job.to_server(import_module("meter").Meter(str(record)))
    if secure:
        import_module("job").set_up_sites(local := Path("workspace", name, "local"))
        (local / "secagg.toml").write_text(SETTINGS + settings)
        recipe = SecureRecipe(recipe)
    recipe.execute(SimEnv(num_clients=SITES, workspace_root="workspace", log_config="ERROR"))
    return seen_in(name), Path("workspace", name, "server/simulate_job/app_server")


def seen_in(name):
    return list(map(json.loads, Path(f"{name}.jsonl").read_text().splitlines()))


@cache
def plain_job():
    return simulate("plain", secure=False)


def comparison():
    plain, plain_models = plain_job()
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


def streaming():
    """Each tensor fits in a blob, and the model does not."""
    layers = "nn.ReLU(), *(nn.Linear(512, 512) for _ in range(5)),"
    Path("deep.py").write_text(Path("model.py").read_text().replace("nn.ReLU(),", layers))
    Path("large.py").write_text(Path("client.py").read_text().replace("from model", "from deep"))
    job = {"script": "large.py", "model": "deep", "rounds": 2}
    with patch.dict(os.environ, NVFLARE_STREAMING_MAX_BLOB_SIZE=str(BLOB_LIMIT)):
        _, plain_models = simulate("large-plain", secure=False, **job)
        seen, models = simulate("large", **job)
    error = difference([plain_models, models])
    print(f"RESULT streaming: off by {error:.1e}; upload {seen[-1]['size']}, limit {BLOB_LIMIT}")
    assert error < 1e-4 and min(seen[-1]["size"], Path("deep.pt").stat().st_size) > BLOB_LIMIT


def recovery():
    """The simulator never restarts a site whose process has ended, so this ends only a script."""
    mark = Path("crashed").resolve()
    script = script_with(
        "once.py",
        f"if (site, received.current_round) == (2, 1) and not os.path.exists({str(mark)!r}): "
        f"os.mkdir({str(mark)!r}); raise MemoryError",
    )
    error = difference([plain_job()[1], simulate("recovery", script=script)[1]])
    print(f"RESULT recovery: off by {error:.1e}")
    assert mark.exists() and error < 1e-4


def epsilon():
    simulate("epsilon", rounds=2, settings="secagg-epsilon = 2\nsecagg-delta = 1e-5\n")
    spent = [Budget(path, 2, 1e-5).epsilon_spent for path in Path().rglob("*.budget")]
    print(f"RESULT epsilon: the sites spent {spent}")
    assert len(spent) == SITES and all(1.99 < each <= 2 for each in spent)


def failure():
    script_with("crashing.py", "assert site != 2 or received.current_round < 1, 'patient 4711'")
    with suppress(RuntimeError):
        simulate("failure", script="crashing.py")
        raise AssertionError("a job with no result ended as a success")
    seen = seen_in("failure")
    assert all((entry.get("keys"), entry.get("code")) == (["reply"], "OK") for entry in seen), seen
    assert len({entry["size"] for entry in seen[-SITES:]}) == 1, seen
    log = Path("workspace/failure/server/error_log.txt").read_text()
    assert "input" in log and not re.search("site-2|patient 4711", log), log


def manual():
    local = Path("workspace/fedavg/local")
    local.mkdir(parents=True)
    shell(KEYS + RESOURCES, local)
    (local / "secagg.toml").write_text(SETTINGS)
    exec(JOB, {})


def example():
    runpy.run_path("job.py", run_name="__main__")


CHECKS = {
    check.__name__: check
    for check in (comparison, streaming, recovery, epsilon, failure, manual, example)
}

if __name__ == "__main__":
    with copy_of_example():
        for name in sys.argv[1:] or CHECKS:
            CHECKS[name]()
            print(f"PASSED: {name}", flush=True)

"""Train fedrec's Flower app for two rounds on a real SuperLink and three SuperNodes.

`make fedrec-flower` runs this. Everything stays on 127.0.0.1.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import fedrec
from fedrec.data.synthetic import generate
from fedrec.federation.ledger import Ledger
from fedrec.flower.folders import enrol
from fedrec.gradients import flatten_weights
from fedrec.manifest import read_manifest
from fedrec.model import build_user_encoder
from fedrec.recipes import load_recipe
from fedrec.tiny import save_tiny_encoder
from tests.flower.deployment import HOST, PATIENCE, Deployment, free_port, inline

NODES = 3
ROUNDS = 2


def train(folder, trial):
    link = free_port()
    (folder / "run").mkdir()
    (folder / "run" / "config.toml").write_text(
        f'[superlink.loop]\naddress = "{HOST}:{link}"\ninsecure = true\n'
    )
    local, public = ("--insecure", "--host", HOST, "--port"), str(trial / "public")
    with Deployment(folder) as deployment:
        offline = "--disable-runtime-dependency-installation"
        deployment.start("link", "flower-superlink", *local, link, offline)
        deployment.wait_for("link", "Uvicorn running")
        for place in range(NODES):
            own = inline({"fedrec-public": public, "fedrec-node": str(trial / f"node-{place}")})
            options = ("--superlink", f"{HOST}:{link}", "--node-config", own)
            deployment.start(f"node{place}", "flower-supernode", *local, free_port(), *options)
            deployment.wait_for(f"node{place}", "SuperNode ID")
        config = inline({"public": public, "out": str(folder / "out")})
        app = trial / "app"
        deployment.start("run", "flwr", "run", app, "loop", "--stream", "--run-config", config)
        deployment.processes["run"].wait(PATIENCE)
        if f"Saved {ROUNDS} rounds, 0 lost" not in deployment.log("run"):
            sys.exit(f"the app did not finish its rounds; the logs are in {folder}")


def user_movement(run):
    """Only the nodes' sums can change these weights."""
    trained = fedrec.load(run)
    start = build_user_encoder(trained.recipe)
    return abs(flatten_weights(trained.model.user) - flatten_weights(start)).max()


def main():
    folder, began = Path(tempfile.mkdtemp(prefix="fedrec-flower-")), time.monotonic()
    os.environ["FEDREC_CACHE"] = str(folder / "cache")
    data = generate(readers=20, impressions=8)
    save_tiny_encoder(data.articles.titles, folder / "encoder")
    sizes = {"group_size": NODES, "rounds": ROUNDS, "participations": ROUNDS}
    recipe = load_recipe(language_model=str(folder / "encoder"), **sizes)
    enrol(folder / "trial", data, recipe, NODES)
    train(folder, folder / "trial")

    moved = user_movement(folder / "out")
    ledgers = [Ledger(folder / "trial" / f"node-{n}" / "ledger.sqlite") for n in range(NODES)]
    spent = [ledger[reader].participations for reader, ledger in enumerate(ledgers)]
    if not moved > 0 or spent != [ROUNDS] * NODES or (folder / "out" / "devices").exists():
        sys.exit(f"the run is not what {ROUNDS} rounds should leave; it is in {folder}")
    seconds = read_manifest(folder / "out").checkpoints[-1].cost.seconds
    print(
        f"{ROUNDS} rounds at privacy {recipe.privacy} on {NODES} nodes took {seconds:.0f} s of "
        f"{time.monotonic() - began:.0f}; the user encoder moved by up to {moved:.1e}"
    )
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

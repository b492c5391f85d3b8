"""Collect trends and train a round with fedrec's Flower app, on real SuperNodes:
three readers and the committee's two members.

`make fedrec-flower` runs this. Everything stays on 127.0.0.1.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import fedrec
from fedrec.data.dataset import DAY
from fedrec.data.synthetic import generate
from fedrec.evaluation.splits import evaluate
from fedrec.federation.spending import OWN, Account, open_budgets, own_period
from fedrec.flower import node
from fedrec.flower.enrolment import enrol
from fedrec.flower.folders import Public
from fedrec.model import build_user_encoder
from fedrec.model.gradients import flatten_weights
from fedrec.model.tiny_bert import save_tiny_encoder
from fedrec.recipes import load_recipe
from fedrec.runs.loading import load_run
from fedrec.runs.manifest import read_manifest
from tests.flower.deployment import HOST, PATIENCE, Deployment, free_port, inline

NODES = 3
ROUNDS = 1
PERIOD = 30 * DAY  # one holds all the data: each sum starts a dozen processes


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
        for place, home in enumerate([*trial.glob("node-*"), *trial.glob("member-*")]):
            own = inline({"fedrec-public": public, "fedrec-node": str(home), "fedrec-pace": 1})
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


def own_budget(trial, place):
    settings = Public.read(trial / "public").recipe.privacy
    budgets = open_budgets(trial / f"node-{place}", settings.epsilon, settings.delta)
    return Account(
        budgets, OWN, own_period(budgets, settings.budget_period, node.time.time()).number
    ).budget


def main():
    folder, began = Path(tempfile.mkdtemp(prefix="fedrec-flower-")), time.monotonic()
    os.environ["FEDREC_CACHE"] = str(folder / "cache")
    data = generate(readers=20, impressions=8)
    save_tiny_encoder(data.articles.titles, folder / "encoder")
    sizes = {"group_size": NODES, "rounds": ROUNDS, "participations": ROUNDS, "budget_period": 0}
    times = {"report_period": PERIOD, "trend_window": PERIOD}
    recipe = load_recipe("fednrm-trend", language_model=str(folder / "encoder"), **sizes, **times)
    periods = enrol(folder / "trial", data, recipe, NODES).reporting.periods
    train(folder, folder / "trial")

    moved = user_movement(folder / "out")
    spent = [round(own_budget(folder / "trial", n).epsilon_spent, 3) for n in range(NODES)]
    if not moved > 0 or spent != [2] * NODES or (folder / "out" / "devices").exists():
        sys.exit(f"the run is not what {ROUNDS} rounds should leave; it is in {folder}")
    manifest = read_manifest(folder / "out")
    if manifest.trends.reports.lost:
        sys.exit(f"not every period was reported; the run is in {folder}")
    run = load_run(folder / "out", data)
    if run.model.trends.to_bytes() != fedrec.load(folder / "out").model.trends.to_bytes():
        sys.exit(f"the run is not scored with its nodes' trends; it is in {folder}")
    scored = evaluate(run.model, recipe, data.test, run.personal).metrics
    seconds = manifest.checkpoints[-1].cost.seconds
    print(
        f"{len(periods)} periods and {ROUNDS} rounds at privacy {recipe.privacy.level} on {NODES} "
        f"nodes took {time.monotonic() - began:.0f} s, the rounds {seconds:.0f} s of that; "
        f"the user encoder moved by up to {moved:.1e}; on the test split, {scored}"
    )
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

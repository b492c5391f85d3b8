"""The Flower app, over a grid in memory. `make fedrec-flower` runs it on a real one."""

from tests.flower.conftest import flower_process  # noqa: F401  # isort: skip

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from flwr.app import Context, RecordDict

import fedrec as package
from fedrec.errors import FedRecError, RecipeError
from fedrec.federation.ledger import Ledger
from fedrec.flower import link, node, server
from fedrec.flower.folders import enrol
from fedrec.manifest import read_manifest
from fedrec.recipes import load_recipe
from fedrec.training import Trainer
from tests.fedrec.deployment import user_movement
from tests.flower.memory import MemoryGrid

NODES = 4


@pytest.fixture
def deploy(data, small, tmp_path):
    def make(**changes):
        keys = {**small, "group_size": NODES, "rounds": 2, "drop_rate": 0, **changes}
        enrol(tmp_path / "trial", data, load_recipe(**keys), NODES)
        public = str(tmp_path / "trial/public")
        homes = [str(tmp_path / f"trial/node-{n}") for n in range(NODES)]
        grid = MemoryGrid(node.app, [{"fedrec-public": public, "fedrec-node": h} for h in homes])

        def run(out="out", resume=False):
            config = {"public": public, "out": str(tmp_path / out), "resume": resume, "timeout": 0}
            server.app(grid, Context(7, 1, {}, RecordDict(), config))
            return read_manifest(tmp_path / out)

        return grid, run

    return make


def test_a_deployment_ends_with_the_simulations_weights(deploy, data, tmp_path):
    grid, run = deploy(privacy="paper", start="random")
    recipe = run().recipe
    assert np.unique(data.train.reader)[:NODES].tolist() == list(range(NODES))
    first = replace(data, train=data.train.take(np.flatnonzero(data.train.reader < NODES)))
    simulated = Trainer(first, recipe)
    simulated.run()
    for name, weight in package.load(tmp_path / "out").model.trained().items():
        torch.testing.assert_close(weight, simulated.model.trained()[name], atol=2e-4, rtol=0)
    own = json.loads((tmp_path / "trial/node-0/personal.json").read_text())["values"]
    np.testing.assert_allclose(own, simulated.personal()[0], atol=1e-5)
    assert b"synthetic" not in grid.seen()
    assert not (tmp_path / "out/devices").exists()


@pytest.mark.parametrize("privacy", ["protected", "dp"])
def test_nodes_keep_their_cap_against_a_second_run(deploy, tmp_path, privacy):
    _, run = deploy(privacy=privacy)
    assert run().checkpoints[-1].lost == 0
    assert 0 < user_movement(tmp_path / "out") < 0.01
    assert run(resume=True).rounds_done == 2
    with pytest.raises(FedRecError, match="no round gave an update"):
        run("again")
    assert Ledger(tmp_path / "trial/node-1/ledger.sqlite")[1].participations == 2


def test_a_round_outlives_a_node_that_dies_and_an_unknown_article(deploy, tmp_path):
    grid, run = deploy(rounds=1)
    path = tmp_path / "trial/node-1/clicks.json"
    path.write_text(path.read_text().replace('"shown":[', '"shown":["withdrawn",'))
    grid.node(0).answers_left = 8  # up to its shares of the update
    assert run().checkpoints[-1].lost == 0
    assert grid.errors() == []


@pytest.mark.parametrize("fault", ["absent member", "wrong shape"])
def test_nodes_spend_nothing_on_a_round_that_is_not_theirs(deploy, tmp_path, monkeypatch, fault):
    grid, run = deploy(rounds=1)
    if fault == "absent member":
        grid.silence(0, "hello")
    else:
        wrong = link.Shape(1, None)
        monkeypatch.setattr(link.msgspec.msgpack, "encode", swapping(link.Shape, wrong))
    with pytest.raises(FedRecError, match="no round gave an update"):
        run()
    assert grid.errors()
    assert Ledger(tmp_path / "trial/node-1/ledger.sqlite")[1].closed_period == -1


def swapping(kind, other, encode=link.msgspec.msgpack.encode):
    return lambda value, **more: encode(other if isinstance(value, kind) else value, **more)


def test_a_deployment_cannot_skip_the_protocol(deploy):
    with pytest.raises(RecipeError, match="aggregator=secure"):
        deploy(aggregator="ideal")

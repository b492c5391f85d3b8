"""Flower's simulation, where nodes have no identity, and deployed nodes that look the same."""

import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace

import flwr
import numpy as np
import pytest
from flwr.app import ConfigRecord

import secagg
from secagg.flower import SecureMod
from tests.flower.engine import simulate
from tests.flower.memory import MemoryGrid, scripted
from tests.flower.test_averaging import train, usual

LIKE_SIMULATED = [{"partition-id": place, "num-partitions": 3} for place in range(3)]


def test_the_example_runs_unchanged_and_gives_the_plain_model(twins, tmp_path, caplog):
    for twin in twins:
        output = str(tmp_path / f"{twin.__name__}.npz")
        simulate(twin.server, twin.client, 3, rounds=2, nodes=3, output=output)
    plain, secure = np.load(tmp_path / "plain.npz"), np.load(tmp_path / "secure.npz")
    assert plain["linear.weight"].any() and "made-up identities" in caplog.text
    for name in plain:
        np.testing.assert_allclose(secure[name], plain[name], rtol=0, atol=2e-6)


@pytest.mark.parametrize("run_config", [{}, {"secagg-simulation": True, **LIKE_SIMULATED[0]}])
def test_a_deployed_node_with_no_identity_refuses_whatever_it_is_sent(run_config, caplog):
    trained = []
    grid = MemoryGrid(scripted(SecureMod(), trained.append), LIKE_SIMULATED, run_config)
    for node in grid.nodes.values():
        node.context.state["secagg-simulation"] = ConfigRecord({"on": True})
    with pytest.raises(secagg.TooFewClients, match="its secagg settings are wrong"):
        train(grid)
    assert not trained and "needs secagg-identity" in caplog.text


def test_an_engine_under_another_name_gets_a_refusal_that_says_so(monkeypatch, caplog):
    monkeypatch.setattr("secagg.drivers.flower.simulation._ENGINE", ())
    with pytest.raises(secagg.TooFewClients, match="its secagg settings are wrong"):
        train(MemoryGrid(scripted(SecureMod(), usual), LIKE_SIMULATED))
    assert "does not recognise its engine" in caplog.text


def test_flowers_actor_for_ray_counts_as_the_engine(monkeypatch):
    """Its real code runs here, but Ray is only a name."""
    names = SimpleNamespace(remote=lambda actor: actor, ObjectRef=list, ActorPool=object)
    for module in ("ray", "ray.util.actor_pool"):
        monkeypatch.setitem(sys.modules, module, names)
    path = Path(flwr.__file__).parent / "simulation" / "ray_transport" / "ray_actor.py"
    spec = importlib.util.spec_from_file_location("flwr.simulation.ray_transport.ray_actor", path)
    spec.loader.exec_module(actors := importlib.util.module_from_spec(spec))
    app = scripted(SecureMod(), usual)

    def in_a_worker(message, context):
        return actors.ClientAppActor().run(lambda: app, message, "0", context)[1]

    grid = MemoryGrid(in_a_worker, LIKE_SIMULATED)
    assert train(grid)[0]["arrays"]["w"].numpy()[0] == pytest.approx(1)

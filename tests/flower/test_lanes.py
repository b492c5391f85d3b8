"""What a node uploads once a run is under way, with nothing set."""

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg

from secagg.flower import SecureGrid, SecureMod
from tests.flower.memory import MemoryGrid, node_configs, record, scripted

TABLE = np.random.default_rng(0).standard_normal((40_000, 16), np.float32)


@pytest.mark.parametrize(("config", "most"), [({}, 0.05), ({"secagg-dropout": 0.25}, 1.4)])
def test_a_table_takes_a_few_rows_or_43_bits_a_value_from_one_training(tmp_path, config, most):
    received, trained, uploads = [], [], []

    def result(place):
        table = received[-1].copy()
        table[[0, 100 * len(received) + place]] += place + 1
        trained.append(table)
        return {"table": table}, {"num-examples": place + 1}

    def between(_, arrays):
        received.append(arrays["table"].numpy())
        uploads.append(len(grid.seen()) / (4 * TABLE.nbytes))

    grid = MemoryGrid(scripted(SecureMod(), result), node_configs(tmp_path, 4, **config))
    strategy = FedAvg(fraction_evaluate=0)
    strategy.start(SecureGrid(grid, strategy), record(table=TABLE), 2, evaluate_fn=between)
    assert len(trained) == 8 and uploads[2] - uploads[1] < most
    weights = np.abs(np.array(trained[4:]) - received[1]).max(axis=(1, 2)).round()
    np.testing.assert_allclose(received[2], np.average(trained[4:], 0, weights), atol=4e-6)

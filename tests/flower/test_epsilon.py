"""The mod under a norm limit, with and without an epsilon."""

import numpy as np
import pytest
from flwr.clientapp.mod import fixedclipping_mod
from flwr.serverapp.strategy import DifferentialPrivacyClientSideFixedClipping, FedAvg

import secagg
from secagg.drivers.flower import wire
from secagg.flower import Coordinator, SecureGrid, SecureMod
from secagg.parties.fedavg.update import UpdateMean
from tests.flower.memory import ARRAYS, MemoryGrid, node_configs, record, scripted
from tests.flower.test_averaging import train, usual
from tests.flower.test_committee import configs_with_committee
from tests.flower.test_series import start

SIZE = 20_000
TARGET = {"max_norm": 1, "epsilon": 2, "delta": 1e-6, "rounds": 2}
MODEL = {
    "w": np.ones(SIZE, np.float32),
    "mask": np.array([0, -np.inf], np.float32),
    "steps": np.array(7),
}


def unchanged(place):
    return MODEL, {"num-examples": 10**place, "loss": 0.5}


def spent(folder):
    return [secagg.Budget(path, 2, 1e-6).epsilon_spent for path in folder.glob("*.sent/*.budget")]


def test_a_norm_limit_clips_each_change_at_weight_one_and_shrinks_the_upload(tmp_path):
    direction = np.full(SIZE, SIZE**-0.5, np.float32)

    def result(place):
        arrays = MODEL | {"w": MODEL["w"] + direction * (0.5, 1, 50)[place], "steps": np.array(99)}
        return arrays, {"num-examples": 10**place, "loss": place}

    grid = MemoryGrid(scripted(SecureMod(max_norm=1, bits=12), result), node_configs(tmp_path, 3))
    mean, _ = train(grid, record(**MODEL))
    assert (mean["arrays"]["w"].numpy() - 1) @ direction == pytest.approx(2.5 / 3, rel=0.01)
    assert dict(mean["metrics"]) == pytest.approx({"loss": 1, "num-examples": 3})
    assert len(wire.unpack(grid.replies[-1].content)) < 16_500 + 0.4 * MODEL["w"].nbytes


def test_with_an_epsilon_a_node_sends_only_what_is_noised_and_paid_for(tmp_path, caplog):
    calls = []
    app = scripted(SecureMod(**TARGET), lambda place: calls.append(place) or unchanged(place))
    grid, strategy = MemoryGrid(app, node_configs(tmp_path, 3)), FedAvg()
    done = strategy.start(SecureGrid(grid, strategy), record(**MODEL), 3)
    assert [dict(m) for m in done.train_metrics_clientapp.values()] == [{}, {}] and len(calls) == 6
    assert not done.evaluate_metrics_clientapp and caplog.text.count("evaluate on the server") == 1
    assert "does not fit the budget" in caplog.text
    assert spent(tmp_path) == pytest.approx([2] * 3, abs=0.01) and max(spent(tmp_path)) <= 2
    arrays = {name: array.numpy() for name, array in done.arrays.items()}
    assert arrays["steps"] == 7 and arrays["mask"].tolist() == [0, -np.inf]
    # The second round's change undoes the first's noise, up to the norm: most of both remains.
    assert 2.2 * 2 / 3 < arrays["w"].std() < 2.65 * 2 / 3


def test_a_node_with_an_epsilon_refuses_to_evaluate_for_any_server(tmp_path):
    grid = MemoryGrid(scripted(SecureMod(**TARGET), None), node_configs(tmp_path, 3))
    with pytest.raises(secagg.TooFewClients, match="no evaluation"):
        Coordinator(grid).run(UpdateMean("evaluate", None), grid.nodes, "evaluate", spec=ARRAYS)


def test_the_budget_outlasts_a_run_and_an_abort_refunds_nothing(tmp_path):
    keys = {f"secagg-{key.replace('_', '-')}": value for key, value in TARGET.items()}
    configs = node_configs(tmp_path, 3, **keys)
    grid = MemoryGrid(scripted(SecureMod(), unchanged), configs)
    grid.silence(0, "input")
    with pytest.raises(secagg.TooFewClients):
        train(grid, record(**MODEL))
    assert len(spent(tmp_path)) == 2
    assert train(MemoryGrid(scripted(SecureMod(), unchanged), configs), record(**MODEL))[0]
    with pytest.raises(secagg.TooFewClients, match="budget"):
        train(MemoryGrid(scripted(SecureMod(), unchanged), configs), record(**MODEL))


def test_with_an_epsilon_dropouts_are_tolerated_and_a_failure_hides_in_the_noise(tmp_path, caplog):
    app = scripted(SecureMod(**TARGET), lambda place: unchanged(place) if place else None)
    grid = MemoryGrid(app, node_configs(tmp_path, 4))
    grid.node(3).answers_left = 3
    mean, errors = train(grid, record(**MODEL))
    assert list(errors) == [3] and mean["metrics"]["num-examples"] == 3
    assert "failed or diverged" not in caplog.text
    # All the noise is there from two honest nodes, and three have sent theirs.
    assert 2.2 < 3 * mean["arrays"]["w"].numpy().std() / np.sqrt(2 * 3 / 2) < 2.65


@pytest.mark.parametrize("missing", [["epsilon"], ["delta"], ["epsilon", "delta"]])
def test_half_a_target_is_refused(tmp_path, caplog, missing):
    app = scripted(SecureMod(**TARGET | dict.fromkeys(missing)), None)
    with pytest.raises(secagg.TooFewClients, match="settings are wrong"):
        start(MemoryGrid(app, node_configs(tmp_path, 3)), 1)
    assert "epsilon and delta" in caplog.text


def test_flowers_own_client_side_clipping_gets_the_mean(tmp_path, caplog):
    def clipping(message, context, call_next):
        return SecureMod()(message, context, lambda m, c: fixedclipping_mod(m, c, call_next))

    grid = MemoryGrid(
        scripted(clipping, lambda place: usual(place + 0.5)), node_configs(tmp_path, 3)
    )
    strategy = DifferentialPrivacyClientSideFixedClipping(FedAvg(fraction_evaluate=0), 0, 2**0.5, 3)
    done = strategy.start(SecureGrid(grid, strategy), record(w=np.zeros(2)), 1)
    assert done.arrays["w"].numpy() == pytest.approx([2.5 / 3] * 2) and "differs" not in caplog.text


def run(grid, rounds, **options):
    strategy = FedAvg(fraction_evaluate=0, **options)
    secure = SecureGrid(grid, strategy, num_rounds=rounds)
    return strategy.start(secure, record(w=np.zeros(2)), rounds)


def test_with_only_an_epsilon_nodes_take_equal_turns_and_spend_it_all(tmp_path):
    trained = []
    mod = SecureMod(epsilon=2, delta=1e-6)
    app = scripted(mod, lambda place: trained.append(place) or usual(place))
    done = run(MemoryGrid(app, configs_with_committee(tmp_path, 6)), 4, fraction_train=0.4)
    assert len(done.train_metrics_clientapp) == 4
    assert sorted(trained[:6]) == sorted(trained[6:]) == list(range(6))
    assert spent(tmp_path) == pytest.approx([2] * 6) and max(spent(tmp_path)) <= 2


@pytest.mark.parametrize(
    ("stated", "last_line"),
    [
        ({}, "epsilon 1e+04 of 10000, at delta 1e-06; the norm was 0.0027, and clipped about"),
        ({"max_norm": 5}, "epsilon 1e+04 of 10000, at delta 1e-06; the norm was 5"),
        ({"rounds": 6}, "e+03 of 10000, at delta 1e-06; the norm was 0.0027"),
    ],
)
def test_the_server_chooses_what_nodes_leave_open_and_logs_it(tmp_path, caplog, stated, last_line):
    app = scripted(SecureMod(epsilon=1e4, delta=1e-6, **stated), lambda place: usual(place + 1))
    with caplog.at_level("INFO", "flwr"):
        run(MemoryGrid(app, node_configs(tmp_path, 3)), 3)
    lines = [line for line in caplog.messages if "has cost a node" in line]
    assert len(lines) == 3 and last_line in lines[-1]


def test_a_server_that_does_not_say_how_long_the_run_is_spends_nothing(tmp_path):
    grid = MemoryGrid(scripted(SecureMod(epsilon=2, delta=1e-6), usual), node_configs(tmp_path, 3))
    with pytest.raises(secagg.UsageError, match="give it num_rounds"):
        start(grid, 2)
    assert not spent(tmp_path)


@pytest.mark.parametrize("num_rounds", [None, 3, 100])
def test_a_run_with_no_result_raises_whatever_num_rounds_says(tmp_path, num_rounds):
    grid = MemoryGrid(scripted(SecureMod(), lambda place: None), node_configs(tmp_path, 3))
    secure = SecureGrid(grid, strategy := FedAvg(fraction_evaluate=0), num_rounds=num_rounds)
    with pytest.raises(secagg.TooFewClients, match="no usable input"):
        strategy.start(secure, record(w=np.zeros(2)), 3)

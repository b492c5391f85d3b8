"""What the strategy gets from a secure round."""

import itertools
import math

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import strategy as strategies
from flwr.serverapp.strategy import FedAvg

from secagg import Identity, TooFewClients, UsageError, read_roster
from secagg.errors import Reason
from secagg.flower import SecureGrid, SecureMod
from tests.flower.memory import FIRST_NODE, MemoryGrid, node_configs, record, scripted

TASKS = itertools.count()


def usual(place):
    return {"w": np.full(2, float(place))}, {"num-examples": 10, "loss": 0.5 * place}


def train(grid, initial=None, kind="train", strategy=None, task=None, **options):
    """Return the content of the mean, or None, and the errors by node."""
    config = ConfigRecord({"task": next(TASKS) if task is None else str(task)})
    content = RecordDict({"arrays": initial or record(w=np.zeros(2)), "config": config})
    secure = SecureGrid(grid, strategy or FedAvg(), **options)
    replies = secure.send_and_receive(Message(content, node, kind) for node in grid.nodes)
    (mean,) = [reply.content for reply in replies if reply.has_content()] or [None]
    failed = [reply for reply in replies if reply.has_error()]
    return mean, {r.metadata.src_node_id - FIRST_NODE: r.error.reason for r in failed}


@pytest.fixture
def grid(tmp_path):
    return MemoryGrid(
        scripted(SecureMod(), usual), node_configs(tmp_path, 4, **{"secagg-dropout": 0.25})
    )


@pytest.mark.parametrize("kind", ["train", "train.named", "evaluate", "evaluate.named"])
def test_metrics_and_weights_come_back_as_a_mean_and_a_total(tmp_path, kind):
    def result(place):
        metrics = {"num-examples": (1, 60_000, 999_999)[place], "løss": -0.1 * place}
        return {"w": np.ones(2)}, metrics | {"recall": [0.25 * place, 1.0], "epochs": 3, "no": []}

    grid = MemoryGrid(scripted(SecureMod(), result), node_configs(tmp_path, 3))
    mean, errors = train(grid, kind=kind)
    centre, metrics = (60_000 + 2 * 999_999) / 1_060_000, dict(mean["metrics"])
    assert not errors and metrics.pop("num-examples") == 1_060_000 and metrics.pop("no") == []
    assert metrics.pop("recall") == pytest.approx([0.25 * centre, 1], abs=1e-12)
    assert metrics == pytest.approx({"løss": -0.1 * centre, "epochs": 3}, abs=1e-12)
    assert ("arrays" in mean) == kind.startswith("train")


@pytest.mark.parametrize("resumed", [False, True])
def test_counters_and_every_float_width_match_fedavg(tmp_path, resumed):
    def result(place):
        arrays = {"steps": np.array(10**9 + place), "ids": np.arange(3) * 5_000}
        arrays |= {"scale": np.float32(0.1 * place), "half": np.full(1, place, np.float16)}
        return arrays | {"none": np.zeros((0, 2))}, {"num-examples": (1, 1, 2)[place]}

    initial = result(0)[0] | ({"steps": np.array(7.5)} if resumed else {})
    grid = MemoryGrid(scripted(SecureMod(), result), node_configs(tmp_path, 3))
    mean = {name: a.numpy() for name, a in train(grid, record(**initial))[0]["arrays"].items()}
    assert mean["steps"] == pytest.approx(10**9 + 1.25, abs=1e-3)
    assert mean["ids"].tolist() == [0, 5_000, 10_000]
    assert mean["scale"] == pytest.approx(0.125, abs=1e-6) and mean["scale"].dtype == np.float32
    assert mean["half"] == pytest.approx(1.25, rel=5 * 2**-11) and mean["half"].dtype == np.float16
    assert mean["none"].shape == (0, 2)


def test_a_torch_model_with_batch_norm_loads_the_mean(tmp_path):
    import torch
    from flwr.app import ArrayRecord

    def result(place):
        model = torch.nn.BatchNorm1d(2)
        for _ in range(3):
            model(torch.tensor([[0.0, 0.0], [30.0, place]]))
        return {k: v.numpy() for k, v in model.state_dict().items()}, {"num-examples": place + 1}

    grid = MemoryGrid(scripted(SecureMod(), result), node_configs(tmp_path, 3))
    strategy, model = FedAvg(), torch.nn.BatchNorm1d(2)
    done = strategy.start(SecureGrid(grid, strategy), ArrayRecord(model.state_dict()), 2)
    model.load_state_dict(done.arrays.to_torch_state_dict())
    assert not grid.errors() and model.num_batches_tracked == 3
    assert model.running_var[0].item() == pytest.approx(result(0)[0]["running_var"][0])


def test_unlike_metric_names_cost_the_metrics_and_not_the_model(tmp_path, caplog):
    def result(place):
        metrics = {"num-examples": 10**6, "loss": 1.0} if place else {"num-examples": 1, "lost": 9}
        return {"w": np.ones(2)}, metrics

    mean, _ = train(MemoryGrid(scripted(SecureMod(), result), node_configs(tmp_path, 3)))
    assert list(mean["metrics"]) == ["num-examples"] and "names differ" in caplog.text
    assert mean["arrays"]["w"].numpy() == pytest.approx([1, 1], rel=1e-15)


@pytest.mark.parametrize(("count", "sent"), [(256, True), (257, False)])
def test_metrics_beyond_the_room_are_not_sent(tmp_path, count, sent):
    app = scripted(SecureMod(), lambda _: (None, {"num-examples": 1, "many": [1.0] * count}))
    mean, _ = train(MemoryGrid(app, node_configs(tmp_path, 3)), kind="evaluate")
    assert mean["metrics"].get("many") == (pytest.approx([1.0] * count) if sent else None)


def test_the_node_config_overrides_the_mod_and_the_run_config_does_not(tmp_path):
    configs = node_configs(tmp_path, 3, **{"secagg-bound": 1, "secagg-clip": True})
    configs[0]["secagg-bound"] = 1.0
    grid = MemoryGrid(scripted(SecureMod(bound=50), usual), configs, {"secagg-bound": 0.5})
    assert train(grid)[0]["arrays"]["w"].numpy() == pytest.approx(2 / 3)


def test_a_curious_server_needs_no_identities():
    configs = [{"partition-id": place, "secagg-threat": "curious"} for place in range(3)]
    mean, _ = train(MemoryGrid(scripted(SecureMod(), usual), configs))
    assert mean["arrays"]["w"].numpy() == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"secagg-weight-key": "n"}, "differ from most nodes"),
        ({"secagg-threat": "curious"}, "differ from most nodes"),
        ({"secagg-max_norm": 5}, "did you mean 'secagg-max-norm'"),
        ({"secagg-max-weight": 5}, "not a setting; remove it"),
        ({"secagg-precision": 5}, "not a setting; remove it"),
        ({"secagg-metric-bound": 5}, "not a setting; remove it"),
        ({"SECAGG_BOUND": 5}, "did you mean 'secagg-bound'"),
        ({"secagg-bound": "8"}, "must be of type float, not str"),
        ({"secagg-bound": 0}, "bound must be a positive number"),
        ({"secagg-clip": "false"}, "must be of type bool"),
        ({"secagg-threat": "honest"}, "'malicious' or 'curious'"),
        ({"secagg-dropout": 0.5}, "must be below 0.5"),
        ({"secagg-colluders": 0.5}, "must be of type int"),
        ({"secagg-plain-queries": "query.a, train"}, "not 'train'"),
        ({"secagg-identity": "absent.key"}, "absent.key"),
        ({"secagg-identity": None}, "needs secagg-identity"),
    ],
)
def test_a_node_with_a_bad_config_is_left_out_with_the_cause(grid, caplog, change, cause):
    context = grid.node(3).context
    context.node_config = {k: v for k, v in (context.node_config | change).items() if v is not None}
    mean, errors = train(grid)
    assert mean["arrays"]["w"].numpy() == pytest.approx([1, 1])
    assert list(errors) == [3]
    if "differ" in cause:
        assert cause in errors[3]
    else:
        assert cause in caplog.text and errors[3] == f"secagg: {Reason.MISCONFIGURED.sentence}"


def test_a_node_without_the_mod_is_left_out(grid):
    grid.node(0).app = scripted(None, usual)
    mean, errors = train(grid)
    assert mean["arrays"]["w"].numpy() == pytest.approx([2, 2]) and "SecureMod" in errors[0]


def test_a_stranger_does_not_spoil_the_round(grid, tmp_path):
    grid.add(grid.node(0).app, node_configs(tmp_path / "other", 1)[0])
    for options, cause in [
        ({}, "roster"),
        ({"roster": read_roster(tmp_path / "roster.txt")}, "server's"),
    ]:
        mean, errors = train(grid, **options)
        assert mean["metrics"]["num-examples"] == 40 and cause in errors[4]


def test_a_node_cannot_claim_an_identity_without_its_key(grid, monkeypatch):
    monkeypatch.setattr(Identity, "sign", lambda *_: bytes(64))
    with pytest.raises(TooFewClients, match="did not prove"):
        train(grid)
    assert len(grid.replies) == 4


def test_a_restarted_node_takes_the_place_of_its_old_id(grid):
    strategy = FedAvg(fraction_evaluate=0)
    secure = SecureGrid(grid, strategy)
    strategy.start(secure, record(w=np.ones(2)), 1)
    grid.silence(3, "hello")
    grid.add(grid.node(3).app, grid.node(3).context.node_config)
    assert strategy.start(secure, record(w=np.zeros(2)), 1).arrays["w"].numpy()[0] == pytest.approx(
        1.5
    )


def test_after_an_abort_the_model_stands_and_the_next_round_runs(grid, caplog):
    strategy = FedAvg(fraction_evaluate=0)

    def revive(number, arrays):
        grid.node(0).answers_left = grid.node(1).answers_left = 0 if number == 1 else 99

    done = strategy.start(SecureGrid(grid, strategy), record(w=np.zeros(2)), 3, evaluate_fn=revive)
    assert list(done.train_metrics_clientapp) == [1, 3] and "only 2 clients sent" in caplog.text


def test_too_few_nodes_never_train(tmp_path):
    with pytest.raises(TooFewClients, match="3 are needed"):
        train(MemoryGrid(scripted(SecureMod(), None), node_configs(tmp_path, 3)[:2]))


def test_what_users_really_send_matches_plain_fedavg(tmp_path):
    rng = np.random.default_rng(0)
    scales = {f"scale {s}": (s * rng.normal(size=5_000)).astype("f4") for s in (1e-6, 1, 1e5)}
    fixed = {"mask": np.triu(np.full((80, 80), -np.inf, "f4"), 1), "seen": np.tri(80, dtype=bool)}
    initial = scales | fixed | {"lora": np.zeros(5_000, "f4"), "var": np.ones(4, "f4")}
    initial["local"] = np.ones(2, "f4")

    def run(mod):
        def result(place):
            draws = np.random.default_rng([place, len(calls) // 4]).normal(size=5_000).astype("f4")
            calls.append(place)
            arrays = {name: x * (1 + draws / 50) for name, x in scales.items()} | fixed
            arrays |= {"lora": (1 + draws / 9) / 1e4, "var": np.full(4, 4_000.0 * place, "f4")}
            metrics = {"loss": math.nan if place == 1 else 1.0, "total_flos": 3e12, "a b/c": place}
            return arrays, metrics | {"num-examples": (0.25, 7, 1e-3, 1e7)[place]}

        calls, strategy = [], FedAvg(fraction_evaluate=0)
        grid = MemoryGrid(scripted(mod, result), node_configs(tmp_path, 4))
        return strategy.start(SecureGrid(grid, strategy) if mod else grid, record(**initial), 3)

    plain, secure = run(None), run(SecureMod())
    assert list(secure.arrays) == [name for name in initial if name in plain.arrays]
    for name, array in plain.arrays.items():
        ours, theirs = secure.arrays[name].numpy(), array.numpy()
        tolerance = 4 * 2**-23 * np.abs(theirs[np.isfinite(theirs)]).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)
    for number, metrics in plain.train_metrics_clientapp.items():
        ours = dict(secure.train_metrics_clientapp[number])
        assert ours == pytest.approx(dict(metrics), rel=1e-12, nan_ok=True)


def test_a_node_with_no_examples_changes_nothing(tmp_path):
    def result(place):
        return usual(place) if place else (None, {"num-examples": 0})

    mean, errors = train(MemoryGrid(scripted(SecureMod(), result), node_configs(tmp_path, 4)))
    assert not errors and dict(mean["metrics"]) == pytest.approx({"loss": 1, "num-examples": 30})
    assert mean["arrays"]["w"].numpy() == pytest.approx([2, 2])


def test_the_strategy_and_the_nodes_must_weight_by_the_same_metric(grid):
    with pytest.raises(UsageError, match="set weight_key"):
        train(grid, strategy=FedAvg(weighted_by_key="loss"))


def test_unlike_messages_and_pushed_training_are_refused(grid):
    secure = SecureGrid(grid, FedAvg())
    batch = [Message(RecordDict({"c": ConfigRecord({"n": n % 9})}), n, "train") for n in grid.nodes]
    with pytest.raises(UsageError, match="the same message"):
        secure.send_and_receive(batch)
    with pytest.raises(UsageError, match="send_and_receive"):
        secure.push_messages(batch)
    assert not grid.replies


class Median(strategies.FedMedian):
    pass


@pytest.mark.parametrize(
    "make",
    [
        *(strategies.FedMedian, strategies.FedTrimmedAvg, strategies.Krum, strategies.MultiKrum),
        *(strategies.Bulyan, strategies.FedXgbBagging, strategies.FedXgbCyclic, Median),
        lambda: strategies.QFedAvg(client_learning_rate=0.1),
        lambda: strategies.DifferentialPrivacyServerSideFixedClipping(FedAvg(), 1.0, 1.0, 3),
    ],
)
def test_strategies_that_need_single_updates_are_refused_even_when_vouched_for(grid, make):
    with pytest.raises(UsageError, match="each node's own update"):
        SecureGrid(grid, make(), needs_only_mean=True)


class Checkpointing(FedAvg):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, replies)


@pytest.mark.parametrize("make", [Checkpointing, lambda: FedAvg(evaluate_metrics_aggr_fn=max)])
def test_a_users_own_aggregation_must_be_vouched_for(grid, make):
    with pytest.raises(UsageError, match="needs_only_mean=True"):
        SecureGrid(grid, make())
    assert train(grid, strategy=make(), needs_only_mean=True)[0]["metrics"]["num-examples"] == 40

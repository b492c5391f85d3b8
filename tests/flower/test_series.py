"""Many rounds: their cost, who must be in them, and what a server that keeps them all learns."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

import secagg
from secagg.drivers.flower import storage, wire
from secagg.drivers.flower.averaging import arrays_of
from secagg.drivers.flower.rewinding import once_per_round
from secagg.flower import Coordinator, SecureGrid, SecureMod
from secagg.parties.fedavg.update import UpdateMean
from secagg.parties.messages import NodeTerms
from secagg.parties.patience import MOST_INPUTS
from tests.flower.memory import ARRAYS, FIRST_NODE, MemoryGrid, node_configs, record, scripted
from tests.flower.test_averaging import train, usual
from tests.recording import solvable

MAY_DROP = {"secagg-dropout": 0.3}


def federation(folder, nodes=5, result=usual, **config):
    return MemoryGrid(scripted(SecureMod(), result), node_configs(folder, nodes, **config))


def start(grid, rounds, between=None, **options):
    """Return the result, and how many exchanges each round took."""
    strategy, counts = FedAvg(**{"fraction_evaluate": 0, **options}), []

    def count(number, _):
        counts.append(grid.exchanges)
        between and between(number)

    done = strategy.start(
        SecureGrid(grid, strategy), record(w=np.zeros(2)), rounds, evaluate_fn=count
    )
    return done, np.diff(counts).tolist()


def test_a_round_takes_one_exchange_as_in_plain_flower(tmp_path):
    assert start(federation(tmp_path), 4)[1] == [3, 1, 1, 1]
    assert start(federation(tmp_path), 4, fraction_evaluate=1)[1] == [5, 2, 2, 2]


def test_a_stated_dropout_takes_two_exchanges_and_three_with_someone_missing(tmp_path):
    grid = federation(tmp_path, **MAY_DROP)

    def between(number):
        grid.node(4).answers_left = 0 if number in (2, 3) else 99

    done, exchanges = start(grid, 6, between)
    totals = [metrics["loss"] for metrics in done.train_metrics_clientapp.values()]
    assert exchanges == [5, 2, 3, 3, 5, 2] and totals == pytest.approx([1, 1, 0.75, 0.75, 1, 1])


def test_an_offline_node_is_a_dropout_only_where_one_is_stated(tmp_path):
    stated, default = federation(tmp_path / "a", **MAY_DROP), federation(tmp_path / "b")
    del stated.nodes[FIRST_NODE + 4], default.nodes[FIRST_NODE + 4]
    assert train(stated)[0]["arrays"]["w"].numpy()[0] == pytest.approx(1.5)
    with pytest.raises(secagg.TooFewClients, match="5 are needed"):
        train(default)


def test_the_whole_roster_is_invited_and_that_is_said_once(tmp_path, caplog):
    done, _ = start(federation(tmp_path, 6), 3, fraction_train=0.5)
    losses = [metrics["loss"] for metrics in done.train_metrics_clientapp.values()]
    assert losses == pytest.approx([1.25] * 3)
    assert caplog.text.count("the whole roster is invited") == 1


@pytest.mark.parametrize(
    ("config", "fraction", "nodes"),
    [(MAY_DROP, 0.8, 8), (MAY_DROP, 0.5, 10), (MAY_DROP | {"secagg-colluders": 1}, 0.5, 5)],
)
def test_a_sample_is_heeded_where_the_nodes_allow_it(tmp_path, config, fraction, nodes):
    trained = []
    grid = federation(tmp_path, 10, lambda place: trained.append(place) or usual(place), **config)
    assert len(start(grid, 3, fraction_train=fraction)[0].train_metrics_clientapp) == 3
    assert len(trained) == 3 * nodes


class OwnStart(FedAvg):
    def start(self, grid, arrays, rounds):
        for number in range(rounds):
            requests = self.configure_train(number, arrays, ConfigRecord(), grid)
            self.aggregate_train(number, grid.send_and_receive(requests))


@pytest.mark.parametrize("strategy", [FedAvg(), OwnStart()], ids=["Flower's start", "its own"])
@pytest.mark.parametrize("rounds", [1, 2, 50])
def test_a_run_with_no_result_raises(tmp_path, strategy, rounds):
    calls = []
    grid = SecureGrid(federation(tmp_path, result=calls.append), strategy)
    with pytest.raises(secagg.TooFewClients, match="5 of 5 clients had no usable input"):
        strategy.start(grid, record(w=np.zeros(2)), rounds)
    assert len(calls) == 5


def test_a_node_that_is_set_up_wrongly_is_named_and_its_paths_are_not(tmp_path, caplog):
    grid = federation(tmp_path)
    grid.node(1).context.node_config["secagg-identity"] = "ward-7/absent.key"
    with pytest.raises(secagg.TooFewClients, match=f"node {FIRST_NODE + 1}: its secagg settings"):
        start(grid, 50)
    assert grid.exchanges == 1 and b"ward-7" not in grid.seen() and "ward-7" in caplog.text


def test_a_server_cannot_rewind_the_state_more_often_than_it_may_repeat_a_round():
    state, saved, counts = RecordDict({"count": ConfigRecord({"n": 0})}), {}, []
    for _ in range(2 * MOST_INPUTS):
        with once_per_round(state, saved, b"the same round"):
            state["count"]["n"] += 1
        counts.append(state["count"]["n"])
    assert counts == [1] * MOST_INPUTS + [2] * MOST_INPUTS


def test_a_ledger_that_cannot_be_written_sends_no_path(tmp_path, caplog):
    (tmp_path / "ward-7").touch()
    grid = federation(tmp_path, **MAY_DROP, **{"secagg-ledger": str(tmp_path / "ward-7/sent")})
    with pytest.raises(secagg.TooFewClients, match="ledger"):
        train(grid)
    assert b"ward-7" not in grid.seen() and "ward-7" in caplog.text


@pytest.mark.parametrize("cause", ["wider lanes", "lost keys"])
def test_a_repeated_round_leaves_the_state_of_one(tmp_path, cause):
    app, weight = ClientApp(mods=[SecureMod()]), [1]

    @app.train()
    def fit(message, context):
        state = context.state
        count = state.setdefault("count", ConfigRecord({"n": 0}))
        count["n"] += 1
        state[f"momentum {count['n']}"] = record(m=np.full(2, count["n"]))
        state.pop(f"momentum {count['n'] - 1}", None)
        reply = {"w": np.full(2, float(count["n"]))}, {"num-examples": weight[0]}
        return scripted(None, lambda _: reply)(message, context)

    def between(number):
        if number == 2 and cause == "wider lanes":
            weight[0] = 1e9
        elif number == 2:
            Path(grid.node(1).context.state[storage.STATE_KEY]["ticket"]).unlink()

    grid = MemoryGrid(app, node_configs(tmp_path, 3))
    done, exchanges = start(grid, 5, between)
    assert exchanges[2] == 2 and done.arrays["w"].numpy() == pytest.approx([5, 5])
    for node in grid.nodes.values():
        assert node.context.state["count"]["n"] == 5
        assert set(node.context.state) == {"count", "momentum 5", storage.STATE_KEY}
    assert train(grid, task=1)[0] and train(grid, task=1)[0]
    assert grid.node(0).context.state["count"]["n"] == 7


def test_a_node_that_has_lost_its_keys_costs_an_exchange_and_not_the_round(tmp_path):
    grid = federation(tmp_path)

    def between(number):
        if number == 2:
            Path(grid.node(3).context.state[storage.STATE_KEY]["ticket"]).unlink()

    done, exchanges = start(grid, 4, between)
    assert exchanges == [3, 1, 2, 1] and len(done.train_metrics_clientapp) == 4


def test_a_range_that_proves_too_small_is_run_again_wide(tmp_path):
    scale = [1]
    grid = federation(tmp_path, result=lambda p: ({"w": np.ones(2)}, {"num-examples": scale[0]}))
    done, exchanges = start(grid, 4, lambda number: scale.insert(0, 1 if number < 2 else 1e9))
    assert exchanges == [3, 1, 2, 1] and done.arrays["w"].numpy() == pytest.approx([1, 1])


def test_two_parties_sum_only_where_both_say_so(tmp_path):
    with pytest.raises(secagg.UsageError, match="min_contributors=2"):
        start(federation(tmp_path, 2), 1)
    done, _ = start(federation(tmp_path, 2, **{"secagg-min-contributors": 2}), 1)
    assert done.arrays["w"].numpy() == pytest.approx([0.5, 0.5])


def test_with_a_stated_dropout_a_task_is_answered_once_even_in_another_run(tmp_path):
    configs = node_configs(tmp_path, 4, **MAY_DROP)
    assert train(MemoryGrid(scripted(SecureMod(), usual), configs), task=1)[0]
    with pytest.raises(secagg.TooFewClients, match="same task before"):
        train(MemoryGrid(scripted(SecureMod(), None), configs), task=1)
    assert train(MemoryGrid(scripted(SecureMod(), usual), configs), task=2)[0]
    assert any((tmp_path / "0.sent").iterdir())


def private(place):
    return {"w": np.array([place, 1.0 + place**2])}, {
        "num-examples": 7 + place**3,
        "loss": place / 8,
    }


def recorded(folder, **config):
    """Play a server that samples, loses nodes, repeats tasks and picks rosters. Return its sums."""
    failing, sums, rng = set(), [], np.random.default_rng(0)
    grid = federation(folder, 5, lambda p: None if p in failing else private(p), **config)
    model, everyone = record(w=np.zeros(2)), list(grid.nodes)
    identities = Coordinator(grid).identities(everyone, "train")

    def ask(nodes, task, **options):
        content = RecordDict({"arrays": model, "config": ConfigRecord({"task": task})})
        with suppress(secagg.RoundAborted):
            codec = UpdateMean("train", arrays_of(model))
            done = Coordinator(grid).run(codec, nodes, "train", content, spec=ARRAYS, **options)
            arrays, weight, metrics, _ = done.value
            members = {node - FIRST_NODE for node in done.included}
            if not done.unusable + done.altered:
                sums.append((members, weight * np.array([1, metrics["loss"], *arrays["w"]])))

    def lie_about_the_roster(nodes):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(NodeTerms, "roster", property(lambda _: []))
            ask(nodes, str(nodes))

    ask(everyone, "first"), ask(everyone, "first")
    for number in range(4):
        ask(rng.choice(np.array(everyone, object), 4, replace=False).tolist(), f"sample {number}")
    for place, node in enumerate(everyone):
        others = [other for other in everyone if other != node]
        ask(others, "first")
        ask(everyone, f"group {place}", group=[identities[other] for other in others])
        lie_about_the_roster(others), lie_about_the_roster(everyone[place:][:3])
        grid.silence(place, "input")
        ask(everyone, f"crash {place}")
        grid.node(place).answers_left = 999
        failing.add(place), ask(everyone, f"failure {place}"), failing.clear()
    return sums


def test_a_recording_server_can_solve_for_no_node_unless_a_dropout_is_stated(tmp_path):
    sums = recorded(tmp_path / "default")
    assert len(sums) == 2 and solvable(sums) == {}
    found = solvable(recorded(tmp_path / "stated", **MAY_DROP))
    assert found.keys() == set(range(5))
    for place, values in found.items():
        arrays, metrics = private(place)
        truth = metrics["num-examples"] * np.array([1, metrics["loss"], *arrays["w"]])
        assert values == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("config", [{}, {"secagg-clip": True}, MAY_DROP], ids=str)
@pytest.mark.parametrize("reaction", ["nan", "huge", "raises"])
def test_what_a_planted_model_does_to_one_node_does_not_show_which(tmp_path, config, reaction):
    holder = []

    def result(place):
        arrays, metrics = private(place)
        if place in holder:
            arrays = {"w": np.full(2, {"nan": np.nan, "huge": 1e30}[reaction])}
        return arrays, metrics

    grid, views = federation(tmp_path, result=result, **config), []
    strategy = FedAvg()
    secure = SecureGrid(grid, strategy)
    for task, holder[:] in enumerate([[], [], [1], [], [3]]):
        grid.replies.clear()
        content = RecordDict({"arrays": record(w=np.zeros(2)), "c": ConfigRecord({"n": task})})
        answers = secure.send_and_receive(Message(content, node, "train") for node in grid.nodes)
        weight = answers[0].has_content() and answers[0].content["metrics"]["num-examples"]
        sizes = {len(wire.unpack(reply.content)) // 64 for reply in grid.replies[:5]}
        views.append((weight, len(grid.replies), sizes))
    assert not grid.errors() and views[2] == views[4] and len(views[2][2]) == 1
    goes_on = config == MAY_DROP or (reaction == "huge" and "secagg-clip" in config)
    assert views[2][0] == (views[1][0] if goes_on else False)

"""Committee rounds under Flower: some nodes are members, and any of the others may stay away."""

import numpy as np
import pytest

import secagg
from secagg.codecs import BitmapUnion
from secagg.flower import Coordinator, SecureMod
from tests.flower.memory import FIRST_NODE, MemoryGrid, node_configs, record, scripted
from tests.flower.test_averaging import train, usual
from tests.flower.test_rounds import union_app
from tests.flower.test_series import start


def configs_with_committee(folder, senders, members=2, members_send=False, **extra):
    """The senders come first. Only the members hold a roster."""
    configs = node_configs(folder, senders + members, **extra)
    keys = (folder / "roster.txt").read_text().splitlines(keepends=True)
    (folder / "committee.txt").write_text("".join(keys[senders:]))
    (folder / "roster.txt").write_text("".join(keys if members_send else keys[:senders]))
    for config in configs[:senders]:
        del config["secagg-roster"]
    return [config | {"secagg-committee": str(folder / "committee.txt")} for config in configs]


def federation(folder, senders=6, mod=None, result=usual, **options):
    mod = mod or SecureMod(min_senders=3)
    return MemoryGrid(scripted(mod, result), configs_with_committee(folder, senders, **options))


@pytest.mark.parametrize(("members_send", "mean"), [(False, 2.5), (True, 3.5)])
def test_each_sender_gets_one_message_a_round(tmp_path, members_send, mean):
    grid = federation(tmp_path, members_send=members_send)
    done, exchanges = start(grid, 3)
    assert done.arrays["w"].numpy() == pytest.approx([mean, mean]) and exchanges == [4, 3, 3]
    assert len(grid.node(0).states) == 1 + 3 and storage_is_empty(grid.node(0))


def storage_is_empty(node):
    return not any(key.startswith("secagg-state") for key in node.context.state)


def test_any_number_may_stay_away_down_to_the_senders_own_least(tmp_path):
    grid = federation(tmp_path)
    for place in (3, 4, 5):
        grid.node(place).answers_left = 1
    mean, errors = train(grid)
    assert mean["arrays"]["w"].numpy() == pytest.approx([1, 1]) and sorted(errors) == [3, 4, 5]
    grid.node(2).answers_left = 1
    with pytest.raises(secagg.TooFewClients, match="only 2 sent; 3 are needed"):
        train(grid)


def test_the_strategy_may_sample(tmp_path):
    trained = []
    grid = federation(tmp_path, 18, result=lambda place: trained.append(place) or usual(place))
    assert len(start(grid, 2, fraction_train=0.4)[0].train_metrics_clientapp) == 2
    assert 2 * 6 <= len(trained) <= 2 * 8


def test_an_exact_sum_needs_a_stated_least(tmp_path):
    with pytest.raises(secagg.UsageError, match="state min_senders"):
        train(federation(tmp_path, mod=SecureMod()))


def test_a_member_that_is_down_stops_the_round_before_anyone_sends(tmp_path):
    grid = federation(tmp_path, result=None)
    grid.node(7).answers_left = 1
    for cause in (f"node {FIRST_NODE + 7}: this committee member did not", "no node serves as"):
        with pytest.raises(secagg.TooFewClients, match=cause):
            train(grid)


def test_a_sender_answers_an_exact_task_once(tmp_path, caplog):
    grid = federation(tmp_path)
    assert train(grid, task=1)[0]
    with pytest.raises(secagg.TooFewClients, match="same task before"):
        train(grid, task=1)


def test_any_codec_runs_and_the_members_are_found_among_all_nodes(tmp_path):
    grid = MemoryGrid(union_app(), configs_with_committee(tmp_path, 5, **{"secagg-min-senders": 2}))
    nodes = list(grid.nodes)[1:4]
    done = Coordinator(grid).run(BitmapUnion(99), nodes, "query")
    assert (done.value, done.included) == ({1, 2, 3}, nodes)


def test_under_an_epsilon_the_noise_does_not_grow_with_the_senders(tmp_path):
    def deviation(senders):
        mod = SecureMod(max_norm=1, epsilon=2, delta=1e-6, rounds=1)
        folder, zeros = tmp_path / str(senders), {"w": np.zeros(20_000)}
        grid = federation(folder, senders, mod, lambda _: (zeros, {"num-examples": 1}))
        return senders * train(grid, record(**zeros))[0]["arrays"]["w"].numpy().std()

    # Each of two members adds the whole noise, which is 2.23 for an exact Gaussian.
    for found in (deviation(1), deviation(12)):
        assert 2.2 < found / np.sqrt(2) < 2.65


def test_a_member_heeds_the_limits_in_its_node_config(tmp_path, caplog):
    with pytest.raises(secagg.TooFewClients, match="refuses the round"):
        train(federation(tmp_path, result=None, **{"secagg-max-values": 1}))
    assert "max_values is 1" in caplog.text


def test_calling_itself_a_member_gets_no_node_past_the_servers_roster(tmp_path):
    configs = configs_with_committee(tmp_path, 3, members_send=True, **{"secagg-min-senders": 2})
    grid = MemoryGrid(union_app(), configs)
    admitted = list(secagg.read_roster(tmp_path / "roster.txt"))[:3]
    met = Coordinator(grid, roster=admitted).identities(grid.nodes, "query")
    assert set(met.values()) == set(admitted)


def test_a_member_that_does_not_send_need_not_be_on_the_servers_roster(tmp_path):
    grid = MemoryGrid(union_app(), configs_with_committee(tmp_path, 3, **{"secagg-min-senders": 2}))
    coordinator = Coordinator(grid, roster=secagg.read_roster(tmp_path / "roster.txt"))
    assert coordinator.run(BitmapUnion(99), list(grid.nodes), "query").value == {0, 1, 2}

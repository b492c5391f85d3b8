"""Nodes that are away, join or leave during a run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ConfigRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

import secagg
from secagg.cli.app import run
from secagg.drivers import waiting
from secagg.flower import SecureGrid, SecureMod
from secagg.parties.patience import MOST_INPUTS
from tests.flower.memory import FIRST_NODE, MemoryGrid, record, scripted

NAMES = ("ann", "bo", "cy", "di", "ed", "flo")


def command(line):
    assert run(line.split()) == 0


class Consortium:
    """Five nodes, each with its own files. Node i adds i to the model, and counts its rounds."""

    def __init__(self, sign=True, **config):
        self.config, self.trained, self.app = config, [], ClientApp(mods=[SecureMod()])
        self.app.train()(self.train)
        for name in (*NAMES, "chair"):
            command(f"keygen {name}")
        keys = " ".join(f"{name}.pub" for name in NAMES[:5])
        command(f"roster {keys} --out roster.txt" + " --sign chair.key" * sign)
        self.grid = MemoryGrid(self.app, map(self.installed, range(5)))

    def installed(self, place):
        name = NAMES[place]
        shutil.copy("roster.txt", f"{name}.txt")
        files = {"secagg-identity": f"{name}.key", "secagg-roster": f"{name}.txt"}
        return {"partition-id": place, **files, **self.config}

    def train(self, message, context):
        self.trained.append(place := context.node_config["partition-id"])
        context.state.setdefault("count", ConfigRecord({"n": 0}))["n"] += 1
        model = {"w": message.content["arrays"]["w"].numpy() + place}
        return scripted(None, lambda _: (model, {"num-examples": 1}))(message, context)

    def start(self, rounds, after=None, **options):
        """Return each round's step. `after` maps a round's number to what then happens."""
        strategy, models = FedAvg(fraction_evaluate=0), []

        def between(number, arrays):
            models.append(arrays["w"].numpy()[0])
            (after or {}).get(number, list)()

        secure = SecureGrid(self.grid, strategy, **options)
        strategy.start(secure, record(w=np.zeros(2)), rounds, evaluate_fn=between)
        return np.diff(models)

    def answers(self, place, times):
        return lambda: setattr(self.grid.node(place), "answers_left", times)


@pytest.fixture(autouse=True)
def pauses(tmp_path, monkeypatch, flower_process):
    """What happens in each pause of the server, in turn."""
    monkeypatch.chdir(tmp_path)
    events, sleep = [], waiting.time.sleep
    waiting.time.sleep = lambda seconds: (sleep(seconds), events and events.pop(0)())
    return events


def test_every_round_counts_while_one_is_away_one_joins_and_one_leaves(pauses, caplog):
    group = Consortium()
    pauses += [list, list, group.answers(1, 999)]

    def admit():
        command("admit roster.txt flo.pub --key chair.key")
        pauses.append(lambda: group.grid.add(group.app, group.installed(5)))

    after = {
        1: group.answers(1, 0),
        3: admit,
        5: lambda: command("remove roster.txt ann --key chair.key"),
    }
    steps = group.start(7, after, roster="roster.txt")
    assert steps == pytest.approx([2, 2, 2, 2.5, 2.5, 3, 3])
    assert [n.context.state["count"]["n"] for n in group.grid.nodes.values()] == [5, 7, 7, 7, 7, 4]
    assert group.trained.count(2) == 8  # once more for the absence, however long it was
    assert "s for bo" in caplog.text and "s for flo" in caplog.text
    assert "number 1" in Path("bo.txt").read_text()


@pytest.mark.parametrize("relayed", [True, False])
def test_a_server_cannot_roll_the_roster_back_even_in_another_run(relayed):
    group = Consortium()
    shutil.copy("roster.txt", "first.txt")
    command("remove roster.txt ann --key chair.key")
    assert group.start(1, roster="roster.txt") == pytest.approx([2.5])
    for node in group.grid.nodes.values():
        node.context.state = RecordDict()
    if relayed:
        with pytest.raises(secagg.TooFewClients, match="older than its own"):
            group.start(1, roster="first.txt")
    else:
        assert group.start(1) == pytest.approx([2.5])
    assert 0 not in group.trained


def test_a_node_that_was_removed_can_be_admitted_again():
    group = Consortium()
    after = {
        1: lambda: command("remove roster.txt ed --key chair.key"),
        2: lambda: command("admit roster.txt ed.pub --key chair.key"),
    }
    assert group.start(3, after, roster="roster.txt") == pytest.approx([2, 1.5, 2])


def test_removing_a_dead_node_ends_the_wait_for_it(pauses):
    group = Consortium()
    pauses += [list, lambda: command("remove roster.txt ed --key chair.key")]
    steps = group.start(3, {1: group.answers(4, 0)}, roster="roster.txt")
    assert (
        steps == pytest.approx([2, 1.5, 1.5])
        and group.grid.node(0).context.state["count"]["n"] == 3
    )


@pytest.mark.parametrize("config", [{}, {"secagg-dropout": 0.2}], ids=str)
@pytest.mark.parametrize(("members", "step"), [(4, 1.5), (6, 2.5)], ids=["removed", "added"])
def test_a_run_goes_on_when_every_plain_file_changes(config, members, step):
    group = Consortium(sign=False, **config)

    def edit():
        Path("roster.txt").write_text(
            "".join(Path(f"{n}.pub").read_text() for n in NAMES[:members])
        )
        *_, newcomer = map(group.installed, range(6))
        group.grid.add(group.app, newcomer)

    assert group.start(4, {2: edit}) == pytest.approx([2, 2, step, step])


def test_files_that_are_edited_one_by_one_cost_only_time(pauses):
    group = Consortium(sign=False)
    rest = "".join(Path(f"{name}.pub").read_text() for name in NAMES[:4])
    first, *others = [lambda name=name: Path(f"{name}.txt").write_text(rest) for name in NAMES[:5]]
    pauses += others
    assert group.start(3, {1: first}) == pytest.approx([2, 1.5, 1.5])


def test_a_restarted_node_comes_back_under_another_id(pauses):
    group = Consortium()
    pauses.append(lambda: group.grid.add(group.app, group.installed(3)))
    assert group.start(3, {1: group.answers(3, 0)}) == pytest.approx([2, 2, 2])


def test_a_node_whose_input_came_too_late_ends_as_after_one_round():
    group = Consortium()
    send = group.grid.send_and_receive

    def late(messages, timeout):
        group.grid.send_and_receive = send
        return send(messages)[1:]

    after = {1: lambda: setattr(group.grid, "send_and_receive", late)}
    assert group.start(3, after) == pytest.approx([2, 2, 2]) and group.trained.count(4) == 4
    assert [node.context.state["count"]["n"] for node in group.grid.nodes.values()] == [3] * 5


def test_a_handler_that_the_app_lacks_is_not_waited_for():
    strategy = FedAvg()
    done = strategy.start(SecureGrid(Consortium().grid, strategy), record(w=np.zeros(2)), 2)
    assert done.arrays["w"].numpy() == pytest.approx([4, 4]) and waiting.time.now == 0


def test_a_latecomer_is_waited_for(pauses):
    group = Consortium()
    late = group.grid.nodes.popitem()
    pauses.append(lambda: group.grid.nodes.update([late]))
    assert group.start(1) == pytest.approx([2])


def test_when_patience_ends_the_run_raises_and_names_who_was_missing():
    group = Consortium()
    with pytest.raises(
        secagg.TooFewClients, match=r"(?s)secagg-dropout.*Waited 1500 s for cy"
    ) as end:
        group.start(5, {1: group.answers(2, 0)}, roster="roster.txt", patience=1500)
    assert end.value.awaited == ("cy",) and f"node {FIRST_NODE + 2}" in str(end.value)
    assert waiting.time.now == 1800


def test_a_node_that_keeps_failing_at_its_input_makes_no_one_train_for_ever(pauses):
    group = Consortium()
    pauses += [group.answers(2, 2)] * 50  # enough for its introduction and its keys
    with pytest.raises(secagg.TooFewClients, match="as often as"):
        group.start(2, {1: group.answers(2, 0)}, patience=1e9)
    assert 3 < group.trained.count(0) <= 1 + MOST_INPUTS
    assert group.grid.node(0).context.state["count"]["n"] == 2


def test_an_epsilon_is_not_paid_twice_for_one_round(pauses):
    terms = {"max-norm": 1.0, "epsilon": 2.0, "delta": 1e-6, "rounds": 9, "dropout": 0}
    group = Consortium(**{f"secagg-{key}": value for key, value in terms.items()})
    after = {1: group.answers(2, 0)}
    pauses.append(group.answers(2, 999))
    steps = group.start(3, after)
    assert group.trained.count(0) == 3 and steps[1] == 0 and steps[2] != 0

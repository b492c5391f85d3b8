"""The lower layer: any codec over a grid."""

import subprocess
import sys

import pytest
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from secagg import Identity, RoundAborted
from secagg.codecs import BitmapUnion
from secagg.drivers.flower import wire
from secagg.flower import Coordinator, Trust, answer_round
from secagg.parties.keyfiles import read_roster
from secagg.testing import check_aggregator
from tests.flower.memory import FIRST_NODE, MemoryGrid, copied, node_configs, record


def test_the_driver_conforms():
    def aggregate(scenario):
        identities, app = [Identity.generate() for _ in scenario.inputs], ClientApp()
        roster = [identity.public for identity in identities]

        @app.query()
        def offer(message, context):
            place = context.node_id - FIRST_NODE
            trust = Trust(identities[place], roster, scenario.threat)
            codec, value = scenario.codec, scenario.values[place]
            return answer_round(message, context, lambda _: codec, lambda _: value, trust=trust)

        grid = MemoryGrid(app, [{}] * scenario.clients)
        for place in scenario.drop:
            answered = sum(not scenario.silent(place, phase) for phase in scenario.phases)
            grid.node(place).answers_left = 1 + answered  # the greeting comes first
        outcome = Coordinator(grid).run(scenario.codec, grid.nodes, "query")
        assert sorted([*outcome.included, *outcome.left_out]) == list(grid.nodes)
        return outcome.value, [node - FIRST_NODE for node in outcome.included]

    outcomes = check_aggregator(aggregate, series=True, examples=60)
    assert len(outcomes) > 1 and outcomes["result"] >= 20


def test_only_the_group_takes_part_and_gets_the_content_once(tmp_path):
    terms = {"secagg-colluders": 1, "secagg-dropout": 0.1}
    app, configs, contents = ClientApp(), node_configs(tmp_path, 5, **terms), []

    @app.query("union")
    def offer(message, context):
        def items(request):
            return {context.node_config["partition-id"] * request.content["c"]["stride"]}

        contents.append("c" in message.content)
        return answer_round(message, context, lambda spec: BitmapUnion(int(spec)), items)

    grid = MemoryGrid(app, configs)
    group = list(read_roster(tmp_path / "roster.txt"))[2:]
    content = RecordDict({"c": ConfigRecord({"stride": 10})})
    outcome = Coordinator(grid).run(
        BitmapUnion(50), grid.nodes, "query.union", content, spec=b"50", group=group
    )
    assert outcome.value == {20, 30, 40} and outcome.included == list(grid.nodes)[2:]
    assert list(outcome.left_out.values()) == ["it is not in the group"] * 2
    assert (len(contents), sum(contents)) == (5 + 3 * 2, 3)


def union_app():
    app = ClientApp()

    @app.query()
    def offer(message, context):
        own = {context.node_config["partition-id"]}
        return answer_round(message, context, lambda _: BitmapUnion(99), lambda _: own)

    return app


@pytest.mark.parametrize(
    ("threat", "clients", "spare"), [("malicious", 7, 2), ("curious", 20, 2), ("curious", 60, 6)]
)
def test_a_stated_dropout_outlives_members_who_never_connect(tmp_path, threat, clients, spare):
    terms = {"secagg-threat": threat, "secagg-dropout": spare / clients}
    configs = node_configs(tmp_path, clients, **terms)

    def run(absent):
        grid = MemoryGrid(union_app(), configs[absent:])
        return Coordinator(grid).run(BitmapUnion(99), grid.nodes, "query")

    with pytest.raises(RoundAborted, match=f"{clients - spare} are needed"):
        run(spare + 1)
    outcome = run(spare)
    assert (outcome.value, outcome.left_out) == (set(range(spare, clients)), {})


def test_with_no_roster_the_first_sum_says_who_everyone_is():
    configs = [{"partition-id": place, "secagg-threat": "curious"} for place in range(5)]
    grid = MemoryGrid(union_app(), configs)
    coordinator, nodes = Coordinator(grid), list(grid.nodes)
    assert coordinator.run(BitmapUnion(99), nodes[:4], "query").value == {0, 1, 2, 3}
    assert list(coordinator.run(BitmapUnion(99), nodes, "query").left_out) == nodes[4:]
    with pytest.raises(RoundAborted, match=f"node {nodes[0]}: it was in the first round"):
        coordinator.run(BitmapUnion(99), nodes[1:], "query")


def test_flower_is_imported_only_on_request_and_its_absence_is_explained():
    script = """
import sys, secagg
assert "flwr" not in sys.modules
sys.modules["flwr"] = None
try:
    import secagg.flower
except secagg.MissingExtra as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("secagg.flower needs an extra: pip install '.[flower]'")


def test_a_fingerprint_survives_the_wire_and_tells_like_records_apart():
    class Alias(ConfigRecord):
        pass

    sent = RecordDict({"c": Alias({"a": [], "b": b"x", "nan": float("nan")}), "w": record(w=1.5)})
    received = copied(Message(sent, FIRST_NODE, "train")).content
    assert wire.fingerprint(received) == wire.fingerprint(sent)
    records = [ConfigRecord({"a": value}) for value in (1, 1.0, True, "1", b"1", [1])]
    records += [MetricRecord({"a": 1}), record(a=1, b=2), record(b=2, a=1)]
    assert len(set(map(wire.fingerprint, records))) == len(records)

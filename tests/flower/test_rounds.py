"""The lower layer: any codec over a grid."""

import subprocess
import sys

from flwr.app import ConfigRecord, RecordDict
from flwr.clientapp import ClientApp

from secagg import Identity
from secagg.codecs import BitmapUnion
from secagg.flower import Coordinator, Trust, answer_round
from secagg.testing import check_aggregator
from tests.flower.memory import EXCHANGES, FIRST_NODE, MemoryGrid, node_configs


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
        for place, phase in scenario.drop.items():
            skipped = phase == "unmask" and not scenario.plan.malicious
            grid.node(place).answers_left = EXCHANGES.index(phase) - skipped
        outcome = Coordinator(grid).run(scenario.codec, grid.nodes, "query")
        assert sorted([*outcome.included, *outcome.left_out]) == list(grid.nodes)
        return outcome.value, [node - FIRST_NODE for node in outcome.included]

    outcomes = check_aggregator(aggregate, examples=60)
    assert len(outcomes) > 1 and outcomes["result"] >= 20


def test_a_group_chosen_by_identity_gets_the_spec_each_phase_and_the_content_once(tmp_path):
    app, configs, contents = ClientApp(), node_configs(tmp_path, 5), []

    @app.query("union")
    def offer(message, context):
        def items(request):
            return {context.node_config["partition-id"] * request.content["c"]["stride"]}

        contents.append("c" in message.content)
        return answer_round(message, context, lambda spec: BitmapUnion(int(spec)), items)

    grid = MemoryGrid(app, configs)
    coordinator = Coordinator(grid)
    cohort = (tmp_path / "roster.txt").read_text().split()[2:]
    identities = coordinator.identities(grid.nodes, "query.union")
    nodes = [node for node, identity in identities.items() if str(identity) in cohort]
    content = RecordDict({"c": ConfigRecord({"stride": 10})})
    outcome = coordinator.run(BitmapUnion(50), nodes, "query.union", content, spec=b"50")
    assert outcome.value == {20, 30, 40} and outcome.included == sorted(nodes)
    assert (len(contents), sum(contents)) == (5 + 3 * 5, 3)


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
    assert done.stdout == "secagg.flower needs an extra: pip install 'secagg[flower]'\n"

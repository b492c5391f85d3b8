"""Under a stated dropout a node gives its input once, however the server asks for it again."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

import secagg
from secagg.codecs import BitmapUnion
from secagg.drivers.flower import wire
from secagg.flower import Coordinator, SecureGrid, SecureMod, answer_round, private_errors
from secagg.privacy.ledger import Ledger
from secagg.protocol.terms import context_digest
from tests.flower.memory import FIRST_NODE, MemoryGrid, node_configs, record, scripted
from tests.flower.test_committee import configs_with_committee
from tests.flower.test_rounds import union_app

MODEL = np.arange(6.0).reshape(2, 3)
MAY_DROP = {"secagg-dropout": 0.25}


def own_number(place):
    return {"w": np.full((2, 3), place + 1.0)}, {"num-examples": 1}


def mean(configs, *, kind="train", run_config=None, content=None, **route):
    grid = MemoryGrid(scripted(SecureMod(), own_number), configs, run_config)
    content = RecordDict(
        {"arrays": record(w=MODEL), "config": config(lr=1, epochs=2)} | (content or {})
    )
    messages = [Message(content, node, kind, **route) for node in grid.nodes]
    return (
        SecureGrid(grid, FedAvg())
        .send_and_receive(messages)[0]
        .content["arrays"]["w"]
        .numpy()[0, 0]
    )


def config(**values):
    return ConfigRecord(values)


def misdescribed(values):
    return ArrayRecord({"w": Array("float64", (6,), "numpy.ndarray", Array(values).data)})


DISGUISES = {
    "group id": {"group_id": "again"},
    "time to live": {"ttl": 999.0},
    "the default action by name": {"kind": "train.default"},
    "run config": {"run_config": {"num-server-rounds": 9}},
    "order of keys": {"content": {"config": config(epochs=2, lr=1)}},
    "order in memory": {"content": {"arrays": record(w=np.asfortranarray(MODEL))}},
    "an array's stated shape": {"content": {"arrays": misdescribed(MODEL)}},
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguised_task_less_one_node_is_refused(tmp_path, disguise):
    configs = node_configs(tmp_path, 8, **MAY_DROP)
    assert mean(configs) == pytest.approx(4.5)
    with pytest.raises(secagg.TooFewClients, match=r"same task before.*secagg-label"):
        mean(configs[:3] + configs[4:], **DISGUISES[disguise])


def test_another_model_config_or_handler_is_another_task(tmp_path):
    configs = node_configs(tmp_path, 4, **MAY_DROP)
    others = [{"arrays": record(w=MODEL + 1)}, {"config": config(lr=2, epochs=2)}]
    for options in [{}, {"kind": "train.named"}, *({"content": other} for other in others)]:
        assert mean(configs, **options) == pytest.approx(2.5)


def test_each_label_of_the_nodes_allows_one_more_run(tmp_path):
    configs = node_configs(tmp_path, 4, **MAY_DROP)
    for label in ({}, {"secagg-label": "second"}, {"secagg-label": "third"}):
        labelled = [own | label for own in configs]
        assert mean(labelled) == pytest.approx(2.5)
        with pytest.raises(secagg.TooFewClients, match="same task before"):
            mean(labelled, run_config={"secagg-label": "the server's"})


@pytest.mark.parametrize("committee", [False, True])
def test_another_spec_or_codec_is_the_same_task(tmp_path, committee):
    app = ClientApp()

    @app.query()
    def offer(message, context):
        return answer_round(message, context, lambda spec: BitmapUnion(int(spec)), lambda _: {1})

    if committee:
        configs = configs_with_committee(tmp_path, 4, **{"secagg-min-senders": 2})
    else:
        configs = node_configs(tmp_path, 4, **MAY_DROP)
    grid = MemoryGrid(app, configs)
    assert Coordinator(grid).run(BitmapUnion(9), grid.nodes, "query", spec=b"9").value == {1}
    for spec in (b"09", b"10"):
        with pytest.raises(secagg.TooFewClients, match="same task before"):
            Coordinator(grid).run(BitmapUnion(int(spec)), grid.nodes, "query", spec=spec)


def test_a_task_that_version_0_2_recorded_stays_answered(tmp_path):
    grid, codec = MemoryGrid(union_app(), node_configs(tmp_path, 4, **MAY_DROP)), BitmapUnion(99)
    context = wire.round_context("query", "", wire.fingerprint([]), b"", RecordDict())
    ledger = Ledger(tmp_path / "0.sent", secagg.read_identity(tmp_path / "0.key"))
    ledger.enter(codec.description, context_digest(context), None, True)
    done = Coordinator(grid).run(codec, grid.nodes, "query")
    assert done.value == {1, 2, 3} and "same task before" in done.left_out[FIRST_NODE]


def test_private_errors_guards_what_a_handler_does_around_its_round(caplog):
    app = ClientApp(mods=[private_errors])
    app.query()(lambda message, context: open("ward-7/absent.csv"))  # noqa: SIM115
    grid = MemoryGrid(app, [{}])
    with pytest.raises(secagg.TooFewClients, match="only its own log says why"):
        Coordinator(grid).run(BitmapUnion(9), grid.nodes, "query")
    assert b"ward-7" not in grid.seen() and "ward-7" in caplog.text

"""What leaves a node, whatever the server sends."""

import struct

import numpy as np
import pytest
from flwr.app import ConfigRecord, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import serde
from flwr.serverapp.strategy import FedAvg

from secagg import TooFewClients
from secagg.codecs import Sum
from secagg.drivers.flower import storage, wire
from secagg.flower import Coordinator, SecureGrid, SecureMod
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import Unprepared
from tests.flower.memory import ARRAYS, FIRST_NODE, MemoryGrid, node_configs, record, scripted
from tests.flower.test_averaging import train, usual

UPDATE, COUNT, LOSS = np.full(2, 0.123456789), 654_321, 0.987654321
# Protobuf writes the count as a zigzag varint.
TRACES = [UPDATE.tobytes(), struct.pack("<d", LOSS), b"\xe2\xef\x4f", b"telltale"]
MAY_DROP = {"secagg-dropout": 0.25}


def telltale(place):
    return {"w": UPDATE}, {"num-examples": COUNT, "telltale": LOSS}


def send(grid, kind):
    content = RecordDict({"arrays": record(w=np.zeros(2))})
    return grid.send_and_receive([Message(content, node, kind) for node in grid.nodes])


def test_without_the_mod_every_trace_shows(tmp_path):
    grid = MemoryGrid(scripted(None, telltale), node_configs(tmp_path, 1))
    send(grid, "train")
    assert all(trace in grid.seen() for trace in TRACES)


@pytest.mark.parametrize("kind", ["train", "train.named", "evaluate", "evaluate.named"])
def test_no_trace_reaches_the_server_or_the_stored_state(tmp_path, kind):
    grid = MemoryGrid(scripted(SecureMod(), telltale), node_configs(tmp_path, 3))
    assert train(grid, kind=kind)[0]["metrics"]["num-examples"] == 3 * COUNT
    stored = b"".join(state.SerializeToString() for state in grid.node(0).states)
    # Three bytes turn up in masked data by chance.
    assert not any(trace in grid.seen() + stored for trace in TRACES if len(trace) > 3)
    assert all(list(reply.content) == [wire.RECORD] for reply in grid.replies)
    assert max(state.ByteSize() for state in grid.node(0).states) < 3_000
    assert len(list(tmp_path.glob("secagg-ticket-*"))) == 3


@pytest.mark.parametrize("category", ["train", "evaluate", "query"])
@pytest.mark.parametrize("action", ["", ".named"])
def test_a_plain_request_is_refused_before_the_app_runs(tmp_path, category, action):
    calls = []
    grid = MemoryGrid(scripted(SecureMod(), calls.append), node_configs(tmp_path, 1))
    (reply,) = send(grid, category + action)
    assert "refuses" in reply.error.reason and not calls


@pytest.mark.parametrize(
    ("result", "answered"),
    [((None, {"gpus": 2}), True), (({"w": UPDATE}, {}), False), ((None, telltale(0)[1]), False)],
)
def test_a_plain_query_needs_the_nodes_consent_and_carries_no_update(tmp_path, result, answered):
    configs = node_configs(tmp_path, 1, **{"secagg-plain-queries": "query.named"})
    grid = MemoryGrid(scripted(SecureMod(), lambda _: result), configs)
    secure = SecureGrid(grid, FedAvg())
    for kind, expected in [("query.named", answered), ("query", False)]:
        (reply,) = secure.send_and_receive([Message(RecordDict(), FIRST_NODE, kind)])
        assert reply.has_content() == expected
    assert not any(trace in grid.seen() for trace in TRACES)


def test_the_app_never_sees_a_rounds_secrets_and_keeps_its_own_state(tmp_path):
    app, states = ClientApp(mods=[SecureMod(plain_queries=["query"])]), []

    @app.query()
    def peek(message, context):
        states.append(set(context.state))
        return Message(RecordDict(), reply_to=message)

    @app.train()
    def fit(message, context):
        assert list(message.content) == ["arrays", "config"]
        peek(message, context)
        context.state["own"] = ConfigRecord()
        return scripted(None, usual)(message, context)

    def query_first(message):
        grid.nodes[message.metadata.dst_node_id].handle(Message(RecordDict(), FIRST_NODE, "query"))
        return message

    grid = MemoryGrid(app, node_configs(tmp_path, 3))
    grid.tamper = query_first
    assert train(grid)[0] and train(grid)[0] and set().union(*states) == {"own"}


def raises():
    raise ValueError("telltale")


def test_no_failure_shows_which_node_failed_and_each_is_named_on_the_node(tmp_path, caplog):
    arrays, metrics = usual(0)
    faults = {
        "telltale": raises,
        "has shape (3,)": lambda: ({"w": np.zeros(3)}, metrics),
        "'v' is not in the model": lambda: ({"v": np.zeros(2)}, metrics),
        "one ArrayRecord": lambda: (None, metrics),
        "the weight must be": lambda: (arrays, metrics | {"num-examples": -1}),
        "needs the metric": lambda: (arrays, {}),
    }
    apps = {cause: scripted(SecureMod(), lambda _, f=f: f()) for cause, f in faults.items()}
    erring = apps["with an error: telltale"] = ClientApp(mods=[SecureMod()])
    erring.train()(lambda message, _: Message(Error(0, "telltale"), reply_to=message))
    grid = MemoryGrid(scripted(SecureMod(), usual), node_configs(tmp_path, 4, **MAY_DROP))
    for cause, grid.node(0).app in apps.items():
        caplog.clear()
        mean, errors = train(grid)
        assert mean["arrays"]["w"].numpy() == pytest.approx([2, 2]) and not errors
        assert cause in caplog.text and "1 of 4 nodes failed" in caplog.text
    assert not grid.errors() and b"telltale" not in grid.seen()


@pytest.mark.parametrize("swap", [{"arrays": record(w=np.ones(2))}, {"c": ConfigRecord({"lr": 9})}])
def test_a_node_that_is_sent_other_content_does_not_train(tmp_path, swap):
    trained = []
    app = scripted(SecureMod(), lambda place: trained.append(place) or usual(place))

    def tamper(message):
        if message.metadata.dst_node_id == FIRST_NODE and "arrays" in message.content:
            message.content = RecordDict({**message.content, **swap})
        return message

    grid = MemoryGrid(app, node_configs(tmp_path, 4, **MAY_DROP))
    grid.tamper = tamper
    assert "refuses the round" in train(grid)[1][0] and sorted(trained) == [1, 2, 3]


@pytest.mark.parametrize("change", ["action", "run config"])
def test_the_action_and_the_run_config_are_part_of_the_round(tmp_path, caplog, change):
    def tamper(message):
        if message.metadata.dst_node_id == FIRST_NODE and len(grid.node(0).states) >= 1:
            if change == "action":
                message.metadata.message_type = "train.named"
            else:
                grid.node(0).context.run_config = {"learning-rate": 9.0}
        return message

    grid = MemoryGrid(scripted(SecureMod(), usual), node_configs(tmp_path, 4, **MAY_DROP))
    grid.tamper = tamper
    assert list(train(grid)[1]) == [0] and "context differs" in caplog.text


def test_the_server_cannot_choose_the_codec(tmp_path, caplog):
    grid, model = (
        MemoryGrid(scripted(SecureMod(), None), node_configs(tmp_path, 3)),
        record(w=[0.0]),
    )
    with pytest.raises(TooFewClients, match="refuses the round"):
        content = RecordDict({"arrays": model})
        Coordinator(grid).run(Sum(np.zeros(1)), grid.nodes, "train", content, spec=ARRAYS)
    assert "codec is" in caplog.text


def test_min_contributors_holds_where_the_threshold_alone_would_do(tmp_path):
    grid = MemoryGrid(
        scripted(SecureMod(min_contributors=4), usual), node_configs(tmp_path, 4, **MAY_DROP)
    )
    grid.silence(0, "input")
    with pytest.raises(TooFewClients, match="4 are needed"):
        train(grid)


def test_a_state_that_flower_brings_back_cannot_answer_again(tmp_path):
    grid, requests = (
        MemoryGrid(scripted(SecureMod(), usual), node_configs(tmp_path, 4, **MAY_DROP)),
        [],
    )
    grid.tamper = lambda message: requests.append(message) or message
    assert train(grid)[0]
    node = grid.node(0)
    own = [message for message in requests if message.metadata.dst_node_id == FIRST_NODE]
    for state, request in zip(node.states[1:4], own[2:], strict=True):
        node.context = serde.context_from_proto(state)
        assert storage.STATE_KEY in node.context.state
        *_, answer = read_frames(wire.unpack(node.handle(request).content))
        assert answer.kind is Unprepared


@pytest.mark.parametrize("bad", [ConfigRecord(), record(secagg=[1]), wire.pack(b"\x91\xc1")])
def test_a_malformed_request_gets_an_error(tmp_path, bad):
    grid = MemoryGrid(scripted(SecureMod(), None), node_configs(tmp_path, 1))
    reply = grid.node(0).handle(Message(RecordDict({wire.RECORD: bad}), FIRST_NODE, "train"))
    assert reply.error.reason.startswith("secagg: bad-message: ")

"""A Flower federation in memory. Messages and contexts are serialised as in a deployment."""

from dataclasses import dataclass, field

import msgspec
import numpy as np
from flwr.app import Array, ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import serde
from flwr.common.config import parse_config_args
from flwr.serverapp import Grid

from secagg import Identity
from secagg.drivers.flower.settings import Spec

ARRAYS = msgspec.msgpack.encode(Spec("arrays", ()))
RUN_ID = 7
FIRST_NODE = 2**63  # Flower's node ids are unsigned 64-bit numbers
EXCHANGES = ("hello", "keys", "shares", "input", "confirm", "unmask")


@dataclass
class Node:
    app: ClientApp
    context: Context
    answers_left: float = float("inf")
    states: list = field(default_factory=list)

    def handle(self, message):
        context = serde.context_from_proto(serde.context_to_proto(self.context))
        try:
            reply = self.app(copied(message), context)
        except Exception as error:  # Flower sends the text of any exception to the server.
            reply = Message(Error(2, f"{type(error)}:<'{error}'>"), reply_to=message)
        self.context = context
        self.states.append(serde.context_to_proto(context))
        return copied(reply)


class MemoryGrid(Grid):
    def __init__(self, app, configs, run_config=None):
        self.nodes = {}
        self.replies, self.exchanges = [], 0
        self.tamper = lambda message: message
        for config in configs:
            self.add(app, config, run_config)

    def add(self, app, config, run_config=None):
        node = FIRST_NODE + len(self.nodes)
        self.nodes[node] = Node(app, Context(RUN_ID, node, config, RecordDict(), run_config or {}))
        return node

    def node(self, place):
        return self.nodes[FIRST_NODE + place]

    def silence(self, place, exchange):
        """Kill a node just before that exchange of a first round."""
        everyone = "secagg-dropout" not in self.node(place).context.node_config
        order = ("hello", "keys", "input") if everyone else EXCHANGES
        self.node(place).answers_left = order.index(exchange)

    def get_node_ids(self):
        return list(self.nodes)

    def send_and_receive(self, messages, *, timeout=None):
        replies, messages = [], list(messages)
        self.exchanges += bool(messages)
        for message in messages:
            node = self.nodes[message.metadata.dst_node_id]
            if node.answers_left > 0:
                node.answers_left -= 1
                replies.append(node.handle(self.tamper(copied(message))))
        self.replies += replies
        return replies[::-1]

    def errors(self):
        return [reply.error.reason for reply in self.replies if reply.has_error()]

    def seen(self):
        """Every byte that the nodes have sent."""
        return b"".join(serde.message_to_proto(r).SerializeToString() for r in self.replies)

    def push_messages(self, messages):
        self.unpulled = {str(number): message for number, message in enumerate(messages)}
        for name, message in self.unpulled.items():
            message.metadata.__dict__["_message_id"] = name
        return list(self.unpulled)

    def pull_messages(self, message_ids):
        return self.send_and_receive(map(self.unpulled.get, message_ids))

    create_message = set_run = run = None


def copied(message):
    return serde.message_from_proto(serde.message_to_proto(message))


def node_configs(folder, count, **extra):
    """Write an identity for each node, and their roster."""
    folder.mkdir(exist_ok=True)
    identities = [Identity.generate() for _ in range(count)]
    roster = folder / "roster.txt"
    roster.write_text("".join(f"{identity.public}\n" for identity in identities))
    configs = []
    for place, identity in enumerate(identities):
        path = folder / f"{place}.key"
        path.touch(mode=0o600)
        path.write_text(identity.export() + "\n")
        files = {"secagg-identity": str(path), "secagg-roster": str(roster)}
        configs.append({"partition-id": place, **files, **extra})
    return configs


def node_config_of(command):
    """What Flower reads from the words of a `flower-supernode` command in the manual."""
    program, option, config, rest = command
    assert (program, option, rest) == ("flower-supernode", "--node-config", "...")
    return parse_config_args([config])


def record(**arrays):
    return ArrayRecord({name: Array(np.asarray(values)) for name, values in arrays.items()})


def scripted(mod, result):
    """An app whose every handler answers with `result(partition)`: arrays and metrics."""
    app = ClientApp(mods=[mod] if mod else [])

    def handler(message, context):
        arrays, metrics = result(context.node_config["partition-id"])
        content = {"metrics": MetricRecord(metrics), **({"a": record(**arrays)} if arrays else {})}
        return Message(RecordDict(content), reply_to=message)

    for register in (app.train, app.evaluate, app.query):
        register()(handler)
        register("named")(handler)
    return app

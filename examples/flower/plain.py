"""A FedAvg app. `secure.py` is `plain.py` with secure aggregation."""

import numpy as np
import task
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()


def as_record(model):
    return ArrayRecord({name: Array(tensor) for name, tensor in model.items()})


@client.train()
def train(message, context):
    model = task.load(message.content["arrays"])
    x, y = task.data(context.node_config["partition-id"], "train")
    metrics = MetricRecord({"loss": task.train(model, x, y), "num-examples": len(x)})
    return Message(RecordDict({"arrays": as_record(model), "metrics": metrics}), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    model = task.load(message.content["arrays"])
    x, y = task.data(context.node_config["partition-id"], "test")
    metrics = MetricRecord({"accuracy": task.accuracy(model, x, y), "num-examples": len(x)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid, context):
    config = context.run_config
    # The minimums make the plain app wait for every node. Leave them out of a secure app whose
    # roster may shrink, because Flower would then wait for ever.
    strategy = FedAvg(min_train_nodes=config["nodes"], min_available_nodes=config["nodes"])
    result = strategy.start(grid, as_record(task.new_model()), num_rounds=config["rounds"])
    np.savez(config["output"], **{name: array.numpy() for name, array in result.arrays.items()})

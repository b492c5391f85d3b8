"""The Flower driver with no settings, against plain FedAvg of the same replies."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.serde import message_to_proto
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords
from transformers import ResNetConfig, ResNetForImageClassification

from benchmarks.figures import Figure
from benchmarks.flower_round import pose_as_flower_process
from secagg.flower import SecureGrid, SecureMod
from tests.flower.memory import MemoryGrid, node_configs, record

MOST_ROUNDINGS = 10

_RESNET_18_PARAMETERS = 11_689_512

Train = Callable[[ArrayRecord, int], ArrayRecord]


class Compared(NamedTuple):
    roundings: float
    """The largest difference from plain FedAvg, in float32 epsilons of a tensor's largest value."""
    upload: float
    """Over plain Flower's, for all nodes and exchanges."""
    exchanges: int
    node_cpu: float
    """Seconds in the mod, less the handler's."""


class Federation:
    """Nodes in memory, whose plain replies are kept for comparison."""

    def __init__(self, train: Train, configs: list[dict[str, Any]]) -> None:
        self._train, self._mod = train, SecureMod()
        self._plain: dict[int, Message] = {}
        self._mod_cpu = 0.0
        app = ClientApp(mods=[self._timed_mod])
        app.train()(self._handle)
        self.grid = MemoryGrid(app, configs)
        self._strategy = FedAvg(fraction_evaluate=0)
        self._secure = SecureGrid(self.grid, self._strategy)

    def run(self, model: ArrayRecord) -> tuple[ArrayRecord, Compared]:
        self._plain, self._mod_cpu, self.grid.replies, self.grid.exchanges = {}, 0.0, [], 0
        mean = self._strategy.start(self._secure, model, num_rounds=1).arrays
        plain = aggregate_arrayrecords([m.content for m in self._plain.values()], "num-examples")
        roundings = max(_roundings(mean[name].numpy(), x.numpy()) for name, x in plain.items())
        if not roundings <= MOST_ROUNDINGS:
            raise SystemExit(f"a benchmark gave a mean that is {roundings:.3g} roundings off")
        upload = sum(map(_size, self.grid.replies)) / sum(map(_size, self._plain.values()))
        return mean, Compared(
            roundings, upload, self.grid.exchanges, self._mod_cpu / len(self._plain)
        )

    def _timed_mod(self, message: Message, context: Context, call_next: Any) -> Message:
        start = time.process_time()
        reply = self._mod(message, context, call_next)
        self._mod_cpu += time.process_time() - start
        return reply

    def _handle(self, message: Message, context: Context) -> Message:
        start, place = time.process_time(), int(context.node_config["partition-id"])
        arrays = self._train(message.content.array_records["arrays"], place)
        metrics = MetricRecord({"num-examples": 100 + 350 * place})
        content = RecordDict({"arrays": arrays, "metrics": metrics})
        self._plain[place] = Message(content, reply_to=message)
        self._mod_cpu -= time.process_time() - start
        return self._plain[place]


@contextmanager
def federation(nodes: int, train: Train, **settings: object) -> Iterator[Federation]:
    pose_as_flower_process()
    with tempfile.TemporaryDirectory() as folder:
        yield Federation(train, node_configs(Path(folder), nodes, **settings))


def rounds_of(train: Train, model: ArrayRecord, nodes: int, rounds: int) -> Iterator[Compared]:
    with federation(nodes, train) as run:
        for _ in range(rounds):
            model, compared = run.run(model)
            yield compared


def nudged(model: ArrayRecord, _place: int) -> ArrayRecord:
    """Move each value by about a tenth of its tensor's spread."""
    source = np.random.default_rng()
    tensors = {name: array.numpy() for name, array in model.items()}
    moves = {name: source.standard_normal(x.shape, np.float32) for name, x in tensors.items()}
    trained: ArrayRecord = record(**{n: x + x.std() / 10 * moves[n] for n, x in tensors.items()})
    return trained


def accuracy() -> Iterator[Figure]:
    source = np.random.default_rng(0)
    scales = {f"1e{e}": 10.0**e * source.standard_normal(20_000, np.float32) for e in range(-6, 6)}
    worst = max(done.roundings for done in rounds_of(nudged, record(**scales), 10, 5))
    name = "scales 1e-6 to 1e5: float32 roundings from plain FedAvg"
    yield Figure(name, worst, at_most=MOST_ROUNDINGS)


def resnet() -> Iterator[Figure]:
    torch.manual_seed(0)
    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    config.num_labels = 1000
    network: Any = ResNetForImageClassification
    model = network(config)
    assert model.num_parameters() == _RESNET_18_PARAMETERS

    def train(received: ArrayRecord, _place: int) -> ArrayRecord:
        model.load_state_dict(received.to_torch_state_dict())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.randn(8, 3, 32, 32), labels=torch.randint(1000, (8,))).loss.backward()
            optimizer.step()
        return ArrayRecord(model.state_dict())

    first, *later = rounds_of(train, ArrayRecord(model.state_dict()), nodes=5, rounds=3)
    yield Figure("ResNet-18, first round: upload / plain", first.upload)
    yield Figure("ResNet-18, later: upload / plain", max(r.upload for r in later), at_most=1.05)
    yield Figure("ResNet-18, later: a node's CPU s in the mod", min(r.node_cpu for r in later))
    worst = max(done.roundings for done in (first, *later))
    yield Figure("ResNet-18: float32 roundings from plain FedAvg", worst, at_most=MOST_ROUNDINGS)


def _roundings(secure: np.ndarray, plain: np.ndarray) -> float:
    gap = np.abs(secure.astype(np.float64) - plain).max()
    return float(gap and gap / np.abs(plain).max() / np.finfo(np.float32).eps)


def _size(message: Message) -> int:
    return int(message_to_proto(message).ByteSize())

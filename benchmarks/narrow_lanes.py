"""What a FedAvg node uploads in a series under way: with a stated dropout, and for a table."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from torch import nn

import secagg
from benchmarks.figures import Figure
from benchmarks.local_series import Measured, local_series
from secagg.parties.fedavg.update import Update, UpdateMean

Model = dict[str, NDArray[Any]]

NODES, ROUNDS, SHARE = 10, 24, 0.2
TABLE_NODES, TABLE, CHANGED_ROWS = 20, (1_000_000, 16), 1000


class Course(NamedTuple):
    """What happens in each round."""

    rate: Callable[[int], float] = lambda _: 0.05
    heavy: float = 1.0
    """How much more node 0 weighs."""
    away: Callable[[int], list[int]] = lambda round: [round % NODES] * (round % 3 == 2)


COURSES = {
    "steady": Course(),
    "the rate jumps 100 times": Course(rate=lambda round: 0.005 if round < 12 else 0.5),
    "a node of 1,000 times the weight leaves": Course(heavy=1000, away=lambda r: [0] * (r % 8 > 5)),
    "such a node joins late": Course(heavy=1000, away=lambda round: [0] * (round < 6)),
}


def under_a_dropout() -> Iterator[Figure]:
    torch.set_num_threads(1)
    for name, course in COURSES.items():
        uploads, lost = _fedavg(course)
        yield Figure(f"dropout, {name}: upload / plain", max(uploads[1:]), at_most=1.4)
        yield Figure(f"dropout, {name}: rounds lost", lost, at_most=0)


def embedding_table() -> Iterator[Figure]:
    source = np.random.default_rng(0)
    model = {"table": source.standard_normal(TABLE, np.float32)}
    with local_series(TABLE_NODES) as series:
        for _ in range(3):
            rows = [source.choice(TABLE[0], CHANGED_ROWS, False) for _ in range(TABLE_NODES)]
            steps = 0.1 * source.standard_normal((TABLE_NODES, CHANGED_ROWS, TABLE[1]), np.float32)
            trained = partial(_with_changed_rows, model["table"], rows, steps)
            done = series.run(partial(UpdateMean, "train", model), trained)
            _check_mean(done.value.arrays, map(trained, range(TABLE_NODES)))
            model = done.value.arrays
    yield Figure("table of 1M x 16, 20 nodes: upload / plain", _upload(done, model), at_most=0.1)
    yield Figure("table of 1M x 16, 20 nodes: exchanges", done.exchanges, at_most=2)


def _with_changed_rows(table: NDArray[Any], rows: Any, steps: Any, node: int) -> Update:
    own = table.copy()
    own[rows[node]] += steps[node]
    return Update({"table": own}, 100 + 10 * node, {})


def _fedavg(course: Course) -> tuple[list[float], int]:
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10)),
    )
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    shares = torch.argsort(labels, stable=True).tensor_split(3 * NODES)
    model, uploads, lost = _arrays(network), [], 0

    def train(node: int, rate: float) -> Update:
        network.load_state_dict({name: torch.tensor(x) for name, x in model.items()})
        own, optimiser = torch.cat(shares[node::NODES]), torch.optim.SGD(network.parameters(), rate)
        for batch in own[torch.randperm(len(own))].tensor_split(4):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(network(images[batch].float() / 16), labels[batch])
            torch.autograd.backward(loss)
            optimiser.step()
        weight = len(own) * (course.heavy if node == 0 else 1)
        return Update(_arrays(network), weight, {"loss": loss.item()})

    with local_series(NODES, SHARE) as series:
        for round in range(ROUNDS):
            away = course.away(round)
            updates = {i: train(i, course.rate(round)) for i in range(NODES) if i not in away}
            try:
                done = series.run(partial(UpdateMean, "train", model), updates.__getitem__, away)
            except secagg.RangeTooSmall:
                lost += 1
                continue
            _check_mean(done.value.arrays, iter(updates.values()))
            uploads.append(_upload(done, model))
            model = done.value.arrays
    return uploads, lost


def _arrays(network: nn.Module) -> Model:
    return {name: x.numpy().copy() for name, x in network.state_dict().items()}


def _upload(done: Measured, model: Model) -> float:
    return max(node.sent for node in done.clients) / sum(x.nbytes for x in model.values())


def _check_mean(mean: Model, updates: Iterator[Update]) -> None:
    """Stop the benchmark unless each tensor is within ten roundings of its largest value."""
    sums, total = {name: np.zeros(x.shape) for name, x in mean.items()}, 0.0
    for arrays, weight, *_ in updates:
        total += weight
        for name, x in arrays.items():
            sums[name] += np.multiply(x, weight, dtype=np.float64)
    for name, x in mean.items():
        plain = sums[name] / total
        if not np.abs(x - plain).max() <= 10 * 2**-24 * np.abs(plain).max():
            raise SystemExit("a benchmark gave a wrong mean")

"""Private FedAvg for which the nodes state an epsilon and nothing else."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from numpy.typing import NDArray
from opacus.accountants.analysis import rdp
from sklearn.datasets import load_digits

import secagg
from benchmarks.figures import Figure
from benchmarks.flower_round import pose_as_flower_process
from secagg.codecs import PrivateMean, Setting
from secagg.flower import SecureGrid, SecureMod
from tests.flower.memory import MemoryGrid
from tests.flower.test_committee import configs_with_committee

NODES, PER_ROUND, ROUNDS, MEMBERS = 2000, 100, 100, 2
EPSILON, DELTA = 2.0, 1e-5
_IMAGES_EACH = 10

Array = NDArray[Any]


class Phones:
    """Softmax regression on digits. There are fewer images than phones, so phones share them."""

    def __init__(self, seed: int, rate: float) -> None:
        source = np.random.default_rng(seed)
        images, self._labels = load_digits(return_X_y=True)
        self._images = np.column_stack([images / 16, np.ones(len(images))])
        self._held_out, training = np.split(source.permutation(len(images)), [500])
        self._own, self._rate = source.choice(training, (NODES, _IMAGES_EACH)), rate
        self.first_model = np.zeros((65, 10))

    def change(self, model: Array, phone: int) -> Array:
        """Return one gradient step on the phone's images."""
        images, labels = self._images[self._own[phone]], self._labels[self._own[phone]]
        scores = images @ model
        error = np.exp(scores - scores.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(labels)), labels] -= 1
        step: Array = -self._rate / len(labels) * images.T @ error
        return step

    def accuracy(self, model: Array) -> float:
        guesses = (self._images[self._held_out] @ model).argmax(axis=1)
        return float(np.mean(guesses == self._labels[self._held_out]))


def digits() -> Iterator[Figure]:
    for rate in (0.3, 1, 3):
        runs = [_ideal_run(Phones(seed, rate)) for seed in range(3)]
        yield Figure(f"only an epsilon, rate {rate}: mean accuracy", float(np.mean(runs)), 0.82)
        yield Figure(f"only an epsilon, rate {rate}: worst of three seeds", min(runs))
    yield Figure("only an epsilon: accuracy of noise alone", _ideal_run(Phones(0, 0)))


def norms() -> Iterator[Figure]:
    """Sizes are log-normal about their median, under the noise of the digits run."""
    source, like = np.random.default_rng(0), np.zeros(10)
    codec = PrivateMean(like, EPSILON, DELTA).in_turns(ROUNDS * PER_ROUND // NODES)
    for size in (0.001, 0.01, 0.1, 1, 10, 100):
        errors = []
        for _ in range(10):
            memory: dict[str, Any] = {}
            for _ in range(15):
                sizes = size * source.lognormal(0, 0.3, PER_ROUND) / np.sqrt(len(like))
                tuned = codec.tuned_by(memory, PER_ROUND, False)
                secagg.ideal_committee_sum(tuned, [like + x for x in sizes], PER_ROUND, MEMBERS)
            errors.append(max(tuned.max_norm / size, size / tuned.max_norm))
        name = f"size {size}: factor to the norm of round 15"
        yield Figure(f"{name}, median of 10", float(np.median(errors)), at_most=2)
        yield Figure(f"{name}, worst", max(errors))
    yield Figure("epsilon by Opacus, from the lanes sent", _audited(codec, like), at_most=EPSILON)


def through_flower() -> Iterator[Figure]:
    """The whole run of `digits` at rate 1, with real keys, masks, proofs and budgets."""
    pose_as_flower_process()
    task, app = Phones(0, 1), ClientApp(mods=[SecureMod(epsilon=EPSILON, delta=DELTA)])

    @app.train()
    def train(message: Message, context: Context) -> Message:
        (model,) = message.content.array_records["arrays"].to_numpy_ndarrays()
        trained = model + task.change(model, int(context.node_config["partition-id"]))
        metrics = MetricRecord({"num-examples": _IMAGES_EACH})
        reply = RecordDict({"arrays": ArrayRecord([trained]), "metrics": metrics})
        return Message(reply, reply_to=message)

    with tempfile.TemporaryDirectory() as folder:
        grid = MemoryGrid(app, configs_with_committee(Path(folder), NODES, MEMBERS))
        strategy = FedAvg(fraction_train=PER_ROUND / NODES, fraction_evaluate=0)
        secure = SecureGrid(grid, strategy, num_rounds=ROUNDS)
        done = strategy.start(secure, ArrayRecord([task.first_model]), ROUNDS)
        paths = Path(folder).glob("*.sent/*.budget")
        spent = [secagg.Budget(path, EPSILON, DELTA).epsilon_spent for path in paths]
    (model,) = done.arrays.to_numpy_ndarrays()
    yield Figure("only an epsilon, through Flower: accuracy", task.accuracy(model), 0.82)
    yield Figure("rounds with a result", len(done.train_metrics_clientapp), ROUNDS)
    yield Figure("nodes that paid", len(spent), NODES)
    yield Figure("least epsilon in a node's budget file", min(spent))
    yield Figure("most epsilon in a node's budget file", max(spent), at_most=EPSILON)


def _ideal_run(task: Phones) -> float:
    model, turns = task.first_model, secagg.Turns(ROUNDS)
    codec, memory = PrivateMean(model, EPSILON, DELTA), dict[str, Any]()
    for number in range(1, ROUNDS + 1):
        invited = turns.invite(number, range(NODES), PER_ROUND)
        tuned = codec.in_turns(turns.each).tuned_by(memory, PER_ROUND, False)
        changes = (task.change(model, phone) for phone in invited)
        model = model + secagg.ideal_committee_sum(tuned, changes, PER_ROUND, MEMBERS)[0]
    return task.accuracy(model)


def _audited(codec: PrivateMean, like: Array) -> float:
    """Account for one member's noise as Gaussian, against the longest lanes that are seen."""
    encoding = codec.tuned_by({}, PER_ROUND, False).encoding(Setting(PER_ROUND, 1, b"", MEMBERS))
    sent = (np.concatenate(list(encoding.encode(like + 1).pieces)) for _ in range(100))
    noise, orders = encoding.noise[0].noise, list(range(2, 200))
    assert noise is not None
    curve = rdp.compute_rdp(
        q=1,
        noise_multiplier=noise.std / max(map(np.linalg.norm, sent)),
        steps=ROUNDS * PER_ROUND // NODES,
        orders=orders,
    )
    return float(rdp.get_privacy_spent(orders=orders, rdp=curve, delta=DELTA)[0])

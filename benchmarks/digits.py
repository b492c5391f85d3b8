"""A small FedAvg task: a network with one hidden layer, on scikit-learn's digits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Array = NDArray[Any]


class Digits:
    def __init__(self, seed: int, clients: int, hidden: int) -> None:
        source = np.random.default_rng(seed)
        images, self._labels = load_digits(return_X_y=True)
        self._images = (images / 16).astype(np.float32)
        self._held_out, training = np.split(source.permutation(len(images)), [500])
        # Sorted by digit, so that each client sees only a few.
        shards = np.array_split(training[np.argsort(self._labels[training])], 3 * clients)
        self._shares = [
            source.permutation(np.concatenate(shards[c::clients])) for c in range(clients)
        ]
        self.first_model = [
            source.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
            for shape in ((64, hidden), (hidden, 10))
        ]

    def updates(self, model: list[Array]) -> list[list[Array]]:
        return [_local_update(model, self._images[s], self._labels[s]) for s in self._shares]

    def accuracy(self, model: list[Array]) -> float:
        """Return the percentage of held-out images that `model` labels rightly."""
        scores = np.maximum(self._images[self._held_out] @ model[0], 0) @ model[1]
        return 100 * float(np.mean(scores.argmax(axis=1) == self._labels[self._held_out]))


def _local_update(model: list[Array], images: Array, labels: Array) -> list[Array]:
    first, second = (layer.copy() for layer in model)
    for batch in np.array_split(np.arange(len(labels)), 8):
        hidden = np.maximum(images[batch] @ first, 0)
        scores = hidden @ second
        error = np.exp(scores - scores.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(batch)), labels[batch]] -= 1
        error *= 0.2 / len(batch)
        first -= images[batch].T @ (error @ second.T * (hidden > 0))
        second -= hidden.T @ error
    return [first - model[0], second - model[1]]

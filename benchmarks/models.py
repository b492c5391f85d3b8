"""What `ModelMean` costs in a series under way, for one large tensor and for many small ones."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.figures import Figure, check_sum, client_input
from benchmarks.local_series import local_series
from secagg.codecs import ModelMean, Weighted
from secagg.parties.fedavg.update import Update, UpdateMean

CLIENTS, VALUES = 3, 1_000_000

Make = Callable[[Any], Any]

# What makes a tensor, the codec, and an input.
_INTERFACES: dict[str, tuple[Make, Make, Make]] = {
    "ModelMean": (np.asarray, ModelMean, partial(Weighted, weight=1)),
    "ModelMean of torch": (torch.from_numpy, ModelMean, partial(Weighted, weight=1)),
    "a FedAvg update": (np.asarray, partial(UpdateMean, "train"), lambda x: Update(x, 1, {})),
}


def many_tensors() -> Iterator[Figure]:
    for name, interface in _INTERFACES.items():
        # In turns, so that a change in the machine's load falls on both.
        turns = [[_round_cpu(tensors, *interface) for tensors in (1, 10_000)] for _ in range(3)]
        one, many = np.min(turns, axis=0).tolist()
        yield Figure(f"{name}, 3 clients, one tensor of 1M: CPU s", one)
        yield Figure(f"{name}, 10,000 tensors of 100 / that", many / one, at_most=4)


def _round_cpu(tensors: int, tensor: Make, codec: Make, value: Make) -> float:
    received, *trained = (
        {
            f"layer{i}": tensor(x)
            for i, x in enumerate(client_input(seed, VALUES).reshape(tensors, -1))
        }
        for seed in (CLIENTS, *range(CLIENTS))
    )
    with local_series(CLIENTS) as series:
        task = partial(codec, received)
        _, *rounds = (series.run(task, lambda i: value(trained[i])) for _ in range(4))
    for done in rounds:
        check_sum(CLIENTS * np.concatenate(list(done.value[0].values())), range(CLIENTS), 2**-21)
    return min(done.cpu for done in rounds)

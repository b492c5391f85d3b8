"""The norm-clipped codec: its bias on a large update, and FedAvg on scikit-learn's digits."""

import statistics
from collections.abc import Iterator

import numpy as np

import secagg
from benchmarks.digits import Array, Digits
from benchmarks.figures import Figure, seconds
from secagg import codecs
from secagg.codecs.noise import secret_generator

RESNET_18 = 11_689_512
CLIENTS, ROUNDS, HIDDEN, MAX_NORM, SEEDS = 10, 40, 512, 2.0, 3


def clipped_codec() -> Iterator[Figure]:
    yield from _large_update()
    runs = [[_fedavg(seed, bits) for bits in (None, 12)] for seed in range(SEEDS)]
    plain, clipped = (statistics.mean(run[side][0] for run in runs) for side in (0, 1))
    yield Figure("FedAvg on digits, plain: accuracy, %", plain)
    yield Figure("the same at 12 bits: points lost", plain - clipped, at_most=0.5)
    yield Figure("its upload / plain float32", runs[0][1][1] / runs[0][0][1], at_most=0.4)


def _large_update() -> Iterator[Figure]:
    update = np.random.default_rng(0).laplace(size=RESNET_18)
    update = (update / np.linalg.norm(update)).astype(np.float32)
    codec = codecs.ClippedSum(update, 1, privacy=secagg.Privacy(2, 1e-6))
    encoding = codec.encoding(codecs.Setting(1000, 1, b"", committee=2))
    ((lanes, noise),) = encoding.noise
    pieces: list[Array] = []
    encoding_time = seconds(lambda: pieces.extend(encoding.encode(update).pieces))
    total = np.concatenate(pieces).view(np.uint64)
    kept = float(encoding.decode([total], 1).astype(np.float64) @ update)
    yield Figure("ResNet-18-sized update: bias, %", 100 * abs(kept - 1), at_most=1)
    yield Figure("its noise at epsilon 2 / max_norm", encoding.noise_std)
    yield Figure("its encoding, CPU s", encoding_time)
    assert noise
    draw = seconds(lambda: noise.sample(secret_generator(), noise.std, lanes))
    yield Figure("a member's noise for it, CPU s", draw)


def _fedavg(seed: int, bits: int | None) -> tuple[float, float]:
    """Return the accuracy on held-out images, and what a client sends in the last round."""
    digits = Digits(seed, CLIENTS, HIDDEN)
    model = digits.first_model
    sent = float(sum(layer.nbytes for layer in model))
    for _ in range(ROUNDS):
        updates = digits.updates(model)
        if bits is None:
            mean = [np.mean(layers, axis=0) for layers in zip(*updates, strict=True)]
        else:
            done = secagg.simulate(codecs.ClippedMean(model, MAX_NORM, bits=bits), updates)
            mean, sent = done.value, done.cost.clients[0].total.sent
        model = [layer + change for layer, change in zip(model, mean, strict=True)]
    return digits.accuracy(model), sent

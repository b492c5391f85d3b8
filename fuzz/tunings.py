"""`ModelMean` under any tuning that a server may send: a refusal, an abort or the right mean.

An input is a byte each for the weights' scale and the changes' scale, and then the tuning.
"""

import warnings
from contextlib import suppress

import numpy as np

import secagg
from secagg.codecs import ModelMean, Setting, Weighted
from secagg.codecs.base import blockwise

CLIENTS = 3
MODEL = {
    "large": np.array([3e5, -1e4], np.float32),
    "mask": np.array([1, -np.inf], np.float32),
    "small": np.array([1e-6, 0], np.float64),
}
CODEC = ModelMean(MODEL)
# Four float32 epsilons for the lanes, and one for the result's dtype.
TOLERANCE = 5 * 2.0**-23


def mean_of(encoding, inputs):
    sums = [segment.zeros() for segment in encoding.segments]
    for value in inputs:
        blocks = blockwise(encoding.encode(value).pieces, encoding.segments)
        for segment, total, lanes in zip(encoding.segments, sums, blocks, strict=True):
            segment.add(total, lanes)
            segment.reduce(total)
    return encoding.decode(sums, CLIENTS).value


def check(data):
    if len(data) < 2:
        return
    weights = [2.0 ** (data[0] % 120 - 62) * (i + 1) for i in range(CLIENTS)]
    factors = [1 + 2.0 ** (data[1] % 40 - 24) * (i + 1) for i in range(CLIENTS)]
    models = [{name: tensor * factor for name, tensor in MODEL.items()} for factor in factors]
    with suppress(secagg.Refusal, secagg.RangeTooSmall), warnings.catch_warnings(action="error"):
        encoding = CODEC.tuned(data[2:]).encoding(Setting(CLIENTS, CLIENTS, b""))
        for name, got in mean_of(encoding, map(Weighted, models, weights)).items():
            right = np.average([model[name] for model in models], axis=0, weights=weights)
            peak = np.abs(right[np.isfinite(right)]).max()
            assert np.allclose(got, right, rtol=0, atol=TOLERANCE * peak), "the mean is wrong"


def seeds():
    for exponent in (-64, 3, 24, 80):
        for widths in (b"\0\0\0", b"\1\1\2", b"\2\1\3", b"\3\3\3", b"\4\4\2"):
            yield bytes([62, 20]) + exponent.to_bytes(signed=True) + widths
    yield bytes([62, 20])

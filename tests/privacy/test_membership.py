"""A membership attack finds no more than the claimed epsilon, and more once the noise is cut.

The attacker knows the victim's input and all others. Its error rates give a lower bound on epsilon
that is wrong with chance 1e-9, so the tests need no seed.
"""

import math

import numpy as np
import pytest
from scipy import stats

from secagg import Privacy, codecs
from secagg.codecs.noise import secret_generator

TARGET, TRIALS, DOUBT = Privacy(2, 1e-6), 1000, 1e-9
UPDATE = np.full(8, 100.0)
CASES = {
    "sum": (codecs.ClippedSum(UPDATE, 1, privacy=TARGET), UPDATE, lambda r: r.sum() / 8**0.5),
    "union": (
        codecs.NoisyUnion(4, TARGET, false_items=2),
        {3},
        lambda r: r.counts.get(3, 0),
    ),
    "histogram": (codecs.Histogram(4, 1, privacy=TARGET), {3: 9}, lambda r: r.get(3, 0)),
}


def released(encoding, setting, value):
    """The result when every noise but one honest party's is known, and has been taken away."""
    encoded = encoding.blank() if value is None else encoding.encode(value)
    lanes = np.concatenate(list(encoded.pieces)).astype(np.int64)
    if setting.committee:
        ((size, noise),) = encoding.noise
        lanes += noise.sample(secret_generator(), noise.std, size)
    (segment,) = encoding.segments
    return encoding.decode([lanes.astype(segment.dtype) & (2**segment.bits - 1)], 1)


def epsilon_found(case, committee):
    codec, victim, score = CASES[case]
    setting = codecs.Setting(2, 1, b"salt", committee)
    encoding = codec.encoding(setting)
    hits, false_alarms = (
        sum(score(released(encoding, setting, value)) > 0.5 for _ in range(TRIALS))
        for value in (victim, None)
    )
    least_hits = stats.beta.ppf(DOUBT, hits, TRIALS - hits + 1)
    most_alarms = stats.beta.isf(DOUBT, false_alarms + 1, TRIALS - false_alarms)
    return math.log((least_hits - TARGET.delta) / most_alarms)


@pytest.mark.parametrize("committee", [0, 2])
@pytest.mark.parametrize("case", CASES)
def test_the_attack_passes_epsilon_only_when_the_noise_is_cut(case, committee, monkeypatch):
    assert epsilon_found(case, committee) < TARGET.epsilon
    sample = codecs.Skellam.sample
    monkeypatch.setattr(
        codecs.Skellam,
        "sample",
        lambda noise, source, deviation, size: sample(noise, source, deviation / 20, size),
    )
    assert epsilon_found(case, committee) > TARGET.epsilon

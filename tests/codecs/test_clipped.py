"""The norm-clipped codec: unbiased, compact, within its norm bound, and never wrapping."""

import math
import sys

import numpy as np
import pandas as pd
import pytest

import secagg
from secagg import Privacy, codecs
from secagg.codecs import rounding
from secagg.codecs.rotation import padded_length, rotate, rotate_back
from secagg.crypto import entropy

TARGET = Privacy(2, 1e-6)


def unit(size):
    values = np.random.default_rng(0).standard_normal(size)
    return values / np.linalg.norm(values)


def lanes_of(encoded):
    return np.concatenate(list(encoded.pieces))


def decoded(encoding, lanes, contributors):
    (segment,) = encoding.segments
    return encoding.decode([(lanes % 2**segment.bits).astype(segment.dtype)], contributors)


@pytest.mark.parametrize("shape", ["one value", "one stretch", "constant", "comb"])
def test_the_rotation_is_orthogonal_and_spreads_any_input(shape):
    values = np.zeros(padded_length(50_001))
    ones = {"one value": 7, "one stretch": np.s_[:64], "constant": np.s_[:], "comb": np.s_[::224]}
    values[ones[shape]] = 1
    values /= np.linalg.norm(values)
    lanes = rotate(values.copy(), b"salt")
    assert np.linalg.norm(lanes) == pytest.approx(1, abs=1e-12)
    assert np.abs(lanes).max() * math.sqrt(len(lanes)) < 5.5
    assert np.abs(rotate_back(lanes, b"salt") - values).max() < 1e-12


def test_padding_is_a_few_percent_at_most():
    for size in np.geomspace(100, 2**31, 300).astype(int).tolist():
        assert size <= padded_length(size) <= 1.04 * size


@pytest.mark.parametrize("size", [1, 2, 3, 100, 5_000])
@pytest.mark.parametrize("clients", [2, 200, 10**7])
@pytest.mark.parametrize("bits", [8, 12, 32])
def test_aligned_inputs_do_not_wrap(size, clients, bits):
    value = unit(size)
    encoding = codecs.ClippedMean(value, 1, bits=bits).encoding(codecs.Setting(clients, 1, b"s"))
    # The exact sum of so many roundings of one input.
    exact = rotate(np.pad(value, (0, padded_length(size) - size)) / encoding.step, b"s")
    below = np.floor(exact)
    total = clients * below.astype(int) + np.random.default_rng(0).binomial(clients, exact - below)
    assert np.linalg.norm(decoded(encoding, total, clients) - value) < 0.5 / math.sqrt(clients)


def test_a_round_takes_more_bits_only_when_it_must():
    codec = codecs.ClippedSum(np.zeros(100_000), 1, bits=12)
    widths = [codec.encoding(codecs.Setting(n, 1, b"")).segments[0].bits for n in (2, 200, 10**6)]
    assert widths == [12, 12, 25]


def test_a_large_update_of_tiny_values_is_unbiased():
    value = unit(10**6).astype(np.float32) / 2
    encoding = codecs.ClippedSum(value, 1, bits=12).encoding(codecs.Setting(200, 1, b""))
    result = decoded(encoding, lanes_of(encoding.encode(value)), 1)
    assert result @ value / (value @ value) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("scale", [1, 1e3, 1e300])
def test_no_input_is_longer_than_the_sensitivity(scale):
    codec = codecs.ClippedSum(np.zeros(999), 1, privacy=TARGET)
    encoding = codec.encoding(codecs.Setting(10**6, 1, b"", committee=2))
    lanes = lanes_of(encoding.encode(unit(999) * scale))
    bound = rounding.rounded_sensitivity(1 / encoding.step, len(lanes))
    assert 0.9 * bound.l2_squared < lanes @ lanes <= bound.l2_squared
    assert np.abs(lanes).sum() <= bound.l1


def test_a_rounding_that_is_too_long_is_drawn_again(monkeypatch):
    draws = iter([b"\xff" * 2000, bytes(2000)])
    monkeypatch.setattr(entropy, "random_bytes", lambda count: next(draws))
    (piece,) = rounding.round_within(np.full(1000, 0.1), math.sqrt(10))
    assert not piece.any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spoiled", [np.nan, np.inf, -np.inf])
def test_an_input_that_is_not_finite_is_an_error_or_under_noise_zero(spoiled):
    value = np.array([1, spoiled, 1])
    with pytest.raises(secagg.InputError, match="NaN or infinity"):
        codecs.ClippedSum(np.zeros(3), 1).check(value)
    codec = codecs.ClippedSum(np.zeros(3), 1, privacy=TARGET)
    codec.check(value)
    encoded = codec.encoding(codecs.Setting(3, 1, b"", 2)).encode(value)
    assert (encoded.clipped, lanes_of(encoded).any()) == (1, False)


def test_a_blank_carries_the_noise_unless_a_committee_adds_it():
    codec = codecs.ClippedSum(np.zeros(40_000), 1, privacy=TARGET)
    encoding = codec.encoding(codecs.Setting(10, 4, b""))
    noise = decoded(encoding, lanes_of(encoding.blank()), 1)
    assert noise.std() == pytest.approx(encoding.noise_std / 2, rel=0.03)
    assert not lanes_of(codec.encoding(codecs.Setting(10, 1, b"", 2)).blank()).any()


@pytest.mark.parametrize(("size", "rounds"), [(40_000, 1), (40_000, 5_000)])
def test_each_member_of_a_committee_adds_the_whole_noise(size, rounds):
    codec = codecs.ClippedSum(np.zeros(size), 1, privacy=Privacy(2, 1e-6, rounds))
    noise = secagg.simulate(codec, [np.zeros(size)] * 3, committee=2).value
    assert 2.3 < noise.std() / math.sqrt(2 * rounds) < 2.56


def test_containers_and_dtypes_come_back_and_one_norm_covers_them(monkeypatch):
    monkeypatch.setitem(sys.modules, "randomgen", None)
    series = pd.Series({"y": 0.0, "x": 4.0})
    value = {"w": [np.array([[3, 0]], np.float16), np.zeros(0)], "s": series, "b": 0.0}
    inputs = [value, value | {"s": series[::-1]}, value]
    mean = secagg.simulate(codecs.ClippedMean(value, 1), inputs).value
    assert mean["w"][0].dtype == np.float16
    assert mean["w"][0] == pytest.approx(np.array([[0.6, 0]]), abs=2e-3)
    assert mean["s"].to_dict() == pytest.approx({"x": 0.8, "y": 0}, abs=2e-3)
    assert type(mean["b"]) is float


def test_integers_and_other_shapes_are_refused():
    with pytest.raises(secagg.UsageError, match="'steps' holds integers"):
        codecs.ClippedSum({"steps": np.array(5)}, 1)
    with pytest.raises(secagg.InputError, match="shape"):
        codecs.ClippedSum(np.zeros(2), 1).check(np.zeros(3))


def test_a_blank_keeps_its_noise_in_integers_in_lanes_of_over_32_bits():
    """A negative float has no defined cast to an unsigned lane, so noise could be lost."""
    codec = codecs.ClippedSum(np.zeros(64), max_norm=1, privacy=Privacy(2, 1e-6))
    encoding = codec.encoding(codecs.Setting(10**7, honest=10, salt=b""))
    (lanes,) = encoding.blank().pieces
    assert encoding.segments[0].bits > 32
    assert lanes.dtype == np.int64 and lanes.min() < 0 < lanes.max()

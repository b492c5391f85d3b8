"""What the unmasked sum of the metrics shows to a server that knows every node's names."""

import numpy as np
import pytest

from secagg import codecs
from secagg.codecs.base import blockwise
from secagg.drivers.flower import metrics

WEIGHTS = (700, 3, 41)
USUAL = {"loss": 0.5}
ODD = {
    "another name": {"lost": 0.5},
    "one more name": {"loss": 0.5, "rare": 9.0},
    "a list": {"loss": [0.5, 9.0]},
    "too many values": {"loss": [0.5] * 257},
}


def added(records, precision=2**-20):
    encoding = metrics.MetricMean(100, precision, 1_000).encoding(codecs.Setting(3, 3, b"salt"))
    sums = [segment.zeros() for segment in encoding.segments]
    for record, weight in zip(records, WEIGHTS, strict=True):
        pieces = encoding.encode(codecs.Weighted(metrics.to_lanes(record, 100), weight)).pieces
        for total, lanes in zip(sums, blockwise(pieces, encoding.segments), strict=True):
            total += lanes
    for total, segment in zip(sums, encoding.segments, strict=True):
        segment.reduce(total)
    return encoding, sums


def opened(encoding, sums, record):
    """The values, with the pad of these names taken out."""
    steps = sums[0] - encoding._pad(metrics.to_lanes(record, 100)[0], sums[2])
    encoding.segments[0].reduce(steps)
    return steps


def rank_modulo_two(matrix):
    basis = {}
    for row in matrix:
        bits = int.from_bytes(np.packbits(row & 1 == 1))
        while bits.bit_length() in basis:
            bits ^= basis[bits.bit_length()]
        if bits:
            basis[bits.bit_length()] = bits
    return len(basis)


@pytest.mark.parametrize("precision", [2**-3, 2**-20, 2**-45])
def test_common_names_open_the_mean_in_rings_of_any_width(precision):
    encoding, sums = added([{"a": -100, "b": [2, 0.25]}] * 3, precision)
    mean, weight = encoding.decode(sums, 3)
    assert (dict(mean), weight) == ({"a": -100, "b": [2, 0.25]}, 744)


def test_common_names_leave_the_unused_lanes_at_zero():
    assert np.count_nonzero(opened(*added([USUAL] * 3), USUAL)) == 1


@pytest.mark.parametrize("odd", ODD.values(), ids=ODD)
def test_an_odd_node_shows_only_in_the_total_weight(odd):
    (encoding, first), (_, second) = added([odd, USUAL, USUAL]), added([odd, USUAL, USUAL])
    mean, weight = encoding.decode(first, 3)
    assert (dict(mean), weight) == ({}, 744)
    for guess in (USUAL, odd):
        assert np.all(opened(encoding, first, guess) != opened(encoding, second, guess))
    assert np.all(first[3] != second[3])


@pytest.mark.parametrize("odd", ODD.values(), ids=ODD)
def test_the_pads_of_unlike_names_differ_by_a_uniform_vector(odd):
    encoding, sums = added([USUAL] * 3)
    own, other = (metrics.to_lanes(record, 100)[0] for record in (odd, USUAL))
    every_key = np.eye(len(sums[2]), dtype=np.uint64)
    difference = encoding._pad(own, every_key) - encoding._pad(other, every_key)
    assert rank_modulo_two(difference) == metrics.MAX_VALUES


@pytest.mark.parametrize("twos", [0, 1, 32])
def test_names_come_back_from_an_even_factor(twos):
    encoding, _ = added([USUAL] * 3)
    names = metrics.to_lanes({"é" * 1_000: 1}, 100)[0]
    assert encoding._common_names((12_345 << twos) * encoding._name_row(names)) == names

"""What the unmasked sum of the metrics shows to a server that knows every node's names."""

import math

import numpy as np
import pytest

from secagg import codecs
from secagg.codecs import wide
from secagg.codecs.base import blockwise
from secagg.parties.fedavg import metrics

WEIGHTS = (700, 3, 41)
USUAL = {"loss": 0.5}
ODD = {
    "another name": {"lost": 0.5},
    "one more name": {"loss": 0.5, "rare": 9.0},
    "a list": {"loss": [0.5, 9.0]},
    "too many values": {"loss": [0.5] * 257},
}
LANES = metrics.MetricLanes(codecs.Setting(3, 3, b"salt"))


def added(records, weights=WEIGHTS):
    sums = [segment.zeros() for segment in LANES.segments]
    for record, weight in zip(records, weights, strict=True):
        encoded = blockwise(LANES.encode(record, weight), LANES.segments)
        for segment, total, lanes in zip(LANES.segments, sums, encoded, strict=True):
            segment.add(total, lanes)
    return sums


def names_of(record):
    return metrics._flattened(record)[0]


def opened(sums, record):
    """The values, with the pad of these names taken out."""
    pads = LANES._pad(names_of(record), sums[1])
    return np.array(
        [(x - p) % 2**128 for x, p in zip(wide.to_integers(sums[0]), pads, strict=True)]
    )


def rank_modulo_two(matrix):
    basis = {}
    for row in matrix:
        bits = int.from_bytes(np.packbits(row & 1 == 1))
        while bits.bit_length() in basis:
            bits ^= basis[bits.bit_length()]
        if bits:
            basis[bits.bit_length()] = bits
    return len(basis)


def test_common_names_open_the_mean_at_any_scale():
    record = {"a": -100, "b": [2, 0.25], "total_flos": 3e15, "lr": 1e-8, "": 1, 'é"\n': 2}
    mean = LANES.decode(added([record] * 3), 744)
    assert mean.pop("b") == pytest.approx(record.pop("b"))
    assert mean == pytest.approx(record, rel=1e-9, abs=0)


def test_common_names_leave_the_unused_lanes_at_zero():
    assert np.count_nonzero(opened(added([USUAL] * 3), USUAL)) == 1


@pytest.mark.parametrize("bad", [math.nan, -math.inf, 1e300, 10**400])
def test_one_nodes_unusable_metric_is_nan_and_hides_the_others_sum(bad):
    records = [{"bad": bad, "good": 1}, *[{"bad": 1, "good": 1}] * 2]
    first, second = added(records), added(records)
    mean = LANES.decode(first, 744)
    assert math.isnan(mean["bad"]) and mean["good"] == pytest.approx(1)
    assert opened(first, records[0])[0] != opened(second, records[0])[0]


def test_a_node_with_no_weight_changes_nothing():
    sums = added([{"other": math.nan}, USUAL, USUAL], (0, 1, 1))
    assert LANES.decode(sums, 2) == pytest.approx(USUAL)


@pytest.mark.parametrize("odd", [*ODD.values(), None], ids=[*ODD, "failed"])
def test_an_odd_node_hides_every_value(odd):
    first, second = added([odd, USUAL, USUAL]), added([odd, USUAL, USUAL])
    assert LANES.decode(first, 744) == {}
    for guess in (USUAL, odd or {}):
        assert np.all(opened(first, guess) != opened(second, guess))
    assert np.all(first[2][:2] != second[2][:2])


@pytest.mark.parametrize("odd", ODD.values(), ids=ODD)
def test_the_pads_of_unlike_names_differ_by_a_uniform_vector(odd):
    difference = LANES._matrix(names_of(odd)) - LANES._matrix(names_of(USUAL))
    assert rank_modulo_two(difference) == metrics.MAX_VALUES


@pytest.mark.parametrize("twos", [0, 1, 32])
def test_names_come_back_from_an_even_factor(twos):
    names = names_of({"é" * 1_000: 1})
    assert LANES._common_names((12_345 << twos) * LANES._name_row(names)) == names

"""The weighted mean of FedAvg's metrics: its limits, its dither, and what a failure hides."""

import math

import numpy as np
import pytest

from secagg.codecs import Setting
from secagg.parties.fedavg import metrics as module
from secagg.parties.fedavg.metrics import MetricLanes
from tests.drivers.federation import summed

SETTING = Setting(3, 3, b"salt")


def mean(*replies, server=SETTING):
    """Each reply is a node's metrics and weight."""
    lanes = MetricLanes(SETTING)
    sums = summed(lanes.segments, [lanes.encode(*reply) for reply in replies])
    return MetricLanes(server).decode(sums, sum(weight for _, weight in replies))


@pytest.mark.parametrize(
    ("metrics", "fits"),
    [
        ({"a": [1] * 255, "b": 1}, True),
        ({"a": [1] * 256, "b": 1}, False),
        ({"é" * 1019 + "x": 1}, True),  # as {"name":null}, this takes 2,048 bytes
        ({"é" * 1020: 1}, False),
    ],
)
def test_metrics_may_fill_256_values_and_2_kb_but_no_more(metrics, fits):
    result = mean((metrics, 1))
    assert result.keys() == (metrics.keys() if fits else set())
    assert all(np.allclose(value, 1) for value in result.values())


def test_a_name_that_is_not_unicode_does_not_cost_the_metrics():
    assert mean(({"loss\udcff": 2}, 1)) == {"loss?": pytest.approx(2)}


@pytest.mark.parametrize("weight", [1, 2**20])
def test_a_metric_whose_sum_could_wrap_is_nan_and_spares_the_others(weight):
    # A lane holds 2^127 steps of 2^-52, so three values of 2^73 fit and three of 2^74 would wrap.
    reply = {"large": 2**73 // weight, "huge": 2**74 // weight}, weight
    result = mean(reply, reply, reply)
    assert result["large"] == pytest.approx(2**73 / weight) and math.isnan(result["huge"])


def test_an_infinite_float16_is_nan_in_the_mean():
    result = mean(({"a": np.float16("inf"), "b": np.float16(2)}, 1))
    assert math.isnan(result["a"]) and result["b"] == pytest.approx(2, rel=0.01)


def test_the_flag_of_a_lost_metric_is_a_random_word_so_that_its_sum_counts_nobody():
    flags = [list(MetricLanes(SETTING).encode({"a": 1, "b": math.nan}, 1))[-1] for _ in range(2)]
    assert [(x.dtype, list(np.flatnonzero(x))) for x in flags] == [(np.uint64, [1])] * 2
    assert flags[0][1] != flags[1][1]


@pytest.mark.parametrize("weight", [0.5, 1])
def test_a_failed_node_of_any_weight_hides_the_metrics_of_the_rest(weight):
    assert mean(({"loss": 1}, 2), (None, weight)) == {}


def test_one_node_with_other_names_hides_all_metrics():
    assert mean(({"loss": 1}, 2), ({"loss": 1}, 2), ({"lost": 1}, 2)) == {}


def test_metrics_open_only_under_their_rounds_salt():
    assert mean(({"loss": 1}, 1), server=Setting(3, 3, b"other")) == {}


def test_nodes_of_weight_zero_alone_give_no_metrics():
    assert mean(({"loss": 1}, 0)) == {}


@pytest.mark.parametrize("names", [b'{"a":257}', b'{"a":256,"b":null}', b'{"a":-1}', b"\xff"])
def test_names_that_no_honest_node_sends_give_no_metrics(monkeypatch, names):
    monkeypatch.setattr(module, "_flattened", lambda metrics: (names.ljust(2048), []))
    assert mean(({}, 1)) == {}


@pytest.mark.parametrize(
    ("number", "bits"),
    [
        (1 + 2.0**-10, 53),
        (1 + 2.0**-11, 24),
        (1 + 2.0**-23, 24),
        (1 + 2.0**-24, 53),
        (4097.0, 53),
        (np.float32(1.5), 24),
    ],
)
def test_a_float_with_12_to_24_bits_that_is_not_whole_is_dithered_as_a_float32(number, bits):
    errors = np.array(mean(({"a": [number] * 64}, 1))["a"]) / float(number) - 1
    if bits == 24:
        assert 0.5 < errors.std() * 2**24 < 2
    else:
        assert abs(errors).max() < 2**-48

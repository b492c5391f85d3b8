"""Inputs that give wrong results or lost rounds in other secure aggregation libraries."""

import numpy as np
import pytest

import secagg
from secagg import InputError, UsageError, secure_mean, secure_sum


def test_a_scalar_integer_keeps_its_value_and_dtype():
    mean = secure_mean([np.array(3, np.int64)] * 3).value
    assert (mean, mean.dtype, mean.shape) == (3, np.int64, ())


def test_a_client_with_nan_refuses_and_names_the_tensor():
    inputs = [{"head.bias": np.array([value])} for value in (1.0, np.nan, 1.0)]
    with pytest.raises(InputError, match=r"client 1: tensor 'head\.bias' holds NaN"):
        secure_sum(inputs, clip=True)


def test_values_past_the_bound_are_an_error_or_a_counted_clip():
    inputs = [np.array([20.0, -100.0, 1.0])] * 3
    with pytest.raises(InputError, match="outside its bound, -8 to 8"):
        secure_mean(inputs, bound=8)
    clipped = secure_mean(inputs, bound=8, clip=True)
    assert (clipped.value.tolist(), clipped.clipped) == ([8, -8, 1], 6)


def test_large_weights_give_the_right_mean():
    inputs = [np.array([value], np.float32) for value in (1.0, 2.0, 6.0)]
    mean = secure_mean(inputs, weights=[60_000] * 3, max_weight=60_000).value
    assert mean == pytest.approx([3], rel=10 * 2**-24)


def test_small_weights_keep_the_precision():
    value = np.random.default_rng(0).uniform(-8, 8, 1000)
    mean = secure_mean([value] * 3, weights=[1, 1, 1], max_weight=1000).value
    assert np.abs(mean - value).max() <= 8 / 2**20


@pytest.mark.parametrize("clients", [3, 4, 5, 8, 16, 17])
def test_every_client_at_the_bound_is_exact(clients):
    total = secure_sum([np.array([8.0, -8.0], np.float32)] * clients, bound=8).value
    assert total.tolist() == [8 * clients, -8 * clients]


@pytest.mark.parametrize("phase", ["keys", "shares"])
def test_an_early_dropout_leaves_the_sum_of_the_rest(phase):
    done = secure_sum([np.array([float(value)]) for value in range(4)], drop={2: phase})
    assert (done.value.tolist(), done.included) == ([4], [0, 1, 3])


@pytest.mark.parametrize("bound", [0, -1, float("nan"), float("inf"), "8", True, None])
def test_a_senseless_bound_is_refused_at_once(bound):
    with pytest.raises(UsageError, match="bound"):
        secure_sum([np.zeros(1)] * 3, bound=bound)


def test_an_integer_bound_works():
    assert secure_sum([np.array([0.25])] * 3, bound=1).value.tolist() == [0.75]


def test_example_counts_travel_masked(monkeypatch):
    sent = []
    receive = secagg.Server.receive
    monkeypatch.setattr(
        secagg.Server, "receive", lambda *call: (sent.append(call[2]), receive(*call))[1]
    )
    weight = 0x3A5C_7E91
    secure_mean([np.zeros(1)] * 3, weights=[weight] * 3, max_weight=2**30)
    transcript = b"".join(sent)
    assert len(transcript) > 1000
    assert weight.to_bytes(4, "little") not in transcript
    assert weight.to_bytes(4, "big") not in transcript


def test_text_does_not_turn_clipping_on():
    with pytest.raises(UsageError, match="clip must be True or False"):
        secure_sum([np.array([100.0])] * 3, clip="False")


@pytest.mark.filterwarnings("error")
def test_narrow_numpy_scalars_are_checked_at_their_value():
    half = np.float16
    mean = secure_mean([1.0, 2.0, 4.5], half(8), weights=map(half, [1, 1, 2]), max_weight=100_000)
    assert mean.value == 3
    for senseless in (half(0), half("inf")):
        with pytest.raises(UsageError, match="bound must be"):
            secure_sum([1.0] * 3, bound=senseless)
        with pytest.raises(UsageError, match="max_weight must be"):
            secure_mean([1.0] * 3, weights=[1] * 3, max_weight=senseless)


def test_the_mean_of_python_integers_keeps_its_fraction():
    inputs = [{"epochs": n, "won": n > 1, "votes": [n, 5_000]} for n in (1, 1, 1, 2)]
    assert secure_mean(inputs).value == {"epochs": 1.25, "won": 0.25, "votes": [1.25, 5_000]}
    assert secure_mean([0, 0, 1], weights=[1, 2, 1], max_weight=2).value == 0.25
    assert repr(secure_sum([1, 2, 2]).value) == "5"


def test_a_float_after_a_python_integer_is_refused_with_the_remedy():
    with pytest.raises(InputError, match=r"client 1: .* write 1\.0 for 1"):
        secure_sum([1, 2.5, 3])


def test_too_large_an_integer_is_not_met_with_advice_to_raise_the_bound():
    with pytest.raises(InputError, match="larger units, or use floats"):
        secure_sum([np.array([2**40])] * 3, bound=2**41)


def test_a_norm_limit_that_leaves_only_zeros_is_refused():
    with pytest.raises(UsageError, match="always round to zero"):
        secagg.codecs.Sum(np.zeros(4), max_norm=1e-12)


def test_a_weighted_input_can_give_the_shapes():
    inputs = [secagg.codecs.Weighted(x, weight) for x, weight in [(1.0, 1), (2.0, 1), (4.5, 2)]]
    codec = secagg.codecs.WeightedMean(inputs[0], max_weight=2)
    assert tuple(secagg.simulate(codec, inputs).value) == (3, 4)

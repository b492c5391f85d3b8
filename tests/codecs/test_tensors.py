import subprocess
import sys
import tracemalloc
from collections import OrderedDict, namedtuple
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import secagg
from secagg import InputError, UsageError, codecs, secure_mean, secure_sum

CURIOUS = secagg.Threat.curious()
INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def ideal(codec, inputs):
    return secagg.ideal_sum(secagg.Round(len(inputs), codec, threat=CURIOUS), inputs)


def ring_widths(codec, clients):
    return [segment.bits for segment in codec.encoding(codecs.Setting(clients, 1, b"")).segments]


@given(
    data=st.data(),
    dtype=st.sampled_from(["float16", "float32", "float64"]),
    bound=st.sampled_from([0.1, 1, 8.0, 1000.5]),
    fineness=st.sampled_from([3, 2**10, 2**20, 1e9]),
    weights=st.lists(st.integers(1, 60_000), min_size=3, max_size=6),
)
def test_a_weighted_mean_is_within_precision(data, dtype, bound, fineness, weights):
    shares = st.lists(st.floats(-1, 1), min_size=4, max_size=4)
    inputs = [(np.array(data.draw(shares)) * bound * 0.999).astype(dtype) for _ in weights]
    precision = bound / fineness
    codec = codecs.WeightedMean(inputs[0], bound, max_weight=60_000, precision=precision)
    mean, total = ideal(codec, list(map(codecs.Weighted, inputs, weights)))
    exact = np.average(np.array(inputs, np.float64), axis=0, weights=weights)
    assert total == sum(weights)
    assert mean.dtype == dtype
    info = np.finfo(dtype)
    dither = 2.25 * float(info.eps) * np.abs(np.float64(inputs)).max(axis=0, initial=info.tiny)
    assert np.all(
        np.abs(mean - exact) <= precision + dither + np.spacing(np.abs(mean)).astype(float)
    )


@given(data=st.data(), dtype=st.sampled_from(INTEGER_DTYPES), clients=st.integers(3, 9))
def test_integer_sums_are_exact_and_means_round_to_nearest(data, dtype, clients):
    info = np.iinfo(dtype)
    numbers = st.integers(max(info.min, -(2**32)), min(info.max, 2**32))
    values = data.draw(st.lists(numbers, min_size=clients, max_size=clients))
    inputs = [np.array([value], dtype) for value in values]
    total, mean = ideal(codecs.Sum(inputs[0]), inputs), ideal(codecs.Mean(inputs[0]), inputs)
    assert (total.tolist(), total.dtype) == ([sum(values)], np.int64)
    assert (mean.tolist(), mean.dtype) == ([round(Fraction(sum(values), clients))], dtype)


@pytest.mark.parametrize("dtype", [*INTEGER_DTYPES, "bool"])
def test_every_client_at_an_integer_limit_does_not_wrap(dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    ends = [max(low, -(2**32)), min(high, 2**32)]
    assert secure_sum([np.array(ends, dtype)] * 4).value.tolist() == [4 * end for end in ends]


@pytest.mark.parametrize(
    ("dtype", "widened"),
    [
        (torch.float8_e4m3fn, torch.float32),
        (torch.bfloat16, torch.float32),
        (torch.float16, torch.float32),
        (torch.float32, torch.float32),
        (torch.float64, torch.float64),
        (torch.int8, torch.int64),
        (torch.uint16, torch.int64),
        (torch.bool, torch.int64),
    ],
)
def test_torch_dtypes_come_back_and_sums_widen(dtype, widened):
    inputs = [torch.tensor([[1, 0]]).to(dtype)] * 3
    total, mean = secure_sum(inputs).value, secure_mean(inputs).value
    assert (total.dtype, total.tolist()) == (widened, [[3, 0]])
    assert (mean.dtype, mean.float().tolist()) == (dtype, [[1, 0]])


def test_a_batchnorm_state_dict_averages_and_loads():
    models = [torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3)) for _ in range(3)]
    for model in models:
        model[1].num_batches_tracked.fill_(5_000)
    mean = secure_mean([model.state_dict() for model in models], bound=8).value
    assert isinstance(mean, OrderedDict)
    assert list(mean) == list(models[0].state_dict())
    expected = sum(model[0].weight for model in models) / 3
    models[0].load_state_dict(mean)
    assert models[0][1].num_batches_tracked == 5_000
    assert torch.allclose(models[0][0].weight, expected, rtol=0, atol=8 / 2**20)


def test_parameters_that_need_gradients_are_read():
    inputs = [list(torch.nn.Linear(2, 1).parameters()) for _ in range(3)]
    assert torch.allclose(secure_sum(inputs).value[1], sum(x[1] for x in inputs), atol=1e-4)


def test_structure_comes_back_as_given():
    Pair = namedtuple("Pair", "left right")
    value = {
        "nested": [np.ones((2, 1)), {7: np.float32(0.5)}],
        "pair": Pair(np.zeros((0, 3)), np.array(2)),
        "plain": ([1.0, 2], 3),
    }
    total = secure_sum([value] * 3).value
    assert total["nested"][0].tolist() == [[3], [3]]
    assert repr(total["nested"][1]) == repr({7: np.float32(1.5)})
    assert total["pair"].left.shape == (0, 3)
    assert total["pair"].right.shape == ()
    assert total["plain"] == ([3.0, 6.0], 9)


def test_key_order_and_memory_layout_do_not_matter():
    a, b = np.arange(6.0).reshape(2, 3), np.full((2, 3), 0.5)
    others = [{"b": b, "a": np.asfortranarray(a)}, {"b": b.astype(">f8"), "a": a}]
    assert secure_sum([{"a": a, "b": b}, *others]).value["a"].tolist() == (3 * a).tolist()
    assert codecs.Sum(others[0]).description == codecs.Sum({"a": a, "b": b}).description


def test_inputs_are_left_as_they_were():
    value = np.array([20.0, -0.3], np.float32)
    secure_mean([value] * 3, clip=True, weights=[1, 2, 3], max_weight=3)
    assert value.tolist() == np.array([20.0, -0.3], np.float32).tolist()


def test_bounds_can_differ_by_tensor():
    value = {"small": np.array([1e-4]), "large": np.array([900.0]), "count": np.array([9])}
    bounds = {"small": 1e-3, "large": 1000, "count": 10}
    total = secure_sum([value] * 3, bounds).value
    assert abs(total["small"][0] - 3e-4) < 3e-3 / 2**20
    assert (total["large"][0], total["count"][0]) == (2700, 27)
    with pytest.raises(InputError, match="'count' has values outside its bound, -8 to 8"):
        secure_sum([value] * 3, {**bounds, "count": 8})
    with pytest.raises(UsageError, match="no entry for tensor 'large'"):
        secure_sum([value] * 3, {"small": 1})
    with pytest.raises(UsageError, match="'smal', which is not a tensor"):
        secure_sum([value] * 3, {**bounds, "smal": 1})


def test_a_float32_value_at_an_inexact_bound_passes():
    assert secure_sum([np.float32(0.1)] * 3, bound=0.1).value == pytest.approx(0.3, abs=1e-6)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"w": np.zeros(3)}, r"'w' has shape \(3,\), not \(2,\)"),
        ({"w": np.zeros(2, np.float32)}, "'w' has dtype float32, not float64"),
        ({"v": np.zeros(2)}, "'w' is missing"),
        ({"w": np.zeros(2), "v": np.zeros(2)}, "'v' is unexpected"),
        ({"w": np.array([np.inf, 0])}, "NaN or infinity"),
        ({"w": np.zeros(2, "timedelta64[s]")}, "real numbers"),
        ({"w": "12"}, "real numbers"),
        ({"w": None}, "'w' is missing"),
        ({"w": np.ma.array([1.0, 2.0], mask=[0, 1])}, "masked array"),
        ({"w": torch.zeros(2, dtype=torch.float64).to_sparse()}, "dense"),
        ({("w",): np.zeros(2)}, "keys of a mapping"),
    ],
)
def test_an_unlike_input_is_refused_with_its_cause(other, cause):
    with pytest.raises(InputError, match=f"client 2: .*{cause}"):
        secure_sum([{"w": np.zeros(2)}, {"w": np.zeros(2)}, other])


def test_an_integer_past_two_to_the_32_is_refused():
    with pytest.raises(InputError, match="outside its bound"):
        secure_sum([np.array([2**32 + 1])] * 3)


def test_endless_nesting_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(InputError, match="nested more than 32"):
        secure_sum([loop] * 3)


def test_an_error_does_not_quote_the_input():
    with pytest.raises(InputError) as value_error:
        secure_sum([np.array([123.456])] * 3)
    with pytest.raises(InputError) as weight_error:
        secure_mean([np.zeros(1)] * 3, weights=[1, 1, 123], max_weight=5)
    assert "123" not in str(value_error.value) + str(weight_error.value)


def test_the_ring_is_the_narrowest_that_cannot_wrap():
    assert ring_widths(codecs.Sum(np.zeros(1, np.float32)), 50) == [46]
    assert ring_widths(codecs.Sum(np.zeros(1, np.uint16)), 1024) == [26]
    assert ring_widths(codecs.Sum(np.zeros(1), 1, precision=0.5), 3) == [3]
    assert ring_widths(codecs.Sum(np.zeros(1), 1, precision=0.5), 4) == [4]


def test_a_ring_that_could_wrap_is_refused_with_the_numbers():
    with pytest.raises(
        UsageError, match=r"3 clients, with weights up to 1,000,000.*bits of the 64"
    ):
        secure_mean([np.zeros(1)] * 3, weights=[1] * 3, max_weight=10**6, precision=1e-13)


@pytest.mark.parametrize("weight", [-1, 0.5, 11, float("nan"), "3", None])
def test_a_weight_outside_the_limit_is_refused(weight):
    with pytest.raises(InputError, match="client 1: the weight must be a whole number"):
        secure_mean([np.zeros(1)] * 3, weights=[1, weight, 1], max_weight=10)


def test_a_mean_of_no_weight_aborts():
    with pytest.raises(secagg.RoundAborted, match="weight 0"):
        secure_mean([np.ones(1)] * 3, weights=[0, 0, 0], max_weight=10)


@given(st.lists(st.floats(-1e200, 1e200), min_size=2, max_size=30))
def test_the_encoded_norm_never_passes_max_norm(numbers):
    value = {"a": np.array(numbers[:1]), "b": np.array(numbers[1:])}
    codec = codecs.Sum(value, bound=2, max_norm=1.5, precision=1e-3)
    encoded = codec.encoding(codecs.Setting(3, 3, b"")).encode(value)
    square = sum(int(lane) ** 2 for piece in encoded.pieces for lane in piece)
    assert square * Fraction(codec.fields[0].step) ** 2 <= Fraction(9, 4)


def test_max_norm_is_joint_or_by_tensor():
    value = {"a": np.array([3.0]), "b": np.array([4.0])}
    joint = ideal(codecs.Mean(value, max_norm=1), [value] * 3)
    apart = ideal(codecs.Mean(value, max_norm={"a": 1, "b": 5}), [value] * 3)
    assert [joint["a"][0], joint["b"][0]] == pytest.approx([0.6, 0.8], abs=1e-5)
    assert [apart["a"][0], apart["b"][0]] == pytest.approx([1, 4], abs=1e-5)


def test_encoding_holds_one_piece_at_a_time():
    value = np.zeros(2**22, np.float32)
    encoding = codecs.Sum(value).encoding(codecs.Setting(3, 3, b""))
    tracemalloc.start()
    lanes = sum(len(piece) for piece in encoding.encode(value).pieces)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lanes == len(value)
    assert peak < value.nbytes / 8


def test_the_core_imports_no_heavy_library():
    heavy = "{'torch', 'pandas', 'jax', 'flwr', 'httpx', 'hypothesis', 'randomgen', 'typer'}"
    script = f"import sys, secagg; secagg.secure_sum([1.0] * 3); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"

"""The mean with nothing to tune, against the exact weighted mean."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import secagg
from secagg.codecs import ModelMean, Setting, Weighted, wide
from secagg.codecs.base import blockwise
from secagg.codecs.widths import Ranges, Width
from tests.undithered import without_dither

SIZE = 5_000  # too large to be wide for its size alone
EPSILON = 2.0**-23


def added(codec, inputs):
    encoding = codec.encoding(Setting(len(inputs), len(inputs), b""))
    sums = [segment.zeros() for segment in encoding.segments]
    for value in inputs:
        encoded = blockwise(encoding.encode(value).pieces, encoding.segments)
        for segment, total, lanes in zip(encoding.segments, sums, encoded, strict=True):
            segment.add(total, lanes)
            segment.reduce(total)
    return encoding, sums


class Rounds:
    """What a series does with the codec, less the cryptography."""

    def __init__(self, can_repeat=True):
        self.memory, self.can_repeat, self.widths = {}, can_repeat, []

    def mean(self, model, inputs):
        self.widths = []
        while True:
            codec = ModelMean(model).tuned_by(self.memory, len(inputs), self.can_repeat)
            self.widths.append(list(codec.tuning[1:]))
            encoding, sums = added(codec, inputs)
            try:
                return encoding.decode(sums, len(inputs))
            except secagg.RangeTooSmall:
                if not self.can_repeat or len(self.widths) > 1:
                    raise


def assert_close(mean, inputs, floor=0):
    for name, tensor in mean.items():
        exact = np.average([x[name] for x, _ in inputs], 0, [float(w) for _, w in inputs])
        assert np.abs(tensor - exact).max() <= 4.5 * EPSILON * np.abs(exact).max() + floor, name


def noise(rng, scale):
    return (scale * rng.normal(size=SIZE)).astype(np.float32)


scales = st.sampled_from([0, 1e-6, 1e-3, 1, 40, 1e5])
weight_scales = st.sampled_from([1e-9, 1e-3, 0.2, 1, 6e4, 3e12])


@given(scales, st.lists(st.tuples(scales, st.booleans(), weight_scales), min_size=3, max_size=3))
def test_any_run_of_scales_and_weights_gives_the_mean_within_one_repeat(start, steps):
    rng, rounds = np.random.default_rng(0), Rounds()
    model = {"w": noise(rng, start), "b": np.zeros(2, np.float32)}
    for scale, keeps_old, weight in steps:
        inputs = [
            Weighted(
                {"w": keeps_old * model["w"] + noise(rng, scale), "b": model["b"] + k}, weight * k
            )
            for k in (1, 2, 0, 7)
        ]
        # A change is a difference of doubles, so a model that falls to zero keeps their rounding.
        floor = 1e-20 + 2**-50 * np.abs(model["w"]).max()
        model, total = rounds.mean(model, inputs)
        assert_close(model, inputs, floor)
        assert total == pytest.approx(10 * weight, rel=1e-9)


@pytest.mark.parametrize(("clients", "bits"), [(3, 32), (64, 32), (200, 34)])
def test_a_settled_tensor_takes_32_bits_and_a_frozen_one_none(clients, bits):
    rng, rounds = np.random.default_rng(1), Rounds()
    model = {"frozen": noise(rng, 1), "trained": noise(rng, 1), "zero": noise(rng, 0)}
    for expected in ([2, 2, 3], [0, 1, 0]):
        # Alike, so that their rounding errors add up.
        inputs = [Weighted(model | {"trained": model["trained"] + noise(rng, 0.01)}, 3)] * clients
        model, _ = rounds.mean(model, inputs)
        assert_close(model, inputs)
        assert rounds.widths == [expected] and Width.NARROW.bits(clients) == bits
    thawed = [
        Weighted(model | {"frozen": model["frozen"] * (1 + (k == 0))}, 3) for k in range(clients)
    ]
    assert_close(rounds.mean(model, thawed).value, thawed)
    assert rounds.widths == [[0, 1, 0], [3, 3, 3]]


def test_a_round_that_cannot_be_repeated_starts_wide_and_never_returns_a_short_result():
    rng, rounds = np.random.default_rng(2), Rounds(can_repeat=False)
    model = {"w": noise(rng, 1)}
    grown = [Weighted({"w": model["w"] * 1e6}, 1)] * 3
    assert rounds.mean(model, [Weighted(model, 1)] * 3) and rounds.widths == [[Width.WIDE]]
    with pytest.raises(secagg.RangeTooSmall):
        rounds.mean(model, grown)
    assert_close(rounds.mean(model, grown).value, grown)


@without_dither()
def test_a_tensor_past_its_range_hides_that_tensors_sum_and_how_many_passed():
    model = {"w": np.ones(SIZE, np.float32)}
    codec = ModelMean(model).tuned(bytes(Ranges(4, [Width.NARROW])))
    inputs = [Weighted({"w": model["w"] * k}, 1) for k in (1, 2, 50)]
    (_, first), (_, second) = added(codec, inputs), added(codec, inputs)
    assert np.mean(first[2] == second[2]) < 0.01 and first[1][2] != second[1][2]
    assert np.array_equal(added(codec, inputs[:2])[1][2], added(codec, inputs[:2])[1][2])


@pytest.mark.parametrize("width", [Width.NARROW, Width.ROOMY, Width.WIDE])
@without_dither()
def test_too_low_a_stated_weight_shows_only_the_sum(width):
    model = {"w": np.ones(3)}
    codec = ModelMean(model).tuned(bytes(Ranges(-40, [width])))
    splits = [
        [Weighted({"w": np.full(3, 1.5)}, w) for w in ws] for ws in ((1, 1, 98), (30, 30, 40))
    ]
    (encoding, first), (_, second) = (added(codec, inputs) for inputs in splits)
    assert all(np.array_equal(a, b) for a, b in zip(first[2:], second[2:], strict=True))
    with pytest.raises(secagg.RangeTooSmall):
        encoding.decode(first, 3)


def test_masks_ids_and_gaps_come_back_as_plain_averaging_gives_them():
    model = {
        "causal": np.triu(np.full((3, 3), -np.inf, np.float32), 1),
        "floor": np.array([np.finfo(np.float64).min, 0]),
        "ids": np.array([2**62 + 1, -5]),
        "least seen": np.float32([np.inf]),
        "half": np.float16([65504]),
        "flag": np.array([True, False]),
    }
    inputs = [Weighted(model | {"least seen": np.float32([k])}, 1) for k in (1, 2, 6)]
    mean = secagg.simulate(ModelMean(model), inputs).value.value
    assert mean["least seen"] == pytest.approx([3])
    for name, tensor in (model | {"least seen": np.float32(mean["least seen"])}).items():
        assert np.array_equal(mean[name], tensor) and mean[name].dtype == tensor.dtype


def test_a_tensor_that_all_leave_out_is_left_out_and_otherwise_counts_as_unchanged():
    model = {"w": np.zeros(1), "bn": [np.ones(1)], "head": np.ones(1)}
    inputs = [{"w": np.ones(1), "head": np.full(1, 4.0)}, {"w": np.ones(1)}, {"w": np.ones(1)}]
    mean, _ = Rounds().mean(model, [Weighted(x, 1) for x in inputs])
    assert mean == {"w": pytest.approx([1]), "bn": [None], "head": pytest.approx([2])}
    assert "head" not in Rounds().mean(model, [Weighted(inputs[1], 1)] * 3).value


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_diverged_model_is_an_input_error(bad):
    model = {"v": np.zeros(1), "w": np.ones(2)}
    inputs = [{"v": np.ones(1), "w": np.array([1, x])} for x in (bad, 4, 4)]
    with pytest.raises(secagg.InputError, match="client 0: tensor 'w' has diverged"):
        secagg.simulate(ModelMean(model), [Weighted(x, 2) for x in inputs])


@without_dither()
def test_torch_and_pandas_come_back_as_they_were_given():
    model = {"t": torch.ones(2, dtype=torch.bfloat16), "s": pd.Series({"a": 1.0, "b": 2.0})}
    trained = {"t": model["t"] * 3, "s": pd.Series({"b": 20.0, "a": 10.0})}
    mean, total = Rounds().mean(model, [Weighted(trained, torch.tensor(2))] * 3)
    assert torch.equal(mean["t"], trained["t"]) and total == 6
    assert mean["s"].to_dict() == {"a": 10, "b": 20}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"w": np.zeros(2)}, "takes Weighted"),
        (Weighted({"w": np.zeros(3)}, 1), "has shape"),
        (Weighted({"v": np.zeros(2)}, 1), "'v' is not in the model"),
        *((Weighted({}, weight), "the weight") for weight in (-1, np.nan, 1e30, "3", [1], True)),
    ],
)
def test_a_bad_input_names_its_cause(value, cause):
    with pytest.raises(secagg.InputError, match=cause):
        ModelMean({"w": np.zeros(2)}).check(value)


@pytest.mark.parametrize(
    ("value", "cause"), [(Weighted({"w": 1.0}, 0), "weight 0"), (Weighted({}, 1), "sent a tensor")]
)
def test_nothing_to_average_is_an_abort(value, cause):
    with pytest.raises(secagg.RoundAborted, match=cause):
        Rounds().mean({"w": 0.0}, [value] * 3)


def test_clients_with_other_models_do_not_agree():
    models = [np.zeros(2), np.array([0, 1e-300]), np.zeros(2, int), np.zeros((1, 2)), [np.zeros(2)]]
    assert len({ModelMean(model).description for model in models}) == len(models)


@pytest.mark.parametrize("tuning", [b"\0", b"\0\1\1", b"\0\5", b"\x7f\1"])
def test_an_impossible_tuning_is_refused(tuning):
    with pytest.raises(secagg.Refusal):
        ModelMean(np.zeros(2)).tuned(tuning)


@given(st.lists(st.floats(-(2.0**126), 2.0**126).map(np.rint), min_size=1))
def test_wide_lanes_hold_whole_floats_exactly(numbers):
    lanes = wide.from_floats(np.array(numbers))
    assert wide.to_integers(lanes) == [Fraction(x) % 2**128 for x in numbers]
    assert wide.to_floats(lanes).tolist() == numbers

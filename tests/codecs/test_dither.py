"""An honest server tries to factor the clients' weights out of an exact sum."""

import math

import numpy as np
import pytest
import torch

from secagg.codecs import ModelMean, Setting, Weighted, WeightedMean, wide
from secagg.codecs.dither import REACH, Dither, roundoff_in, roundoff_of
from secagg.codecs.widths import Ranges, Width
from secagg.parties.fedavg.metrics import MetricLanes
from tests.codecs.test_model_mean import added
from tests.undithered import without_dither

CLIENTS, ROWS, COLUMNS = 10, 1000, 16
WEIGHTS = [307, 401, 523, 619, 733, 811, 929, 1013, 1129, 1231]
OWNERS = np.arange(ROWS) % CLIENTS
DIGITS = {"float32": 24, "float16": 11, "bfloat16": 8}


def tensor(values, dtype):
    return torch.from_numpy(values).to(getattr(torch, dtype))


def table_sum(codec, dtype, sent_as=None):
    """Each row has one owner. Return the table that all received, and the server's sum."""
    rng = np.random.default_rng(0)
    table = tensor(rng.normal(size=(ROWS, COLUMNS)), dtype).double().numpy()
    table *= codec != "weighted mean"
    moved = table + 0.3 * rng.normal(size=table.shape)
    inputs = [
        Weighted(tensor(np.where(OWNERS[:, None] == client, moved, table), dtype), weight)
        for client, weight in enumerate(WEIGHTS)
    ]
    if sent_as:
        inputs = [Weighted(x.to(getattr(torch, sent_as)).numpy(), weight) for x, weight in inputs]
    if codec == "weighted mean":
        encoding, sums = added(WeightedMean(inputs[0], max_weight=2000), inputs)
        half, step = 2 ** (encoding.segments[0].bits - 1), encoding.steps[()]
        lanes = np.array([(lane + half) % (2 * half) - half for lane in sums[0].tolist()])
    else:
        # In single precision, as a server may well keep it, so that the client's dtype must count.
        mean = ModelMean(table.astype(np.float32)).tuned(bytes(Ranges(13, [codec])))
        encoding, sums = added(mean, inputs)
        own, step = sums[1 + codec], encoding._lanes.steps[0]
        lanes = wide.to_floats(own) if codec is Width.WIDE else own.view(f"i{own.itemsize}")
    return table, lanes.reshape(table.shape) * step


def linked_share(table, total, digits):
    """Give each row to the weight by which its lanes divide most nearly into floats."""
    scores = []
    for weight in WEIGHTS:
        fractions, _ = np.frexp(table + total / weight)
        scores.append(np.cos(2 * np.pi * (fractions * 2.0**digits % 1)).sum(axis=1))
    return np.mean(np.argmax(scores, axis=0) == OWNERS)


@pytest.mark.parametrize("dtype", DIGITS)
@pytest.mark.parametrize("codec", [Width.NARROW, Width.ROOMY, Width.WIDE, "weighted mean"], ids=str)
def test_rows_are_linked_to_their_owners_without_the_dither_and_at_chance_with_it(codec, dtype):
    with without_dither():
        plain = linked_share(*table_sum(codec, dtype), DIGITS[dtype])
    # These narrow lanes are no finer than singles, and so have no pattern to show.
    assert plain > 0.99 or (codec, dtype) == (Width.NARROW, "float32")
    assert linked_share(*table_sum(codec, dtype), DIGITS[dtype]) < 0.16  # six deviations over 0.1


@pytest.mark.parametrize("codec", [Width.WIDE, "weighted mean"], ids=str)
@pytest.mark.parametrize(
    ("dtype", "sent_as"), [("bfloat16", "float32"), ("float16", "float32"), ("float32", "float64")]
)
def test_widened_floats_get_the_dither_of_the_dtype_that_they_came_from(codec, dtype, sent_as):
    assert linked_share(*table_sum(codec, dtype, sent_as), DIGITS[dtype]) < 0.16


@pytest.mark.parametrize(
    "values", [np.arange(256), np.arange(2048) / 64, np.zeros(9), 255 / 2 ** np.arange(20)]
)
def test_counts_and_short_fractions_are_not_taken_for_widened_floats(values):
    own = roundoff_of("float32")
    assert roundoff_in(np.float32(values), own) == own


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_rows_greatest_common_divisor_is_its_owners_weight_only_without_the_dither(dtype):
    def found():
        rows = (map(int, row * 2.0**80) for row in table_sum(Width.WIDE, dtype)[1])
        return np.mean(
            [math.gcd(*row) % WEIGHTS[o] == 0 for row, o in zip(rows, OWNERS, strict=True)]
        )

    with without_dither():
        assert found() == 1
    assert found() == 0


@pytest.mark.parametrize("kind", [np.float32, np.float16, lambda x: float(np.float32(x))])
def test_a_weight_does_not_divide_a_metric_that_one_node_alone_has(kind):
    lanes = MetricLanes(Setting(3, 3, b"salt"))
    numbers = [kind(x) for x in np.random.default_rng(0).uniform(1, 2, 200)]

    def on_the_grid():
        sums = list(lanes.encode({"recall": numbers}, 307))
        values = np.array(lanes.decode(sums, 307)["recall"])
        assert values == pytest.approx(np.float64(numbers), rel=REACH * 2.0**-digits)
        return np.cos(2 * np.pi * values * 2.0 ** (digits - 1)).mean()

    digits = 11 if kind is np.float16 else 24
    with without_dither():
        assert on_the_grid() > 0.99
    assert abs(on_the_grid()) < 0.3


@pytest.mark.parametrize("widest", [2.0**12, 2.0**40, 2.0**100])
def test_the_dither_is_a_fresh_normal_of_the_stated_variance_and_spares_zeros(widest):
    def drawn():
        steps = np.tile([1.0, 0.0], 2**15)
        Dither().add(steps, np.full(2**16, -2.0), widest)
        assert not steps[1::2].any()
        return (steps[::2] - 1) / 5**0.5

    first, second = drawn(), drawn()
    assert abs(first.mean()) < 0.04 and abs(first.std() - 1) < 0.03 and np.abs(first).max() < REACH
    assert abs(np.mean(first**4) - 3) < 0.4 and abs(first @ second) / len(first) < 0.04


def test_each_dtype_has_its_own_roundoff():
    names = "int64", "bool", "float64", "float32", "float16", "bfloat16"
    units = [roundoff_of(name, "torch").unit for name in names]
    assert units == [0, 0, 2**-53, 2**-24, 2**-11, 2**-8]


@pytest.mark.parametrize("width", [Width.NARROW, Width.ROOMY, Width.WIDE])
@pytest.mark.parametrize("weights", [[1, 1, 1e4], [400] * 3, WEIGHTS, [100] * 64], ids=len)
def test_the_mean_is_within_ten_roundings_and_unchanged_values_are_exact(width, weights):
    rng = np.random.default_rng(1)
    model = rng.uniform(-1.01, 1.01, 20_000).astype(np.float32)
    changed = np.arange(len(model)) % 7 > 0
    inputs = [
        Weighted(model + np.float32(changed * rng.normal(0, 0.01, len(model))), w) for w in weights
    ]
    exponent = math.ceil(math.log2(1.25 * sum(weights)))
    encoding, sums = added(ModelMean(model).tuned(bytes(Ranges(exponent, [width]))), inputs)
    mean, _ = encoding.decode(sums, len(inputs))
    exact = np.average([x.astype(float) for x, _ in inputs], 0, weights)
    assert np.abs(mean - exact).max() <= 10 * 2**-24 * np.abs(exact).max()
    assert np.array_equal(mean[~changed], model[~changed])


@pytest.mark.parametrize("weight", [1, 2, 5, 12, 100])
def test_a_weighted_mean_keeps_its_precision_and_never_wraps_at_its_bound(weight):
    values = np.r_[np.random.default_rng(2).uniform(-1, 1, 20_000), [1, -1] * 500]
    codec = WeightedMean(values, 1, max_weight=weight, precision=2**-8)
    encoding, sums = added(codec, [Weighted(values, weight)] * 2)
    assert np.abs(encoding.decode(sums, 2).value - values).max() <= 2**-8


def test_half_precision_at_its_largest_stays_finite():
    largest = np.full(1000, 65504, np.float16)
    encoding, sums = added(ModelMean(largest / 2), [Weighted(largest, 3)] * 3)
    assert np.isfinite(encoding.decode(sums, 3).value).all()

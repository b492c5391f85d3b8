"""Small tensors in batches, checked lanes under a dropout, and tables that are sent by rows."""

import struct
from contextlib import suppress

import numpy as np
import pytest
import torch

import secagg
from secagg.codecs import ModelMean, Setting, Weighted, wide
from secagg.codecs.checksum import Checksum
from secagg.codecs.model_lanes import SummedLanes
from secagg.codecs.rows import RowSketch, cells_for
from secagg.codecs.widths import Ranges, Width
from secagg.protocol.packing import packed_size
from tests.codecs.test_dither import COLUMNS, DIGITS, OWNERS, ROWS, WEIGHTS, linked_share, tensor
from tests.codecs.test_model_mean import Rounds, added, assert_close
from tests.drivers.classroom import ONE_MAY_DROP, Classroom
from tests.reference.model_mean import checksum
from tests.undithered import without_dither


def normal(rng, shape, scale=1):
    return (scale * rng.normal(size=shape)).astype(np.float32)


def lane_bytes(codec, clients):
    return sum(map(packed_size, codec.encoding(Setting(clients, clients, b"")).segments))


@pytest.mark.parametrize("can_repeat", [True, False])
@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
def test_small_tensors_of_all_kinds_and_scales_each_get_their_own_mean(library, can_repeat):
    rng, rounds = np.random.default_rng(0), Rounds(can_repeat)
    scales = {f"t{i}": 10.0 ** (i % 9 - 5) for i in range(400)}
    floats = {
        name: normal(rng, (i % 7, 90), scale).astype("f8" if i % 11 == 0 else "f4")
        for i, (name, scale) in enumerate(scales.items())
    }
    fixed = {"t3 ids": np.array([2**62 + 1]), "t5 mask": np.float32([1, -np.inf])}
    for _ in range(2):
        inputs = [
            Weighted({n: x + normal(rng, x.shape, scales[n] / 50) for n, x in floats.items()}, w)
            for w in (1, 2, 4)
        ]
        model, *trained = (
            {name: library(x) for name, x in (own | fixed).items()}
            for own in (floats, *(x for x, _ in inputs))
        )
        del trained[0]["t1"]
        inputs[0].value["t1"] = floats["t1"]
        mean, _ = rounds.mean(model, list(map(Weighted, trained, (1, 2, 4))))
        assert [(x.dtype, x.shape) for x in mean.values()] == [
            (x.dtype, x.shape) for x in model.values()
        ]
        assert all(np.array_equal(mean[name], x) for name, x in fixed.items())
        floats = {name: np.asarray(mean[name]) for name in floats}
        assert_close({name: x for name, x in floats.items() if x.size}, inputs)
    assert (Width.NARROW if can_repeat else Width.CHECKED) in rounds.widths[0]
    assert not np.may_share_memory(floats["t1"].base, floats["t2"].base)


@pytest.mark.parametrize("form", ["small tensors", "mixed tensors", "sketch", "checked"])
@pytest.mark.parametrize("dtype", DIGITS)
def test_the_dither_hides_who_holds_a_row_in_every_form(form, dtype):
    rng = np.random.default_rng(0)
    table = tensor(rng.normal(size=(ROWS, COLUMNS)), dtype).float().numpy()
    moved = tensor(table + 0.3 * rng.normal(size=table.shape), dtype).float().numpy()
    widths, cells = [Width.CHECKED if form == "checked" else Width.ROOMY], {}

    def model(values):
        if form == "sketch":
            return {"table": np.r_[values, np.zeros_like(values)]}
        parts = {
            f"{i:03}": x for i, x in enumerate(np.split(values, 1 if form == "checked" else 50))
        }
        return parts | ({"025 count": np.array(7)} if form == "mixed tensors" else {})

    if form == "sketch":
        cells = {0: 2 * ROWS}
    ranges = Ranges(22 if form == "checked" else 13, widths * len(model(table)), cells)
    # In doubles, so that the mean shows all that the lanes do.
    codec = ModelMean(model(np.float64(table))).tuned(bytes(ranges))
    inputs = [
        Weighted(model(np.where(OWNERS[:, None] == client, moved, table)), weight)
        for client, weight in enumerate(WEIGHTS)
    ]

    def linked():
        encoding, sums = added(codec, inputs)
        mean, weight = encoding.decode(sums, len(inputs))
        rows = np.concatenate([x for x in mean.values() if x.ndim])[:ROWS]
        return linked_share(table, (rows - table) * weight, DIGITS[dtype])

    with without_dither():
        assert linked() > 0.99
    assert linked() < 0.16


class Training:
    """Five clients move a tensor at random, in rounds that cannot be repeated."""

    def __init__(self):
        self.rng, self.rounds = np.random.default_rng(0), Rounds(can_repeat=False)
        self.model = {"w": normal(self.rng, 50_000, 0.1), "b": np.zeros(10, np.float32)}

    def round(self, rate=1e-3, weights=(100,) * 5):
        inputs = [
            Weighted({n: x + normal(self.rng, x.shape, rate) for n, x in self.model.items()}, w)
            for w in weights
        ]
        codec = ModelMean(self.model).tuned_by(self.rounds.memory, 5, False)
        self.model, _ = self.rounds.mean(self.model, inputs)
        assert_close(self.model, inputs)
        return lane_bytes(codec, 5) / (4 * 50_010)


HEAVY = (100_000, 100, 100, 100, 100)


@pytest.mark.parametrize(
    "course",
    [
        [{}, {"rate": 1.0}, {}],
        [{"rate": 0}, {"rate": 0}, {}],
        [{}, {"weights": HEAVY}, {}, {"weights": HEAVY}],
        [{"weights": HEAVY}, {"weights": HEAVY[1:]}, {"weights": HEAVY, "rate": 0.1}],
    ],
    ids=["rate jumps", "thaws", "heavy joins", "heavy leaves"],
)
def test_under_a_dropout_a_value_takes_43_bits_and_no_round_is_lost(course):
    training = Training()
    _, *uploads = (training.round(**settings) for settings in course)
    assert uploads == pytest.approx([43 / 32] * len(uploads), abs=0.003)


def test_a_tensor_that_starts_at_zero_loses_no_round_to_a_warm_up():
    training = Training()
    training.model["w"][:] = 0
    uploads = [training.round(rate) for rate in (1e-6, 1e-6, *[1e-3] * 10)]
    assert [round(upload, 1) for upload in uploads] == [4, *[2] * 9, 1.3, 1.3]


def test_a_sum_that_wraps_is_never_a_result_and_the_next_rounds_have_more_room():
    training = Training()
    training.round()
    with pytest.raises(secagg.RangeTooSmall):
        training.round(rate=100)
    assert [round(training.round(rate=100)) for _ in range(2)] == [4, 2]


@pytest.mark.parametrize("weight", [1e8, 1e17, 1e-9])
def test_one_round_with_an_absurd_weight_costs_one_more_at_most(weight):
    training = Training()
    training.round()
    with pytest.raises(secagg.RangeTooSmall):
        training.round(weights=[weight] * 5)
    with suppress(secagg.RangeTooSmall):
        training.round()
    assert [training.round() for _ in range(21)][-1] < 1.4


def checked_sums(*changes):
    model = np.ones(3, np.float32)
    codec = ModelMean(model).tuned(bytes(Ranges(15, [Width.CHECKED])))
    with without_dither():
        return added(codec, [Weighted(model + np.float32(change), 1) for change in changes])


@pytest.mark.parametrize(("total", "fits"), [(3, True), (3000, False)])
def test_checked_lanes_show_the_sum_and_not_whether_one_change_is_large(total, fits):
    (encoding, even), (_, uneven) = checked_sums(*[total / 3] * 3), checked_sums(2e4, -2e4, total)
    assert all(map(np.array_equal, even[2:], uneven[2:])) and not uneven[1][1:].any()
    if fits:
        assert encoding.decode(uneven, 3).value.tolist() == [2, 2, 2]
    else:
        with pytest.raises(secagg.RangeTooSmall):
            encoding.decode(uneven, 3)


def test_a_client_past_its_limit_hides_the_checksum_of_the_others():
    first, second = (wide.to_integers(checked_sums(1, 2, 1e6)[1][-1]) for _ in range(2))
    assert first != second


def test_the_checksum_is_exact_for_numbers_of_any_size():
    rng = np.random.default_rng(0)
    numbers = np.rint(rng.normal(size=2**16) * 2.0 ** rng.integers(0, 150, 2**16))
    own = Checksum(b"salt")
    for piece in np.split(numbers, [3, 1000]):
        own.add(piece)
    assert own.total == checksum(map(int, numbers), b"salt")


class Embeddings:
    """Five members of a series, which each change some rows of a table and all of a layer."""

    def __init__(self, **options):
        self.rng = np.random.default_rng(0)
        self.model = {"table": normal(self.rng, (20_000, 16)), "layer": normal(self.rng, (80, 80))}
        self.room = Classroom(ModelMean(self.model), [None] * 5, **options)

    def round(self, rows=(40,) * 5):
        room, inputs = self.room, []
        for weight, count in enumerate(rows, 1):
            own = {"table": self.model["table"].copy(), "layer": self.model["layer"] * 1.01}
            changed = [0, *self.rng.choice(range(1, 20_000), count, replace=False)]
            own["table"][changed] += normal(self.rng, (len(changed), 16), 0.1)
            inputs.append(Weighted(own, weight))
        room.codec, room.values = ModelMean(self.model), inputs
        room.policy = secagg.Policy(room.roster, room.codec, threat=room.series.threat)
        codec = room.codec.tuned_by(room.series.memory, 5, not room.series.threat.dropout)
        mean = room.run().value.value
        assert_close(mean, inputs)
        untouched = np.all([x["table"] == self.model["table"] for x, _ in inputs], axis=0)
        assert np.array_equal(mean["table"][untouched], self.model["table"][untouched])
        self.model = mean
        return lane_bytes(codec, 5) / sum(x.nbytes for x in mean.values())


def test_a_table_is_sent_by_rows_in_one_exchange_from_one_training():
    run = Embeddings()
    assert run.round() > 1 and run.round() < 0.1 and run.round() < 0.1
    assert len(run.room.exchanges) == 1 and run.room.asked.count(0) == 1


def test_a_round_in_which_many_rows_change_after_all_is_repeated_whole():
    run = Embeddings()
    run.round()
    assert run.round(rows=(19_000, 40, 40, 40, 40)) < 0.1 and len(run.room.exchanges) == 2
    assert run.round() == pytest.approx(1, abs=0.01)


def test_under_a_dropout_a_table_is_sent_whole_since_a_crowded_sketch_would_lose_the_round():
    run = Embeddings(threat=ONE_MAY_DROP)
    run.round()
    assert run.round(rows=(19_000, 40, 40, 40, 40)) == pytest.approx(43 / 32, abs=0.01)


@without_dither()
def test_a_crowded_sketch_shows_the_sum_and_not_who_changed_how_many_rows():
    model = np.ones((64, 2), np.float32)
    codec = ModelMean(model).tuned(bytes(Ranges(3, [Width.NARROW], {0: 8})))
    alone, shared = [model + 1.5, model, model], [model + 0.5] * 3
    (encoding, first), (_, second), (_, again) = (
        added(codec, [Weighted(x, 1) for x in models]) for models in (alone, shared, shared)
    )
    assert np.array_equal(first[-1], second[-1]) and not first[1][1:].any()
    assert (second[-2] != again[-2]).all()
    with pytest.raises(secagg.RangeTooSmall):
        encoding.decode(first, 3)


@pytest.mark.parametrize("rows", [0, 1, 100, 5000])
def test_a_sketch_holds_two_fifths_more_rows_than_it_was_chosen_for(rows):
    rng = np.random.default_rng(0)
    for salt in range(10):
        sketch = RowSketch(50_000, 2, cells_for(rows), 34, bytes([salt]))
        table, changed = np.zeros((50_000, 2), np.uint64), np.arange(rows * 7 // 5)
        table[changed] = rng.integers(1, 2**34, (len(changed), 2))
        assert np.array_equal(sketch.decode(*sketch.encode(changed, table[changed])), table.ravel())


@pytest.mark.parametrize(
    ("widths", "tables"),
    [
        *((b"\1\1", [(0, cells)]) for cells in (0, 6, 12, 2**31)),
        *((bytes([width, 1]), [(0, 4)]) for width in (Width.FROZEN, Width.WIDE, Width.CHECKED)),
        (b"\1\1", [(0, 4), (0, 4)]),
        (b"\1\1", [(1, 4)]),
        (b"\1\1", [(2, 4)]),
    ],
)
def test_an_impossible_sketch_is_refused(widths, tables):
    codec = ModelMean([np.ones((8, 2)), np.ones(())])
    assert codec.tuned(b"\0\1\1" + struct.pack("<II", 0, 8))
    with pytest.raises(secagg.Refusal, match="sketches"):
        codec.tuned(b"\0" + widths + b"".join(struct.pack("<II", *table) for table in tables))


def row_sums(table, inputs, ranges):
    """Return the sum of weight x change that a server reads from the lanes, and their step."""
    encoding, sums = added(ModelMean(table).tuned(bytes(ranges)), inputs)
    lanes = encoding._lanes
    (changes,) = SummedLanes(lanes, sums[2:]).changes(*lanes.model.batches, 1)
    return changes.reshape(table.shape)[:ROWS], lanes.steps[0]


def held_rows(holders, dtype):
    """Return a table, and inputs in which `holders` clients, from its owner on, change each row."""
    rng = np.random.default_rng(0)
    table, inputs = rng.normal(size=(2 * ROWS, COLUMNS)).astype(dtype), []
    for client, weight in enumerate(WEIGHTS):
        own, held = table.copy(), np.flatnonzero((client - OWNERS) % len(WEIGHTS) < holders)
        own[held] += normal(rng, (len(held), COLUMNS), 0.3)
        inputs.append(Weighted(own, weight))
    return table, inputs


BY_ROWS, WHOLE = Ranges(13, [Width.NARROW], {0: 2 * ROWS}), Ranges(13, [Width.WIDE])


def test_the_dither_hides_who_holds_a_row_in_the_narrow_sketch_that_a_server_chooses():
    table, inputs = held_rows(1, "float16")

    def linked():
        return linked_share(table[:ROWS], row_sums(table, inputs, BY_ROWS)[0], DIGITS["float16"])

    with without_dither():
        assert linked() > 0.99
    assert linked() < 0.16


@pytest.mark.parametrize("by", ["coarse steps", "a repeat"])
def test_the_threat_models_limit_that_the_dithers_size_counts_a_rows_holders(by):
    holders = 1 + 2 * (np.arange(ROWS) // 10 % 2)
    table, inputs = held_rows(holders, "float32")
    if by == "coarse steps":
        dither, _ = row_sums(table, inputs, BY_ROWS._replace(weight_exponent=40))
    else:
        dither = row_sums(table, inputs, BY_ROWS)[0] - row_sums(table, inputs, WHOLE)[0]
    sizes = np.square(dither).sum(axis=1)
    assert np.mean((sizes > np.median(sizes)) == (holders == 3)) == pytest.approx(0.92, abs=0.07)


def test_the_threat_models_limit_that_a_repeat_links_rows_of_half_precision_to_weights():
    table, inputs = held_rows(1, "float16")
    first, second = (row_sums(table, inputs, ranges)[0] for ranges in (BY_ROWS, WHOLE))
    weights = np.reshape(WEIGHTS, (-1, 1, 1))
    variances = 2 * np.square(2.0**-11 * (weights * np.float64(table[:ROWS]) + second))
    misfits = (np.log(variances) + np.square(first - second) / variances).sum(axis=2)
    assert np.mean(misfits.argmin(axis=0) == OWNERS) == pytest.approx(0.53, abs=0.1)

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import secagg
from secagg import CapacityExceeded, InputError, UsageError, codecs, secure_histogram, secure_union

ITEMS = st.integers(-(2**200), 2**200) | st.text(max_size=16) | st.binary(max_size=64)


def sketch_union(sets, capacity):
    round = secagg.Round(len(sets), codecs.SketchUnion(capacity), threat=secagg.Threat.curious())
    return secagg.ideal_sum(round, sets)


def test_a_bitmap_union_takes_sets_lists_and_arrays():
    assert secure_union([{0, 9}, [4, 4], np.array([9, 5]), []], universe=10).value == {0, 4, 5, 9}


@pytest.mark.parametrize("bad", [{10}, {-1}, {1.0}, {"1"}, {True}, {2**70}, "12", 3, iter([1])])
def test_a_bitmap_union_refuses_what_is_not_a_set_of_its_items(bad):
    with pytest.raises(InputError, match="client 2"):
        secure_union([{1}, {2}, bad], universe=10)


@given(st.lists(st.lists(ITEMS, max_size=20), min_size=3, max_size=5))
def test_a_sketch_gives_the_exact_union(sets):
    assert sketch_union(sets, 100) == set().union(*sets)


def test_items_that_look_alike_stay_apart():
    items = [1, "1", b"1", 49, "", b"", 0, b"\0", b"\0\0", -1, 255, -128, 128, "é", "\ud800"]
    union = secure_union([items, items[:3], []], capacity=20).value
    assert sorted(map(repr, union)) == sorted(map(repr, items))


@pytest.mark.parametrize("capacity", [1, 10, 300, 4000])
def test_a_sketch_holds_exactly_its_capacity(capacity):
    sets = [set(range(start, capacity, 3)) for start in range(3)]
    assert sketch_union(sets, capacity) == set(range(capacity))
    with pytest.raises(CapacityExceeded):
        sketch_union([*sets, {-1}], capacity)


def test_a_sketch_too_full_to_peel_is_an_error_and_not_a_part():
    with pytest.raises(CapacityExceeded, match="capacity 500"):
        secure_union([range(start, 3000, 6) for start in range(6)], capacity=500)


@pytest.mark.parametrize(
    ("twos", "recovered"), [(0, True), (1, True), (32, True), (33, False), (63, False)]
)
def test_an_even_weight_is_divided_out_or_reported(monkeypatch, twos, recovered):
    encoding = codecs.SketchUnion(5).encoding(codecs.Setting(3, 3, b"salt"))
    weight = (0x9E37_79B9_7F4A_7C15 << twos) % 2**64
    monkeypatch.setattr(
        "secagg.crypto.entropy.random_bytes", lambda _: weight.to_bytes(8, "little")
    )
    sums = list(encoding.encode({b"\xff" * 8}).pieces)
    if recovered:
        assert encoding.decode(sums, 1) == {b"\xff" * 8}
    else:
        with pytest.raises(CapacityExceeded):
            encoding.decode(sums, 1)


def test_an_item_in_only_some_of_its_cells_cannot_hang_the_server():
    encoding = codecs.SketchUnion(5, max_length=4).encoding(codecs.Setting(3, 3, b"salt"))
    (lanes,) = encoding.encode({"a"}).pieces
    lanes[len(lanes) // 5 :] = 0
    with pytest.raises(secagg.CorruptRound):
        encoding.decode([lanes], 1)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [({"x" * 65}, "max_length"), ({1.5}, "not float"), (range(11), "capacity"), ("ab", "not str")],
)
def test_a_sketch_refuses_what_it_cannot_hold(bad, cause):
    with pytest.raises(InputError, match=cause):
        secure_union([{1}, {2}, bad], capacity=10)


@pytest.mark.parametrize("sizes", [{}, {"universe": 5, "capacity": 5}])
def test_a_union_needs_one_size(sizes):
    with pytest.raises(UsageError, match="either universe"):
        secure_union([{1}] * 3, **sizes)


def test_a_histogram_adds_counts_up_to_every_bound():
    counts = [Counter({3: 100}), {3: 100}, {3: 100, 4: 0}, {np.int64(3): np.uint8(100)}]
    assert secure_histogram(counts, universe=5, bound=100).value == {3: 400}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({0: 6, 1: 5}, "add up to more"),
        ({0: -1}, "not negative"),
        ({0: 1.5}, "integers"),
        ({5: 1}, "outside the universe"),
        ([1, 2], "mapping"),
    ],
)
def test_a_histogram_refuses_bad_counts(bad, cause):
    with pytest.raises(InputError, match=cause):
        secure_histogram([{}, {}, bad], universe=5, bound=10)

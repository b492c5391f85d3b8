"""Committee rounds and an epsilon, through the calls that simulate."""

import numpy as np
import pytest

import secagg

SIZE = 20_000
TARGET = {"epsilon": 2, "delta": 1e-6}


def test_every_call_takes_a_committee_and_a_dropped_sender_does_not_send():
    options = {"committee": 3, "drop": {0: "unmask", 4: "keys"}}
    done = secagg.secure_sum([float(k) for k in range(5)], **options)
    assert (done.value, done.included) == (6, [1, 2, 3])
    assert not done.cost.clients[0] and list(done.cost.clients[1]) == ["input"]
    assert [list(member) for member in done.cost.members] == [["keys", "unmask"]] * 3
    weighted = {"weights": [9, 1, 1, 2, 9], "max_weight": 9} | options
    assert secagg.secure_mean([1.0] * 3 + [5.0] * 2, **weighted).value == pytest.approx(3)
    assert secagg.secure_union([{k} for k in range(5)], 9, **options).value == {1, 2, 3}
    assert secagg.secure_union([{k} for k in "abcde"], capacity=9, **options).value == set("bcd")
    assert secagg.secure_histogram([{7: k} for k in range(5)], 9, 5, **options).value == {7: 6}


def test_an_exact_sum_needs_its_least_number_of_senders():
    with pytest.raises(secagg.TooFewClients, match="only 2 sent; 3 are needed"):
        secagg.secure_sum([1.0] * 3, committee=2, drop={0: "input"})


def test_a_generator_of_inputs_is_taken_one_at_a_time():
    done = secagg.secure_sum((np.full(2, 0.5) for _ in range(40)), clients=40, committee=2)
    assert done.value.tolist() == [20, 20]


def test_max_norm_clips_each_input():
    total = secagg.secure_sum([np.array([30.0, 40.0]), np.array([0.0, 0.5])] * 2, max_norm=1).value
    assert total == pytest.approx([1.2, 2.6], abs=1e-2)


@pytest.mark.parametrize(
    ("clients", "committee", "draws"), [(3, None, 1), (9, None, 9 / 5), (1, 2, 2), (30, 3, 3)]
)
def test_the_noise_is_that_of_the_epsilon(clients, committee, draws):
    done = secagg.secure_mean([np.zeros(SIZE)] * clients, max_norm=3, committee=committee, **TARGET)
    assert 2.23 < done.value.std() * clients / 3 / np.sqrt(draws) < 2.23 * 1.15


def test_a_union_and_a_histogram_with_an_epsilon():
    sets = [{1}] * 60 + [{2}]
    union = secagg.secure_union(sets, 5_000, committee=2, **TARGET).value
    assert 1 in union and len(union) < 5 and union.counts[1] == pytest.approx(60, abs=20)
    counts = secagg.secure_histogram([{1: 1}] * 60, 5_000, 1, committee=2, **TARGET).value
    assert counts[1] == pytest.approx(60, abs=20) and len(counts) > 3_000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epsilon": 2, "max_norm": 1}, "go together"),
        (TARGET, "needs max_norm"),
        (TARGET | {"max_norm": 1, "weights": [1] * 3}, "weight 1"),
        ({"max_norm": 1, "precision": 0.1}, "chooses the precision"),
        ({"committee": 1}, "committee must be"),
        ({"committee": 2, "threat": secagg.Threat.curious()}, "no threat"),
    ],
)
def test_a_setting_that_could_not_be_heeded_is_refused(options, cause):
    with pytest.raises(secagg.UsageError, match=cause):
        secagg.secure_mean([1.0] * 3, **options)


def test_a_sketch_has_no_epsilon():
    with pytest.raises(secagg.UsageError, match="with no epsilon"):
        secagg.secure_union([{1}] * 3, capacity=9, **TARGET)

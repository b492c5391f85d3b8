"""What a server that picks the lanes of a `ModelMean` gets, and what a repeat gives it."""

import numpy as np
import pytest

from secagg import Member, RangeTooSmall, RoundAborted
from secagg.codecs import ModelMean, Weighted
from secagg.codecs.widths import History, Ranges, Width
from tests.drivers.classroom import ONE_MAY_DROP, Classroom
from tests.undithered import without_dither

MODEL = np.ones(1, np.float32)


def room_of(changes, weights=(1,) * 5, **options):
    values = [Weighted(MODEL + np.float32(c), w) for c, w in zip(changes, weights, strict=True)]
    return Classroom(ModelMean(MODEL), values, **options)


@pytest.fixture
def lanes_under(monkeypatch, opened):
    """Run a round with these ranges, and return the flags and the tensor's lanes, unmasked."""

    def run(room, exponent, width):
        monkeypatch.setattr(History, "choose", lambda *_: Ranges(exponent, [width]))
        try:
            room.run()
        except RoundAborted as error:
            assert type(error) is RangeTooSmall and error.dropped == {}
        _, flags, *tensors = opened[-1][0]
        return flags.tolist(), np.concatenate(tensors, dtype=np.uint64).tolist()

    return run


@pytest.mark.parametrize("width", [Width.FROZEN, Width.NARROW, Width.ROOMY])
def test_a_range_flag_tells_whether_anyone_passed_and_hides_the_tensor(lanes_under, width):
    assert lanes_under(room_of([0] * 5), 3, width)[0][2] == 0
    room = room_of([1e9, 0, 0, 0, 0])
    (flags, lanes), (flags_again, lanes_again) = (lanes_under(room, 3, width) for _ in range(2))
    assert 0 != flags[2] != flags_again[2] != 0
    assert lanes != lanes_again or width is Width.FROZEN


@without_dither()
def test_a_weight_limit_that_is_too_low_shows_no_single_weight(lanes_under):
    uneven, even = (room_of([2**-20] * 5, w) for w in ([96, 1, 1, 1, 1], [20] * 5))
    assert lanes_under(uneven, 5, Width.NARROW)[1] == lanes_under(even, 5, Width.NARROW)[1]


@without_dither()
def test_coarse_steps_tell_how_an_equal_sum_is_spread(lanes_under):
    """A limit that the threat model states: each client rounds for itself, here in steps of 4."""
    assert lanes_under(room_of([5, 0, 0, 0, 0]), 30, Width.NARROW)[1] == [1]
    assert lanes_under(room_of([1] * 5), 30, Width.NARROW)[1] == [0]


@pytest.mark.parametrize("width", list(Width))
@pytest.mark.parametrize("exponent", [-64, 80])
def test_no_tuning_makes_a_client_leave(lanes_under, exponent, width):
    lanes_under(room_of([-1e11, 1e11, 1e9, 1e-6, 0], [1, 1e18, 0, 1e-18, 1]), exponent, width)


def test_a_range_too_small_is_repeated_only_with_everyone_needed():
    heavy = [2.0**50] * 5
    room = room_of([1] * 5, heavy)
    assert room.run().value.value == 2 and room.asked.count(0) == 2
    room = room_of([1] * 5, heavy, threat=ONE_MAY_DROP)
    with pytest.raises(RangeTooSmall):
        room.run()
    assert room.asked.count(0) == 1


def test_a_restart_costs_a_repeat_and_not_the_round():
    room = room_of([1] * 5)
    room.run()
    room.members[3] = Member(room.identities[3])
    assert (room.run().value.value, len(room.exchanges)) == (2, 2)

"""Honest senders are accepted whatever their values, and each codec's sum comes out right."""

import math

import numpy as np
import pytest

import secagg
from secagg import Privacy, UsageError
from secagg.codecs import ClippedMean, ClippedSum, Histogram, NoisyUnion, Skellam, Sum
from secagg.protocol.committee import terms
from secagg.protocol.committee.proofs.claim import field_for, window_of
from secagg.protocol.committee.proofs.prover import Prover
from secagg.testing.cheats import lanes_totalling
from tests.proofs.kit import BOUND, Lanes, Proving
from tests.proofs.many_honest import accepted

SLIGHT = Privacy(1e6, 1e-6)


def spread(lanes, bound):
    """Lanes of nearly one size, whose squares add up to the bound exactly where that can be."""
    size, even = int((bound / lanes) ** 0.5), max(0, lanes - 12)
    return ([size] * even + lanes_totalling(bound - even * size**2))[:lanes]


@pytest.mark.parametrize("bound", [1, 2, 1000, BOUND, 2**24 - 1, 2**24, 2**30])
@pytest.mark.parametrize("lanes", [1, 2, 17, 1_000, 33_000])
def test_inputs_at_the_bound_are_accepted_and_added_exactly(lanes, bound):
    round = Proving(Lanes(lanes, bound), members=2 + lanes % 2)
    full = np.array(spread(lanes, bound))
    values = [full, -np.array(lanes_totalling(bound)[:lanes]), full * (-1) ** np.arange(len(full))]
    for sender, value in enumerate([*values, []]):
        round.server.take(round.honest(sender, value))
    result = round.finish()
    assert result.included == [0, 1, 2, 3]
    assert (result.value == sum(np.pad(x, (0, lanes - len(x))) for x in values)).all()


def test_an_input_of_several_blocks_and_the_most_rows():
    lanes = 2**20 + 5
    round, value = Proving(Lanes(lanes, 2**26)), np.random.default_rng(0).integers(-7, 8, lanes)
    round.server.take(round.honest(0, value))
    assert round.claim.rows == 512 and (round.finish().value == value).all()


@pytest.mark.parametrize(
    "value", [lanes_totalling(BOUND + 1), [2**32], [-(2**63)], [2**62] * 16, "junk", lambda: 1 / 0]
)
def test_an_unusable_value_becomes_zeros_and_is_not_rejected(value):
    round = Proving()
    round.server.take(round.honest(0, value))
    result = round.finish()
    assert result.included == [0] and not result.value.any() and not result.unusable


def test_a_sum_outside_the_window_starts_again_under_a_new_key(monkeypatch):
    keys, within = [], Prover.within_window

    def twice_outside(prover, distances):
        keys.append(prover._keys.key)
        assert within(prover, distances) and not within(
            prover, distances + 2 * window_of(BOUND) + 1
        )
        return len(keys) > 2

    monkeypatch.setattr(Prover, "within_window", twice_outside)
    round = Proving()
    message = round.honest(0, [5])
    assert [key in message for key in keys] == [False, False, True]
    round.server.take(message)
    assert round.finish().value[0] == 5


def test_uploads_that_wait_until_the_list_closes_are_verified_batch_by_batch(monkeypatch):
    monkeypatch.setattr(terms, "_BATCH_UPLOADS", 2)
    round, phases = Proving(senders=5), []
    for sender in range(5):
        round.server.take(round.honest(sender, [sender]))
    while not round.server.done:
        phases.append(round.server.phase)
        round.step()
    assert phases == ["input", "verify", "verify", "verify", "unmask"]
    assert round.server.result.value[0] == 10


def test_a_batch_that_is_settled_twice_is_added_once():
    round = Proving()
    round.server.take(round.honest(0, [7]))
    batches = round.server.batch(full=False), round.server.batch(full=False)
    with pytest.raises(UsageError, match="has not replied"):
        round.server.settle(batches[0])
    for batch in batches:
        round.ask(batch)
    assert [round.server.settle(batch) for batch in batches] == [{0: None}, {}]
    assert round.finish().value[0] == 7


@pytest.mark.parametrize(
    ("codec", "inputs", "expected"),
    [
        (ClippedSum(np.zeros(2), 1, privacy=SLIGHT), [np.array([3.0, -4.0])] * 2, [1.2, -1.6]),
        (ClippedMean(np.zeros(2), 9, privacy=SLIGHT), [np.array([3.0, -4.0])] * 2, [3, -4]),
        (Histogram(9, bound=5, privacy=SLIGHT), [{1: 2}, {1: 1, 7: 4}], {1: 3, 7: 4}),
        (NoisyUnion(9, SLIGHT, false_items=1e-30), [{1}, {1, 2}], {1, 2}),
    ],
)
def test_every_codec_with_an_epsilon_is_proved(codec, inputs, expected):
    done = secagg.simulate(codec, inputs, committee=2)
    assert done.cost.members[0]["verify"].sent
    assert done.value == (pytest.approx(expected, abs=0.03) if type(expected) is list else expected)


def test_a_histogram_with_stated_noise_is_proved_and_an_exact_sum_is_not():
    for codec, value, proved in (
        (Histogram(9, 1, noise=Skellam(1)), {}, True),
        (Sum(0.0), 1.0, False),
    ):
        done = secagg.simulate(codec, [value] * 3, committee=2)
        assert ("verify" in done.cost.members[0]) == proved


def test_a_liar_within_the_bound_cannot_wrap_a_count():
    round = Proving(Histogram(20, bound=100, privacy=SLIGHT))
    round.server.take(round.forced(0, [-math.isqrt(round.claim.bound)]))
    assert round.finish().value[0] == pytest.approx(-100, abs=3)


def test_the_field_is_the_least_that_the_proof_and_the_sum_allow():
    assert window_of(1000) == 143
    assert field_for(4_740_000, 1, 0).bits == 32 and field_for(4_750_000, 1, 0).bits == 33
    p = 2**32 - 5
    assert field_for(10_000, p // 200, 45).bits == 32 and field_for(10_000, p // 200, 46).bits == 33
    assert field_for(10_001, p // 200, 0).bits == 33


def test_a_round_that_no_field_fits_is_refused_before_any_call():
    with pytest.raises(UsageError, match=r"field of 44 bits.*bound or per_item"):
        Proving(Histogram(9, bound=10**5, privacy=Privacy(2, 1e-6)))


def test_a_codec_with_an_epsilon_cannot_skip_the_proof():
    codec = Lanes()
    codec.squared_norm = None
    with pytest.raises(UsageError, match="squared_norm"):
        Proving(codec)


@pytest.mark.parametrize(("values", "most"), [(1_000, 13_000), (100_000, 440_000)])
def test_the_upload_is_little_more_than_float32(values, most):
    codec = ClippedMean(np.zeros(values), 1, privacy=Privacy(2, 1e-6))
    assert len(Proving(codec, senders=60).honest(0, np.ones(values))) <= most


def test_inputs_of_many_shapes_near_the_bound_are_accepted():
    assert accepted(seed=0, senders=100) == 100

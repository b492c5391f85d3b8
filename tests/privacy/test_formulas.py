"""The accounting against the papers' formulas, and the limits of a target."""

import math

import numpy as np
import pytest

from secagg import Privacy, UsageError
from secagg.privacy import allowance, epsilon_of
from secagg.privacy.skellam import Sensitivity


def published_epsilon(rho, delta):
    """Proposition 12 of Canonne, Kamath and Steinke (2020), tried at each whole order."""
    a = np.arange(2.0, 5000)
    bounds = rho * a + (math.log(1 / delta) + (a - 1) * np.log(1 - 1 / a) - np.log(a)) / (a - 1)
    return max(0, bounds.min())


def published_divergence(l1, l2_squared, variance, a):
    """Theorem 3.5 of Agarwal, Kairouz and Liu (2021)."""
    first = ((2 * a - 1) * l2_squared + 6 * l1) / (4 * variance**2)
    return a * l2_squared / (2 * variance) + np.minimum(first, 3 * l1 / (2 * variance))


@pytest.mark.parametrize("delta", [0.5, 1e-2, 1e-6, 1e-12])
def test_epsilon_is_the_published_bound_at_the_best_order(delta):
    for rho in np.geomspace(1e-5, 100, 40):
        assert epsilon_of(rho, delta) == pytest.approx(published_epsilon(rho, delta), rel=1e-9)


@pytest.mark.parametrize(("epsilon", "delta"), [(1e-6, 1e-9), (2, 1e-6), (1e6, 1e-6), (0.01, 0.9)])
def test_the_allowance_is_the_last_number_within_epsilon(epsilon, delta):
    rho = allowance(epsilon, delta)
    assert epsilon_of(rho, delta) <= epsilon < epsilon_of(math.nextafter(rho, math.inf), delta)


@pytest.mark.parametrize(
    ("l2_squared", "lanes", "l1"),
    [
        pytest.param(36, 4, 12, id="3 in each of four lanes"),
        pytest.param(5, 100, 5, id="1 in each of five lanes"),
    ],
)
def test_the_largest_sum_of_magnitudes_is_that_of_the_evenest_input(l2_squared, lanes, l1):
    assert Sensitivity.of_norm(l2_squared, lanes) == (l1, l2_squared)


@pytest.mark.parametrize(("l1", "l2_squared"), [(2, 2), (6, 9), (9, 81)])
@pytest.mark.parametrize("variance", [0.3, 3, 70])
def test_the_curve_is_the_published_one_and_rho_bounds_it_at_each_order(l1, l2_squared, variance):
    sensitivity, orders = Sensitivity(l1, l2_squared), np.arange(2.0, 200)
    curve = published_divergence(l1, l2_squared, variance, orders)
    own = sensitivity.slope(variance) * orders + sensitivity.excess(variance, orders)
    np.testing.assert_allclose(own, curve, rtol=1e-12)
    assert (curve <= sensitivity.rho(variance) * orders * (1 + 1e-12)).all()
    # Each of the theorem's two forms bounds the curve alone, so rho may use the better one.
    orders = np.array([2, 3, 1e12])
    first = ((2 * orders - 1) * l2_squared + 6 * l1) / (4 * variance**2) / orders
    second = 3 * l1 / (2 * variance) / orders
    best = l2_squared / (2 * variance) + min(first.max(), second.max())
    assert sensitivity.rho(variance) == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("sensitivity", [Sensitivity(1, 1), Sensitivity(9, 81)])
@pytest.mark.parametrize("rho", [1e-6, 0.1, 5, 1000])
def test_the_noise_is_the_least_that_meets_its_cost(sensitivity, rho):
    deviation = sensitivity.deviation_for(rho)
    less = math.nextafter(deviation, 0)
    assert sensitivity.rho(deviation * deviation) <= rho < sensitivity.rho(less * less)


def test_a_target_holds_plain_numbers_whatever_it_was_given():
    target = Privacy(np.int64(2), np.float32(2**-20), 1e6, share=np.float32(0.5))
    assert repr(target) == f"Privacy(epsilon=2.0, delta={2**-20}, rounds=1000000, share=0.5)"


def test_a_part_is_for_one_round_unless_rounds_are_stated():
    assert Privacy(2, 1e-6, rounds=9).part(0.5) == Privacy(2, 1e-6, rounds=1, share=0.5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("epsilon", 0.999e-6),
        ("epsilon", 1e6 + 0.5),
        ("delta", 0),
        ("delta", 1),
        ("rounds", 10**6 + 1),
        ("share", 0),
        ("share", 1.001),
    ],
)
def test_a_number_out_of_range_is_named(name, value):
    with pytest.raises(UsageError, match=f"^(a )?{name} must"):
        Privacy(**{"epsilon": 2, "delta": 1e-6, name: value})


def test_a_round_may_cost_its_share_of_the_allowance_over_its_rounds():
    rho = Privacy(2, 1e-6, rounds=5, share=0.25).rho
    assert rho == pytest.approx(allowance(2, 1e-6) / 20) and rho <= allowance(2, 1e-6) / 20


@pytest.mark.parametrize("rho", [-1e-9, math.nan, True])
def test_a_cost_is_a_number_that_is_not_negative(rho):
    with pytest.raises(UsageError, match=r"^rho must"):
        epsilon_of(rho, 1e-6)

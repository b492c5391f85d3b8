"""Users can pin a round's settings, and a tensor round always states its precision."""

import numpy as np
import pytest
from hypothesis import given

from secagg import testing
from secagg.testing.scenario import KINDS, TENSOR_KINDS
from tests.testing.library import aggregate

PINS = {
    "sum": {"bound": 70_000.0, "precision": 0.25},
    "mean": {"bound": 500.0},
    "weighted mean": {"precision": 1e-13},
    "bitmap union": {"universe": 700},
    "sketch union": {"capacity": 12, "max_length": 2},
    "histogram": {"universe": 700, "bound": 50},
}


@pytest.mark.parametrize("kind", KINDS)
def test_pinned_settings_are_heeded_and_give_rounds_that_the_library_accepts(kind):
    def heeded(scenario):
        assert {name: getattr(scenario, name) for name in PINS[kind]} == PINS[kind]
        return aggregate(scenario)

    options = {"aborts": False, "examples": 20, "max_clients": 4, "max_size": 300}
    assert testing.check_aggregator(heeded, kinds=[kind], **options, **PINS[kind]) == {"result": 20}


def test_a_transport_gets_the_pinned_settings():
    def run(parties):
        scenario = parties.scenario
        assert (scenario.bound, scenario.precision, scenario.max_weight) == (2, 0.5, 7)
        return aggregate(scenario)

    pins = {"bound": 2, "precision": 0.5, "max_weight": 7}
    testing.check_transport(run, kinds=["weighted mean"], examples=5, **pins)


@given(testing.scenarios(kinds=TENSOR_KINDS, max_size=4))
def test_a_drawn_tensor_round_states_its_precision(scenario):
    assert scenario.precision > 0 and f"precision={scenario.precision!r}" in repr(scenario)


def test_a_written_tensor_round_has_a_precision():
    assert testing.Scenario("sum", [np.zeros(1)] * 3, bound=2.0).precision == 2**-19


def test_the_oracle_judges_the_largest_half_precision_value():
    largest = np.array([65504], "float16")
    scenario = testing.Scenario("mean", [largest] * 3, bound=70_000.0)
    assert testing.verify(scenario, (largest, [0, 1, 2])) == "result"
    with pytest.raises(testing.Nonconformance, match="holds inf"):
        testing.verify(scenario, (largest * np.inf, [0, 1, 2]))

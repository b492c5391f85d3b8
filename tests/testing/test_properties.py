"""The library against its own kit. `make test-long` runs the same properties at length."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import secagg
from secagg import testing
from secagg.testing.scenario import KINDS
from tests.testing.library import aggregate


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_is_the_survivors_aggregate_or_a_typed_abort(kind):
    outcomes = testing.check_aggregator(aggregate, kinds=[kind], clip=True, examples=25)
    assert outcomes["result"] and outcomes.total() == 25


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(testing.scenarios(max_clients=5).filter(lambda scenario: scenario.must_abort))
def test_below_the_threshold_the_round_aborts(scenario):
    with pytest.raises(secagg.TooFewClients):
        aggregate(scenario)


@pytest.mark.parametrize("threat", ["malicious", "curious", "sparse"])
def test_enough_undisturbed_clients_always_get_their_result(threat):
    narrowing = {"threats": [threat], "aborts": False, "min_clients": 6}
    assert testing.check_aggregator(aggregate, examples=12, **narrowing) == {"result": 12}


@settings(max_examples=25)
@given(testing.scenarios(phases=(), aborts=False, max_clients=5), st.data())
def test_duplicates_reordering_resends_and_restarts_cost_no_one_a_place(scenario, data):
    network = testing.Network(scenario)
    faults = data.draw(testing.faults(scenario.plan, actions=testing.HARMLESS, max_size=20))
    assert network.play(faults) == "result"
    assert not network.lost


TestMachine = testing.ProtocolMachine.TestCase
TestMachine.settings = settings(max_examples=12, stateful_step_count=30)

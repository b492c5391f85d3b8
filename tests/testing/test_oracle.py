"""The oracle accepts right answers, worked out by hand, and rejects each kind of wrong one."""

from dataclasses import replace

import numpy as np
import pytest

from secagg import CapacityExceeded, CorruptRound, RoundAborted, Threat, TooFewClients, UsageError
from secagg.codecs import Weighted
from secagg.testing import Nonconformance, Scenario, verify


def model(weight, steps, dtype="float32"):
    return {"weight": np.array([weight], dtype), "steps": [np.array(steps)]}


MODELS = [model(1, 2**32), model(2, 2**32), model(4, 1), model(8, 0)]
SUM = Scenario("sum", MODELS, drop={3: "input"}, precision=0.01)
MEAN = replace(SUM, kind="weighted mean", weights=[1, 1, 2, 9], max_weight=9)
WEIGHTLESS = replace(MEAN, weights=[0, 0, 0, 9])
CLIPPED = replace(SUM, bound=1.5, clip=True)
TENTHS = [np.array([value], "float32") for value in (1, -0.1, 0)]
CANCELLING = Scenario("sum", TENTHS, bound=0.1, precision=1e-12, clip=True)
COUNTS = Scenario("histogram", [{1: 2}, {1: 1, 2: 0}, {3: 4}], universe=9, bound=4)
ITEMS = Scenario("sketch union", [{"0"}, {b"0"}, {0}], capacity=3)
OVERFULL = replace(ITEMS, capacity=2)
DESERTED = replace(ITEMS, drop={0: "unmask"})
FIRST_THREE, STEPS = [0, 1, 2], 2**33 + 1


@pytest.mark.parametrize(
    ("scenario", "value"),
    [
        (SUM, model(7.029, STEPS)),
        (CLIPPED, model(4, STEPS)),
        (CANCELLING, np.zeros(1, "float32")),
        (MEAN, model(2.759, 2**31)),
        (MEAN, Weighted(model(2.75, 2**31 + 1), 4)),
        (COUNTS, {1: 3, 3: 4}),
        (ITEMS, {"0", b"0", 0}),
    ],
)
def test_a_right_result_passes(scenario, value):
    assert verify(scenario, (value, FIRST_THREE)) == "result"


@pytest.mark.parametrize(
    ("scenario", "value", "problem"),
    [
        (SUM, model(7.031, STEPS), "should hold 7 within 0.03"),
        (SUM, model(np.nan, STEPS), "holds nan"),
        (SUM, model(7, STEPS + 1), r"result\['steps'\]\[0\] holds 8589934594"),
        (SUM, model(7, STEPS, "float64"), "has dtype float64"),
        (SUM, model([7], STEPS), r"has shape \(1, 1\)"),
        (SUM, {"weight": np.array([7], "float32")}, "lacks the structure"),
        (SUM, {**model(7, STEPS), "steps": []}, "lacks the structure"),
        (MEAN, model(2.761, 2**31), "should hold 2.75 within 0.01"),
        (MEAN, model(2.75, 2**31 - 1), "within 0.5"),
        (MEAN, Weighted(model(2.75, 2**31), 13), "total weight is 13"),
        (WEIGHTLESS, model(0, 0), "weights add up to 0"),
        (COUNTS, {1: 2, 3: 4}, "should be"),
        (ITEMS, {"0", 0}, "should be"),
        (OVERFULL, {"0", b"0", 0}, "exceeds the capacity"),
        (DESERTED, {"0", b"0", 0}, "too many clients dropped out"),
    ],
)
def test_a_wrong_result_is_named(scenario, value, problem):
    with pytest.raises(Nonconformance, match=problem):
        verify(scenario, (value, FIRST_THREE))


def test_dtypes_can_be_left_unchecked():
    assert verify(SUM, (model(7, STEPS, "float64"), FIRST_THREE), exact_dtypes=False) == "result"


@pytest.mark.parametrize("included", [[0, 1], [0, 1, 2, 3], [0, 1, 2, 2]])
def test_the_included_clients_must_be_the_survivors(included):
    with pytest.raises(Nonconformance, match="should include"):
        verify(SUM, (model(7, STEPS), included))


@pytest.mark.parametrize("outcome", [None, {1: 3, 3: 4}, ({1: 3, 3: 4}, 3)])
def test_an_outcome_of_another_form_is_explained(outcome):
    with pytest.raises(Nonconformance, match="expected a Result or a pair"):
        verify(COUNTS, outcome)


@pytest.mark.parametrize(
    ("scenario", "error"),
    [(DESERTED, TooFewClients), (OVERFULL, CapacityExceeded), (WEIGHTLESS, RoundAborted)],
)
def test_an_abort_needs_its_cause(scenario, error):
    assert verify(scenario, error()) == error.__name__
    with pytest.raises(Nonconformance, match="no cause"):
        verify(ITEMS, error())


@pytest.mark.parametrize("error", [KeyError(0), CorruptRound(), CapacityExceeded()])
def test_dropouts_excuse_no_other_error(error):
    with pytest.raises(Nonconformance) as raised:
        verify(DESERTED, error)
    assert raised.value.__cause__ is error


@pytest.mark.parametrize(
    ("clients", "threat", "drop", "verdict"),
    [
        (7, Threat.malicious(), {0: "keys", 1: "unmask"}, "succeed"),
        (7, Threat.malicious(), {0: "keys", 1: "unmask", 2: "unmask"}, "abort"),
        (3, Threat.malicious(0), {0: "unmask"}, "succeed"),
        (3, Threat.malicious(0), {0: "confirm"}, "abort"),
        (3, Threat.curious(), {0: "confirm"}, "succeed"),
        (3, Threat.curious(), {0: "input"}, "abort"),
        (10, Threat.curious(0, 0.1), {0: "keys"}, "succeed"),
        (10, Threat.curious(0, 0.1), {0: "keys", 1: "unmask"}, "either"),
        (10, Threat.curious(0, 0.1), {0: "keys", 1: "input"}, "abort"),
    ],
)
def test_when_a_result_is_owed(clients, threat, drop, verdict):
    scenario = Scenario("bitmap union", [set()] * clients, threat, drop, universe=1)
    assert scenario.must_succeed == (verdict == "succeed")
    assert scenario.must_abort == (verdict == "abort")


@pytest.mark.parametrize(("kind", "own"), [("bitmap union", {1}), ("histogram", {1: 1})])
def test_an_array_in_place_of_a_set_or_of_counts_is_a_wrong_result(kind, own):
    with pytest.raises(Nonconformance, match="the result is array"):
        verify(Scenario(kind, [own] * 3, universe=3), (np.array([0, 3, 0]), FIRST_THREE))


def test_complex_inputs_are_refused_with_their_cause():
    with pytest.raises(UsageError, match="only real numbers"):
        verify(Scenario("sum", [np.ones(1), *[np.array([1j])] * 2]), (np.ones(1), [0, 1, 2]))

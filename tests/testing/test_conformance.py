"""The suite as its users meet it."""

import itertools
import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings

from secagg import Threat, UsageError, testing
from secagg.testing import Nonconformance, Scenario

# By path, since Opacus installs a package named `examples`.
EXAMPLE = Path(__file__).parents[2] / "examples/find_bugs.py"
find_bugs = SimpleNamespace(**runpy.run_path(EXAMPLE))

UNIONS = {"kinds": ["bitmap union"], "aborts": False, "max_clients": 5}


def unite(scenario):
    alive = scenario.survivors
    return set().union(*(scenario.inputs[client] for client in alive)), alive


def test_the_example_finds_and_shrinks_each_bug():
    # Hypothesis draws constants from the modules loaded, so only a new process repeats a search.
    output = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    sound, *reports = output.strip().split("\n\n")
    assert sound == "Sound: no bug found"
    for broken, report in zip(find_bugs.BROKEN, reports, strict=True):
        scenario = eval(report[report.index("Scenario(") :])
        assert scenario.clients <= 4 and scenario.inputs[0].size <= 2
        assert testing.verify(scenario, find_bugs.Sound()(scenario)) == "result"
        with pytest.raises(Nonconformance):
            testing.verify(scenario, broken()(scenario))


def test_a_transport_that_ignores_the_dropouts_is_caught():
    async def run(parties):
        server = parties.server
        while not server.done:
            for index, request in server.requests():
                server.receive(index, parties.clients[index].respond(request))
            server.advance()
        return server.result

    assert testing.check_transport(run, phases=(), examples=5, **UNIONS) == {"result": 5}
    with pytest.raises(Nonconformance, match="should include"):
        testing.check_transport(run, shrink=False, **UNIONS)


def test_a_fault_that_does_not_repeat_is_still_reported():
    calls = itertools.count()
    with pytest.raises(Nonconformance, match="should be") as raised:
        testing.check_aggregator(
            lambda scenario: ({-1}, scenario.survivors) if next(calls) == 5 else unite(scenario),
            **UNIONS,
        )
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_changing_the_inputs_does_not_fool_the_oracle():
    def erase(scenario):
        for held in scenario.inputs:
            held.clear()
        return unite(scenario)

    with pytest.raises(Nonconformance):
        testing.check_aggregator(erase, shrink=False, **UNIONS)


def test_a_seed_fixes_the_rounds():
    def rounds(seed):
        seen = []
        testing.check_aggregator(
            lambda scenario: seen.append(repr(scenario)) or unite(scenario),
            examples=10,
            seed=seed,
            **UNIONS,
        )
        return seen

    assert rounds(1) == rounds(1) != rounds(2)


@settings(max_examples=30)
@given(
    testing.scenarios(
        kinds=["weighted mean"],
        threats=[Threat.curious(0.2, 0.3)],
        phases=["input"],
        dtypes=["float32"],
        structures=["list"],
        min_weight=1,
        min_clients=5,
        max_clients=6,
    )
)
def test_narrowing_is_heeded(scenario):
    assert scenario.threat == Threat.curious(0.2, 0.3) and scenario.clients in (5, 6)
    assert set(scenario.drop.values()) <= {"input"} and min(scenario.weights) >= 1
    assert all(array.dtype == np.float32 for arrays in scenario.inputs for array in arrays)


@settings(max_examples=40)
@given(testing.scenarios(clip=True))
def test_a_scenarios_repr_rebuilds_it(scenario):
    rebuilt = eval(repr(scenario))
    np.testing.assert_equal(rebuilt.inputs, scenario.inputs)
    assert len(repr(scenario)) < 20_000
    assert rebuilt.codec.description == scenario.codec.description
    assert (rebuilt.threat, rebuilt.drop) == (scenario.threat, scenario.drop)
    assert rebuilt.weights == scenario.weights


@pytest.mark.parametrize(
    "options",
    [
        {"kinds": ["median"]},
        {"kinds": []},
        {"threats": ["rude"]},
        {"max_clients": 2},
        {"examples": 0},
        {"max_size": 9, "min_size": 10},
        {"bound": -1},
        {"bound": 0.5, "kinds": ["histogram"]},
        {"precision": 1e-30},
        {"max_weight": 2**32},
        {"universe": 0},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        testing.check_aggregator(unite, **options)


@pytest.mark.parametrize(
    "settings",
    [{"kind": "median"}, {"kind": "weighted mean"}, {"kind": "sum", "drop": {3: "input"}}],
)
def test_an_impossible_scenario_is_refused(settings):
    with pytest.raises(UsageError):
        Scenario(inputs=[np.zeros(1)] * 3, **settings)


def test_without_hypothesis_the_import_says_what_to_install():
    script = "import sys; sys.modules['hypothesis'] = None; import secagg.testing"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MissingExtra: secagg.testing needs an extra: pip install" in done.stderr


def test_the_long_run_counts_its_rounds():
    # It forks, which is unsafe among the threads that earlier tests have left in this process.
    command = [sys.executable, "-m", "tests.testing.long_run", "--rounds", "10"]
    printed = subprocess.check_output(command, cwd=EXAMPLE.parents[1], text=True)
    verdict = printed.splitlines()[-1].split()
    assert verdict[:2] == ["PASSED,", "rounds:"] and int(verdict[2]) >= 10

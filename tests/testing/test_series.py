"""The kit on the rounds that need everyone, and on those of a series."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, find, settings
from hypothesis.stateful import run_state_machine_as_test

import secagg
from secagg import Threat, testing
from secagg.testing import Fault, Network, Nonconformance, Scenario

INPUTS = [np.array([float(2**client)]) for client in range(4)]
EVERYONE = Scenario("sum", INPUTS, series=True)
PREPARED = replace(EVERYONE, threat=Threat.malicious(dropout=0.25))
SMALL = {"kinds": ["bitmap union"], "max_size": 4, "max_clients": 6}


def carry(parties):
    def exchange(requests):
        heard = (i for i in requests if not parties.silent(i, parties.server.phase))
        return {i: parties.clients[i].respond(requests[i]) for i in heard}

    return parties.server.run(exchange)


def test_a_driver_of_series_passes():
    threats = ["malicious", "curious", "everyone"]
    outcomes = testing.check_transport(carry, series=True, threats=threats, examples=60, **SMALL)
    assert outcomes.keys() == {"result", "TooFewClients"}


def test_a_driver_that_runs_lone_rounds_in_place_of_a_series_fails():
    def lone(scenario):
        return secagg.simulate(
            scenario.codec, scenario.values, threat=scenario.threat, drop=scenario.drop
        )

    with pytest.raises(Nonconformance, match=r"(?s)(should|no cause to) raise.*series=True"):
        testing.check_aggregator(lone, series=True, threats=[Threat.malicious()], **SMALL)


@pytest.mark.parametrize("series", [False, True])
@pytest.mark.parametrize(
    "wanted",
    [lambda t: t.dropout == 0, lambda t: t.dropout, lambda t: t.colluders is not None],
    ids=["everyone", "dropout", "colluders"],
)
def test_the_new_threats_are_drawn_and_printed(wanted, series):
    threat = find(testing.threats_for(7, ["malicious", "everyone"], series=series), wanted)
    scenario = Scenario("bitmap union", [{1}] * 7, threat, universe=2, series=series)
    assert eval(repr(scenario)).threat == threat


def test_a_lone_round_of_everyone_has_two_phases():
    network = Network(Scenario("sum", INPUTS, Threat.malicious(dropout=0)))
    assert network.play([Fault("drop", 0, "confirm"), Fault("restart", 1, "input")]) == "result"
    assert network.injected == {"restart": 1}
    assert network.play([Fault("drop", 0, "input")]) == "TooFewClients"


@pytest.mark.parametrize(
    ("scenario", "faults", "outcome", "lost"),
    [
        (EVERYONE, [Fault("drop", 1, "keys")], "result", {}),
        (EVERYONE, [Fault("drop", 1, "input", detail=0)], "result", {}),
        (EVERYONE, [Fault("drop", 1, "input", detail=1)], "TooFewClients", {1: "input"}),
        (EVERYONE, [Fault("restart", 1, "input", "request")], "result", {}),
        (PREPARED, [Fault("drop", i, "unmask") for i in range(4)], "result", {}),
        (PREPARED, [Fault("corrupt", 1, "input", "request")], "result", {1: "input"}),
        (PREPARED, [Fault("drop", 1, "confirm", detail=1)], "result", {1: "confirm"}),
    ],
)
def test_what_a_fault_costs_once_under_way(scenario, faults, outcome, lost):
    network = Network(scenario)
    network.play()
    assert (network.play(faults), network.lost) == (outcome, lost)
    assert (network.play(), network.lost) == ("result", {})


class Series(testing.ProtocolMachine):
    scenarios = testing.scenarios(series=True, phases=(), min_clients=4, **SMALL)


TestSeries = Series.TestCase
TestSeries.settings = settings(max_examples=40, stateful_step_count=20)


def test_the_machine_finds_storage_that_loses_a_members_keys():
    class Forgetful(Series):
        scenarios = testing.scenarios(series=True, phases=(), threats=["everyone"], **SMALL)

        def restart(self, parties, index):
            return parties.clients[index].restored(secagg.Member(None).save())

    options = settings(stateful_step_count=20, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(Nonconformance, match=r"has lost its prepared keys|did not repeat"):
        run_state_machine_as_test(Forgetful, settings=options)


def test_a_member_that_is_rolled_back_with_its_ledger_is_caught():
    saved = {}

    def roll_back(parties, index):
        seat = parties.clients[index]
        old = saved.setdefault(index, seat.save())
        member = secagg.Member.restore(old, seat.identity, ledger=secagg.privacy.MemoryLedger())
        return replace(seat, member=member)

    faults = [Fault("restart", 0, "input", leg) for leg in ("request", "reply")]
    with pytest.raises(Nonconformance, match="client 0 sent its input twice"):
        Network(EVERYONE, restart=roll_back).play([*faults, Fault("resend", 0, "input")])

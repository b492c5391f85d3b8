"""Faults cost what the specification says, and the machine catches bugs planted in the parties."""

import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from secagg import BadMessage, Client, Server, UsageError, testing
from secagg.privacy import MemoryLedger
from secagg.testing import Fault, Network, Nonconformance, Scenario

SCENARIO = Scenario("sum", [np.array([float(2**client)]) for client in range(4)])


@pytest.mark.parametrize(
    ("faults", "lost"),
    [
        ([Fault("drop", 1, "shares", "request")], {1: "shares"}),
        ([Fault("drop", 1, "input", detail=1)], {1: "input"}),
        ([Fault("corrupt", 1, "keys")], {1: "keys"}),
        ([Fault("delay", 1, "confirm")], {1: "confirm"}),
        ([Fault("delay", 1, "confirm", "request")], {}),
        ([Fault("corrupt", 1, "input", "request"), Fault("resend", 1, "input")], {}),
        ([Fault(action, 1, "shares") for action in ("drop", "restart", "resend")], {}),
        ([Fault(action, 1, "input") for action in ("drop", "restart", "resend")], {1: "input"}),
        # Another's block arrives after this client's whole input, which therefore counts.
        ([Fault("misroute", 1, "input")], {1: "confirm"}),
    ],
)
def test_what_a_fault_costs(faults, lost):
    network = Network(SCENARIO)
    assert network.play(faults) == "result"
    assert network.lost == lost
    assert network.injected.total() == len(faults)


def test_a_reply_from_the_last_round_costs_its_sender_a_place():
    network = Network(SCENARIO)
    network.play()
    assert network.play([Fault("replay", 2, "keys", detail=2)]) == "result"
    assert network.lost == {2: "keys"}


def test_unknown_faults_are_refused():
    with pytest.raises(UsageError, match="'lose' is not one of"):
        Fault("lose", 0, "keys")
    with pytest.raises(UsageError, match="a client's index"):
        Network(SCENARIO).inject("drop", 4)


class RefusesRepeats(Server):
    def receive(self, index, reply):
        if index not in self.waiting:
            self.drop(index)
            raise BadMessage("out of turn")
        super().receive(index, reply)


class CrashesOnDamage(Server):
    def receive(self, index, reply):
        try:
            super().receive(index, reply)
        except BadMessage:
            raise IndexError from None


class ReportsEveryoneIncluded(Server):
    @property
    def result(self):
        return replace(super().result, included=list(range(self.round.plan.clients)))


class RollsBack(Client):
    """Answers a repeated request from the state before it, as if it had lost its ledger."""

    last = None

    def stream(self, request):
        if self.last == request:
            twin = Client.restore(self.before, *self.credentials, ledger=MemoryLedger())
            if twin.phase in ("keys", "shares", "input"):
                twin.provide(self.value)
            return twin.stream(request)
        self.last, self.before = request, self.save()
        return super().stream(request)


def with_server(kind):
    return lambda parties: replace(parties, server=kind(parties.round))


def with_rollbacks(parties):
    for index, (identity, value) in enumerate(zip(parties.identities, parties.values, strict=True)):
        client = parties.clients[index] = RollsBack(identity, parties.policy, value)
        client.credentials, client.value = (identity, parties.policy), value
    return parties


def search(machine):
    options = settings(max_examples=100, stateful_step_count=20, phases=[Phase.generate])
    run_state_machine_as_test(machine, settings=settings(options, report_multiple_bugs=False))


class Small(testing.ProtocolMachine):
    # On a sparse graph the ring is drawn at random, and a failure might not repeat.
    scenarios = testing.scenarios(
        kinds=["bitmap union"], threats=["curious"], phases=(), min_clients=4, max_clients=4
    )


@pytest.mark.parametrize(
    ("plant", "problem"),
    [
        (with_server(RefusesRepeats), "refused a reply that was in order"),
        (with_server(CrashesOnDamage), "the server raised IndexError"),
        (with_server(ReportsEveryoneIncluded), "should include"),
        (with_rollbacks, "sent its input twice|did not repeat its last reply"),
    ],
)
def test_the_machine_finds_a_planted_bug(plant, problem):
    class Planted(Small):
        def set_up(self, scenario, identities):
            return plant(scenario.parties(identities))

    with pytest.raises(Nonconformance, match=problem):
        search(Planted)


def test_the_machine_finds_storage_that_loses_the_input():
    class Forgetful(Small):
        def restart(self, parties, index):
            saved = parties.clients[index].save()
            return Client.restore(saved, parties.identities[index], parties.policy)

    with pytest.raises(Nonconformance, match=r"(?s)raised InputError.*action='restart'"):
        search(Forgetful)


def test_a_second_input_under_the_same_masks_is_caught():
    network = Network(SCENARIO, set_up=lambda *given: with_rollbacks(Scenario.parties(*given)))
    with pytest.raises(Nonconformance, match="client 0 sent its input twice"):
        network.play([Fault("duplicate", 0, "input", "request")])


def test_parties_of_ones_own_may_repeat_their_values_and_leave_the_state_folder_alone():
    def own_clients(scenario, identities):
        parties = scenario.parties(identities)
        pairs = zip(identities, parties.values, strict=True)
        return replace(parties, clients=[Client(me, parties.policy, x) for me, x in pairs])

    network = Network(SCENARIO, set_up=own_clients)
    assert [network.play([Fault("restart", 0, "shares")]) for _ in range(2)] == ["result"] * 2
    assert not os.path.exists(os.environ["XDG_STATE_HOME"])

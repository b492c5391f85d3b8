"""Controls: with a defence taken away, the reconstruction does recover an input."""

import numpy as np
import pytest

from secagg import Threat
from secagg.crypto import shamir
from secagg.protocol.client_steps import ClientSteps
from secagg.protocol.messages import read_indices
from tests.protocol.harness import Cohort, Meeting, Script


def switch_off_the_signature_check(monkeypatch):
    monkeypatch.setattr(ClientSteps, "_check_agreement", lambda *_: None)


def isolate_client_0():
    """It masks only with colluders 5 and 6, and with 1 and 2, who will be called dropped."""
    script = Script(Cohort(7, colluders={5, 6})).run_until("input")
    return script.deliver([0], dealers={1, 2, 5, 6}).deliver([1, 2, 3, 4])


def split_view():
    script = isolate_client_0()
    script.confirm([3, 4], {0, 3, 4, 5, 6})
    script.confirm([1], {0, 1, 3, 4, 5, 6}).confirm([2], {0, 2, 3, 4, 5, 6})
    return script.unmask([1, 2, 3, 4])


def padded_list():
    return isolate_client_0().confirm([0, 3, 4], {0, 3, 4, 5, 6}).unmask([0, 3, 4], {0, 3, 4, 5, 6})


def test_split_view_gathers_too_few_signatures_and_exposes_nothing():
    script = split_view()
    script[3].refused("only 4 clients signed the survivor list; 5 are needed")
    script[1].refused("only 3 clients signed the survivor list; 5 are needed")
    assert script.cohort.exposed() == []


def test_split_view_recovers_an_input_without_the_signature_check(monkeypatch):
    switch_off_the_signature_check(monkeypatch)
    script = split_view()
    assert {0} in script.cohort.exposed()
    recovered = [combination.lanes for combination in script.cohort.knowledge().exposed()]
    assert any(np.array_equal(lanes, script[0].value) for lanes in recovered)


def test_list_padded_with_clients_never_masked_with_is_refused_and_exposes_nothing():
    script = padded_list()
    script[0].refused("the survivor list names a client that this one never masked with")
    assert script.cohort.exposed() == []


def test_padded_list_recovers_an_input_if_only_signatures_are_checked(monkeypatch):
    monkeypatch.setattr(ClientSteps, "_checked_survivors", lambda _, names: read_indices(names, 7))
    assert {0} in padded_list().cohort.exposed()


def test_lone_victim_is_recovered_without_the_quorum_check(monkeypatch):
    monkeypatch.setattr(ClientSteps, "_require_quorum", lambda *_: None)
    script = Script(Cohort(4, colluders={3})).run_until("input")
    script.deliver([0], dealers={3}).deliver([1, 2]).confirm([1, 2], {0, 1, 2, 3})
    assert {0} in script.unmask([1, 2]).cohort.exposed()


def test_shares_of_too_low_a_degree_expose_every_input(monkeypatch):
    split = shamir.split
    monkeypatch.setattr(shamir, "split", lambda secret, _, holders: split(secret, 1, holders))
    assert Script(Cohort(4, colluders={3})).run_until("confirm").cohort.exposed() == [{0}, {1}, {2}]


@pytest.mark.parametrize(("colluders", "exposed"), [({3, 4}, []), ({2, 3, 4}, [{0}, {1}])])
def test_a_threshold_of_colluders_opens_every_input_and_one_fewer_none(colluders, exposed):
    cohort = Cohort(5, Threat.malicious(colluding=0), colluders)
    assert cohort.plan.threshold == 3
    assert Script(cohort).run_until("confirm").cohort.exposed() == exposed


def test_curious_clients_have_no_defence_against_a_server_that_lies():
    script = Script(Cohort(3, Threat.curious(colluding=0.34), {2}, min_contributors=2))
    script.run_until("unmask").unmask([0], {0, 2}).unmask([1], {1, 2})
    assert script.cohort.exposed() == [{0}, {1}]


def test_an_old_snapshot_without_its_ledger_gives_away_the_difference_of_two_inputs():
    script = Script(Cohort()).run_until("input")
    victim, snapshot = script[0], script[0].client.save()
    script.deliver([0])
    script.cohort.restore(victim, snapshot)
    victim.value = script.cohort.new_value()
    victim.client.provide(victim.value)
    assert script.deliver([0]).cohort.exposed() == [{0}]


def test_an_honest_round_exposes_the_sum_and_no_mask_key():
    cohort = Cohort()
    meeting = Meeting(cohort).sums(range(4))
    assert cohort.exposed() == [{0, 1, 2, 3}]
    assert cohort.knowledge().seeds == {party: party.secrets.seed for party in meeting.parties}
    assert cohort.knowledge().mask_keys == {}

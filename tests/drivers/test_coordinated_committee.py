"""Committee rounds among nodes: who is summed, who is blamed, and when uploads are verified."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from secagg import Budget, Privacy, Reason
from secagg.codecs import ClippedMean, ModelMean, Weighted
from secagg.parties.messages import asks_input
from secagg.parties.patience import is_silence
from secagg.parties.trust import Trust
from secagg.protocol.committee import terms
from tests.drivers.federation import SUM, Federation, identities, is_hello, is_step, refusal

MISCONFIGURED = refusal(Reason.MISCONFIGURED)
PROVED = ClippedMean(np.zeros(2), 1.0, privacy=Privacy(50, 1e-5))


def committee(senders, codec=SUM, min_senders=3):
    """Nodes 0 and 1 are the committee members, and the rest are senders."""
    everyone = identities(2 + senders)
    keys = [me.public for me in everyone]
    settings = [Trust(me, keys[2:], committee=keys[:2], min_senders=min_senders) for me in everyone]
    federation = Federation(settings, codec)
    if codec is PROVED:
        federation.values = dict.fromkeys(federation.nodes(), np.zeros(2))
    return federation


def test_exactly_min_senders_are_enough_and_committee_members_send_nothing():
    federation = committee(3)
    result = federation.run(spec=b"a sum")
    assert (result.value, result.included) == (28, [2, 3, 4])
    assert (result.roster, result.dropped) == ((), {})
    assert federation.held_at_once == [None] * 3


def test_each_node_that_is_not_summed_has_its_own_reason():
    federation = committee(6)
    federation.join(8, replace(federation.trusts[2], identity=identities(1)[0]))
    federation.fail([5], is_hello, MISCONFIGURED)
    federation.fail([6], asks_input)
    federation.fail([7], asks_input, refusal(Reason.BUDGET_SPENT))
    result = federation.run()
    assert (result.value, sorted(result.left_out)) == (28, [5, 6, 7, 8])
    assert result.left_out[5] == Reason.MISCONFIGURED.sentence
    assert is_silence(result.left_out[6])
    assert result.left_out[7] == Reason.BUDGET_SPENT.sentence
    assert "roster" in result.left_out[8]


def test_a_silent_committee_member_is_blamed_and_no_dropout_is_advised():
    federation = committee(3)
    federation.fail([0], is_step)
    error = federation.abort()
    assert list(error.dropped) == [0] and "committee member" in error.dropped[0]
    assert error.awaited == () and "secagg-dropout" not in str(error)


def test_an_absent_committee_member_is_named_and_awaited():
    federation = committee(3)
    federation.leave(1)
    error = federation.abort()
    assert error.awaited == (str(federation.public(1)),)
    assert error.awaited[0] in str(error)


@pytest.mark.parametrize("node", [0, 2], ids=["committee member", "sender"])
def test_a_misconfigured_node_is_awaited_only_once_the_run_has_had_a_result(node):
    federation = committee(3)
    federation.fail([node], is_hello, MISCONFIGURED)
    assert federation.abort().awaited == ()
    federation.faults.clear()
    federation.run()
    federation.join(5, federation.leave(node))
    federation.fail([5], is_hello, MISCONFIGURED)
    assert len(federation.abort().awaited) == 1


def test_more_senders_are_awaited_before_anyone_is_asked():
    federation = committee(3)
    federation.leave(2)
    assert federation.abort().awaited and not federation.exchanges


def test_a_noised_sum_needs_only_one_sender_so_its_failure_awaits_nobody():
    federation = committee(1, PROVED, min_senders=None)
    federation.fail([2], asks_input)
    assert federation.abort().awaited == ()


def test_committee_members_outside_the_sample_are_found():
    federation = committee(4)
    present = federation.coordinator.introductions.attendance([2, 3, 4], federation)
    assert not present.has_committee and federation.attendance().has_committee
    assert federation.coordinator.run(SUM, present, federation).value == 28


def test_lanes_are_fitted_to_the_senders_present_and_to_earlier_rounds():
    seen = []

    class Watched(ModelMean):
        def tuned_by(self, memory, clients, can_repeat):
            seen.append((bool(memory), clients))
            return super().tuned_by(memory, clients, can_repeat)

    federation = committee(4, Watched(np.ones(2)))
    federation.values = dict.fromkeys(federation.nodes(), Weighted(np.full(2, 1.5), 1))
    federation.leave(5)
    federation.run()
    federation.run()
    assert seen == [(False, 3), (True, 3)]


def test_a_committee_member_keeps_to_its_limit_on_values():
    federation = committee(3, ModelMean(np.ones(100)))
    federation.join(0, replace(federation.trusts[0], member_limits={"max_values": 10}))
    assert federation.abort().dropped == {0: Reason.REFUSED.sentence}
    assert not federation.input_requests


def test_a_committee_member_records_its_answer_in_its_own_ledger(tmp_path):
    federation = committee(3)
    federation.join(0, replace(federation.trusts[0], ledger=tmp_path))
    federation.run()
    assert any(tmp_path.iterdir())


def test_a_sender_pays_from_the_budget_that_it_was_given():
    federation = committee(1, PROVED, min_senders=None)
    federation.join(2, replace(federation.trusts[2], budget=Budget(None, 0.1, 1e-5)))
    assert federation.abort().dropped == {2: Reason.BUDGET_SPENT.sentence}


@pytest.fixture
def batched(monkeypatch):
    monkeypatch.setattr(terms, "_BATCH_UPLOADS", 1)
    return committee(3, PROVED)


def test_proved_uploads_are_verified_as_they_come_so_that_few_are_held(batched):
    assert batched.run().included == [2, 3, 4]
    members = sorted([0, 1], key=lambda node: batched.public(node).key)
    assert batched.answered == [*members, 2, *members, 3, *members, 4, *members, *members]
    assert batched.held_at_once[1] == 1


@pytest.mark.parametrize("reply", [None, b"junk", MISCONFIGURED], ids=["none", "junk", "refusal"])
def test_a_committee_member_that_misses_a_batch_is_asked_again_after_the_inputs(batched, reply):
    requests = count(1)
    batched.fail([0], lambda request: is_step(request) and next(requests) == 2, reply)
    assert batched.run().included == [2, 3, 4]
    asked = [sorted(requests) for requests in batched.exchanges]
    # After the keys and the call come the missed batch, all three batches, and the unmasking.
    assert asked == [[0, 1], [2, 3, 4], *[[0, 1]] * 5]

"""Rounds that leave the usual path: a sparse graph, several dropouts, and replies out of turn."""

import pytest

from secagg import BadMessage, Round, Threat
from secagg.codecs import Segment
from secagg.protocol.framing import write_frame
from secagg.protocol.messages import Confirmation, Invite, Setup
from secagg.protocol.vector import StagedInput
from tests.protocol.harness import Cohort, Meeting, Script


def test_a_sparse_round_removes_the_masks_of_a_client_that_dropped():
    cohort = Cohort(8, Threat.curious(0.0, 0.125))
    assert not cohort.plan.complete
    Meeting(cohort, {(0, "input"): None}).sums(range(1, 8))


@pytest.mark.parametrize(("dropout", "opening"), [(0, Setup), (None, Invite), (0.25, Invite)])
def test_a_lone_round_is_prepared_only_if_it_allows_no_dropout(dropout, opening):
    cohort = Cohort(4, Threat.malicious(dropout=dropout))
    assert (
        type(Round(cohort.roster, cohort.codec, threat=cohort.policy.threat).terms.invite)
        is opening
    )


def test_a_server_takes_no_reply_of_another_phase():
    cohort = Cohort()
    early = write_frame(Confirmation(bytes(64)), 0, cohort.round.terms.digest)
    with pytest.raises(BadMessage, match="out of turn"):
        Meeting(cohort).server.receive(0, early)


def test_a_client_ignores_a_reply_that_is_sent_to_it_as_a_request():
    script = Script(Cohort()).run_until("confirm")
    with pytest.raises(BadMessage):
        script[0].client.respond(script.frame(0, Confirmation(bytes(64))))
    assert script[0].client.phase == "confirm"


@pytest.mark.parametrize("number", [0, 2])
def test_an_upload_may_not_repeat_a_block_or_pass_its_last(number):
    staged = StagedInput([Segment(1, 8)] * 2)
    staged.add(0, memoryview(b"a"))
    with pytest.raises(BadMessage, match="repeats a block or has too many"):
        staged.add(number, memoryview(b"b"))
    assert staged.add(1, memoryview(b"c"))
    assert staged.in_order() == [b"a", b"c"]

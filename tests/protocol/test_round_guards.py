"""Guards of series and committee rounds, each met directly, so that the error names its cause."""

import sys

import numpy as np
import pytest

from secagg import BadMessage, MissingExtra, Refusal, TooFewClients, UsageError
from secagg.codecs import Sum
from secagg.protocol.committee.intake import UploadCheck
from secagg.protocol.committee.terms import CommitteeTerms, Opening, SenderRoster
from secagg.protocol.framing import write_frame
from secagg.protocol.messages import Query, SenderList
from secagg.protocol.policy import Membership
from tests.drivers.classroom import Classroom
from tests.proofs.kit import Proving
from tests.protocol.committee_harness import Hall, messages


@pytest.fixture
def room():
    return Classroom(Sum(np.array(0)), [np.array(1)] * 3)


def request_for_input(room):
    current = room.start()
    for index, reply in room.exchange(dict(current.requests())).items():
        current.receive(index, reply)
    current.advance()
    return current.request(0)


def test_a_series_client_that_knows_no_task_sends_no_input(room):
    request, room.policy = request_for_input(room), Membership(room.roster)
    with pytest.raises(Refusal, match="has stated no task"):
        room.respond(0, request)
    assert room.asked == []


def test_a_series_client_refuses_a_round_that_its_codec_cannot_encode(room, monkeypatch):
    def too_wide(setting):
        raise UsageError("the lanes are too wide")

    request = request_for_input(room)
    monkeypatch.setattr(room.codec, "encoding", too_wide)
    with pytest.raises(Refusal, match="cannot work for this client: the lanes are too wide"):
        room.respond(0, request)


def test_a_refusal_from_the_value_leaves_the_round(room):
    def closed():
        raise Refusal("closed for the day")

    room.values[0] = closed
    with pytest.raises(Refusal, match="closed for the day"):
        room.respond(0, request_for_input(room))


def test_a_round_that_nobody_answers_aborts_and_does_not_begin_again(room):
    current = room.start()
    with pytest.raises(TooFewClients) as caught:
        current.advance()
    assert current.done
    assert sorted(caught.value.dropped) == [0, 1, 2]


def test_a_round_of_a_series_that_has_ended_cannot_advance(room):
    (current := room.start()).run(room.exchange)
    with pytest.raises(UsageError, match="start the next from the series"):
        current.advance()


def test_a_committee_round_has_a_call_only_in_phase_input():
    hall = Hall(2)
    (closed := hall.open_server()).abandon()
    for server in hall.server(), closed:
        with pytest.raises(UsageError, match="takes no senders"):
            _ = server.call


def test_an_upload_that_ends_after_its_header_is_cut_short():
    call = (hall := Hall(2)).call()
    terms = CommitteeTerms(call.summons)
    check = UploadCheck(Opening(terms, call.keys), SenderRoster(hall.roster))
    header, *_ = messages(hall.message(call, 0))
    with pytest.raises(BadMessage, match="cut short"):
        check.read(write_frame(header, 0, terms.digest))


def test_a_full_round_takes_no_further_sender():
    full = Proving(most=1)
    full.server.take(full.honest(0, [1]))
    with pytest.raises(BadMessage, match="as many senders as it can hold"):
        full.server.take(full.honest(1, [1]))
    assert full.server.senders == 1


def test_a_batch_takes_only_blocks_for_a_reply():
    proving = Proving()
    proving.server.take(proving.honest(0, [1]))
    batch = proving.server.batch(full=False)
    with pytest.raises(BadMessage, match="not a committee member's reply to a query"):
        batch.receive(0, batch.request(0))


def test_a_committee_member_verifies_nothing_in_an_exact_round():
    call = (hall := Hall(2)).call()
    parts = call, Query(hall.own_key(), bytes(48)), SenderList(memoryview(hall.send(call, 0)))
    request = b"".join(write_frame(part, 0, CommitteeTerms(call.summons).digest) for part in parts)
    with pytest.raises(Refusal, match="nothing to verify"):
        hall.members[0].respond(request)


def test_a_committee_member_that_cannot_draw_noise_says_so_at_the_summons(monkeypatch):
    proving = Proving()
    terms = proving.server.terms
    monkeypatch.setitem(sys.modules, "randomgen", None)
    with pytest.raises(MissingExtra, match="Noise needs an extra"):
        proving.members[0].respond(write_frame(terms.summons, 0, terms.digest))

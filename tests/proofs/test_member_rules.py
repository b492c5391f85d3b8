"""What a committee member refuses, records and computes, on requests that are written by hand."""

import hashlib
import os

import numpy as np
import pytest
from msgspec.structs import replace

from secagg import BadMessage, CommitteeMember, CommitteeServer, Identity, Refusal, UsageError
from secagg.codecs import Gaussian, NoiseRun, Skellam
from secagg.crypto.agreement import KeyPair
from secagg.privacy import MemoryLedger
from secagg.protocol.client_state import read_secrets
from secagg.protocol.committee.effort import check_effort, most_senders, most_verified
from secagg.protocol.committee.headers import row_of, signed_header
from secagg.protocol.committee.member_work import member_noise
from secagg.protocol.committee.proposal import Proposal
from secagg.protocol.committee.terms import CommitteeTerms
from secagg.protocol.framing import write_frame
from secagg.protocol.messages import Query, SenderList
from tests.proofs.kit import Lanes, Proving
from tests.protocol.committee_harness import messages
from tests.reference.primitives import DH, KDF, H, seal

# One mask of 200 lanes costs its lanes, a header, and two blocks.
MASK_WORK = 200 + 2**17 + 2 * 2**13


def framed(*parts):
    return b"".join(write_frame(part, 0, bytes(32)) for part in parts)


def listing(run, identities, hashes=bytes(64)):
    """Return a call and a list of headers that these identities have signed for it."""
    (call,) = messages(run.server.call)
    digest = H("call", run.server.terms.digest, call.keys)
    headers = (
        signed_header(me, digest, KeyPair(os.urandom(32)).public, hashes) for me in identities
    )
    return call, SenderList(memoryview(b"".join(sorted(map(row_of, headers)))))


def test_a_member_does_not_answer_for_a_stranger_who_signed_the_call():
    run = Proving()
    with pytest.raises(Refusal, match="not on this committee member's roster"):
        run.members[0].respond(framed(*listing(run, [run.senders[0], Identity.generate()])))
    assert run.members[1].respond(framed(*listing(run, run.senders[:2])))


@pytest.mark.parametrize("original_first", [True, False])
def test_a_saved_member_and_its_copy_answer_once_between_them(original_first):
    run, ledger = Proving(), MemoryLedger()
    original = run.members[0] = CommitteeMember(run.seats[0], run.roster, ledger=ledger)
    run.server = CommitteeServer(run.committee, run.roster, run.codec)
    run.step()
    copy = CommitteeMember.restore(original.save(), run.seats[0], run.roster, ledger=ledger)
    first, second = (original, copy) if original_first else (copy, original)
    first.respond(framed(*listing(run, run.senders)))
    with pytest.raises(Refusal, match="answered this round already"):
        second.respond(framed(*listing(run, run.senders[1:])))


@pytest.mark.parametrize("saved", [False, True])
def test_a_member_writes_to_the_folder_that_it_was_given_only_once_saved(tmp_path, saved):
    run = Proving()
    run.members[0] = CommitteeMember(run.seats[0], run.roster, ledger=tmp_path)
    run.server = CommitteeServer(run.committee, run.roster, run.codec)
    run.step()
    if saved:
        run.members[0].save()
    run.members[0].respond(framed(*listing(run, run.senders)))
    assert (tmp_path / "spent.sqlite").exists() == saved


def test_a_member_with_no_roster_serves_a_least_of_one_and_no_other():
    seats = [Identity.generate() for _ in range(2)]
    summons = Proposal([me.public for me in seats], None, Lanes(), 3, 5, b"", {}).terms.summons
    member = CommitteeMember(seats[0], None)
    with pytest.raises(Refusal, match="promise no number of senders"):
        member.respond(framed(replace(summons, least=2)))
    assert member.respond(framed(replace(summons, least=1)))


def test_a_member_keeps_the_keys_of_its_newest_eight_rounds():
    run = Proving()
    rounds = [replace(run.server.terms.summons, round_id=bytes([n]) * 32) for n in range(10)]
    for summons in rounds:
        run.members[0].respond(framed(summons))
    newest = [CommitteeTerms(summons).digest for summons in rounds[2:]]
    assert list(read_secrets(run.members[0].save())) == newest


def test_a_request_is_a_summons_alone_or_a_call_with_a_list():
    run = Proving()
    call, listed = listing(run, run.senders)
    for parts in [call], [listed], [call.summons, listed], [call, listed, call]:
        with pytest.raises(BadMessage, match="a summons, or a call with its senders"):
            run.members[0].respond(framed(*parts))
    assert run.members[0].respond(framed(call, listed))


@pytest.mark.parametrize("sealed_for_it", [True, False])
def test_a_member_verifies_under_no_seed_but_that_of_the_summons(sealed_for_it):
    run, secret = Proving(), os.urandom(32)
    call, listed = listing(run, run.senders[:1])
    own, digest = KeyPair(secret).public, H("call", run.server.terms.digest, call.keys)
    rows = hashlib.sha256(listed.headers).digest()
    key = KDF(DH(secret, call.keys[4:36]), "seed", digest, 0, own, rows)
    sealed = seal(key if sealed_for_it else bytes(32), bytes(32), os.urandom)
    with pytest.raises(Refusal, match="does not hold the seed"):
        run.members[0].respond(framed(call, Query(own, sealed), listed))


def test_verified_uploads_add_up_to_twice_what_the_member_could_add():
    run = Proving(senders=2, max_work=4 * MASK_WORK + 200 * 2**7)
    for sender in range(2):
        run.server.take(run.honest(sender, [1]))
    request = run.server.batch().request(0)
    for _ in range(4):
        run.members[0].respond(request)
    with pytest.raises(Refusal, match="as many uploads as its max_work allows"):
        run.members[0].respond(request)


@pytest.mark.parametrize(
    ("noise", "draws"), [(Skellam(1.0), 1), (Skellam(2.0**17), 4), (Gaussian(2.0**17), 1)]
)
def test_a_round_may_take_all_of_the_limits_and_no_more(noise, draws):
    codec, committee = Lanes(), [Identity.generate().public for _ in range(2)]
    codec.noise = [NoiseRun(200, noise)]
    terms = Proposal(committee, None, codec, 1, 5, b"", {}).terms
    work = (5 + 2) * MASK_WORK + 200 * draws * 2**7
    check_effort(terms, 9, 200, work)
    with pytest.raises(Refusal, match="max_work"):
        check_effort(terms, 9, 200, work - 1)
    with pytest.raises(Refusal, match="max_values"):
        check_effort(terms, 9, 199, work)
    assert most_verified(terms, 8 * MASK_WORK - 1) == 14
    assert most_senders(8 * 2**17 - 1) == 7


@pytest.mark.parametrize("name", ["max_values", "max_work", "threads"])
def test_a_limit_out_of_range_is_refused_by_its_name(name):
    me, most = Identity.generate(), 64 if name == "threads" else 2**63
    saved = CommitteeMember(me, None, **{name: 1}).save()
    CommitteeMember.restore(saved, me, None, **{name: most})
    for wrong in 0, most + 1:
        with pytest.raises(UsageError, match=name):
            CommitteeMember.restore(saved, me, None, **{name: wrong})


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_take_each_senders_mask_out_once(threads):
    run = Proving(senders=3, threads=threads)
    for sender in range(3):
        run.server.take(run.honest(sender, [10**sender]))
    assert run.finish().value.tolist() == [111] + [0] * 199


def test_an_answer_of_several_blocks_holds_every_lane_and_then_the_lists_hash():
    run = Proving(Lanes(2**20 + 1), senders=1)
    call, listed = listing(run, run.senders)
    *lanes, last = messages(run.members[0].respond(framed(call, listed)))
    assert [len(block.lanes) for block in lanes] == [4 * 2**20, 4]
    assert last.lanes == hashlib.sha256(listed.headers).digest()


def test_a_member_draws_the_whole_noise_on_exactly_the_noised_lanes():
    noised = 2**16 + 5
    lanes = np.concatenate(list(member_noise([NoiseRun(noised, Gaussian(100)), NoiseRun(7, None)])))
    assert (len(lanes), lanes.dtype) == (noised + 7, np.int64)
    assert lanes[:noised].std() == pytest.approx(100, rel=0.05)  # 18 standard errors
    # The deviation would not show a few bare lanes. Five draws are all 0 with chance 10^-12.
    assert lanes[2**16 : noised].any() and not lanes[noised:].any()

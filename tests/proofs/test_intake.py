"""How a server takes, counts, batches and stores the uploads and answers of a committee round."""

import hashlib
import os

import numpy as np
import pytest

from secagg import BadMessage, CommitteeServer, TooFewClients, UsageError
from secagg.protocol.client_state import read_secrets
from secagg.protocol.committee.batch import Batch, ProvedUpload
from secagg.protocol.committee.headers import header_is_signed, row_of, signed_header
from secagg.protocol.committee.intake import Intake, UploadCheck
from secagg.protocol.committee.proofs import challenges
from secagg.protocol.committee.terms import Opening
from secagg.protocol.committee.totals import Total, read_answer
from secagg.protocol.framing import write_frame
from secagg.protocol.messages import Header, InputBlock
from tests.proofs.kit import Lanes, Proving
from tests.protocol.committee_harness import Hall, messages
from tests.protocol.harness import flip, message_of
from tests.reference.primitives import DH, KDF, packed_size, seal

PRIME = 2**32 - 5
OVER = np.array([2049] + [0] * 199)


def opening_of(server):
    return Opening(server.terms, message_of(server.call).keys)


def words(*lanes):
    return np.array(lanes, "<u4").view(np.uint8).data


def test_a_second_upload_does_not_replace_one_that_awaits_its_verdict():
    run = Proving()
    for value in 3, 5:
        run.server.take(run.honest(0, [value]))
    assert run.finish().value[0] == 3


def test_a_rejected_sender_gets_no_second_verdict():
    run = Proving()
    run.server.take(run.forced(1, OVER))
    assert run.verify() == {1: "its norm is over the bound"}
    run.server.take(run.honest(1, [1]))
    assert (run.server.senders, run.verify()) == (0, {})


def test_accepted_and_waiting_uploads_together_count_towards_the_most():
    run = Proving(most=2)
    run.server.take(run.honest(0, [1]))
    assert run.server.batch() is None
    run.verify()
    run.server.take(run.honest(1, [1]))
    with pytest.raises(BadMessage, match="as many senders as it can hold"):
        run.server.take(run.honest(2, [1]))


def test_a_batch_that_overlaps_a_settled_one_settles_the_rest():
    run = Proving(senders=2)
    low, high = sorted(range(2), key=lambda sender: run.roster[sender].key)
    run.server.take(run.honest(low, [1]))
    early = run.server.batch(full=False)
    run.server.take(run.honest(high, [2]))
    late = run.server.batch(full=False)
    for batch, new in (early, low), (late, high):
        run.ask(batch)
        assert run.server.settle(batch) == {new: None}


def unproved_uploads(count):
    headers = (Header(n.to_bytes(32), bytes(32), bytes(64), bytes(64)) for n in range(count))
    return [ProvedUpload(header, None, None, None, b"") for header in headers]


def test_a_batch_takes_the_oldest_256_uploads():
    intake, uploads = Intake(opening_of(Proving().server), bytes(32), None), unproved_uploads(257)
    intake.pending = {upload.header.identity: upload for upload in uploads}
    assert intake.batch().uploads == uploads[:256]


def test_a_reply_of_several_blocks_counts_once_it_is_whole():
    run, uploads = Proving(Lanes(2**22)), unproved_uploads(11)
    opening = opening_of(run.server)
    batch = Batch(opening, bytes(32), uploads)
    (secret,), server_key = read_secrets(run.members[1].save()).values(), batch.messages(1)[1].key
    rows = hashlib.sha256(b"".join(row_of(upload.header) for upload in uploads)).digest()
    key = KDF(DH(secret, server_key), "reply", opening.digest, 1, server_key, rows)
    sealed = memoryview(seal(key, bytes(packed_size(11 * run.claim.reply_length, 32)), os.urandom))
    first, last = InputBlock(0, sealed[: 2**20]), InputBlock(1, sealed[2**20 :])
    with pytest.raises(UsageError, match="index"):
        batch.receive(2, write_frame(first, 2, bytes(32)))

    assert batch.accept(1, first) is False
    with pytest.raises(BadMessage, match="checksum"):
        batch.receive(1, flip(write_frame(last, 1, bytes(32)), -1))
    assert batch.accept(1, last) is False  # the fault has cost the first block too
    assert batch.accept(1, first) is False  # a first block begins the reply again
    assert batch.waiting == {0, 1}
    assert batch.accept(1, last) is True
    assert batch.accept(1, first) is True
    assert batch.waiting == {0}


@pytest.mark.parametrize("part", range(3))
def test_an_upload_may_not_hold_the_prime_itself(part):
    claim, call = Proving().claim, bytes(32)

    def checked(element):
        blocks = [words(*[0] * block.length) for block in claim.blocks]
        blocks[part][:4] = words(element)
        first = challenges.first_challenge(call, bytes(32), bytes(32), blocks[:1])
        proof = challenges.proof_hash(challenges.second_challenge(first, blocks[1]), blocks[2])
        header = Header(bytes(32), bytes(32), bytes(64), first + proof)
        return ProvedUpload.checked(claim, call, header, blocks)

    assert checked(PRIME - 1)[1 + part][0] == PRIME - 1
    with pytest.raises(BadMessage, match="not in the field"):
        checked(PRIME)


def test_an_answer_may_not_hold_the_prime_itself_in_any_block():
    claim, listed = Proving(Lanes(2**20 + 1)).claim, memoryview(bytes(range(32)))
    full = memoryview(bytes(4 * 2**20))
    lanes = read_answer(claim, [full, words(PRIME - 1), listed], bytes(listed))
    assert (len(lanes), lanes[-1]) == (2**20 + 1, PRIME - 1)
    with pytest.raises(BadMessage, match="not in the field"):
        read_answer(claim, [full, words(PRIME), listed], bytes(listed))


def test_a_header_without_hashes_is_not_signed_for_a_proved_round():
    run, call = Proving(), bytes(32)
    for hashes, signed in (bytes(64), True), (b"", False), (bytes(32), False):
        header = signed_header(run.senders[0], call, bytes(32), hashes)
        assert header_is_signed(run.server.terms, call, header) is signed


def test_a_check_reads_only_a_whole_message():
    run = Proving()
    check, message = UploadCheck(opening_of(run.server), None), run.honest(2, [1])
    assert check.read(message).header.identity == run.roster[2].key
    cut = b"".join(write_frame(m, 0, run.server.terms.digest) for m in messages(message)[:-1])
    with pytest.raises(BadMessage, match="cut short"):
        check.read(cut)


def test_a_server_takes_no_senders_before_the_keys_are_in():
    run = Proving()
    server = CommitteeServer(run.committee, run.roster, run.codec)
    assert (server.senders, server.upload().sender, run.server.upload().sender) == (0, None, None)
    with pytest.raises(BadMessage, match="takes no senders"):
        server.take(run.honest(0, [1]))
    with pytest.raises(UsageError, match="takes no senders"):
        server.batch()
    server.receive(0, run.members[0].respond(server.request(0)))
    with pytest.raises(TooFewClients, match="only 1 of the committee's 2"):
        server.advance()


def test_answers_whose_frames_interleave_are_kept_apart():
    hall = Hall(members=2)
    server = hall.open_server()
    for sender in range(3):
        server.take(hall.message(server.call, sender))
    server.advance()
    answers = [list(hall.members[index].stream(request)) for index, request in server.requests()]
    for frames in zip(*answers, strict=True):
        assert not server.sufficient
        for index, frame in enumerate(frames):
            server.receive(index, frame)
    server.advance()
    assert server.result.value == {0: 1, 1: 1, 2: 1}


def test_a_proved_total_of_several_blocks_is_stored_and_read_back():
    terms, saved = (
        Proving(Lanes(2**20 + 1)).server.terms,
        [bytes(4 * 2**20), bytes(words(PRIME - 7))],
    )
    total = Total(terms, saved)
    assert list(map(bytes, total.packed())) == saved
    (sums,), _ = total.opened(1)
    assert sums.view(np.int64)[-2:].tolist() == [0, -7]


def test_an_exact_total_is_stored_and_read_back():
    saved = [bytes(words(1, 2, 3, 4, 5)), np.array([0, 1, 2], "<u8").tobytes()]
    total = Total(Hall().server().terms, saved)
    assert list(map(bytes, total.packed())) == saved
    (sums,), tally = total.opened(4)
    assert (sums.tolist(), tally) == ([1, 2, 3, 4, 5], (1, 2))
    with pytest.raises(TooFewClients, match="1 of 3 clients had no usable input"):
        total.opened(3)

"""A lying server, or a relay, against the verifiers' messages."""

import struct

import pytest
from msgspec.structs import replace

from secagg import BadMessage, CommitteeMember, Identity, Refusal, Sender, TooFewClients
from secagg.crypto import entropy
from secagg.privacy import MemoryLedger
from secagg.protocol.committee import totals
from secagg.protocol.committee.batch import Batch
from secagg.protocol.committee.headers import HeaderList, row_of
from secagg.protocol.committee.keys import SenderKeys
from secagg.protocol.committee.terms import CommitteeTerms
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import InputBlock, OpenCall, SenderList, write_table
from tests.proofs.kit import BOUND, Proving


@pytest.fixture
def round():
    round = Proving()
    for sender in range(2):
        round.server.take(round.honest(sender, [sender + 1]))
    return round


def batch_of(round, edit=list, seed=None):
    own = round.server._intake
    return Batch(own.opening, seed or own._seed, edit(list(own.pending.values())))


def request(round, *messages):
    parts = round.server._intake.opening.call, *messages
    return b"".join(write_frame(part, 0, round.server.terms.digest) for part in parts)


def answer(round, member, uploads):
    rows = {upload.header.identity: row_of(upload.header) for upload in uploads}
    return round.members[member].respond(
        request(round, *HeaderList.of(round.server.terms, rows).parts)
    )


def with_header(upload, **lies):
    return upload._replace(header=replace(upload.header, **lies))


def test_a_member_refuses_another_seed_and_keeps_its_key(round):
    with pytest.raises(Refusal, match="seed"):
        round.ask(batch_of(round, seed=bytes(32)))
    assert round.finish().value[0] == 3


@pytest.mark.parametrize("place", [0, 32], ids=["first challenge", "proof hash"])
def test_a_member_refuses_an_altered_header(round, place):
    upload, _ = round.server._intake.pending.values()
    hashes = bytearray(upload.header.hashes)
    hashes[place] ^= 1
    altered = [with_header(upload, hashes=bytes(hashes))]
    with pytest.raises(Refusal, match="has not signed"):
        round.ask(batch_of(round, lambda _: altered))
    with pytest.raises(Refusal, match="has not signed"):
        answer(round, 0, altered)


def test_a_member_refuses_to_verify_a_stranger(round):
    stranger = Identity.generate().public.key
    with pytest.raises(Refusal, match="roster"):
        round.ask(batch_of(round, lambda uploads: [with_header(uploads[0], identity=stranger)]))


@pytest.mark.parametrize("verifying", [True, False])
def test_a_member_refuses_a_repeated_identity(round, verifying):
    _, query, listed = batch_of(round, lambda uploads: uploads[:1]).messages(0)
    twice = SenderList(memoryview(bytes(listed.headers) * 2))
    with pytest.raises(Refusal, match="repeats"):
        round.members[0].respond(request(round, *[query] * verifying, twice))


def test_a_member_that_has_answered_has_no_key_and_no_copy_of_it_answers_again(round):
    uploads = list(round.server._intake.pending.values())
    saved, ledger = round.members[0].save(), round.members[0]._ledger
    answer(round, 0, uploads)
    for again in lambda: answer(round, 0, uploads), lambda: round.ask(batch_of(round)):
        with pytest.raises(Refusal, match="answered this round already"):
            again()
    round.members[0] = CommitteeMember.restore(saved, round.seats[0], round.roster, ledger=ledger)
    with pytest.raises(Refusal, match="answered this round already"):
        answer(round, 0, uploads)


def test_a_senders_share_is_the_same_in_every_batch_and_process(round):
    both, alone = batch_of(round), batch_of(round, lambda uploads: uploads[:1])
    round.ask(both)
    saved = round.members[0].save()
    round.members[0] = CommitteeMember.restore(saved, round.seats[0], round.roster)
    round.ask(alone)
    row = [upload is alone.uploads[0] for upload in both.uploads].index(True)
    assert (both._replies[0][row] == alone._replies[0][0]).all()


def test_a_member_verifies_no_more_than_its_limit():
    round = Proving(senders=1, max_work=500_000)
    round.server.take(round.honest(0, []))
    for _ in range(6):
        with pytest.raises(Refusal, match="seed"):  # which must not count
            round.ask(batch_of(round, seed=bytes(32)))
        round.ask(batch_of(round))
    with pytest.raises(Refusal, match="max_work"):
        round.ask(batch_of(round))


def test_a_relay_can_neither_read_the_seed_nor_change_a_reply(round):
    batch, other, seed = batch_of(round), batch_of(round), round.server._intake._seed
    assert seed not in batch.request(0) + round.server.call and seed.hex() not in repr(batch)
    reply = round.members[0].respond(batch.request(0))
    (block,) = (frame.message() for frame in read_frames(reply))
    flipped = InputBlock(0, memoryview(bytes(block.lanes[:-1]) + bytes([block.lanes[-1] ^ 1])))
    for party, member, frames in (
        (batch, 0, write_frame(flipped, 0, bytes(32))),
        (batch, 1, reply),
        (other, 0, reply),
    ):
        with pytest.raises(BadMessage, match="not sealed for this query"):
            party.receive(member, frames)
    batch.receive(0, reply)
    assert batch.waiting == {1}


@pytest.mark.parametrize("compared", [True, False])
def test_an_answer_for_another_list_raises(round, compared, monkeypatch):
    uploads = list(round.server._intake.pending.values())
    round.verify()
    round.server.advance()
    other = answer(round, 0, uploads[:1])
    if compared:
        with pytest.raises(BadMessage, match="another list"):
            round.server.receive(0, other)
        with pytest.raises(TooFewClients):
            round.finish()
        return
    read = totals.read_answer
    monkeypatch.setattr(totals, "read_answer", lambda c, blocks, _: read(c, blocks, blocks[-1]))
    round.server.receive(0, other)
    assert abs(round.finish().value).max() > 2**28


def test_a_copied_key_gives_unrelated_masks():
    agreed = [(b"member", entropy.random_bytes(32))]
    parties = [(b"call", b"me"), (b"call", b"copier"), (b"other call", b"me")]
    keys = [SenderKeys(call, identity, b"key", agreed) for call, identity in parties]
    masks = [m for k in keys for m in k.first_masks() + k.second_masks(b"a") + k.second_masks(b"b")]
    assert len(set(masks)) == 9


@pytest.mark.parametrize(
    ("stated", "why"),
    [
        ((), "bound on an input is not"),
        ((200, BOUND - 1, 2**32 - 5), "bound on an input is not"),
        ((200, BOUND, 2**33 - 9), "field is not"),
        ((200, 0, 2**32 - 5), "one segment"),
        ((199, BOUND, 2**32 - 5), "one segment"),
        ((200, 2**63, 2**32 - 5), "largest has 40"),
    ],
)
def test_a_sender_refuses_another_claim_before_it_pays(round, stated, why):
    claim = struct.pack("<QQQ32x", *stated) if stated else b""
    summons, rows = replace(round.server.terms.summons, claim=claim), {}
    if "input" in why:
        terms = CommitteeTerms(summons)
        for index, member in enumerate(round.members):
            (frame,) = read_frames(member.respond(write_frame(summons, index, terms.digest)))
            rows[index] = frame.message().mask_key + frame.message().signature
    call, ledger = write_frame(OpenCall(summons, write_table(rows)), 0, bytes(32)), MemoryLedger()
    with pytest.raises(Refusal, match=why):
        Sender(round.senders[0], round.committee, ledger=ledger).respond(call, round.codec, list)
    assert not ledger.budget(round.codec.privacy).spent

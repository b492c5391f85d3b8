"""A lying server against committee rounds. A control removes a guard, and the attack then works."""

import struct

import numpy as np
import pytest
from msgspec.structs import replace

from secagg import BadMessage, CommitteeMember, CorruptRound, Identity, Privacy, Refusal
from secagg.codecs import Histogram
from secagg.privacy import MemoryLedger
from secagg.protocol.committee import keys as derive
from secagg.protocol.committee import member_work, sending
from secagg.protocol.committee.headers import HeaderList, row_of, signed_header
from secagg.protocol.committee.terms import CommitteeTerms, Opening
from secagg.protocol.framing import read_frames, write_frame
from tests.protocol.committee_harness import SENDERS, Hall, messages

NOISED = Histogram(20_000, bound=1, privacy=Privacy(2, 1e-6))


@pytest.fixture
def hall():
    return Hall()


def no_count(monkeypatch):
    monkeypatch.setattr(HeaderList, "check", lambda *_: None)


def exchange(hall, server):
    for index, request in server.requests():
        server.receive(index, hall.members[index].respond(request))
    server.advance()


def finish(hall, server):
    server.advance()
    exchange(hall, server)
    return server.result


@pytest.mark.parametrize("honest", [1, 2, 3])
def test_the_server_reads_one_sum_and_nothing_of_senders_left_off_the_list(honest):
    hall = Hall(honest=honest)
    rows = hall.rows(call := hall.call())
    for member in hall.honest:
        assert hall.exposed() == []
        hall.ask(member, call, rows[:3])
    assert hall.exposed() == [[1, 1, 1, 0, 0]]


def test_control_with_no_honest_member_every_input_is_read():
    hall = Hall(honest=0)
    hall.rows(hall.call())
    assert sorted(hall.exposed(), reverse=True) == np.eye(SENDERS).tolist()


def test_members_given_different_lists_open_nothing():
    hall = Hall(honest=2)
    rows = hall.rows(call := hall.call())
    hall.ask(0, call, rows)
    hall.ask(1, call, rows[:4])
    assert hall.exposed() == []


@pytest.mark.parametrize(("bound", "exposed"), [(True, []), (False, [[1, 1, 1, 0, 0]])])
def test_members_masks_cancel_only_for_the_same_bytes(monkeypatch, bound, exposed):
    """Lists that differ leave senders' masks in, so only another order shows this second guard."""
    no_count(monkeypatch)
    real = derive.member_mask_key
    for module in () if bound else (member_work, derive):
        monkeypatch.setattr(module, "member_mask_key", lambda a, c, _, p: real(a, c, b"", p))
    hall = Hall(honest=2)
    rows = hall.rows(call := hall.call())[:3]
    hall.ask(0, call, rows, list)
    hall.ask(1, call, rows[::-1], list)
    assert hall.exposed() == exposed


@pytest.mark.parametrize("trick", ["at once", "restored", "summoned again"])
def test_a_member_answers_once(hall, trick):
    rows = hall.rows(call := hall.call())
    hall.ask(0, call, rows)
    if trick == "restored":
        saved = hall.members[0].save()
        hall.members[0] = CommitteeMember.restore(saved, hall.seats[0], hall.roster)
    if trick == "summoned again":
        assert hall.call(call.summons).keys != call.keys
    with pytest.raises(Refusal, match=r"answered this round already|own key"):
        hall.ask(0, call, rows[:4])
    assert hall.exposed() == [[1] * SENDERS]


def restored(hall, saved, **options):
    hall.members[0] = CommitteeMember.restore(saved, hall.seats[0], hall.roster, **options)
    return hall


@pytest.mark.parametrize("first", ["the original", "a copy"])
def test_a_member_restored_from_an_old_state_refuses_another_list(hall, first):
    rows, saved = hall.rows(call := hall.call()), hall.members[0].save()
    (hall if first == "the original" else restored(hall, saved)).ask(0, call, rows)
    with pytest.raises(Refusal, match="answered this round already"):
        restored(hall, saved).ask(0, call, rows[:4])
    restored(hall, saved).ask(0, call, rows)  # the same answer again tells nothing
    assert hall.exposed() == [[1] * SENDERS]


def test_control_copies_with_ledgers_of_their_own_give_a_sender_away(hall):
    rows, saved = hall.rows(call := hall.call()), hall.members[0].save()
    for listed in (rows, rows[:4]):
        restored(hall, saved, ledger=MemoryLedger()).ask(0, call, listed)
    assert [0, 0, 0, 0, 1] in hall.exposed()


def test_a_member_restored_from_an_old_state_draws_no_second_noise():
    hall = Hall(codec=NOISED)
    server = hall.open_server()
    for sender in range(SENDERS):
        server.take(hall.message(server.call, sender))
    server.advance()
    exchange(hall, server)
    assert server.phase == "unmask"
    saved = hall.members[0].save()
    hall.members[0].respond(server.request(0))
    with pytest.raises(Refusal, match="answered this round already"):
        restored(hall, saved).members[0].respond(server.request(0))


def test_a_refused_list_spends_the_key_too(hall):
    rows = hall.rows(call := hall.call())
    with pytest.raises(Refusal, match="must have 3 to 5"):
        hall.ask(0, call, rows[:1])
    with pytest.raises(Refusal, match="answered this round already"):
        hall.ask(0, call, rows)


def test_only_one_of_a_senders_two_answers_can_be_in_a_sum(hall):
    rows = hall.rows(call := hall.call())
    hall.ask(0, call, [hall.send(call, 0, count=7), *rows[1:]])
    assert hall.exposed() == [[7, 1, 1, 1, 1]]


def alone(hall, call):
    return [hall.send(call, 0)]


def among_strangers(hall, call):
    return [hall.send(call, 0), *(hall.send(call, 1, 0, Identity.generate()) for _ in range(2))]


def three_answers(hall, call):
    return [hall.send(call, 0) for _ in range(3)]


def one_row_thrice(hall, call):
    return [hall.send(call, 0)] * 3


THIN_LISTS = [
    (alone, "has 1 senders", 1),
    (among_strangers, "not on this committee member's roster", 1),
    (three_answers, "repeats one", 3),
    (one_row_thrice, "repeats one", 3),
]


@pytest.mark.parametrize(("listed", "cause", "_"), THIN_LISTS)
def test_a_list_with_one_real_sender_is_refused(hall, listed, cause, _):
    with pytest.raises(Refusal, match=cause):
        hall.ask(0, call := hall.call(), listed(hall, call))
    assert hall.exposed() == []


@pytest.mark.parametrize(("listed", "_", "times"), THIN_LISTS[:3])
def test_control_an_unchecked_list_gives_that_sender_away(hall, monkeypatch, listed, _, times):
    no_count(monkeypatch)
    hall.ask(0, call := hall.call(), listed(hall, call))
    assert hall.exposed() == [[times, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("most", "arrange", "cause"),
    [
        (4, sorted, "must have 3 to 4"),
        (5, lambda rows: sorted(rows, reverse=True), "out of order"),
        (5, lambda rows: [*sorted(rows), b"x"], "whole rows"),
    ],
)
def test_a_list_of_the_wrong_form_is_refused(hall, most, arrange, cause):
    call = hall.call(hall.summons(most=most))
    with pytest.raises(Refusal, match=cause):
        hall.ask(0, call, hall.rows(call), arrange)


def padded_with_replays(hall, origin):
    """Return a call, and a list of one who answered it and two who answered something else."""
    call = hall.call()
    other = hall.call(call.summons, {2: bytes(range(32))}) if origin == "call" else hall.call()
    return call, [hall.send(call, 0), hall.send(other, 1), hall.send(other, 2)]


@pytest.mark.parametrize("origin", ["call", "round"])
def test_headers_from_elsewhere_cannot_fill_a_list(hall, origin):
    with pytest.raises(Refusal, match="has not signed this call"):
        hall.ask(0, *padded_with_replays(hall, origin))


@pytest.mark.parametrize("origin", ["call", "round"])
def test_even_unchecked_their_masks_would_not_cancel(hall, monkeypatch, origin):
    monkeypatch.setattr(member_work, "header_is_signed", lambda *_: True)
    hall.ask(0, *padded_with_replays(hall, origin))
    assert hall.exposed() == []


def padded_with_forgeries(hall):
    """Headers in two senders' names, with a key whose secret the server holds."""
    call = hall.call()
    key = Opening(CommitteeTerms(call.summons), call.keys).keys[2]
    return call, [hall.send(call, 0), *(who.key + key + bytes(64) for who in hall.roster[1:3])]


def test_forged_headers_cannot_fill_a_list(hall):
    with pytest.raises(Refusal, match="has not signed this call"):
        hall.ask(0, *padded_with_forgeries(hall))


def test_control_unchecked_forgeries_give_a_sender_away(hall, monkeypatch):
    monkeypatch.setattr(member_work, "header_is_signed", lambda *_: True)
    hall.ask(0, *padded_with_forgeries(hall))
    assert hall.exposed() == [[1, 0, 0, 0, 0]]


def test_a_member_refuses_a_senders_key_of_small_order(hall):
    rows, terms = hall.rows(call := hall.call()), CommitteeTerms(call.summons)
    header = signed_header(hall.senders[0], Opening(terms, call.keys).digest, bytes(32))
    with pytest.raises(Refusal, match="small order"):
        hall.ask(0, call, [row_of(header), *rows[1:]])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({1: bytes(32)}, "small order"),
        ({1: (1).to_bytes(32, "little")}, "small order"),
        ({1: bytes(range(32)), 2: bytes(range(32))}, "holds one twice"),
    ],
)
def test_a_sender_refuses_weak_or_repeated_member_keys(hall, keys, cause):
    with pytest.raises(Refusal, match=cause):
        hall.send(hall.call(keys=keys), 0)


def with_the_honest_key_replaced(hall):
    """Member 0's row holds a key of a corrupt member, from another round."""
    call, old = hall.call(), hall.call()
    row = len(call.keys) // 3
    return replace(call, keys=call.keys[:4] + old.keys[row + 4 : 2 * row] + call.keys[row:])


def test_a_sender_needs_every_members_own_key_for_this_round(hall):
    call = hall.call()
    for forged in (with_the_honest_key_replaced(hall), replace(call, keys=hall.call().keys)):
        with pytest.raises(Refusal, match="lacks its signature"):
            hall.send(forged, 0)
    with pytest.raises(Refusal, match="lacks a committee member's key"):
        hall.send(replace(call, keys=call.keys[len(call.keys) // 3 :]), 0)


def test_control_an_unchecked_member_key_gives_the_sender_away(hall, monkeypatch):
    monkeypatch.setattr(CommitteeTerms, "key_is_signed", lambda *_: True)
    hall.send(with_the_honest_key_replaced(hall), 0)
    assert hall.exposed() == [[1, 0, 0, 0, 0]]


def test_a_sender_refuses_a_committee_without_its_honest_member(hall):
    trusted = hall.committee
    hall.committee, hall.members, hall.seats = trusted[1:], hall.members[1:], hall.seats[1:]
    call, hall.committee = hall.call(), trusted
    with pytest.raises(Refusal, match="not this sender's"):
        hall.send(call, 0)


def noise_rows(*rows):
    return b"".join(struct.pack("<QBd", *row) for row in rows)


def lanes(length, bits=32):
    return struct.pack("<QB", length, bits)


def test_a_sender_holds_the_summons_to_its_own_terms():
    hall = Hall(codec=NOISED)
    size, kind, deviation = struct.unpack("<QBd", hall.summons().noise)
    bits, unproved = hall.summons().segments[-1], {"claim": b""}
    for lie, cause in [
        (unproved | {"noise": b""}, "lanes or noise"),
        ({"noise": noise_rows((size, kind, np.nextafter(deviation, 0)))}, "lanes or noise"),
        ({"noise": noise_rows((size, 1, deviation))}, "lanes or noise"),
        (
            unproved | {"noise": noise_rows((1, 0, 0), (size - 1, kind, deviation))},
            "lanes or noise",
        ),
        (unproved | {"segments": lanes(size, bits - 1)}, "lanes or noise"),
        (unproved | {"segments": lanes(size + 1, bits)}, "lanes or noise"),
        (unproved, "bound on an input"),
        ({"least": 2}, "sum of 2 inputs"),
        ({"tuning": b"x"}, "nothing to tune"),
        ({"context": bytes(32)}, "context differs"),
        ({"codec": "other"}, "round's codec"),
    ]:
        with pytest.raises(Refusal, match=cause):
            hall.message(hall.call(hall.summons(**lie)), 0)


def test_a_sender_holds_the_lanes_to_the_most_senders(hall):
    with pytest.raises(Refusal, match="lanes or noise"):
        hall.message(hall.call(hall.summons(most=2**20)), 0)


@pytest.mark.parametrize("checked", [True, False])
def test_one_honest_member_puts_in_all_the_noise_that_the_senders_checked(monkeypatch, checked):
    hall = Hall(codec=NOISED)
    summons = hall.summons()
    size, kind, wanted = struct.unpack("<QBd", summons.noise)
    if not checked:
        summons = replace(summons, noise=noise_rows((size, kind, 1e-9)))
        monkeypatch.setattr(sending, "lanes_of", lambda _: (summons.segments, summons.noise))
    hall.ask(0, call := hall.call(summons), hall.rows(call))
    (total,) = hall.exposed()
    assert np.std(total[SENDERS:]) == pytest.approx(wanted if checked else 0, rel=0.03)


@pytest.mark.parametrize(
    ("lie", "cause"),
    [
        ({"senders": bytes(32)}, "roster of senders"),
        ({"least": 0}, "least and the most"),
        ({"segments": lanes(2**34) * 2}, "impossible"),
        ({"noise": noise_rows((6, 2, 1.0))}, "impossible"),
        ({"noise": noise_rows((5, 3, 1.0))}, "unknown"),
        ({"noise": noise_rows((5, 2, float("nan")))}, "cannot work"),
        ({"noise": noise_rows((5, 2, 2.0**21))}, "cannot work"),
    ],
)
def test_a_member_refuses_an_impossible_summons(hall, lie, cause):
    with pytest.raises(Refusal, match=cause):
        hall.members[0].respond(write_frame(hall.summons(**lie), 0, bytes(32)))


def frames(data):
    return [write_frame(f.message(), f.client, f.round_digest) for f in read_frames(data)]


def test_an_upload_counts_whole_and_once_or_not_at_all(hall):
    server, elsewhere = hall.open_server(), hall.open_server()
    header, block, check = frames(hall.message(server.call, 4))
    short = replace(messages(block)[0], lanes=memoryview(bytes(4)))
    assert not server.upload().add(header + block)
    for bad in (
        header,
        header + block,
        header + block + check[:-1],
        block + check,
        header + block + block,
        header + write_frame(short, 0, server.terms.digest) + check,
        hall.message(elsewhere.call, 4),
        hall.message(server.call, 4, identity=Identity.generate()),
        write_frame(messages(hall.message(elsewhere.call, 4))[0], 0, server.terms.digest)
        + block
        + check,
    ):
        with pytest.raises(BadMessage):
            server.take(bad)
    for sender, count in [(0, 1), (1, 1), (2, 1), (0, 9)]:
        server.take(hall.message(server.call, sender, count))
    late = server.upload()
    late.add(header + block)
    assert finish(hall, server).value == {0: 1, 1: 1, 2: 1}
    with pytest.raises(BadMessage, match="takes no senders"):
        late.add(check)


def test_a_sender_with_wrong_masks_spoils_the_round_and_is_not_named(hall):
    server = hall.open_server()
    first, second = (frames(hall.message(server.call, 0)) for _ in range(2))
    server.take(b"".join([first[0], *second[1:]]))
    for sender in (1, 2):
        server.take(hall.message(server.call, sender))
    with pytest.raises(CorruptRound) as caught:
        finish(hall, server)
    assert caught.value.culprit is None

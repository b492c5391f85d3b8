"""The terms that a server proposes, the limits on a summons, and the result that follows."""

import copy
import struct

import numpy as np
import pytest
from msgspec.structs import astuple, replace

from secagg import CommitteeMember, CommitteeServer, Identity, Sender, UsageError
from secagg.codecs import NoiseRun, Setting, Skellam
from secagg.privacy import MemoryLedger
from secagg.protocol.committee.proofs.claim import field_for
from secagg.protocol.committee.proposal import Proposal, result_of
from secagg.protocol.committee.terms import (
    CommitteeTerms,
    SenderRoster,
    checked_committee,
    claim_in,
    least_senders,
)
from secagg.protocol.committee.totals import Total
from tests.proofs.kit import BOUND, Lanes
from tests.protocol.harness import Words
from tests.reference.primitives import H

MEMBERS, SENDERS = ([Identity.generate() for _ in range(n)] for n in (2, 5))
COMMITTEE, ROSTER = [me.public for me in MEMBERS], SenderRoster(me.public for me in SENDERS)


class Tunable(Words):
    """Its tuning is one byte, which the server takes from its memory."""

    def tuned_by(self, memory, clients, can_repeat):
        self.asked = clients, can_repeat
        return self.tuned(memory.get("tuning", b"a"))

    def tuned(self, tuning):
        self.latest = tuned = copy.copy(self)
        tuned.tuning = tuning
        return tuned


def proposal(codec, roster=ROSTER, least=1, most=None, **memory):
    return Proposal(COMMITTEE, roster, codec, least, most, b"task", memory)


def claim_field(lanes, bound, prime=2**32 - 5):
    return struct.pack("<QQQ", lanes, bound, prime) + bytes(32)


@pytest.mark.parametrize(
    ("roster", "least", "most", "stated"),
    [
        (ROSTER, None, None, (1, 5)),
        (ROSTER, 3, 4, (3, 4)),
        (ROSTER, 1, 1, (1, 1)),
        (SenderRoster([SENDERS[0].public]), 1, None, (1, 1)),
        (None, 100, 10**7, (1, 10**7)),
    ],
)
def test_a_summons_states_the_least_and_the_most(roster, least, most, stated):
    summons = proposal(Lanes(), roster, least, most).terms.summons
    assert (summons.least, summons.most) == stated


@pytest.mark.parametrize(
    ("least", "most", "name"), [(1, 6, "max_senders"), (4, 3, "min_senders"), (0, 3, "min_senders")]
)
def test_impossible_numbers_of_senders_are_refused_by_name(least, most, name):
    with pytest.raises(UsageError, match=name):
        CommitteeServer(COMMITTEE, ROSTER, Lanes(), min_senders=least, max_senders=most)


def test_a_minimum_is_any_count_that_the_wire_can_carry():
    assert least_senders(Words(), 2**32 - 1) == 2**32 - 1
    with pytest.raises(UsageError, match="min_senders"):
        least_senders(Words(), 2**32)


def test_a_committee_may_have_64_members():
    assert len(checked_committee(Identity.generate().public for _ in range(64))) == 64


def test_a_proved_summons_binds_a_secret_seed_and_all_its_eleven_fields():
    new = proposal(Lanes())
    summons = new.terms.summons
    assert (len(new.seed), proposal(Words()).seed) == (32, b"")
    assert new.seed != proposal(Lanes()).seed
    assert summons.claim == claim_field(200, BOUND)[:24] + H("proof-seed", new.seed)
    assert summons.context == H("context", b"task")
    fields = [field.encode() if isinstance(field, str) else field for field in astuple(summons)]
    assert new.terms.digest == H("proved-summons", *fields)


@pytest.mark.parametrize(("memory", "tuning"), [(None, b"a"), ({"tuning": b"b"}, b"b")])
def test_the_server_and_a_sender_fit_the_codec_to_the_same_round(memory, tuning):
    codec, own = Tunable(), Tunable()
    server = CommitteeServer(COMMITTEE, ROSTER, codec, min_senders=1, max_senders=4, memory=memory)
    for index, request in server.requests():
        server.receive(index, CommitteeMember(MEMBERS[index], ROSTER).respond(request))
    server.advance()
    sender = Sender(SENDERS[0], COMMITTEE, min_senders=1, ledger=MemoryLedger())
    sender.respond(server.call, own, lambda: [1, 2, 3, 4])
    setting = Setting(4, 1, H("committee-salt", server.terms.summons.round_id), 2)
    assert codec.asked == (4, False)
    for tuned in codec.latest, own.latest:
        assert (tuned.tuning, tuned.setting) == (tuning, setting)


def test_a_stored_round_is_read_under_its_own_tuning_and_salt():
    stored = proposal(Tunable(), tuning=b"b").terms
    encoding = proposal(Tunable()).encoding_of(stored)
    assert encoding.tuning == b"b"
    assert encoding.setting == Setting(5, 1, H("committee-salt", stored.summons.round_id), 2)


def test_the_field_leaves_room_for_the_noise_of_every_member():
    # With four members, 10s√members is 20,000. So p must pass 2(most + 20,032), for a bound of 1.
    codec, room = Lanes(bound=1, noise=1000.0), (2**32 - 5) // 2 - 20_032
    assert claim_in(codec, 4, room).field.prime == 2**32 - 5
    assert claim_in(codec, 4, room + 1).field.prime == 2**33 - 9


def test_the_field_leaves_no_room_for_noise_from_senders_who_add_none():
    # The senders alone nearly fill 32 bits, so noise from each of them would not fit.
    most, codec = 2**20 - 1000, Lanes(noise=1000.0)
    assert proposal(codec, None, 1, most).terms.claim.field.prime == 2**32 - 5


def test_the_advice_names_what_outgrew_the_field():
    with pytest.raises(UsageError, match="take fewer senders"):
        field_for(1, 2**40, 0)


def test_a_bound_needs_noise():
    codec = Lanes()
    for codec.noise in [], [NoiseRun(200, None)]:
        with pytest.raises(UsageError, match="its lanes noised"):
            claim_in(codec, 2, 5)
    codec.noise = [NoiseRun(200, Skellam(1.0))]
    assert claim_in(codec, 2, 5).bound == BOUND


def segments(*rows):
    return b"".join(struct.pack("<QB", *row) for row in rows)


def noise(*rows):
    return b"".join(struct.pack("<QBd", *row) for row in rows)


@pytest.mark.parametrize(
    "lies",
    [
        {"claim": claim_field(200, 0)},
        {"claim": claim_field(199, BOUND)},
        {"claim": claim_field(0, BOUND), "segments": segments((0, 64)), "noise": noise((0, 2, 1))},
        {"noise": noise((200, 0, 0))},
        {"noise": noise((199, 2, 1))},
        {"segments": segments((200, 32))},
    ],
    ids=["no-bound", "fewer-lanes", "no-lanes", "no-noise", "partly-noised", "narrow"],
)
def test_a_claim_must_fit_the_lanes_and_their_noise(lies):
    with pytest.raises(UsageError, match="one noise on all"):
        CommitteeTerms(replace(proposal(Lanes()).terms.summons, **lies))


def test_a_summons_may_reach_each_of_its_limits():
    summons = proposal(Words()).terms.summons
    assert CommitteeTerms(replace(summons, segments=segments((1, 8)) * 1024)).vector.words == 1024
    assert CommitteeTerms(replace(summons, segments=segments((2**34, 8)))).vector.words == 2**34
    assert CommitteeTerms(replace(summons, noise=noise((4, 1, 2)))).noise[0].noise.std == 2
    with pytest.raises(UsageError, match="noise are impossible"):
        CommitteeTerms(replace(summons, noise=noise((3, 0, 0), (2, 0, 0))))


def test_a_batch_holds_as_many_whole_uploads_as_fit_32_mib_and_at_least_one():
    sizes = [proposal(Lanes(lanes)).terms.batch_size for lanes in (200, 2**20, 2**23)]
    assert sizes == [256, 7, 1]
    assert proposal(Words(4)).terms.upload_bytes == 4 * 4 + 3 * 8
    # X has 15 rows, and Y holds 112 values of 15 digits and one of 23 in 54 columns.
    assert proposal(Lanes(200)).terms.upload_bytes == 4 * (201 + 32 * 54 + 2 * 18 + 152)


@pytest.mark.parametrize(
    ("roster", "included", "dropped", "order"),
    [
        (ROSTER, [0, 2, 4], {1: "why"}, range(5)),
        (None, [0, 1, 2], {3: "why"}, [4, 0, 2, 1]),
    ],
    ids=["roster", "no-roster"],
)
def test_a_result_names_its_senders_and_counts_the_usable(roster, included, dropped, order):
    codec, keys = Words(2), [me.public.key for me in SENDERS]
    saved = [np.array([7, 9], "<u4").tobytes(), np.array([0, 1, 2], "<u8").tobytes()]
    total = Total(proposal(codec).terms, saved)
    result = result_of(codec, total, roster, [keys[4], keys[0], keys[2]], {keys[1]: "why"})
    assert (result.value.tolist(), result.included, result.dropped) == ([7, 9], included, dropped)
    assert result.roster == tuple(SENDERS[place].public for place in order)
    assert (result.unusable, result.altered, codec.contributors) == (1, 2, 2)

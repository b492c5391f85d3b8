"""With no roster a server can make up senders, so a member vouches for the noise alone."""

import pytest
from msgspec.structs import replace

from secagg import CommitteeMember, Identity, Refusal, Sender
from secagg.codecs import Sum
from secagg.privacy import MemoryLedger
from secagg.protocol.committee.proposal import Proposal, key_row
from secagg.protocol.committee.terms import CommitteeTerms, Opening, SenderRoster
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import write_table
from tests.proofs.kit import Lanes

MEMBERS, SENDERS = ([Identity.generate() for _ in range(n)] for n in (2, 5))
COMMITTEE, ROSTER = [me.public for me in MEMBERS], SenderRoster(me.public for me in SENDERS)


def summons_of(codec, roster=None, **changes):
    return replace(Proposal(COMMITTEE, roster, codec, 3, 5, b"", {}).terms.summons, **changes)


def call_for(summons, roster=None):
    terms, rows = CommitteeTerms(summons), {}
    for index, me in enumerate(MEMBERS):
        reply = CommitteeMember(me, roster).respond(write_frame(summons, 0, terms.digest))
        rows[index] = key_row(terms, index, next(read_frames(reply)).message())
    return write_frame(Opening(terms, write_table(rows)).call, 0, terms.digest)


def test_the_server_states_no_roster_and_no_minimum():
    summons = summons_of(Lanes())
    assert (summons.senders, summons.least) == (bytes(32), 1)
    call, own = call_for(summons), {"ledger": MemoryLedger()}
    assert Sender(SENDERS[0], COMMITTEE, **own).respond(call, Lanes(), lambda: [1])
    with pytest.raises(Refusal, match="asks for 3"):
        Sender(SENDERS[0], COMMITTEE, min_senders=3, **own).respond(call, Lanes(), lambda: [1])


@pytest.mark.parametrize(
    ("summons", "roster", "why"),
    [
        (summons_of(Lanes(), least=3), None, "promise no number of senders"),
        (summons_of(Sum(0), ROSTER, senders=bytes(32)), None, "have an epsilon"),
        (summons_of(Sum(0), ROSTER, senders=bytes(32), least=1), None, "have an epsilon"),
        (summons_of(Lanes(), claim=b""), None, "have an epsilon"),
        (
            summons_of(Lanes(), ROSTER, least=1),
            None,
            "roster of senders is not this committee member's",
        ),
        (summons_of(Lanes()), ROSTER, "roster of senders is not this committee member's"),
    ],
    ids=["minimum", "exact", "exact-of-one", "unproved", "a-roster", "member-with-a-roster"],
)
def test_a_member_refuses_what_it_cannot_vouch_for(summons, roster, why):
    with pytest.raises(Refusal, match=why):
        call_for(summons, roster)

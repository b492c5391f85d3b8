"""What any server does before and after the uploads: the summons, the keys and the result."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Generic, TypeVar

from secagg._checks import whole_number
from secagg.codecs.base import Codec, Encoding
from secagg.crypto import entropy
from secagg.crypto.agreement import require_usable
from secagg.crypto.identity import PublicIdentity
from secagg.errors import BadMessage, TooFewClients, UsageError
from secagg.protocol.committee.proofs.challenges import seed_hash
from secagg.protocol.committee.terms import (
    CommitteeTerms,
    SenderRoster,
    claim_in,
    encoding_for,
    lanes_of,
    least_senders,
    roster_digest,
    stated_claim,
)
from secagg.protocol.committee.totals import Total
from secagg.protocol.messages import MaskKey, Summons
from secagg.protocol.result import Result
from secagg.protocol.round import checked_codec
from secagg.protocol.terms import context_digest
from secagg.protocol.threat import MAX_CLIENTS

T = TypeVar("T")


class Proposal(Generic[T]):
    """A new round's terms and secret seed. `least` is the server's own minimum of senders."""

    def __init__(
        self,
        committee: Sequence[PublicIdentity],
        roster: SenderRoster | None,
        codec: Codec[T],
        min_senders: int | None,
        max_senders: int | None,
        context: bytes,
        memory: dict[str, Any],
    ) -> None:
        codec = checked_codec(codec)
        if roster is None and codec.cost == math.inf:
            raise UsageError(
                "an exact sum needs a roster of senders, or the server could make up all but one; "
                "give a roster, or give the codec an epsilon"
            )
        if roster is None and max_senders is None:
            raise UsageError("a round with no roster must state how many senders are wanted")
        enrolled = len(roster.identities) if roster else MAX_CLIENTS
        most = whole_number(
            "max_senders", enrolled if max_senders is None else max_senders, 1, enrolled
        )
        self.least = whole_number("min_senders", least_senders(codec, min_senders), 1, most)
        self._codec = codec = codec.tuned_by(memory, most, False)
        round_id = entropy.random_bytes(32)
        self.encoding: Encoding[T] = encoding_for(codec, round_id, len(committee), most)
        self.seed = entropy.random_bytes(32) if self.encoding.squared_norm else b""
        summons = Summons(
            round_id,
            b"".join(member.key for member in committee),
            roster_digest(roster),
            self.least if roster else 1,  # with no roster, the committee cannot vouch for more
            most,
            codec.description,
            codec.tuning,
            context_digest(context),
            *lanes_of(self.encoding),
            stated_claim(claim_in(self.encoding, len(committee), most), seed_hash(self.seed)),
        )
        self.terms = CommitteeTerms(summons)

    def encoding_of(self, stored: CommitteeTerms) -> Encoding[T]:
        """Return the encoding of a round that the same arguments proposed, perhaps earlier."""
        if stored.digest == self.terms.digest:
            return self.encoding
        summons, codec = stored.summons, self._codec
        if summons.tuning != codec.tuning:
            codec = codec.tuned(summons.tuning)
        encoding = encoding_for(codec, summons.round_id, stored.parties, summons.most)
        if lanes_of(encoding) != (summons.segments, summons.noise):
            raise UsageError("the stored round's lanes are not those that this codec now has")
        return encoding


def key_row(terms: CommitteeTerms, member: int, reply: MaskKey) -> bytes:
    """Return a committee member's row in the call, or raise `BadMessage`."""
    if not terms.key_is_signed(member, reply.mask_key, reply.signature):
        raise BadMessage("the key is not signed by the identity on the committee")
    require_usable(reply.mask_key)
    return reply.mask_key + reply.signature


def too_few_members(answered: int, members: int) -> TooFewClients:
    return TooFewClients(f"only {answered} of the committee's {members} members answered")


def too_few_senders(accepted: int, rejected: int, least: int) -> TooFewClients:
    besides = f", besides {rejected} whose proofs failed" * bool(rejected)
    return TooFewClients(f"only {accepted} sent{besides}; {least} are needed")


def result_of(
    encoding: Encoding[T],
    total: Total,
    roster: SenderRoster | None,
    accepted: Collection[bytes],
    rejected: Mapping[bytes, str],
) -> Result[T]:
    """Decode the sum. With no roster, the result lists the accepted senders, then the rejected."""
    sums, tally = total.opened(len(accepted))
    value = encoding.decode(sums, len(accepted) - tally.unusable)
    if roster is None:
        identities = tuple(map(PublicIdentity, (*accepted, *rejected)))
        dropped = dict(enumerate(rejected.values(), len(accepted)))
        return Result(value, list(range(len(accepted))), identities, dropped, *tally)
    included = sorted(map(roster.places.__getitem__, accepted))
    dropped = {roster.places[identity]: why for identity, why in rejected.items()}
    return Result(value, included, roster.identities, dropped, *tally)

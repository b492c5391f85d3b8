"""What the parties of a committee round agree on, and everything derived from it.

The summons states the round's lanes and noise in full. Senders compare those with their own codec
before they sign the call, so a committee member needs to know nothing of the task.
"""

import struct
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec.structs import astuple

from secagg._checks import whole_number
from secagg.codecs.base import MAX_LANES, Codec, Encoding, Segment, Setting
from secagg.codecs.noise import Gaussian, Noise, NoiseRun, Skellam
from secagg.crypto.agreement import KEY_BYTES
from secagg.crypto.hashing import DIGEST_BYTES, digest
from secagg.crypto.identity import SIGNATURE_BYTES, Identity, PublicIdentity
from secagg.errors import Refusal, UsageError
from secagg.protocol.committee.proofs.claim import Claim, claim_of
from secagg.protocol.messages import COMMITTEE, OpenCall, Summons, read_table
from secagg.protocol.round import checked_identities
from secagg.protocol.terms import split_roster
from secagg.protocol.threat import MAX_CLIENTS
from secagg.protocol.vector import Vector

MIN_MEMBERS, MAX_MEMBERS = 2, 64

_SEGMENT = struct.Struct("<QB")
_NOISE = struct.Struct("<QBd")
_CLAIM = struct.Struct("<QQQ32s")
_BATCH_UPLOADS, _BATCH_BYTES = 256, 2**25
_NOISE_KINDS = (type(None), Gaussian, Skellam)
_MAX_SEGMENTS, _MAX_NOISE_RUNS = 2**10, 2**16


class SenderRoster:
    """The public identities of those who may send in committee rounds.

    A plain list will do wherever this is taken, but is checked and hashed each time. So make this
    once for a large roster, and use it in every round. Raises `UsageError` if an identity is
    repeated.

    >>> import secagg
    >>> len(SenderRoster(secagg.Identity.generate().public for _ in range(5)).identities)
    5
    """

    def __init__(self, identities: Iterable[PublicIdentity]) -> None:
        self.identities = checked_identities(identities)
        if not 1 <= len(self.identities) <= MAX_CLIENTS:
            raise UsageError(f"a roster of senders lists 1 to {MAX_CLIENTS:,} identities")
        self.places = {identity.key: place for place, identity in enumerate(self.identities)}
        self.digest = digest("senders", b"".join(sorted(self.places)))


def checked_senders(senders: SenderRoster | Iterable[PublicIdentity]) -> SenderRoster:
    return senders if isinstance(senders, SenderRoster) else SenderRoster(senders)


def roster_or_none(senders: SenderRoster | Iterable[PublicIdentity] | None) -> SenderRoster | None:
    return None if senders is None else checked_senders(senders)


def roster_digest(senders: SenderRoster | None) -> bytes:
    """Return what a summons states of its senders, which is zeros where there is no roster."""
    return senders.digest if senders else bytes(DIGEST_BYTES)


def checked_committee(committee: Iterable[PublicIdentity]) -> tuple[PublicIdentity, ...]:
    members = checked_identities(committee)
    if not MIN_MEMBERS <= len(members) <= MAX_MEMBERS:
        raise UsageError(
            f"a committee has {MIN_MEMBERS} to {MAX_MEMBERS} members, not {len(members)}"
        )
    return members


def least_senders(codec: Codec[Any], min_senders: int | None) -> int:
    """Return the fewest senders that a sum may hold. Only a noised sum has a safe default."""
    if min_senders is None and codec.privacy is None:
        raise UsageError(
            "an exact sum hides a sender only among the others in it, whom the server picks: state "
            "min_senders, well above the number that it could control, or give the codec an epsilon"
        )
    return whole_number("min_senders", 1 if min_senders is None else min_senders, 1, 2**32 - 1)


def encoding_for(codec: Codec[Any], round_id: bytes, members: int, most: int) -> Encoding[Any]:
    encoding = codec.encoding(Setting(most, 1, digest("committee-salt", round_id), members))
    if codec.noised and not any(run.noise for run in encoding.noise):
        raise UsageError("this codec's encoding states no `noise` for a committee to add")
    if encoding.squared_norm is not None:
        claim_in(encoding, members, most)  # refuses a round that no field fits
    elif codec.privacy:
        raise UsageError("this codec's encoding states no `squared_norm` for senders to prove")
    return encoding


def claim_in(encoding: Encoding[Any], members: int, most: int) -> Claim | None:
    """Return what each sender proves, or None where the sum is not proved."""
    if encoding.squared_norm is None:
        return None
    noise = encoding.noise[0].noise if encoding.noise else None
    if noise is None or encoding.squared_norm < 1:
        raise UsageError("an encoding's `squared_norm` must be positive, and its lanes noised")
    return _claim_for(encoding.segments[0].length, encoding.squared_norm, noise, members, most)


def stated_claim(claim: Claim | None, seed_hash: bytes) -> bytes:
    """Return a claim as a summons states it."""
    return _CLAIM.pack(claim.lanes, claim.bound, claim.field.prime, seed_hash) if claim else b""


def lanes_of(encoding: Encoding[Any]) -> tuple[bytes, bytes]:
    """Return the segments and the noise as a summons states them."""
    runs = (
        (sum(run.lanes for run in like), _NOISE_KINDS.index(type(noise)), noise.std if noise else 0)
        for noise, like in groupby(encoding.noise, itemgetter(1))
    )
    segments = (_SEGMENT.pack(segment.length, segment.bits) for segment in encoding.segments)
    return b"".join(segments), b"".join(_NOISE.pack(*run) for run in runs)


class CommitteeTerms:
    """The terms in a summons. Raises `UsageError` if they describe no possible round."""

    exchanges = COMMITTEE

    def __init__(self, summons: Summons) -> None:
        self.summons = summons
        fields = (field.encode() if isinstance(field, str) else field for field in astuple(summons))
        *stated, claim = fields
        self.digest = (
            digest("proved-summons", *stated, claim) if claim else digest("summons", *stated)
        )
        self.members = checked_committee(map(PublicIdentity, split_roster(summons.committee)))
        self.parties = len(self.members)
        if not 1 <= summons.least <= summons.most <= MAX_CLIENTS:
            raise UsageError("the least and the most senders are impossible")
        segments = [Segment(*row) for row in _rows(_SEGMENT, summons.segments, _MAX_SEGMENTS)]
        words = sum(segment.words for segment in segments)
        self.noise = [_noise_run(*row) for row in _rows(_NOISE, summons.noise, _MAX_NOISE_RUNS)]
        self.noise.append(NoiseRun(words - sum(run.lanes for run in self.noise), None))
        if words > MAX_LANES or self.noise[-1].lanes < 0:
            raise UsageError("the lanes or their noise are impossible")
        self.vector = Vector(segments, tallied=True)
        self.claim: Claim | None = None
        self.seed_hash = b""
        if summons.claim:
            self.claim, self.seed_hash = self._checked_claim(segments)

    @property
    def upload_blocks(self) -> Sequence[Segment]:
        return self.claim.blocks if self.claim else self.vector.blocks

    @property
    def upload_bytes(self) -> int:
        return self.claim.packed_bytes if self.claim else self.vector.packed_bytes

    @property
    def batch_size(self) -> int:
        """The most uploads that are verified together."""
        return max(1, min(_BATCH_UPLOADS, _BATCH_BYTES // self.upload_bytes))

    def sign_key(self, identity: Identity, member: int, key: bytes) -> bytes:
        return identity.sign("member-key", self.digest, member, key)

    def key_is_signed(self, member: int, key: bytes, signature: bytes) -> bool:
        return self.members[member].signed(signature, "member-key", self.digest, member, key)

    def _checked_claim(self, segments: Sequence[Segment]) -> tuple[Claim, bytes]:
        if len(self.summons.claim) != _CLAIM.size:
            raise UsageError("the claim that senders must prove is malformed")
        lanes, bound, prime, seed_hash = _CLAIM.unpack(self.summons.claim)
        noised, noise = self.noise[0]
        if not (bound and lanes and noise) or (noised, segments) != (lanes, [Segment(lanes, 64)]):
            raise UsageError("proved lanes must be one segment of 64 bits, with one noise on all")
        claim = _claim_for(lanes, bound, noise, self.parties, self.summons.most)
        if prime != claim.field.prime:
            raise UsageError("the field is not the one that the bound and the senders call for")
        return claim, seed_hash


class Opening:
    """A round with all its committee members' signed keys. Raises `Refusal` for a false key."""

    def __init__(self, terms: CommitteeTerms, table: bytes) -> None:
        self.terms = terms
        self.call = OpenCall(terms.summons, table)
        self.digest = digest("call", terms.digest, table)
        rows = read_table(table, KEY_BYTES + SIGNATURE_BYTES, terms.parties)
        self.keys = [row[:KEY_BYTES] for row in rows.values()]
        if len(set(self.keys)) != terms.parties:
            raise Refusal("the call lacks a committee member's key, or holds one twice")
        for member, row in rows.items():
            if not terms.key_is_signed(member, row[:KEY_BYTES], row[KEY_BYTES:]):
                raise Refusal(f"the key listed for committee member {member} lacks its signature")


def _claim_for(lanes: int, bound: int, noise: Noise, members: int, most: int) -> Claim:
    return claim_of(lanes, bound, most, noise.headroom(1, Setting(most, 1, b"", members)))


def _rows(row: struct.Struct, table: bytes, most: int) -> Iterable[tuple[Any, ...]]:
    if len(table) % row.size:
        raise UsageError("a table does not hold whole rows")
    if len(table) > most * row.size:
        raise UsageError(f"a table of lanes or noise has more than {most:,} rows")
    return row.iter_unpack(table)


def _noise_run(lanes: int, kind: int, deviation: float) -> NoiseRun:
    if kind == 0:
        return NoiseRun(lanes, None)
    if kind >= len(_NOISE_KINDS):
        raise UsageError("the kind of noise is unknown")
    noise = (Gaussian, Skellam)[kind - 1](deviation)
    noise.client_deviation(1, Setting(1, 1, b""))  # refuses what the sampler cannot draw
    return NoiseRun(lanes, noise)

"""What all parties of a round agree on, and everything derived from it.

Each derivation has a purpose tag of its own and covers the round digest and the parties concerned.
"""

from typing import Any

from secagg.codecs.base import Codec, Setting
from secagg.crypto.agreement import derive_key
from secagg.crypto.hashing import digest, tagged
from secagg.crypto.identity import PUBLIC_KEY_BYTES, SIGNATURE_BYTES, Identity, PublicIdentity
from secagg.errors import UsageError
from secagg.protocol.messages import KEY_PAIR_BYTES, Invite
from secagg.protocol.threat import Plan
from secagg.protocol.vector import Vector


def context_digest(context: bytes) -> bytes:
    if not isinstance(context, bytes | bytearray | memoryview):
        raise UsageError(f"context must be bytes, not {type(context).__name__}")
    return digest("context", bytes(context))


def split_roster(roster: bytes) -> list[bytes]:
    starts = range(0, len(roster), PUBLIC_KEY_BYTES)
    return [roster[start : start + PUBLIC_KEY_BYTES] for start in starts]


def plan_of(invite: Invite) -> Plan:
    return Plan(
        invite.clients,
        invite.malicious,
        invite.degree,
        invite.threshold,
        invite.colluding,
        invite.dropouts,
    )


class Terms:
    def __init__(self, invite: Invite, codec: Codec[Any]) -> None:
        self.invite = invite
        self.plan = plan_of(invite)
        self.digest = digest(
            "round",
            invite.round_id,
            invite.clients,
            invite.roster,
            invite.malicious,
            invite.degree,
            invite.threshold,
            invite.colluding,
            invite.dropouts,
            invite.min_contributors,
            invite.codec.encode(),
            invite.context,
        )
        self.encoding = codec.encoding(Setting(invite.clients, self.plan.honest, self.digest))
        self.vector = Vector(self.encoding.segments)
        self.signature_bytes = SIGNATURE_BYTES if invite.malicious else 0
        self.key_row_bytes = KEY_PAIR_BYTES + self.signature_bytes
        self.quorum = max(invite.clients - invite.dropouts, invite.min_contributors)
        """The fewest clients that a sum may hold."""
        self.circle_quorum = self.quorum if self.plan.complete else invite.threshold + 1
        """The fewest names on any list that a client accepts, its own included."""
        self._roster = [PublicIdentity(key) for key in split_roster(invite.roster)]

    def sign_keys(self, identity: Identity, client: int, keys: bytes) -> bytes:
        return identity.sign("keys", self.digest, client, keys)

    def keys_are_signed(self, client: int, keys: bytes, signature: bytes) -> bool:
        return self._roster[client].signed(signature, "keys", self.digest, client, keys)

    def view(self, key_list: bytes) -> bytes:
        """Name the key list that a client saw. Under a malicious server all must see the same."""
        return digest("view", self.digest, key_list if self.plan.malicious else b"")

    def sign_survivors(self, identity: Identity, client: int, view: bytes, names: bytes) -> bytes:
        return identity.sign("survivors", view, client, names)

    def survivors_are_signed(self, client: int, view: bytes, names: bytes, sig: bytes) -> bool:
        return self._roster[client].signed(sig, "survivors", view, client, names)

    def seal_key(self, agreed: bytes, view: bytes, dealer: int, holder: int) -> bytes:
        return derive_key(agreed, tagged("seal", view, dealer, holder))

    def pair_mask_key(self, agreed: bytes, mask_keys: dict[int, bytes]) -> bytes:
        """Derive the mask of two clients from their indices and public mask keys."""
        (low, low_key), (high, high_key) = sorted(mask_keys.items())
        return derive_key(agreed, tagged("pair-mask", self.digest, low, high, low_key, high_key))

    def self_mask_key(self, seed: bytes, client: int) -> bytes:
        return derive_key(seed, tagged("self-mask", self.digest, client))

    def secret_commitment(self, secret_name: str, dealer: int, secret: bytes) -> bytes:
        return digest(f"{secret_name}-commitment", self.digest, dealer, secret)

    def share_commitment(self, secret_name: str, dealer: int, holder: int, share: bytes) -> bytes:
        return digest(f"{secret_name}-share-commitment", self.digest, dealer, holder, share)

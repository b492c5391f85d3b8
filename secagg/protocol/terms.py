"""What all parties of a round agree on, and everything derived from it.

Each derivation has a purpose tag of its own, and covers the round's digest and the parties
concerned. A round of a series is prepared before its task is known, so its digest covers only its
set-up. Its task enters through the view, in the input phase.
"""

from typing import Any

from msgspec.structs import astuple

from secagg.codecs.base import Codec, Encoding, Setting
from secagg.crypto.agreement import KEY_BYTES, derive_key
from secagg.crypto.hashing import digest, tagged
from secagg.crypto.identity import PUBLIC_KEY_BYTES, SIGNATURE_BYTES, Identity, PublicIdentity
from secagg.errors import UsageError
from secagg.protocol.messages import Invite, Phase, Setup, exchanges_of
from secagg.protocol.threat import Plan
from secagg.protocol.vector import Vector


def context_digest(context: bytes) -> bytes:
    if not isinstance(context, bytes | bytearray | memoryview):
        raise UsageError(f"context must be bytes, not {type(context).__name__}")
    return digest("context", bytes(context))


def split_roster(roster: bytes) -> list[bytes]:
    starts = range(0, len(roster), PUBLIC_KEY_BYTES)
    return [roster[start : start + PUBLIC_KEY_BYTES] for start in starts]


def plan_of(invite: Setup) -> Plan:
    return Plan(
        invite.clients,
        invite.malicious,
        invite.degree,
        invite.threshold,
        invite.colluding,
        invite.dropouts,
    )


class Terms:
    # These are set by `take_task`.
    codec: Codec[Any]
    context: bytes
    encoding: Encoding[Any]
    vector: Vector
    _task_digest: bytes

    def __init__(self, invite: Setup) -> None:
        self.invite = invite
        self.plan = plan_of(invite)
        self.parties = invite.clients
        self.prepared = not isinstance(invite, Invite)
        self.exchanges = exchanges_of(invite)
        self.everyone = Phase.SHARES not in self.exchanges
        """Whether the round needs everyone, and so recovers no secret."""
        fields = [field.encode() if isinstance(field, str) else field for field in astuple(invite)]
        self.digest = digest("set-up" if self.prepared else "round", *fields)
        self.key_bytes = KEY_BYTES if self.everyone else 2 * KEY_BYTES
        self.signature_bytes = SIGNATURE_BYTES if invite.malicious else 0
        self.key_row_bytes = self.key_bytes + self.signature_bytes
        self.quorum = max(invite.clients - invite.dropouts, invite.min_contributors)
        """The fewest clients that a sum may hold."""
        self.circle_quorum = self.quorum if self.plan.complete else invite.threshold + 1
        """The fewest names on any list that a client accepts, its own included."""
        self._roster = split_roster(invite.roster)

    def take_task(self, codec: Codec[Any], context: bytes) -> None:
        """Fix what is summed. `context` is a digest."""
        task = (self.digest, codec.description.encode(), codec.tuning, context)
        self._task_digest = digest("task", *task) if self.prepared else self.digest
        self.codec, self.context = codec, context
        setting = Setting(self.plan.clients, self.plan.honest, self._task_digest)
        self.encoding = codec.encoding(setting)
        self.vector = Vector(self.encoding.segments, tallied=self.prepared)

    def sign_keys(self, identity: Identity, client: int, keys: bytes) -> bytes:
        return identity.sign("keys", self.digest, client, keys)

    def keys_are_signed(self, client: int, keys: bytes, signature: bytes) -> bool:
        return self._signer(client).signed(signature, "keys", self.digest, client, keys)

    def view(self, key_list: bytes) -> bytes:
        """Hash the key list that a client saw. Under a malicious server all must see the same."""
        return digest("view", self.digest, key_list if self.plan.malicious else b"")

    def input_view(self, view: bytes) -> bytes:
        """Return the view from the input on, which in a prepared round covers the task too."""
        return digest("task-view", view, self._task_digest) if self.prepared else view

    def sign_survivors(self, identity: Identity, client: int, view: bytes, names: bytes) -> bytes:
        return identity.sign("survivors", view, client, names)

    def survivors_are_signed(self, client: int, view: bytes, names: bytes, sig: bytes) -> bool:
        return self._signer(client).signed(sig, "survivors", view, client, names)

    def seal_key(self, agreed: bytes, view: bytes, dealer: int, holder: int) -> bytes:
        return derive_key(agreed, tagged("seal", view, dealer, holder))

    def pair_mask_key(self, agreed: bytes, view: bytes, mask_keys: dict[int, bytes]) -> bytes:
        """Derive the mask of two clients from their indices and public mask keys."""
        (low, low_key), (high, high_key) = sorted(mask_keys.items())
        scope = view if self.prepared else self.digest
        return derive_key(agreed, tagged("pair-mask", scope, low, high, low_key, high_key))

    def self_mask_key(self, seed: bytes, view: bytes, client: int) -> bytes:
        return derive_key(seed, tagged("self-mask", view if self.prepared else self.digest, client))

    def secret_commitment(self, secret_name: str, dealer: int, secret: bytes) -> bytes:
        return digest(f"{secret_name}-commitment", self.digest, dealer, secret)

    def share_commitment(self, secret_name: str, dealer: int, holder: int, share: bytes) -> bytes:
        return digest(f"{secret_name}-share-commitment", self.digest, dealer, holder, share)

    def _signer(self, client: int) -> PublicIdentity:
        return PublicIdentity(self._roster[client])

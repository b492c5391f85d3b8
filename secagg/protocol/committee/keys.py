"""Every key that the parties of a committee round derive from an agreed secret."""

from collections.abc import Sequence

from secagg.crypto.agreement import KeyPair, derive_key
from secagg.crypto.hashing import tagged


class SenderKeys:
    """The mask keys of one upload. Its sender has them all, and a committee member only its own."""

    def __init__(
        self, call: bytes, identity: bytes, key: bytes, agreed: Sequence[tuple[bytes, bytes]]
    ) -> None:
        """`agreed` pairs each committee member's public key with its secret shared with `key`."""
        self.identity, self.key = identity, key
        self._call = call
        self._agreed = agreed

    @classmethod
    def of_member(cls, call: bytes, identity: bytes, key: bytes, own: KeyPair) -> "SenderKeys":
        return cls(call, identity, key, [(own.public, own.agree(key))])

    def first_masks(self) -> list[bytes]:
        return self._derived("sender-mask")

    def second_masks(self, first_challenge: bytes) -> list[bytes]:
        return self._derived("proof-mask", first_challenge)

    def _derived(self, purpose: str, *bound: bytes) -> list[bytes]:
        return [
            derive_key(secret, tagged(purpose, self._call, self.identity, self.key, member, *bound))
            for member, secret in self._agreed
        ]


def member_mask_key(agreed: bytes, call: bytes, listed: bytes, pair: Sequence[int]) -> bytes:
    """Derive the mask of two committee members, which cancels only if they got the same list."""
    return derive_key(agreed, tagged("member-mask", call, listed, *sorted(pair)))


def query_keys(
    agreed: bytes, call: bytes, member: int, server_key: bytes, listed: bytes
) -> tuple[bytes, bytes]:
    """Return the keys that seal the seed and a committee member's reply, for one list."""
    bound = call, member, server_key, listed
    return derive_key(agreed, tagged("seed", *bound)), derive_key(agreed, tagged("reply", *bound))

"""Every key that the parties of a committee round derive from an agreed secret."""

from collections.abc import Sequence

from secagg.crypto.agreement import KeyPair, derive_key
from secagg.crypto.hashing import tagged


class SenderKeys:
    """The mask keys of one upload: for its sender all of them, and for a member its own."""

    def __init__(
        self, call: bytes, identity: bytes, key: bytes, agreed: Sequence[tuple[bytes, bytes]]
    ) -> None:
        """`agreed` holds each member's public key, with the secret that it shares with `key`."""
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
    """Members that were given other lists get masks that never cancel."""
    return derive_key(agreed, tagged("member-mask", call, listed, *sorted(pair)))


def query_keys(
    agreed: bytes, call: bytes, member: int, server_key: bytes, listed: bytes
) -> tuple[bytes, bytes]:
    """Return the keys that seal the seed and the member's reply, for one list of senders."""
    bound = call, member, server_key, listed
    return derive_key(agreed, tagged("seed", *bound)), derive_key(agreed, tagged("reply", *bound))

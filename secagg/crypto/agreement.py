"""X25519 key agreement and HKDF-SHA256."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from secagg.errors import BadMessage

KEY_BYTES = 32

_SHA256 = SHA256()


class KeyPair:
    def __init__(self, secret: bytes) -> None:
        self._private = X25519PrivateKey.from_private_bytes(secret)
        self.public = self._private.public_key().public_bytes_raw()

    def agree(self, public: bytes) -> bytes:
        """Return the secret shared with the owner of `public`, or raise `BadMessage`."""
        try:
            return self._private.exchange(X25519PublicKey.from_public_bytes(public))
        except ValueError:
            # The library refuses the all-zero secret that every small-order point gives.
            raise BadMessage("a public key has small order") from None


def require_usable(public: bytes) -> None:
    """Raise `BadMessage` for a key that nobody could agree with."""
    _PROBE.agree(public)


# Every secret is clamped to a multiple of the cofactor, so any one finds the same keys unusable.
_PROBE = KeyPair(bytes(KEY_BYTES))


def derive_key(secret: bytes, info: bytes) -> bytes:
    return HKDF(_SHA256, KEY_BYTES, salt=None, info=info).derive(secret)

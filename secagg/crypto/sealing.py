"""AES-256-GCM for the shares that clients send each other through the server."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from secagg.crypto import entropy

_NONCE_BYTES = 12
OVERHEAD_BYTES = _NONCE_BYTES + 16


def seal(key: bytes, plaintext: bytes) -> bytes:
    # A key seals once, but a client restored from an old snapshot would seal under it again.
    nonce = entropy.random_bytes(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plaintext, None)


def unseal(key: bytes, sealed: bytes) -> bytes | None:
    """Return the plaintext, or None if it does not open: one bad share need not end a round."""
    if len(sealed) < OVERHEAD_BYTES:
        return None
    try:
        return AESGCM(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except InvalidTag:
        return None

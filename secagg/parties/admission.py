"""How a client proves its identity to a server, and what both hash into a round's context."""

import hashlib

from secagg.crypto import entropy
from secagg.crypto.hashing import digest
from secagg.crypto.identity import Identity, PublicIdentity

_PURPOSE = "admission"


def new_challenge() -> bytes:
    return entropy.random_bytes(32)


def prove(identity: Identity, challenge: bytes, driver: str, channel: bytes) -> bytes:
    """`channel` names the way to the server, so that the proof is of no use on another."""
    return identity.sign(_PURPOSE, challenge, driver.encode(), channel)


def is_proof(
    signature: bytes, identity: PublicIdentity, challenge: bytes, driver: str, channel: bytes
) -> bool:
    return identity.signed(signature, _PURPOSE, challenge, driver.encode(), channel)


def task_context(*received: bytes) -> bytes:
    """Hash all that a client was sent, for its `context`. Clients sent other things get no sum.

    >>> task_context(b"a model", b"round 1") == task_context(b"a modelround 1")
    False
    """
    return digest("task-context", *(hashlib.sha256(part).digest() for part in received))

"""How a client proves its identity to a server, and what both hash into a round's context."""

import hashlib

from secagg.crypto import entropy
from secagg.crypto.hashing import digest
from secagg.crypto.identity import Identity, PublicIdentity

_PURPOSE = "admission"


def new_challenge() -> bytes:
    return entropy.random_bytes(32)


def prove(identity: Identity, challenge: bytes, driver: str, channel: bytes) -> bytes:
    """Sign a server's challenge together with `channel`, so that the proof is useless elsewhere."""
    return identity.sign(_PURPOSE, challenge, driver.encode(), channel)


def is_proof(
    signature: bytes, identity: PublicIdentity, challenge: bytes, driver: str, channel: bytes
) -> bool:
    return identity.signed(signature, _PURPOSE, challenge, driver.encode(), channel)


def task_context(*received: bytes) -> bytes:
    """Hash everything that the server sent to a client, for use as the round's `context`.

    Clients with different contexts are never summed. So a server cannot single a client out by
    sending it another model than the rest get.

    >>> task_context(b"a model", b"round 1") == task_context(b"a modelround 1")
    False
    """
    return digest("task-context", *(hashlib.sha256(part).digest() for part in received))

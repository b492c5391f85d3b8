"""The hashes that bind each part of an upload before the challenge that tests it."""

import hashlib
from collections.abc import Iterable

from secagg.crypto.hashing import digest


def first_challenge(call: bytes, identity: bytes, key: bytes, part: Iterable[memoryview]) -> bytes:
    hashed = hashlib.sha256()
    for block in part:
        hashed.update(block)
    return digest("first-challenge", call, identity, key, hashed.digest())


def second_challenge(first: bytes, digits: memoryview) -> bytes:
    return digest("second-challenge", first, bytes(digits))


def proof_hash(second: bytes, proofs: memoryview) -> bytes:
    return digest("proof", second, bytes(proofs))


def seed_hash(seed: bytes) -> bytes:
    return digest("proof-seed", seed)

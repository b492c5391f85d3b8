import hmac
import os

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from nacl import bindings

from secagg import BadMessage
from secagg.crypto import entropy
from secagg.crypto.agreement import KeyPair, derive_key, require_usable
from secagg.crypto.hashing import digest, tagged
from secagg.crypto.sealing import OVERHEAD_BYTES, seal, unseal
from tests.protocol.harness import flip, raises

P = 2**255 - 19
ORDER_EIGHT = [
    325606250916557431795983626356110631294008115727848805560023387167927233504,
    39382357235489614581723060781553021112529911719440698176882885853963445705823,
]
SMALL_ORDER_KEYS = [u.to_bytes(32, "little") for u in (0, 1, *ORDER_EIGHT, P - 1, P, P + 1, 2**255)]
KEY = bytes(range(32))


def test_entropy_is_the_operating_systems(monkeypatch):
    monkeypatch.setattr(os, "urandom", lambda count: b"u" * count)
    assert entropy.random_bytes(5) == b"uuuuu"


def test_key_agreement_matches_libsodium():
    alice, bob = KeyPair(KEY), KeyPair(KEY[::-1])
    assert alice.public == bindings.crypto_scalarmult_base(KEY)
    assert alice.agree(bob.public) == bindings.crypto_scalarmult(KEY, bob.public)
    assert alice.agree(bob.public) == bob.agree(alice.public)


def test_every_small_order_key_is_rejected():
    for key in SMALL_ORDER_KEYS:
        with raises(BadMessage, "a public key has small order"):
            KeyPair(KEY).agree(key)
        with raises(BadMessage, "a public key has small order"):
            require_usable(key)
    require_usable(KeyPair(KEY).public)


def test_derivation_is_unsalted_hkdf_sha256():
    extracted = hmac.digest(bytes(32), KEY, "sha256")
    assert derive_key(KEY, b"info") == hmac.digest(extracted, b"info\x01", "sha256")


def test_tagged_fields_carry_their_lengths():
    parts = [b"secagg/1/tag", b"ab", (258).to_bytes(8, "little"), b""]
    assert tagged("tag", b"ab", 258, b"") == b"".join(
        len(p).to_bytes(8, "little") + p for p in parts
    )
    splits = [("t", b"ab"), ("t", b"a", b"b"), ("ta", b"b"), ("t", b"ab", b""), ("tab",)]
    assert len({digest(*arguments) for arguments in splits}) == len(splits)


def test_sealing_is_aes_gcm_under_a_fresh_nonce():
    sealed = seal(KEY, b"share")
    assert len(sealed) == 5 + OVERHEAD_BYTES
    assert AESGCM(KEY).decrypt(sealed[:12], sealed[12:], None) == unseal(KEY, sealed) == b"share"
    assert seal(KEY, b"share")[:12] != sealed[:12]


@pytest.mark.parametrize("place", [0, 12, -1], ids=["nonce", "ciphertext", "tag"])
def test_changed_box_or_key_does_not_open(place):
    sealed = seal(KEY, b"share")
    assert unseal(KEY, flip(sealed, place)) is None
    assert unseal(flip(KEY, place), sealed) is None


def test_a_box_that_is_cut_short_does_not_open():
    sealed = seal(KEY, b"")
    assert unseal(KEY, sealed) == b""
    assert {unseal(KEY, sealed[:length]) for length in range(len(sealed))} == {None}

"""Masks and proofs stay exact where they take a faster path: threads, doubles and float32."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from secagg.crypto.field import FIELDS
from secagg.crypto.masks import ManyMasks, Masks
from secagg.protocol.committee.proofs.claim import Claim
from secagg.protocol.committee.proofs.prover import Prover
from secagg.protocol.committee.proofs.subsets import subset_sums
from tests.reference.primitives import H

KEYS = [bytes([n]) * 32 for n in range(3)]


def stream(key, size, block=0):
    counter = modes.CTR((block << 64).to_bytes(16, "big"))
    return Cipher(algorithms.AES(key), counter).encryptor().update(bytes(size))


@pytest.mark.parametrize("kind", [Masks, ManyMasks])
def test_threads_together_apply_one_unbroken_keystream(kind):
    lanes = np.zeros(2**17 + 3, "<u4")
    kind(KEYS[:2], KEYS[2:], 2).apply(3, lanes)
    a, b, c = (np.frombuffer(stream(key, lanes.nbytes, 3), "<u4") for key in KEYS)
    assert np.array_equal(lanes, a + b - c)


def test_many_masks_carry_between_the_words_of_a_wide_lane():
    def numbers(data):
        return [int.from_bytes(data[at : at + 16], "little") for at in range(0, len(data), 16)]

    lanes = np.full(32, 2**64 - 1, "<u8")
    ManyMasks(KEYS[:2], KEYS[2:], 1).apply(0, lanes, True)
    masks = zip(*(numbers(stream(key, 256)) for key in KEYS), strict=True)
    assert numbers(lanes.tobytes()) == [(a + b - c - 1) % 2**128 for a, b, c in masks]


@pytest.mark.parametrize("count", [2**14, 2**15])
def test_subset_sums_are_exact_past_the_precision_of_doubles(count):
    field = FIELDS[-1]
    lanes = field.prime - 1 - np.arange(count)
    rows = np.frombuffer(stream(H("subsets", b"c"), 14 * count), "<u2").reshape(7, count)
    expected = [lanes @ (row >> bit & 1) % field.prime for row in rows for bit in range(16)]
    assert subset_sums(field, lanes, b"c").tolist() == expected


def test_squares_are_exact_past_the_precision_of_float32():
    prover = Prover(Claim(1, 4097**2, FIELDS[-1]), b"", None)
    assert prover.input_gram(np.array([4097]), np.zeros((3, 1), np.int64))[3, 3] == 4097**2


def test_the_window_includes_its_ends():
    prover = Prover(Claim(1, 10, FIELDS[0]), b"", None)  # W = ⌊√201⌋ + 2
    assert prover.within_window(np.array([-16, 16]))
    assert not prover.within_window(np.array([-17, 0]))

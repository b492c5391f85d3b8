"""128-bit lanes against Python integers."""

import itertools

import numpy as np
import pytest

from secagg.codecs import Segment
from secagg.crypto.masks import Masks
from secagg.crypto.wide import add_wide, subtract_wide
from secagg.protocol import vector
from secagg.protocol.vector import RunningSum, StagedInput, Tally, Vector
from tests.crypto.test_masks import CHUNK, A, B, C, keystream

RING = 2**128
WORDS = [0, 1, 2**63, 2**64 - 1]
EDGES = [low + (high << 64) for low, high in itertools.product(WORDS, WORDS)]


def lanes_of(numbers):
    return np.frombuffer(b"".join((n % RING).to_bytes(16, "little") for n in numbers), "<u8").copy()


def numbers_of(lanes):
    data = lanes.tobytes()
    return [int.from_bytes(data[start : start + 16], "little") for start in range(0, len(data), 16)]


@pytest.mark.parametrize(("operation", "sign"), [(add_wide, 1), (subtract_wide, -1)])
def test_every_carry_and_borrow(operation, sign):
    pairs = list(itertools.product(EDGES, EDGES))
    total, other = map(lanes_of, zip(*pairs, strict=True))
    operation(total, other)
    assert numbers_of(total) == [(a + sign * b) % RING for a, b in pairs]


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("size", [16, CHUNK + 16, 3 * CHUNK + 48])
def test_wide_masks_are_whole_cipher_blocks_whatever_the_threads(threads, size):
    lanes = np.frombuffer(np.random.default_rng(0).bytes(size), "<u8").copy()
    terms = zip(
        *map(numbers_of, (lanes, *(keystream(k, 7, lanes) for k in (A, B, C)))), strict=True
    )
    Masks([A, B], [C], threads).apply(7, lanes, wide=True)
    assert numbers_of(lanes) == [(x + a + b - c) % RING for x, a, b, c in terms]


def test_masked_uploads_add_up_across_blocks(monkeypatch):
    monkeypatch.setattr(vector, "BLOCK_WORDS", 6)
    shape = Vector([Segment(len(EDGES), 128)], tallied=True)
    total = RunningSum(shape)
    for masks in (Masks([A], [], 1), Masks([B], [A], 1), Masks([C], [B], 1)):
        upload = StagedInput(shape.blocks)
        for block in enumerate(shape.masked_blocks(iter([lanes_of(EDGES)]), Tally(0, 1), masks)):
            upload.add(*block)
        total.add(upload)
    total.apply(Masks([], [C], 1))
    (lanes,), tally = total.opened(3, 3)
    assert (numbers_of(lanes), tally) == ([3 * n % RING for n in EDGES], (0, 3))

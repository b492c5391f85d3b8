import os

import numpy as np
import pytest

from secagg import Client, CorruptRound, Server
from secagg.codecs import Segment
from secagg.crypto.masks import Masks
from secagg.protocol import client_steps, recovery, vector
from secagg.protocol.packing import add_packed, pack, packed_size
from secagg.protocol.vector import RunningSum, Tally, Vector
from tests.protocol.harness import Cohort, Meeting, raises

KEY = b"k" * 32


def planes_by_the_book(values, bits):
    packed = b""
    for width in [w for w in (64, 32, 16, 8) if bits & w] + [1] * (bits % 8):
        plane = sum(value % 2**width << width * place for place, value in enumerate(values))
        packed += plane.to_bytes((width * len(values) + 7) // 8, "little")
        values = [value >> width for value in values]
    return packed


@pytest.mark.parametrize("length", [1, 8, 13])
def test_every_width_packs_as_specified_and_sends_no_bit_above_the_ring(length):
    rng = np.random.default_rng(length)
    for bits in range(1, 65):
        block = Segment(length, bits)
        lanes, start = np.frombuffer(rng.bytes(16 * length), block.dtype).reshape(-1, length)[:2]
        packed, total = pack(lanes, bits), start.copy()
        assert packed == planes_by_the_book(lanes.tolist(), bits)
        assert len(packed) == packed_size(block)
        add_packed(total, packed, bits)
        assert np.array_equal(total, start + (lanes & 2**bits - 1))


def test_long_block_is_added_once_in_every_lane():
    lanes = np.arange(100_003, dtype=np.uint32)
    total = lanes.copy()
    add_packed(total, pack(lanes, 25), 25)
    assert np.array_equal(total, 2 * lanes)


def test_padding_bits_are_ignored():
    total = np.zeros(3, np.uint32)
    add_packed(total, b"\xfd\xfe", 2)
    assert total.tolist() == [1, 2, 3]


def test_segments_are_cut_into_blocks_and_end_with_the_check_lane():
    blocks = Vector([Segment(2**21 + 5, 9), Segment(0, 20), Segment(2**20, 40)], False).blocks
    assert blocks == [Segment(*b) for b in [(2**20, 9), (2**20, 9), (5, 9), (2**20, 40), (1, 64)]]


def staged(shape, upload):
    whole = vector.StagedInput(shape.blocks)
    assert [whole.add(*block) for block in enumerate(upload)][-1]
    return whole


def test_blocks_have_masks_of_their_own_and_add_up_within_their_rings(monkeypatch):
    monkeypatch.setattr(vector, "BLOCK_WORDS", 4)
    shape = Vector([Segment(9, 5), Segment(2, 40)], False)
    total = RunningSum(shape)
    for masks in (Masks([KEY], [], 1), Masks([], [], 1)):
        upload = list(
            shape.masked_blocks(iter([np.full(9, 20), np.array([-1, 3])]), Tally(), masks)
        )
        assert (upload[0] == upload[1]) == (upload[-1] == bytes(8))
        total.add(staged(shape, upload))
    total.apply(Masks([], [KEY], 1))
    sums, _ = total.opened(2, 2)
    assert [lanes.tolist() for lanes in sums] == [[40 % 32] * 9, [2**40 - 2, 6]]


def test_mask_that_does_not_cancel_shows_even_in_a_one_bit_ring():
    shape = Vector([Segment(1, 1)], False)
    total = RunningSum(shape)
    upload = shape.masked_blocks(iter([np.array([1])]), Tally(), Masks([KEY], [], 1))
    total.add(staged(shape, upload))
    with raises(CorruptRound, "the masks did not cancel: a client masked its input wrongly"):
        total.opened(2, 2)


@pytest.mark.parametrize(("cores", "threads"), [(None, 1), (2, 2), (16, 4)])
def test_only_long_vectors_get_threads_by_default(monkeypatch, cores, threads):
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    long, short = Vector([Segment(2**21, 8)] * 2, False), Vector([Segment(2**22 - 1, 8)], False)
    assert (long.threads(None), short.threads(None), short.threads(7)) == (threads, 1, 7)


def test_threads_asked_for_reach_the_masks(monkeypatch):
    used = []

    def spy(added, subtracted, threads):
        used.append(threads)
        return Masks(added, subtracted, threads)

    monkeypatch.setattr(client_steps, "Masks", spy)
    monkeypatch.setattr(recovery, "Masks", spy)
    cohort = Cohort(3)
    meeting = Meeting(cohort)
    meeting.server, party = Server(cohort.round, threads=3), meeting.parties[0]
    party.client = Client(cohort.identities[0], cohort.policy, party.value, threads=2)
    meeting.sums(range(3))
    assert used == [2, 1, 1, 3]

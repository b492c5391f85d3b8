"""A codec's vector, cut into the blocks that are masked and sent one at a time."""

import os
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from secagg._checks import whole_number
from secagg.codecs.base import Lanes, Segment, blockwise
from secagg.crypto.masks import ManyMasks, Masks
from secagg.errors import BadMessage, CorruptRound, TooFewClients
from secagg.protocol.packing import add_packed, pack, packed_size

BLOCK_WORDS = 2**20

# Below this, handing the GIL between threads costs more than they gain.
_THREADED_LANES = 2**22
_MAX_DEFAULT_THREADS = 4


class Tally(NamedTuple):
    """How many clients could not send their input as it was. Only the totals are revealed."""

    unusable: int = 0
    altered: int = 0


class Vector:
    """The codec's blocks, and then the check lane with any tally.

    The check lane is zero before masking. If a mask fails to cancel, the sum's check lane is zero
    only with chance 2^-64.
    """

    def __init__(self, segments: Sequence[Segment], tallied: bool) -> None:
        self.segments = tuple(segments)
        self._codec_blocks = [block for segment in segments for block in blocks_of(segment)]
        self.last = Segment(1 + len(Tally()) * tallied, 64)
        self.blocks = [*self._codec_blocks, self.last]
        self.words = sum(segment.words for segment in segments)
        self.packed_bytes = sum(map(packed_size, self.blocks))

    def threads(self, asked: int | None) -> int:
        if asked is not None:
            return asked
        large = self.words >= _THREADED_LANES
        return min(os.cpu_count() or 1, _MAX_DEFAULT_THREADS) if large else 1

    def masked_blocks(
        self, pieces: Iterator[Lanes], tally: Tally, masks: Masks | ManyMasks
    ) -> Iterator[memoryview]:
        """Mask and pack a codec's output, holding one block at a time."""

        def masked(lanes: Lanes, number: int) -> memoryview:
            masks.apply(number, lanes, self.blocks[number].wide)
            return pack(lanes, self.blocks[number].bits)

        # Unlike a loop, `map` frees the lanes before the frame is built, which reuses their memory.
        return map(masked, self._plain_blocks(pieces, tally), count())

    def _plain_blocks(self, pieces: Iterator[Lanes], tally: Tally) -> Iterator[Lanes]:
        yield from blockwise(pieces, self._codec_blocks)
        yield np.array([0, *tally][: self.last.length], self.last.dtype)


class StagedInput:
    """Holds an upload until it is whole, since a part could never be taken out of the sum again."""

    def __init__(self, expected: Sequence[Segment]) -> None:
        self.blocks: dict[int, memoryview] = {}
        self._expected = expected

    def add(self, number: int, lanes: memoryview) -> bool:
        """Keep a block, and say whether it was the last one missing."""
        expected = self._expected
        if number >= len(expected) or number in self.blocks:
            raise BadMessage("the input repeats a block or has too many")
        if len(lanes) != packed_size(expected[number]):
            raise BadMessage("the input has the wrong length")
        self.blocks[number] = lanes
        return len(self.blocks) == len(expected)

    def in_order(self) -> list[memoryview]:
        return [self.blocks[number] for number in range(len(self._expected))]


class RunningSum:
    """The one vector that a server keeps."""

    def __init__(self, vector: Vector) -> None:
        self._vector = vector
        self._segments = [segment.zeros() for segment in vector.segments]
        self._last = vector.last.zeros()
        self._blocks = [
            lanes[start : start + BLOCK_WORDS]
            for lanes in (*self._segments, self._last)
            for start in range(0, len(lanes), BLOCK_WORDS)
        ]

    def add(self, upload: StagedInput) -> None:
        for number, lanes in enumerate(self._blocks):
            add_packed(lanes, upload.blocks[number], self._vector.blocks[number].bits)

    def packed(self) -> Iterator[memoryview]:
        """Return the sum so far as the blocks of an upload."""
        return map(pack, self._blocks, (block.bits for block in self._vector.blocks))

    def apply(self, masks: Masks) -> None:
        for number, lanes in enumerate(self._blocks):
            masks.apply(number, lanes, self._vector.blocks[number].wide)

    def opened(self, inputs: int, needed: int) -> tuple[list[Lanes], Tally]:
        """Return the sum of so many `inputs`, if the `needed` number of them were usable."""
        check, *counts = self._last.tolist()
        tally = Tally(*counts)
        if check or max(tally) > inputs:
            raise CorruptRound("the masks did not cancel: a client masked its input wrongly")
        if inputs - tally.unusable < needed:
            raise TooFewClients(
                f"{tally.unusable} of {inputs} clients had no usable input, which only their own "
                f"logs tell; {needed} inputs are needed"
            )
        for lanes, segment in zip(self._segments, self._vector.segments, strict=True):
            segment.reduce(lanes)
        return self._segments, tally


def blocks_of(segment: Segment) -> Iterator[Segment]:
    most = BLOCK_WORDS // 2 if segment.wide else BLOCK_WORDS
    for start in range(0, segment.length, most):
        yield Segment(min(most, segment.length - start), segment.bits)


def checked_threads(threads: int | None) -> int | None:
    return None if threads is None else whole_number("threads", threads, 1, 64)

"""A codec's vector, cut into the blocks that are masked and sent one at a time."""

import os
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from secagg._checks import whole_number
from secagg.codecs.base import Lanes, Segment, blockwise
from secagg.crypto.masks import Masks
from secagg.errors import CorruptRound
from secagg.protocol.packing import add_packed, pack

BLOCK_LANES = 2**20

# Always zero before masking. Any mask that fails to cancel leaves it nonzero, but for 2^-64.
_CHECK_BLOCK = Segment(length=1, bits=64)

# Below this, handing the GIL between threads costs more than they gain.
_THREADED_LANES = 2**22
_MAX_DEFAULT_THREADS = 4


class Vector:
    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = tuple(segments)
        self._codec_blocks = [
            Segment(min(BLOCK_LANES, segment.length - start), segment.bits)
            for segment in segments
            for start in range(0, segment.length, BLOCK_LANES)
        ]
        self.blocks = [*self._codec_blocks, _CHECK_BLOCK]

    def threads(self, asked: int | None) -> int:
        if asked is not None:
            return asked
        large = sum(segment.length for segment in self.segments) >= _THREADED_LANES
        return min(os.cpu_count() or 1, _MAX_DEFAULT_THREADS) if large else 1

    def masked_blocks(self, pieces: Iterator[Lanes], masks: Masks) -> Iterator[memoryview]:
        """Mask and pack a codec's output, holding one block at a time."""

        def masked(lanes: Lanes, number: int) -> memoryview:
            masks.apply(number, lanes)
            return pack(lanes, self.blocks[number].bits)

        # Unlike a loop, `map` frees the lanes before the frame is built, which reuses their memory.
        return map(masked, self._plain_blocks(pieces), count())

    def _plain_blocks(self, pieces: Iterator[Lanes]) -> Iterator[Lanes]:
        yield from blockwise(pieces, self._codec_blocks)
        yield _CHECK_BLOCK.zeros()


class RunningSum:
    """The one vector that a server keeps."""

    def __init__(self, vector: Vector) -> None:
        self._vector = vector
        self._segments = [segment.zeros() for segment in vector.segments]
        self._check = _CHECK_BLOCK.zeros()
        self._blocks = [
            lanes[start : start + BLOCK_LANES]
            for lanes in (*self._segments, self._check)
            for start in range(0, len(lanes), BLOCK_LANES)
        ]

    def add(self, upload: Sequence[memoryview]) -> None:
        for lanes, packed, block in zip(self._blocks, upload, self._vector.blocks, strict=True):
            add_packed(lanes, packed, block.bits)

    def unmask(self, masks: Masks) -> list[Lanes]:
        for number, lanes in enumerate(self._blocks):
            masks.apply(number, lanes)
        if np.any(self._check):
            raise CorruptRound("the masks did not cancel: a client masked its input wrongly")
        for lanes, segment in zip(self._segments, self._vector.segments, strict=True):
            segment.reduce(lanes)
        return self._segments


def checked_threads(threads: int | None) -> int | None:
    return None if threads is None else whole_number("threads", threads, 1, 64)

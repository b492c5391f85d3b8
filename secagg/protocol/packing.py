"""Lanes on the wire, at exactly the ring's width.

The lanes are cut into planes from the lowest bits up: at most one each of 64, 32, 16 and 8 bits,
then single bits. NumPy writes each plane in one pass, which interleaved bits would not allow.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from secagg.codecs.base import Lanes, Segment

# A temporary as large as a block would cost more in page faults than in arithmetic.
_PIECE = 2**15


def packed_size(block: Segment) -> int:
    return sum(_plane_size(block.length, width) for _, width in _planes(block.bits))


def pack(lanes: Lanes, bits: int) -> memoryview:
    if bits >= 8 * lanes.itemsize:
        return lanes.view(np.uint8).data
    packed, offset = np.empty(packed_size(Segment(len(lanes), bits)), np.uint8), 0
    odd_bits = np.empty(len(lanes), np.uint8)
    if bits % 8:
        np.right_shift(lanes, bits - bits % 8, out=odd_bits, casting="unsafe")
    for shift, width in _planes(bits):
        plane = packed[offset : offset + _plane_size(len(lanes), width)]
        if width == 1:
            plane[:] = np.packbits(odd_bits & (1 << shift % 8), bitorder="little")
        else:
            np.right_shift(lanes, shift, out=plane.view(f"<u{width // 8}"), casting="unsafe")
        offset += len(plane)
    return packed.data


def add_packed(total: Lanes, packed: memoryview, bits: int) -> None:
    """Add `packed`, which must have `packed_size`, to `total` in place."""
    if bits >= 8 * total.itemsize:
        Segment(0, bits).add(total, np.frombuffer(packed, total.dtype))
        return
    length, offset = len(total), 0
    odd_bits = np.zeros(length, np.uint8)
    for shift, width in _planes(bits):
        size = _plane_size(length, width)
        if width == 1:
            plane = np.frombuffer(packed, np.uint8, size, offset)
            odd_bits += np.unpackbits(plane, count=length, bitorder="little") * (1 << shift % 8)
        else:
            _add_shifted(total, np.frombuffer(packed, f"<u{width // 8}", length, offset), shift)
        offset += size
    if bits % 8:
        _add_shifted(total, odd_bits, bits - bits % 8)


def pack_blocks(values: Lanes, blocks: Iterable[Segment]) -> Iterator[memoryview]:
    """Pack reduced `values`, which fill the `blocks` in order."""
    for block in blocks:
        own, values = values[: block.length], values[block.length :]
        yield pack(own.astype(block.dtype), block.bits)


def unpack_blocks(packed: Iterable[memoryview], blocks: Sequence[Segment]) -> Lanes:
    """Return the lanes of `blocks` as one array, which may be a read-only view."""
    parts = [_unpack(own, block) for own, block in zip(packed, blocks, strict=False)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _unpack(packed: memoryview, block: Segment) -> Lanes:
    if block.bits == 8 * block.dtype.itemsize:
        return np.frombuffer(packed, block.dtype)
    lanes = block.zeros()
    add_packed(lanes, packed, block.bits)
    return lanes


def _add_shifted(total: Lanes, plane: Lanes, shift: int) -> None:
    for start in range(0, len(total), _PIECE):
        part = slice(start, start + _PIECE)
        total[part] += np.left_shift(plane[part], shift, dtype=total.dtype)


@cache
def _planes(bits: int) -> tuple[tuple[int, int], ...]:
    planes, shift = [], 0
    while shift < bits:
        width = next(w for w in (64, 32, 16, 8, 1) if w <= bits - shift)
        planes.append((shift, width))
        shift += width
    return tuple(planes)


def _plane_size(length: int, width: int) -> int:
    return -(-length * width // 8)

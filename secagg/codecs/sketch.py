"""A union with no catalogue: an invertible Bloom table over the integers modulo 2^64.

For each item a client draws a uniform r and adds r x (1, checksum, limbs of the key) to the item's
five cells. An item's total r is uniform however many hold it, so counts stay hidden. A cell with
one item gives up its key when the odd part of its first word is divided out; taking that item out
of its other cells then frees more.
"""

import hashlib
import math
import struct
from collections.abc import Sequence

import numpy as np

from secagg._checks import whole_number
from secagg.codecs.base import Codec, Encoded, Encoding, Lanes, Segment, Setting, describe
from secagg.codecs.items import is_integer, items_of
from secagg.crypto import entropy
from secagg.crypto.hashing import tagged
from secagg.errors import CapacityExceeded, CorruptRound, InputError

Item = int | str | bytes

MAX_CAPACITY = 10_000_000
MAX_ITEM_BYTES = 1024

_HASHES = 5
# Peeling with five hashes needs 1.43 cells an item. The extra cells serve small tables.
_CELLS_PER_ITEM = 1.6
_EXTRA_CELLS = 320

_LIMB_BITS = 32
_KEY_HEADER = struct.Struct("<HH")  # type and length
_HASH_WORDS = struct.Struct(f"<{1 + _HASHES}Q")
_INT, _STR, _BYTES = 1, 2, 3


class SketchUnion(Codec[set[Item]]):
    """The union of sets of ints, strings and bytes, if it has at most `capacity` items.

    An item may take `max_length` bytes (a string in UTF-8). Traffic grows with both numbers. A
    larger union raises `CapacityExceeded` and is never returned in part.

    >>> import secagg
    >>> sorted(secagg.simulate(SketchUnion(10), [{"a", "b"}, {"b", "c"}, set()]).value)
    ['a', 'b', 'c']
    """

    def __init__(self, capacity: int, *, max_length: int = 64) -> None:
        self.capacity = whole_number("capacity", capacity, 1, MAX_CAPACITY)
        self.max_length = whole_number("max_length", max_length, 1, MAX_ITEM_BYTES)
        self.description = describe(
            "sketch union", capacity=self.capacity, max_length=self.max_length
        )
        self._limbs = 1 + math.ceil(self.max_length / 4)

    def check(self, value: object) -> None:
        self._keys(value)

    def encoding(self, setting: Setting) -> Encoding[set[Item]]:
        return _SketchEncoding(self, setting.salt)

    def _keys(self, value: object) -> set[bytes]:
        keys = set(map(self._key, items_of(value)))
        if len(keys) > self.capacity:
            raise InputError(f"this set alone has more items than the capacity, {self.capacity:,}")
        return keys

    def _key(self, item: object) -> bytes:
        if isinstance(item, str):
            kind, data = _STR, item.encode("utf-8", "surrogatepass")
        elif isinstance(item, bytes):
            kind, data = _BYTES, item
        elif is_integer(item):
            number = int(item)  # type: ignore[call-overload]
            length = max(number, ~number).bit_length() // 8 + 1
            kind, data = _INT, number.to_bytes(length, "little", signed=True)
        else:
            raise InputError(f"an item must be an int, str or bytes, not {type(item).__name__}")
        if len(data) > self.max_length:
            raise InputError(f"an item is longer than max_length, {self.max_length} bytes")
        return (_KEY_HEADER.pack(kind, len(data)) + data).ljust(4 * self._limbs, b"\0")

    def _item(self, key: bytes) -> Item:
        kind, length = _KEY_HEADER.unpack_from(key)
        data = key[_KEY_HEADER.size :][:length]
        try:
            item: Item = data
            if kind == _INT:
                item = int.from_bytes(data, "little", signed=True)
            elif kind == _STR:
                item = data.decode("utf-8", "surrogatepass")
            if self._key(item) == key:
                return item
        except (UnicodeDecodeError, InputError):
            pass
        raise CorruptRound("a client put a malformed item in the sketch")


class _SketchEncoding(Encoding[set[Item]]):
    def __init__(self, codec: SketchUnion, salt: bytes) -> None:
        self._codec = codec
        # Keys are of one length, so all that is hashed before a key is the same for each.
        key_bytes = 4 * codec._limbs
        self._prefix = tagged("sketch", salt, bytes(key_bytes))[:-key_bytes]
        self._cells_per_hash = math.ceil(
            (_CELLS_PER_ITEM * codec.capacity + _EXTRA_CELLS) / _HASHES
        )
        self._shape = (_HASHES * self._cells_per_hash, 2 + codec._limbs)
        self.segments = [Segment(math.prod(self._shape), 64)]

    def encode(self, value: object) -> Encoded:
        keys = sorted(self._codec._keys(value))
        rows, cells = self._rows_and_cells(keys)
        rows *= np.frombuffer(entropy.random_bytes(8 * len(keys)), "<u8")[:, None]
        table = np.zeros(self._shape, np.uint64)
        np.add.at(table, cells, rows[:, None, :])
        return Encoded(iter([table.reshape(-1)]))

    def decode(self, sums: Sequence[Lanes], contributors: int) -> set[Item]:
        table = sums[0].reshape(self._shape).copy()
        found: set[bytes] = set()
        candidates = np.arange(len(table))
        while len(candidates) and len(found) <= self._codec.capacity:
            lone = self._lone_items(table, candidates)
            if not found.isdisjoint(lone):
                raise CorruptRound("a client put an item in only some of its cells")
            found.update(lone)
            _, cells = self._rows_and_cells(list(lone))
            np.subtract.at(table, cells, table[list(lone.values())][:, None, :])
            candidates = np.unique(cells)
        if len(found) > self._codec.capacity or table.any():
            raise CapacityExceeded(
                f"the union does not fit a sketch of capacity {self._codec.capacity:,}"
            )
        return {self._codec._item(key) for key in found}

    def _rows_and_cells(self, keys: Sequence[bytes]) -> tuple[Lanes, Lanes]:
        hashes = b"".join(
            hashlib.shake_256(self._prefix + key).digest(_HASH_WORDS.size) for key in keys
        )
        words = np.frombuffer(hashes, "<u8").reshape(len(keys), 1 + _HASHES)
        rows = np.ones((len(keys), self._shape[1]), np.uint64)
        rows[:, 1] = words[:, 0]
        rows[:, 2:] = np.frombuffer(b"".join(keys), "<u4").reshape(len(keys), self._codec._limbs)
        # One cell in each fifth of the table, so that an item's cells are distinct.
        cells = (words[:, 1:] % self._cells_per_hash).astype(np.int64)
        return rows, cells + np.arange(_HASHES) * self._cells_per_hash

    def _lone_items(self, table: Lanes, candidates: Lanes) -> dict[bytes, int]:
        """Return the key of each item that is alone in a candidate cell, with one such cell."""
        # The low 32 bits of a limb survive division only if r has at most 32 factors of two.
        candidates = candidates[table[candidates, 0] << (64 - _LIMB_BITS - 1) != 0]
        contents = table[candidates]
        weights = contents[:, :1]
        limbs = quotients(contents[:, 2:], weights)
        plausible = (limbs * weights == contents[:, 2:]).all(axis=1)
        candidates, contents = candidates[plausible], contents[plausible]
        keys = [row.tobytes() for row in limbs[plausible]]
        rows, cells = self._rows_and_cells(keys)
        lone = (rows * contents[:, :1] == contents).all(axis=1)
        lone &= (cells == candidates[:, None]).any(axis=1)
        return {keys[place]: int(candidates[place]) for place in np.flatnonzero(lone)}


def quotients(products: Lanes, factors: Lanes) -> Lanes:
    """Return the low 32 bits of each x for which factor * x is the product, modulo 2^64."""
    twos = factors & -factors
    found: Lanes = (products // twos * _inverse(factors // twos)).astype("<u4")
    return found


def _inverse(odd: Lanes) -> Lanes:
    """Invert modulo 2^64 by Newton's method, which doubles the 3 right bits at each step."""
    guess = odd.copy()
    for _ in range(5):
        guess *= 2 - odd * guess
    return guess

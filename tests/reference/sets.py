"""The specification's bitmap union, histogram and sketch union."""

import hashlib
import json
from math import ceil

from .primitives import T, chunks, le, number
from .server import CorruptRound


class CapacityExceeded(Exception):
    pass


def describe(**settings):
    used = {name: value for name, value in settings.items() if value is not None}
    return json.dumps(used, sort_keys=True, separators=(",", ":"))


def width(least, greatest):
    return max(1, (greatest - least).bit_length())


class BitmapUnion:
    def __init__(self, universe):
        self.universe = universe
        self.description = describe(codec="bitmap union", universe=universe)

    def segments(self, n):
        return [(self.universe, 32)]

    def encode(self, items, weight, n, digest, draw):
        return [number(draw(4)) if item in items else 0 for item in range(self.universe)]

    def decode(self, lanes, n, survivors, digest):
        return {item for item, lane in enumerate(lanes) if lane}


class Histogram:
    def __init__(self, universe, bound):
        self.universe, self.bound = universe, bound
        self.description = describe(codec="histogram", universe=universe, bound=bound)

    def segments(self, n):
        return [(self.universe, width(0, n * self.bound))]

    def encode(self, counts, weight, n, digest, draw):
        return [counts.get(item, 0) for item in range(self.universe)]

    def decode(self, lanes, n, survivors, digest):
        return lanes


class SketchUnion:
    def __init__(self, capacity, max_length):
        self.capacity, self.max_length = capacity, max_length
        self.limbs = 1 + ceil(max_length / 4)
        self.w = ceil((1.6 * capacity + 320) / 5)
        self.description = describe(codec="sketch union", capacity=capacity, max_length=max_length)

    def segments(self, n):
        return [(5 * self.w * (2 + self.limbs), 64)]

    def key(self, item):
        if isinstance(item, int):
            size = (item if item >= 0 else ~item).bit_length() // 8 + 1
            kind, data = 1, item.to_bytes(size, "little", signed=True)
        else:
            kind, data = (2, item.encode()) if isinstance(item, str) else (3, item)
        return (le(kind, 2) + le(len(data), 2) + data).ljust(4 * self.limbs, b"\0")

    def item(self, key):
        kind, data = number(key[:2]), key[4 : 4 + number(key[2:4])]
        readers = {1: lambda d: int.from_bytes(d, "little", signed=True), 2: bytes.decode, 3: bytes}
        try:
            item = readers[kind](data)
        except (KeyError, UnicodeDecodeError):
            raise CorruptRound("item") from None
        if len(data) > self.max_length or self.key(item) != key:
            raise CorruptRound("item")
        return item

    def entry(self, key, r, digest):
        """Return the five places of a key, and what weight r adds to each."""
        h, *g = map(number, chunks(hashlib.shake_256(T("sketch", digest, key)).digest(48), 8))
        cell = [r * word % 2**64 for word in [1, h, *map(number, chunks(key, 4))]]
        return [j * self.w + g[j] % self.w for j in range(5)], cell

    @staticmethod
    def add(cells, places, cell, sign):
        for at in places:
            cells[at] = [(a + sign * b) % 2**64 for a, b in zip(cells[at], cell, strict=True)]

    def encode(self, items, weight, n, digest, draw):
        cells = [[0] * (2 + self.limbs)] * (5 * self.w)
        for key in sorted(map(self.key, items)):
            self.add(cells, *self.entry(key, number(draw(8)), digest), 1)
        return [lane for cell in cells for lane in cell]

    def peel(self, cells, digest):
        """Remove one item from the table and return its key."""
        for at, (r, _, *limbs) in enumerate(cells):
            if r:
                twos = r & -r
                inverse = pow(r // twos, -1, 2**64)
                key = b"".join(le(limb // twos * inverse % 2**32, 4) for limb in limbs)
                places, cell = self.entry(key, r, digest)
                if at in places and cell == cells[at]:
                    self.add(cells, places, cell, -1)
                    return key
        return None

    def decode(self, lanes, n, survivors, digest):
        cells, items = chunks(lanes, 2 + self.limbs), set()
        while len(items) <= self.capacity and (key := self.peel(cells, digest)):
            if self.item(key) in items:
                raise CorruptRound("twice")
            items.add(self.item(key))
        if len(items) > self.capacity or any(map(any, cells)):
            raise CapacityExceeded
        return items

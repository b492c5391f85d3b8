"""The changed rows of a table: their private union, whose cells also carry the rows' lanes.

As in a sketch union, a client draws a uniform r for each row and adds r x (1, row) to the keys of
the row's cells, so that the sum tells which rows changed and not how many clients changed each. It
adds the row's lanes to the same cells. A cell with one row then gives up its number and its sum.
Uniting and adding are thus one sum, which no server can run with two sets of clients.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from secagg.codecs.base import Lanes, Segment
from secagg.codecs.sketch import quotients
from secagg.crypto import entropy
from secagg.crypto.hashing import digest

HASHES = 4
MAX_ROWS = 2**32
KEY_BITS = 128

Rows = NDArray[np.int64]


def cells_for(rows: int) -> int:
    """Return cells for half as many `rows` again, at the 1.3 cells a row that four hashes need."""
    return HASHES * (rows // 2 + 64)


class RowSketch:
    """The sketch of one table. Its two segments hold the cells' keys and the cells' lanes."""

    def __init__(self, rows: int, columns: int, cells: int, bits: int, salt: bytes) -> None:
        self.shape, self._cells = (rows, columns), cells
        self._key = algorithms.AES256(digest("row-sketch", salt))
        self.segments = Segment(2 * cells, 64), Segment(cells * columns, bits)

    def encode(self, rows: Rows, lanes: Lanes) -> tuple[Lanes, Lanes]:
        """Take any number of rows, since a client that gave up would show that it has many."""
        lanes = lanes.astype(self.segments[1].dtype)
        self.segments[1].reduce(lanes)
        moved = lanes.any(axis=1)
        rows, lanes = rows[moved], lanes[moved]
        factors = np.frombuffer(entropy.random_bytes(8 * len(rows)), "<u8")
        own_keys = np.stack([factors, factors * rows.astype(np.uint64)], axis=1)
        keys, sums = (segment.zeros().reshape(self._cells, -1) for segment in self.segments)
        for cells in self._cells_of(rows).T:
            np.add.at(keys, cells, own_keys)
            np.add.at(sums, cells, lanes)
        return keys.reshape(-1), sums.reshape(-1)

    def decode(self, key_lanes: Lanes, value_lanes: Lanes) -> Lanes | None:
        """Return the lanes of the whole table, or None if too many rows have changed."""
        keys, sums = (lanes.reshape(self._cells, -1).copy() for lanes in (key_lanes, value_lanes))
        table, found = np.zeros(self.shape, sums.dtype), np.zeros(self.shape[0], bool)
        candidates = np.arange(self._cells)
        while len(candidates):
            rows, lone = self._lone_rows(keys, candidates)
            if found[rows].any():
                return None
            own_keys, lanes, cells = keys[lone], sums[lone], self._cells_of(rows)
            table[rows], found[rows] = lanes, True
            for column in cells.T:
                np.subtract.at(keys, column, own_keys)
                np.subtract.at(sums, column, lanes)
            candidates = np.unique(cells)
        for lanes in table, sums:
            self.segments[1].reduce(lanes)
        return None if keys.any() or sums.any() else table.reshape(-1)

    def _cells_of(self, rows: Rows) -> Rows:
        blocks = np.zeros((len(rows), 2), "<u8")
        blocks[:, 0] = rows
        # Not for secrecy: the key is public, and the cipher is a hash that takes a whole array.
        hashed = Cipher(self._key, modes.ECB()).encryptor().update(blocks.tobytes())
        words, part = np.frombuffer(hashed, "<u4").reshape(-1, HASHES), self._cells // HASHES
        return words.astype(np.int64) % part + part * np.arange(HASHES)

    def _lone_rows(self, keys: Lanes, candidates: Rows) -> tuple[Rows, Rows]:
        """Return each row that is alone in a candidate cell, with one such cell."""
        # A row's 32 bits survive division only if r has at most 32 factors of two.
        candidates = candidates[keys[candidates, 0] << 31 != 0]
        factors, products = keys[candidates].T
        rows = quotients(products, factors)
        plausible = (rows * factors == products) & (rows.astype(np.int64) < self.shape[0])
        numbers, candidates = rows[plausible].astype(np.int64), candidates[plausible]
        lone = (self._cells_of(numbers) == candidates[:, None]).any(axis=1)
        numbers, first = np.unique(numbers[lone], return_index=True)
        return numbers, candidates[lone][first]

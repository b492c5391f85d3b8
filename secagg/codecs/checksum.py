"""A check that no lane of a sum has wrapped, which tells nothing but the sum.

Each client adds up its numbers, before they are reduced, with public random factors. The total is
the same combination of the true sum, so it is a function of that alone. The server compares it with
the combination of what it read from the lanes. A wrapped lane passes with chance 2^-32.
"""

import numpy as np
from numpy.typing import NDArray

from secagg.crypto.hashing import digest
from secagg.crypto.masks import Keystream
from secagg.crypto.wide import WIDE_BITS

# A piece's 2^16 products of such a digit and half a factor add up exactly in doubles.
_DIGIT_BITS = 21


class Checksum:
    def __init__(self, salt: bytes) -> None:
        self._factors = Keystream(digest("lane-check", salt))
        self.total = 0

    def add(self, whole: NDArray[np.float64]) -> None:
        """Add the next whole numbers to the checksum, at most `PIECE` of them at a time."""
        halves = self._factors.words(2 * len(whole), np.dtype("<u2"))
        low, high = halves[::2].astype(np.float64), halves[1::2].astype(np.float64)
        for shift in range(0, WIDE_BITS, _DIGIT_BITS):
            if not whole.any():
                break
            rest = np.rint(whole * 2.0**-_DIGIT_BITS)
            digits, whole = whole - rest * 2.0**_DIGIT_BITS, rest
            by_low, by_high = (int(np.einsum("i,i", half, digits)) for half in (low, high))
            self.total = (self.total + (by_low + (by_high << 16) << shift)) % 2**WIDE_BITS

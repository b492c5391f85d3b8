"""Arithmetic modulo a prime of 32 to 40 bits, on NumPy arrays.

A product of two elements does not fit 64 bits. So each result is computed twice: exactly modulo
2^64, and roughly in doubles. The rough value says how many times to take the prime away, and what
is left is small enough for the exact one to give it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg.crypto.masks import Keystream

Elements = NDArray[np.int64]
Floats = NDArray[np.float64]

MOST_TERMS = 2**22
"""How many elements, or products of two, one sum may hold before it must be reduced."""

_DOUBLE_BITS = 53
_LIMB_BITS = 22


@dataclass(frozen=True)
class Field:
    """The integers modulo `prime`. Methods take magnitudes below it, and reduce their results.

    >>> field = FIELDS[0]
    >>> field.multiply(np.array([field.prime - 2]), np.array([field.prime - 3]))
    array([6])
    """

    bits: int
    prime: int

    @property
    def word(self) -> np.dtype[Any]:
        return np.dtype("<u4" if self.bits <= 32 else "<u8")

    def draw(self, stream: Keystream, count: int) -> NDArray[Any]:
        """Take uniform elements from `stream`, as words. Those that are too large are skipped."""
        words = stream.words(count, self.word)
        if self.bits < 8 * words.itemsize:
            words &= 2**self.bits - 1
        if count and words.max() >= self.prime:
            kept = words[words < self.prime]
            return np.concatenate([kept, self.draw(stream, count - len(kept))])
        return words

    def reduce(self, values: Elements) -> Elements:
        """Reduce any integers. NumPy divides by a constant much faster than it takes remainders."""
        multiples = values // self.prime
        multiples *= self.prime
        return np.subtract(values, multiples, out=multiples)

    def centred(self, values: Elements) -> Elements:
        """Return the integers nearest to zero that are congruent to `values`."""
        return self.reduce(values + self.prime // 2) - self.prime // 2

    def multiply(self, left: Elements, right: Elements) -> Elements:
        return self._settled(left * right, np.multiply(left, right, dtype=np.float64))

    def dot(self, left: Elements, right: Elements) -> Elements:
        """Sum the products along the last axis."""
        rough = np.einsum("...i,...i", left.astype(np.float64), right.astype(np.float64))
        return self._settled(np.einsum("...i,...i", left, right), rough)

    def matmul(self, left: Elements, right: Elements) -> Elements:
        return self._settled(left @ right, left.astype(np.float64) @ right.astype(np.float64))

    def matmul_large(self, small: Elements, large: Floats, column_sum: int) -> Elements:
        """Like `matmul`, but through BLAS. `column_sum` bounds a column's magnitudes in `large`.

        `small` is reduced. It is cut into limbs so narrow that doubles hold every sum exactly.
        """
        width = min(_LIMB_BITS, _DOUBLE_BITS - column_sum.bit_length())
        shifts = np.arange(0, self.bits, width)[:, None, None]
        limbs = (small >> shifts & 2**width - 1).astype(np.float64)
        parts = (limbs.reshape(-1, len(large)) @ large).reshape(len(shifts), len(small), -1)
        exact = (parts.astype(np.int64) << shifts).sum(axis=0)
        return self._settled(exact, (parts * 2.0**shifts).sum(axis=0))

    def inverses(self, values: Elements) -> Elements:
        """Invert a vector with no zeros, at the cost of one inversion for the whole vector."""
        if len(values) == 1:
            return np.array([pow(int(values[0]), -1, self.prime)])
        halves = np.append(values, np.ones(len(values) % 2, np.int64)).reshape(2, -1)
        of_products = self.inverses(self.multiply(*halves))
        return self.multiply(halves[::-1], of_products).ravel()[: len(values)]

    def _settled(self, exact: Elements, rough: Floats) -> Elements:
        multiples = np.multiply((rough / self.prime).astype(np.int64), self.prime)
        settled: Elements = np.subtract(exact, multiples) % self.prime
        return settled


FIELDS = tuple(
    Field(bits, 2**bits - gap) for bits, gap in enumerate((5, 9, 41, 31, 5, 25, 45, 7, 87), 32)
)
"""The largest prime of each width."""

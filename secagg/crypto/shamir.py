"""Shamir sharing over the integers modulo 2^255 - 19.

Share x, counted from 1, is f(x) for a random polynomial f of degree threshold - 1 with
f(0) = secret. Elements are 32 little-endian bytes. Python integers are not constant-time.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from secagg.crypto import entropy

PRIME = 2**255 - 19
ELEMENT_BYTES = 32

# Reducing 384 random bits leaves a bias below 2^-128.
_SAMPLE_BYTES = 48
# So many small factors are multiplied between two reductions, which costs the least in all.
_RUN = 48


def random_secret() -> bytes:
    return _to_bytes(_random_elements(1)[0])


def split(secret: bytes, threshold: int, holders: int) -> list[bytes]:
    highest_first = [*reversed(_random_elements(threshold - 1)), _to_int(secret)]
    runs = _runs(highest_first)
    shares = []
    for x in range(1, holders + 1):
        y = 0
        for run in runs:
            for coefficient in run:
                y = y * x + coefficient
            y %= PRIME
        shares.append(_to_bytes(y))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Interpolate at zero through all the given shares, keyed by x."""
    xs = tuple(sorted(shares))
    weights = _lagrange_weights(xs)
    return _to_bytes(sum(w * _to_int(shares[x]) for w, x in zip(weights, xs, strict=True)))


# Most secrets of a round are recovered from the same holders.
@lru_cache(maxsize=256)
def _lagrange_weights(xs: tuple[int, ...]) -> tuple[int, ...]:
    product = _product(xs)
    denominators = (_product([other - x or x for other in xs]) for x in xs)
    return tuple(product * pow(d, -1, PRIME) % PRIME for d in denominators)


def _product(factors: Sequence[int]) -> int:
    product = 1
    for run in _runs(factors):
        product = product * math.prod(run) % PRIME
    return product


def _runs(numbers: Sequence[int]) -> list[Sequence[int]]:
    return [numbers[start : start + _RUN] for start in range(0, len(numbers), _RUN)]


def _random_elements(count: int) -> list[int]:
    pool = entropy.random_bytes(count * _SAMPLE_BYTES)
    starts = range(0, len(pool), _SAMPLE_BYTES)
    return [_to_int(pool[start : start + _SAMPLE_BYTES]) % PRIME for start in starts]


def _to_int(element: bytes) -> int:
    return int.from_bytes(element, "little")


def _to_bytes(number: int) -> bytes:
    return (number % PRIME).to_bytes(ELEMENT_BYTES, "little")

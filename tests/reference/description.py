"""The specification's "The round description", with the planner in exact arithmetic."""

from fractions import Fraction
from math import ceil, comb, floor
from typing import NamedTuple

from .primitives import H, chunks


class Description(NamedTuple):
    round_id: bytes
    n: int
    roster: bytes
    malicious: bool
    k: int
    t: int
    c: int
    d: int
    m: int
    codec: str
    context: bytes

    @property
    def digest(self):
        return H("round", *self)

    @property
    def identities(self):
        return chunks(self.roster, 32)

    @property
    def complete(self):
        return self.k == self.n - 1

    @property
    def quorum(self):
        return max(self.n - self.d, self.m)

    @property
    def list_minimum(self):
        return self.quorum if self.complete else self.t + 1

    def holders(self, dealer, key_list):
        return [j for j in sorted(key_list) if self.complete or j != dealer]


def chance(n, marked, k, counts):
    """P[X(marked) is one of `counts`]."""
    return Fraction(sum(comb(marked, j) * comb(n - marked, k - j) for j in counts), comb(n, k))


def sparse_plan(n, c, d):
    for k in range(2, min(n - 2, 10_000) + 1, 2):
        if Fraction(n * (n - k - 1) * comb(c + d, k), 2 * comb(n, k)) >= Fraction(1, 2**41):
            continue
        limit = Fraction(1, 2**41 * n)
        j = next(j for j in range(k + 1) if chance(n, c, k, range(j + 1, k + 1)) < limit)
        t = max(2, j + 1)
        if t <= k and chance(n, n - d, k, range(t)) < Fraction(1, 2**20 * n):
            return k, t
    return None


def portion(share, n):
    return floor(Fraction(share).limit_denominator(10**7) * n)


def plan(n, malicious, colluding=None, dropout=None):
    """Return k, t, c and d."""
    if malicious and colluding is None:
        t = 2 * n // 3 + 1
        return n - 1, t, ceil(Fraction(n, 3)) - 1, n - t
    c = portion(colluding, n)
    if malicious:
        t = (n + c) // 2 + 1
        return n - 1, t, c, n - t
    d = portion(dropout, n)
    if sparse := sparse_plan(n, c, d):
        return *sparse, c, d
    t = max(2, c + 1)
    return n - 1, t, c, n - t


def describe(round_id, n, roster, threat, m, codec, context):
    k, t, c, d = plan(n, **threat)
    return Description(
        round_id, n, b"".join(roster), threat["malicious"], k, t, c, d, m, codec,
        H("context", context),
    )  # fmt: skip

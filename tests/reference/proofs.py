"""The arithmetic of the specification's "Proved inputs": parameters, the prover and the checks."""

import hashlib
from itertools import compress, count, islice
from math import ceil, isqrt, sqrt
from operator import add, mul

from .primitives import H, chunks, keystream, number, pack, packed_size
from .vector import BLOCK_LANES

PRIMES = [2**w - less for w, less in enumerate([5, 9, 41, 31, 5, 25, 45, 7, 87], 32)]
SUBSETS, BLINDS, DIGIT_ROWS, DIGIT_PROOFS, FIRST_POINT = 112, 3, 32, 4, 515
DIGIT_PROOF = BLINDS + BLINDS + DIGIT_ROWS


def dot(a, b):
    return sum(map(mul, a, b))


def take(elements, how_many):
    return list(islice(elements, how_many))


def ceiling_root(value):
    return isqrt(value - 1) + 1 if value else 0


def window(bound):
    return isqrt(201 * bound // 10) + 2


def prime(bound, most, deviation, members):
    """Return None if no field fits."""
    reach = most * ceiling_root(bound) + ceil(10 * deviation * sqrt(members)) + 32
    return next((p for p in PRIMES if p >= 45 * window(bound) ** 2 and p > 2 * reach), None)


def weights(top):
    k = top.bit_length()
    return [2**at for at in range(k - 1)] + [top - (2 ** (k - 1) - 1)]


def digits(value, top):
    *lower, last = weights(top)
    high = value >= 2 ** len(lower)
    bits = [(value - high * last) >> at & 1 for at in range(len(lower))]
    return [2 * bit - 1 for bit in [*bits, high]]


def draw(key, p):
    read, bits = keystream(key), p.bit_length()
    elements = (number(read(4 if bits == 32 else 8)) % 2**bits for _ in count())
    return (element for element in elements if element < p)


def subset_sums(lanes, c1):
    read, sums = keystream(H("subsets", c1)), [0] * SUBSETS
    for run in chunks(lanes, BLOCK_LANES):
        rows = [read(2 * len(run)) for _ in range(7)]
        for at in compress(count(), run):
            words = number(b"".join(row[2 * at : 2 * at + 2] for row in rows))
            sums = [z + run[at] * (words >> subset & 1) for subset, z in enumerate(sums)]
    return sums


def points(seed, header, p):
    """`header` is C, the sender's identity and its key."""
    elements, found = draw(H("points", seed, *header), p), []
    while len(found) < 3:
        if (t := next(elements)) >= FIRST_POINT and t not in found:
            found.append(t)
    return found


def first_challenge(header, blocks):
    return H("first-challenge", *header, hashlib.sha256(b"".join(blocks)).digest())


def cuts(elements):
    return [min(BLOCK_LANES, elements - start) for start in range(0, elements, BLOCK_LANES)]


def hashes(header, blocks):
    *first, second, third = blocks
    c1 = first_challenge(header, first)
    return c1 + H("proof", H("second-challenge", c1, second), third)


class Claim:
    """That the squares of D lanes total at most B, to be proved modulo p."""

    def __init__(self, D, B, p):
        self.D, self.B, self.p, self.w, self.W = D, B, p, p.bit_length(), window(B)
        self.n = min(ceiling_root(D), 512)
        self.m = -(-D // self.n)
        self.tops = [2 * self.W] * SUBSETS + [B]
        self.y = -(-sum(top.bit_length() for top in self.tops) // DIGIT_ROWS)
        self.parts = D + 1, DIGIT_ROWS * self.y, 2 * (self.n + BLINDS) + DIGIT_PROOFS * DIGIT_PROOF
        self.blocks = [*cuts(D + 1), *self.parts[1:]]
        self.batch = max(1, min(256, 2**25 // sum(packed_size(n, self.w) for n in self.blocks)))
        self.checked = SUBSETS + 1 + 3 * (1 + DIGIT_PROOFS + self.m + self.y)

    def cut(self, elements):
        return [pack([x % self.p for x in run], self.w) for run in chunks(elements, BLOCK_LANES)]

    def second_mask(self, key):
        """Return the masks of Y, of X's blinds, of Y's blinds and of the proofs."""
        elements = draw(key, self.p)
        sizes = self.parts[1], BLINDS * self.m, BLINDS * self.y, self.parts[2]
        return [take(elements, size) for size in sizes]

    def column_weights(self, c2):
        elements = draw(H("column-weights", c2), self.p)
        return [take(elements, self.y) for _ in range(DIGIT_PROOFS)]

    def matrices(self, x, signs, x_blinds, y_blinds):
        padding = [0] * (self.n * self.m - self.D)
        return chunks(x_blinds + x + padding, self.m), chunks(y_blinds + signs, self.y)

    def over(self, numerator, denominator):
        return numerator * pow(denominator, -1, self.p) % self.p

    def gram(self, matrix, r):
        """Return d and e."""
        G = [[dot(map(mul, r, one), other) for other in matrix] for one in matrix]
        e = [sum(self.over(g, i - k) for k, g in enumerate(G[i]) if k != i) for i in range(len(G))]
        return [row[i] for i, row in enumerate(G)], e

    def share(self, c1, ts, first, signs, x_blinds, y_blinds, proofs):
        """Return what one verifier computes from its share."""
        (*x, offset), rest, rows = first, iter(signs), self.n + BLINDS
        *centred, norm = (dot(weights(top), take(rest, top.bit_length())) for top in self.tops)
        out = [2 * (z - offset) - v for z, v in zip(subset_sums(x, c1), centred, strict=True)]
        out.append(2 * sum(proofs[BLINDS:rows]) - norm)
        pairs = [(proofs[:rows], proofs[rows : 2 * rows])]
        pairs += [(one[:BLINDS], one[BLINDS:]) for one in chunks(proofs[2 * rows :], DIGIT_PROOF)]
        poles = [[self.over(1, t - i) for i in range(max(rows, BLINDS + DIGIT_ROWS))] for t in ts]
        out += [dot(d, map(mul, at, at)) + 2 * dot(e, at) for d, e in pairs for at in poles]
        for matrix in self.matrices(x, signs, x_blinds, y_blinds):
            out += [dot(column, at) for at in poles for column in zip(*matrix, strict=True)]
        return [element % self.p for element in out]

    def faults(self, c2, ts, opened):
        """Return the reason of each check that fails, given the server's share less the others."""
        rest = (element % self.p for element in opened)
        subsets, norm = take(rest, SUBSETS), next(rest)
        of_x, *of_y = (take(rest, 3) for _ in range(1 + DIGIT_PROOFS))
        x_wires, y_wires = ([take(rest, width) for _ in ts] for width in (self.m, self.y))
        Ks = [sum(self.over(1, (t - i) ** 2) for i in range(3, 35)) for t in ts]
        excess = [[f * f - K for f in wires] for wires, K in zip(y_wires, Ks, strict=True)]
        weighted = [[dot(r, one) % self.p for one in excess] for r in self.column_weights(c2)]
        failed = {
            "the proof of its squares is false": of_x != [dot(f, f) % self.p for f in x_wires],
            "the proof of its digits is false": of_y != weighted,
            "its lanes are far over the bound": any(subsets),
            "its norm is over the bound": norm != self.B,
        }
        return list(compress(failed, failed.values()))


class Prover:
    """Each step is a method, so that a cheat can replace one."""

    def __init__(self, claim, lanes):
        self.claim, self.x = claim, self.admitted(claim, lanes)

    def admitted(self, claim, lanes):
        return lanes if dot(lanes, lanes) <= claim.B else [0] * claim.D

    def digits(self, values):
        """Return None if a subset's sum is outside the window."""
        pairs = list(zip(values, self.claim.tops, strict=True))
        if all(0 <= value <= top for value, top in pairs):
            return [digit for pair in pairs for digit in digits(*pair)]
        return None

    def proofs(self, X, Y, rs):
        d, e = self.claim.gram(X, [1] * self.claim.m)
        grams = (self.claim.gram(Y, r) for r in rs)
        return d + e + [element for d, e in grams for element in d[:BLINDS] + e]

    def blocks(self, header, first_keys, second_keys):
        """Return the packed blocks, or None to start again. `second_keys` takes c₁."""
        claim, x, offset = self.claim, self.x, sum(self.x) // 2
        masks = (take(draw(key, claim.p), claim.D + 1) for key in first_keys)
        first = claim.cut(list(map(sum, zip([*x, offset], *masks, strict=True))))
        c1 = first_challenge(header, first)
        signs = self.digits([z - offset + claim.W for z in subset_sums(x, c1)] + [dot(x, x)])
        if signs is None:
            return None
        signs += [1] * (claim.parts[1] - len(signs))
        sign_masks, *blind_masks, proof_masks = (
            list(map(sum, zip(*of_members, strict=True)))
            for of_members in zip(*map(claim.second_mask, second_keys(c1)), strict=True)
        )
        (second,) = claim.cut(list(map(add, signs, sign_masks)))
        X, Y = claim.matrices(x, signs, *([-mask for mask in part] for part in blind_masks))
        proofs = self.proofs(X, Y, claim.column_weights(H("second-challenge", c1, second)))
        return [*first, second, *claim.cut(list(map(add, proofs, proof_masks)))]

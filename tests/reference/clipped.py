"""The specification's "Noise from a target", "Clipped sum" and "Noisy union", without the draws."""

import cmath
import hashlib
from itertools import count
from math import ceil, floor, frexp, hypot, isqrt, log, pi, sqrt
from operator import truediv

from .primitives import chunks, number

SLACK = 1 + 1e-9


def round_cost(epsilon, delta, rounds, share):
    """Orders up to 10,000 serve for an epsilon of 0.01 or more."""
    orders = range(2, 10_000)
    most = max((epsilon - log(1 - 1 / a) + log(delta * a) / (a - 1)) / a for a in orders)
    return most * share / rounds * (1 - 1e-9)


def deviation(l1, squared, rho):
    def cost(v):
        return squared / (2 * v) + min(max(2 * squared, 1.5 * squared + 3 * l1) / v, 3 * l1) / (
            4 * v
        )

    unit = 2.0 ** (frexp(sqrt(squared / (2 * rho)))[1] - 16)
    steps = next(s for s in count(2**15) if cost((s * unit) ** 2) <= rho)
    return (steps + steps % 2 if steps > 2**16 else steps) * unit


def norm_deviation(squared, lanes, rho):
    return deviation(min(sqrt(lanes * squared), squared), squared, rho)


def headroom(std, n, honest):
    return ceil(10 * std / sqrt(honest) * sqrt(n)) + 32


def lanes_for(values):
    def smooth(n):
        for prime in (2, 3, 5, 7):
            while n % prime == 0:
                n //= prime
        return n == 1

    return 2 * next(h for h in count(max(1, ceil(values / 2))) if h <= 4096 or smooth(h))


def most_squared(r, lanes):
    return min((r + sqrt(lanes)) ** 2, r * r + lanes / 4 + 8 * r + 4 * sqrt(lanes)) * SLACK


def proved_grid(lanes, rho):
    def std(r):
        return norm_deviation(most_squared(r, lanes) * SLACK, lanes, rho)

    r, least = 2048.0, max(2.5 * sqrt(lanes), 400.0)
    while std(r) > 2**16 and r > least:
        r /= 1.125
    return lanes, 64, max(r, least), std(max(r, least))


def grid(values, bits, rho, n, honest, members):
    """Return the lanes, their width, the radius and the noise's deviation."""
    lanes = lanes_for(values)
    if rho and members:
        return proved_grid(lanes, rho)

    def std(r):
        return norm_deviation(most_squared(r, lanes) * SLACK, lanes, rho) if rho else 0

    def width(r):
        spread = sqrt(2 * log(2**41 * lanes) * (n * n * r * r / lanes + n / 4))
        spare = headroom(std(r), n, honest) if rho else 0
        return (ceil(min(spread, n * (r + 1))) + spare).bit_length() + 1

    r = max(2.5 * sqrt(lanes), 400.0) if rho else max(sqrt(lanes), 16.0)
    bits = max(bits, width(r))
    while std(1.125 * r) <= 2**16 * sqrt(honest) and width(1.125 * r) <= bits:
        r *= 1.125
    return lanes, bits, r, std(r)


def quarter_turns(h, salt):
    turns = number(hashlib.shake_128(b"secagg rotation" + salt).digest(ceil(h / 4)))
    return [1j ** (turns >> 2 * j & 3) for j in range(h)]


def fourier(z, sign):
    h = len(z)
    return [
        sum(z[j] * cmath.exp(sign * 2j * pi * j * k / h) for j in range(h)) / sqrt(h)
        for k in range(h)
    ]


def rotate_back(lanes, salt):
    z = fourier([complex(*pair) for pair in chunks(lanes, 2)], 1)
    pairs = map(truediv, z, quarter_turns(len(z), salt))
    return [part for pair in pairs for part in (pair.real, pair.imag)]


def encode(values, max_norm, r, salt, draw):
    lanes, scale = lanes_for(len(values)), r / max(max_norm, hypot(*values))
    x, h = [value * scale for value in values] + [0] * (lanes - len(values)), lanes // 2
    y = fourier(
        [complex(*x[2 * j : 2 * j + 2]) * q for j, q in enumerate(quarter_turns(h, salt))], -1
    )
    while True:
        parts = (part for pair in y for part in (pair.real, pair.imag))
        rounded = [floor(part + (number(draw(2)) + 0.5) / 2**16) for part in parts]
        if sum(lane * lane for lane in rounded) <= most_squared(r, lanes):
            return rounded


def union_radius(rho, members):
    r = max(256, ceil(2048 * sqrt(2 * rho)))
    return min(r, 2048) if members else r


def union_lanes(items, universe, r):
    k = len(items)
    w = isqrt(r * r // max(k, 1))
    extra = min(k, (r * r - k * w * w) // (2 * w + 1))
    heavier = {j * k // extra for j in range(extra)}
    weights = {item: w + (place in heavier) for place, item in enumerate(sorted(items))}
    return [weights.get(item, 0) for item in range(universe)]


def count_width(greatest, std, n, honest, members):
    return 64 if members else (n * greatest + 2 * headroom(std, n, honest)).bit_length()


def union(items, universe, rho, n, honest, members):
    """Return the lanes' width, the noise's deviation and the lanes."""
    r = union_radius(rho, members)
    std = norm_deviation(r * r, universe, rho)
    return count_width(r, std, n, honest, members), std, union_lanes(items, universe, r)


def squared_counts(universe, bound, per_item):
    full, rest = divmod(min(bound, universe * per_item), per_item)
    return full * per_item**2 + rest**2


def histogram(universe, bound, per_item, rho, n, honest, members):
    """Return the lanes' width, the noise's deviation and the steps in a count."""
    squared = squared_counts(universe, bound, per_item)
    steps = ceil(32 / sqrt(squared / (2 * rho))) | 1
    std = deviation(min(bound, universe * per_item) * steps, squared * steps**2, rho)
    return count_width(per_item * steps, std, n, honest, members), std, steps

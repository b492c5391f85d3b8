"""The codecs whose inputs are proved, as they are in a committee round.

Each has D lanes, the bound B, and the kind and deviation of its `noise`. A `privacy` is epsilon,
delta, rounds and share.
"""

import json
from math import floor, prod, sqrt
from statistics import NormalDist

from . import clipped
from .sets import describe
from .tensors import Tensors

SKELLAM = 2


def target(privacy):
    text = "Privacy(epsilon={!r}, delta={!r}, rounds={!r}, share={!r})"
    return privacy and text.format(*privacy)


class ClippedSum:
    """Takes its tensors in the order of their lanes."""

    def __init__(self, kind, tensors, max_norm, privacy, bits=16):
        self.kind, self.max_norm = kind, max_norm
        self.sizes = [prod(shape) for _, shape, _ in tensors]
        self.D, rho = clipped.lanes_for(sum(self.sizes)), clipped.round_cost(*privacy)
        _, _, self.r, std = clipped.proved_grid(self.D, rho)
        self.B, self.noise = floor(clipped.most_squared(self.r, self.D)), (SKELLAM, std)
        plain = json.loads(Tensors("sum", tensors, 1.0).description)
        shared = {name: plain[name] for name in ("layout", "tensors", "values")}
        self.description = describe(
            codec=kind, bits=bits, max_norm=max_norm, privacy=target(privacy), **shared
        )

    def encode(self, value, salt, draw):
        values = [x for tensor in value for x in tensor]
        return clipped.encode(values, self.max_norm, self.r, salt, draw)

    def decode(self, lanes, senders, salt):
        scale = self.max_norm / self.r / (senders if self.kind == "clipped mean" else 1)
        values = iter(clipped.rotate_back(lanes, salt))
        return [[next(values) * scale for _ in range(size)] for size in self.sizes]


class NoisyUnion:
    def __init__(self, universe, privacy, false_items, members):
        self.D, self.rho, self.members = universe, clipped.round_cost(*privacy), members
        self.r, self.chance = clipped.union_radius(self.rho, members), false_items / universe
        self.B = self.r**2
        self.noise = SKELLAM, clipped.norm_deviation(self.B, universe, self.rho)
        self.description = describe(
            codec="noisy union", universe=universe, false_items=false_items, privacy=target(privacy)
        )

    def encode(self, items, salt, draw):
        return clipped.union_lanes(items, self.D, self.r)

    def decode(self, lanes, senders, salt):
        noise = NormalDist(0, self.noise[1] * sqrt(self.members))
        threshold = -noise.inv_cdf(min(0.5, self.chance))
        return {item for item, lane in enumerate(lanes) if lane > threshold}


class Histogram:
    """Takes counts that are within its bounds. `skellam` is a stated deviation."""

    def __init__(self, universe, bound, per_item=None, privacy=None, skellam=None):
        squared = clipped.squared_counts(universe, bound, per_item or bound)
        self.D, std, self.g = universe, skellam, 1
        if privacy:
            rho = clipped.round_cost(*privacy)
            _, std, self.g = clipped.histogram(universe, bound, per_item or bound, rho, 1, 1, 2)
        self.B, self.noise = self.g**2 * squared, (SKELLAM, std)
        self.description = describe(
            codec="histogram",
            universe=universe,
            bound=bound,
            per_item=per_item,
            privacy=target(privacy),
            noise=skellam and f"Skellam(std={skellam!r})",
        )

    def encode(self, counts, salt, draw):
        return [self.g * counts.get(item, 0) for item in range(self.D)]

    def decode(self, lanes, senders, salt):
        return [round(lane / self.g) for lane in lanes]

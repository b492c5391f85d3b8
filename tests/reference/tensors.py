"""The specification's "Tensors", without noise or dither.

A value is one flat list for each tensor.
"""

import hashlib
import json
import math
import struct
from fractions import Fraction

from .sets import describe, width


def by_name(setting, path):
    return setting.get("/".join(map(str, path))) if isinstance(setting, dict) else setting


def power_of_two_up_to(limit):
    return Fraction(2) ** (math.frexp(limit)[1] - 1)


class Tensor:
    def __init__(self, path, shape, dtype, bound, precision, max_norm, first_defaults):
        self.size, self.is_float = math.prod(shape), "float" in dtype
        self.max_norm = by_name(max_norm, path) if self.is_float else None
        if self.is_float:
            bound = by_name(bound, path)
            precision = by_name(precision, path) or (bound * 2**-20 if first_defaults else None)
            aim = precision or bound * 2**-40
            self.finest_step = power_of_two_up_to(aim if self.max_norm else 2 * aim)
            (single,) = struct.unpack("f", struct.pack("f", bound))
            limit = bound if dtype == "float64" else max(bound, single)
            if dtype == "float16" and precision is None:
                halves = (struct.pack("e", min(x, 65504)) for x in (bound, single))
                limit = max(limit, *(struct.unpack("e", half)[0] for half in halves))
            self.least, self.greatest = -limit, limit
        else:
            bound, precision = by_name(bound, path) if isinstance(bound, dict) else None, None
            bits = 1 if dtype == "bool" else int(dtype.removeprefix("u").removeprefix("int"))
            least = -(2 ** (bits - 1)) if dtype.startswith("int") else 0
            limit = min(2**32, math.floor(bound or 2**32))
            self.finest_step = 1
            self.least, self.greatest = max(least, -limit), min(least + 2**bits - 1, limit)
        self.gives_way = self.is_float and precision is None
        self.layout = [path, shape, dtype, bound, precision, self.max_norm, "None"]

    def step(self, total_weight):
        step = self.finest_step
        while self.gives_way and self.sum_range(total_weight, step)[1] >= 2**63:
            step *= 2
        return step

    def sum_range(self, total_weight, step=None):
        reach, step = self.max_norm or math.inf, step or self.step(total_weight)
        return (
            total_weight * math.floor(Fraction(max(self.least, -reach)) / step),
            total_weight * math.ceil(Fraction(min(self.greatest, reach)) / step),
        )

    def encode(self, values, norm, clip, total_weight, weight=None):
        if self.max_norm and norm:
            values = [value * min(1, self.max_norm * (1 - 1e-9) / norm) for value in values]
        if clip:
            values = [min(max(value, self.least), self.greatest) for value in values]
        if weight is not None and self.is_float:
            scale, (_, most) = (
                weight / float(self.step(total_weight)),
                self.sum_range(weight, self.step(total_weight)),
            )
            return [min(max(round(value * scale), -most), most) for value in values]
        to_integer = math.trunc if self.max_norm else round
        steps = [to_integer(Fraction(value) / self.step(total_weight)) for value in values]
        return steps if weight is None else [weight * step for step in steps]


class Tensors:
    def __init__(
        self,
        kind,
        tensors,
        bound,
        precision=None,
        max_norm=None,
        max_weight=None,
        clip=False,
        first_defaults=False,
    ):
        self.kind, self.clip, self.max_weight = kind, clip, max_weight or 1
        self.joint_norm = not isinstance(max_norm, dict)
        self.tensors = [
            Tensor(*tensor, bound, precision, max_norm, first_defaults) for tensor in tensors
        ]
        self.order = sorted(range(len(tensors)), key=lambda at: json.dumps(tensors[at][0]))
        layout = json.dumps([self.tensors[at].layout for at in self.order], separators=(",", ":"))
        settings = {"bound": bound, "precision": precision, "max_norm": max_norm}
        self.description = describe(
            codec=kind,
            clip=clip,
            layout=hashlib.sha256(layout.encode()).hexdigest(),
            tensors=len(tensors),
            values=sum(tensor.size for tensor in self.tensors),
            max_weight=max_weight,
            **{name: "by tensor" if isinstance(s, dict) else s for name, s in settings.items()},
        )

    def placed(self, n):
        """Return the width and the position of each tensor, in the order of their lanes."""
        widths = [width(*tensor.sum_range(n * self.max_weight)) for tensor in self.tensors]
        return sorted(((widths[at], at) for at in self.order), key=lambda pair: pair[0])

    def segments(self, n):
        lanes = {}
        for bits, at in self.placed(n):
            lanes[bits] = lanes.get(bits, 0) + self.tensors[at].size
        weight = [(1, width(0, n * self.max_weight))] if self.kind == "weighted mean" else []
        return [(count, bits) for bits, count in lanes.items()] + weight

    def encode(self, value, weight, n, digest, draw):
        pairs = zip(self.tensors, value, strict=True)
        norms = [math.hypot(*values) if tensor.max_norm else 0 for tensor, values in pairs]
        lanes = []
        for _, at in self.placed(n):
            norm = math.hypot(*norms) if self.joint_norm else norms[at]
            own = weight if self.kind == "weighted mean" else None
            lanes += self.tensors[at].encode(value[at], norm, self.clip, n * self.max_weight, own)
        return [*lanes, weight] if self.kind == "weighted mean" else lanes

    def alters(self, value, weight):
        """Say whether an input is clipped, to a bound or to a norm."""
        pairs = list(zip(self.tensors, value, strict=True))
        norms = [math.hypot(*values) if tensor.max_norm else 0 for tensor, values in pairs]
        return any(
            (math.hypot(*norms) if self.joint_norm else norm)
            > (t.max_norm or math.inf) * (1 - 1e-9)
            or not all(t.least <= x <= t.greatest for x in values)
            for (t, values), norm in zip(pairs, norms, strict=True)
        )

    def decode(self, lanes, n, survivors, digest):
        """Return exact fractions, before any rounding to a dtype."""
        divisor = {"sum": 1, "mean": survivors, "weighted mean": lanes[-1]}[self.kind]
        value = [None] * len(self.tensors)
        for bits, at in self.placed(n):
            tensor = self.tensors[at]
            least, _ = tensor.sum_range(n * self.max_weight)
            sums = [least + (lane - least) % 2**bits for lane in lanes[: tensor.size]]
            value[at] = [
                Fraction(total * tensor.step(n * self.max_weight), divisor) for total in sums
            ]
            lanes = lanes[tensor.size :]
        return value

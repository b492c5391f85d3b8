"""The specification's "Model mean". A model is one flat list for each tensor, or None."""

import hashlib
import json
import math
import struct

from . import primitives as p
from .client import require
from .sets import describe

CODES = {"float16": "e", "float32": "f", "float64": "d", "int32": "i", "int64": "q"}
ROUNDOFF = {
    "float16": (2**-11, 2**-14),
    "float32": (2**-24, 2**-126),
    "float64": (2**-53, 2**-1022),
}
FROZEN, NARROW, ROOMY, WIDE = range(4)


class RangeTooSmall(Exception):
    pass


class NoMean(Exception):
    pass


def stored(values, dtype):
    return struct.pack(f"<{len(values)}{CODES[dtype]}", *values)


def in_dtype(values, dtype):
    return list(struct.unpack(f"<{len(values)}{CODES[dtype]}", stored(values, dtype)))


def largest(values):
    return max((abs(x) if math.isfinite(x) else math.inf for x in values), default=0)


class Tensor:
    def __init__(self, dtype, received, width):
        self.dtype, self.received, self.width = dtype, in_dtype(received, dtype), width
        self.gaps = [at for at, x in enumerate(self.received) if not math.isfinite(x)]
        self.origin = [x if math.isfinite(x) else 0 for x in self.received]
        x = min(max(math.frexp(largest(self.origin))[1], -800), 800)
        self.reaches = [-math.inf, x + 2, x + 14, max(x, 0) + 40]

    def bits(self, n):
        return [0, 32 + max(0, (n - 1).bit_length() - 6), 64, 128][self.width]

    def limit(self, width):
        return 2.0 ** self.reaches[width] * (1 - 2**-10)

    def step(self, e, n):
        return 2.0 ** (e + self.reaches[self.width] - self.bits(n) + 1)

    def change(self, values):
        """Return the change, and whether the gaps are kept."""
        values = in_dtype(values, self.dtype)
        kept = bool(self.gaps) and all(
            str(values[at]) == str(self.received[at]) for at in self.gaps
        )
        values = [0 if kept and at in self.gaps else x for at, x in enumerate(values)]
        return [float(new) - float(old) for new, old in zip(values, self.origin, strict=True)], kept

    def size_of(self, change):
        """Return the largest change with room for its dither. Inputs have the received dtype."""
        unit, least = ROUNDOFF.get(self.dtype, (0, 0))
        peak = largest([old + by for old, by in zip(self.origin, change, strict=True)])
        size = largest(change)
        return size + 4.5 * unit * (peak + least) if 0 < size < math.inf else size

    def moved(self, change):
        pairs, is_float = zip(self.origin, change, strict=True), "float" in self.dtype
        return in_dtype([old + (by if is_float else round(by)) for old, by in pairs], self.dtype)


class ModelMean:
    def __init__(self, layout, model, e=40, widths=None):
        self.layout, self.model, self.e = layout, list(model), e
        self.order = sorted(range(len(layout)), key=lambda at: json.dumps(layout[at][0]))
        self.tensors = [
            Tensor(layout[at][2], self.model[at], width)
            for at, width in zip(self.order, widths or [WIDE] * len(layout), strict=True)
        ]
        shapes = json.dumps([layout[at][:2] for at in self.order], separators=(",", ":")).encode()
        values = b"".join(t.dtype.encode() + stored(t.received, t.dtype) for t in self.tensors)
        digest = hashlib.sha256(shapes + values).hexdigest()
        self.description = describe(codec="model mean", model=digest)
        self.placed = sorted(enumerate(self.tensors), key=lambda pair: pair[1].width)

    def tuned(self, tuning):
        e, widths = int.from_bytes(tuning[:1], signed=True), list(tuning[1:])
        require(
            -64 <= e <= 80 and len(widths) == len(self.tensors) and max(widths) <= WIDE, "tuning"
        )
        return ModelMean(self.layout, self.model, e, widths)

    def segments(self, n):
        lanes = {Tensor("float32", [], width).bits(n): 0 for width in range(WIDE + 1)}
        for _, tensor in self.placed:
            lanes[tensor.bits(n)] += len(tensor.origin)
        tensors = [(count, bits) for bits, count in lanes.items() if bits]
        return [(1, 128), (3 * len(self.tensors), 64), *tensors]

    def changes(self, value, weight):
        sent = {j: value[at] for j, at in enumerate(self.order) if weight and value[at] is not None}
        return {j: self.tensors[j].change(values) for j, values in sent.items()}

    def has_diverged(self, value, weight):
        changes = self.changes(value, weight).items()
        return any(
            self.tensors[j].size_of(change) > self.tensors[j].limit(WIDE)
            for j, (change, _) in changes
        )

    def encode(self, value, weight, n, digest, draw):
        units = round(weight * 2**64)
        changes, count = self.changes(value, units), len(self.tensors)
        kept = {j for j, (_, keeps) in changes.items() if keeps}
        limits = [tensor.limit(tensor.width) for tensor in self.tensors]
        passed = {
            j for j, (change, _) in changes.items() if self.tensors[j].size_of(change) > limits[j]
        }
        flags = [j in raised for raised in (changes, kept, passed) for j in range(count)]
        lanes = [units, *(p.number(draw(8)) * flag for flag in flags)]
        for j, tensor in self.placed:
            if tensor.width == FROZEN:
                continue
            if j in passed:
                lanes += p.random_lanes(len(tensor.origin), tensor.bits(n), draw)
                continue
            change = changes[j][0] if j in changes else [0] * len(tensor.origin)
            lanes += [round(x * (units * 2.0**-64 / tensor.step(self.e, n))) for x in change]
        return lanes

    def decode(self, lanes, n, usable, digest):
        """Return the model and the total weight."""
        count, weight = len(self.tensors), lanes[0] * 2.0**-64
        sent, kept, passed = p.chunks(lanes[1 : 1 + 3 * count], count)
        if not weight or not any(sent):
            raise NoMean
        if any(passed) or weight > 2.0**self.e:
            raise RangeTooSmall
        model, lanes = [None] * count, lanes[1 + 3 * count :]
        for j, tensor in self.placed:
            size, unit = len(tensor.origin), tensor.step(self.e, n) / weight
            change = [0] * size
            if tensor.width != FROZEN:
                half, own, lanes = 2 ** (tensor.bits(n) - 1), lanes[:size], lanes[size:]
                change = [((lane + half) % (2 * half) - half) * unit for lane in own]
            if not sent[j]:
                continue
            values, error = tensor.moved(change), max(usable / 2, 5 * math.sqrt(usable)) * unit
            still = not any(change) and error <= 2**-44
            finest = tensor.width == WIDE and (weight >= 2.0 ** (self.e - 10) or still)
            if error > 2**-21 * largest(values) and not finest:
                raise RangeTooSmall
            for at in tensor.gaps if kept[j] else ():
                values[at] = tensor.received[at]
            model[self.order[j]] = values
        return model, weight

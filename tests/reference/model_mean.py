"""The specification's "Model mean". A model is one flat list for each tensor, or None."""

import hashlib
import json
import math
import struct

from . import primitives as p
from .client import require
from .rows import Crowded, Table
from .sets import describe

CODES = {"float16": "e", "float32": "f", "float64": "d", "int32": "i", "int64": "q"}
ROUNDOFF = {
    "float16": (2**-11, 2**-14),
    "float32": (2**-24, 2**-126),
    "float64": (2**-53, 2**-1022),
}
FROZEN, NARROW, ROOMY, WIDE, CHECKED = range(5)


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


def checksum(numbers, salt):
    read = p.keystream(p.H("lane-check", salt))
    return sum(p.number(read(4)) * y for y in numbers) % 2**128


def signed(lanes, bits):
    half = 2 ** (bits - 1)
    return [(lane + half) % (2 * half) - half for lane in lanes]


def bits_of(width, n):
    return [0, 32 + max(0, (n - 1).bit_length() - 6), 64, 128, 43][width]


class Tensor:
    def __init__(self, dtype, received, width):
        self.dtype, self.received, self.width = dtype, in_dtype(received, dtype), width
        self.gaps = [at for at, x in enumerate(self.received) if not math.isfinite(x)]
        self.origin = [x if math.isfinite(x) else 0 for x in self.received]
        x = min(max(math.frexp(largest(self.origin))[1], -800), 800)
        self.reaches = [-math.inf, x + 2, x + 14, max(x, 0) + 40, x - 6]

    def bits(self, n):
        return bits_of(self.width, n)

    def limit(self, width):
        return 2.0 ** self.reaches[ROOMY if width == CHECKED else width] * (1 - 2**-10)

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
    def __init__(self, layout, model, e=40, widths=None, cells=()):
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
        self.cells = dict(cells)
        whole = [pair for pair in enumerate(self.tensors) if pair[0] not in self.cells]
        self.placed = sorted((x for x in whole if x[1].width), key=lambda pair: pair[1].width)
        self.checked = [j for j, tensor in self.placed if tensor.width == CHECKED]

    def tuned(self, tuning):
        count = len(self.tensors)
        e, widths = int.from_bytes(tuning[:1], signed=True), list(tuning[1 : 1 + count])
        require(-64 <= e <= 80 and len(widths) == count and max(widths) <= CHECKED, "tuning")
        require(len(tuning[1 + count :]) % 8 == 0, "tuning")
        tables = list(struct.iter_unpack("<II", tuning[1 + count :]))
        require([j for j, _ in tables] == sorted(dict(tables)), "tuning")
        for j, cells in tables:
            require(j < count and widths[j] in (NARROW, ROOMY) and self.tensors[j].origin, "tuning")
            require(0 < cells <= self.rows(j) <= 2**32 and cells % 4 == 0, "tuning")
        return ModelMean(self.layout, self.model, e, widths, tables)

    def rows(self, j):
        return [*self.layout[self.order[j]][1], 0][0]

    def tables(self, n, salt):
        for j, cells in self.cells.items():
            tensor, rows = self.tensors[j], self.rows(j)
            yield j, Table(rows, len(tensor.origin) // rows, cells, tensor.bits(n), salt)

    def segments(self, n):
        whole = [
            (sum(len(t.origin) for _, t in self.placed if t.width == width), bits_of(width, n))
            for width in (NARROW, ROOMY, WIDE, *[CHECKED] * bool(self.checked))
        ]
        tables = [segment for _, table in self.tables(n, b"") for segment in table.segments()]
        check = [(1, 128)] * bool(self.checked)
        return [(1, 128), (3 * len(self.tensors), 64), *whole, *check, *tables]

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

        def numbers(j):
            tensor = self.tensors[j]
            change = changes[j][0] if j in changes else [0] * len(tensor.origin)
            return [round(x * (units * 2.0**-64 / tensor.step(self.e, n))) for x in change]

        for j, tensor in self.placed:
            size, bits = len(tensor.origin), tensor.bits(n)
            lanes += p.random_lanes(size, bits, draw) if j in passed else numbers(j)
        if passed.intersection(self.checked):
            lanes += p.random_lanes(1, 128, draw)
        elif self.checked:
            lanes.append(checksum([y for j in self.checked for y in numbers(j)], digest))
        for j, table in self.tables(n, digest):
            if j in passed:
                lanes += [x for own in table.segments() for x in p.random_lanes(*own, draw)]
            else:
                lanes += table.encode(numbers(j), draw)
        return lanes

    def sums(self, lanes, n, salt):
        """Return the signed sums of each tensor that has lanes."""
        rest, sums = iter(lanes), {}
        for j, tensor in self.placed:
            sums[j] = signed([next(rest) for _ in tensor.origin], tensor.bits(n))
        numbers = [y for j in self.checked for y in sums[j]]
        if self.checked and next(rest) != checksum(numbers, salt):
            raise RangeTooSmall
        for j, table in self.tables(n, salt):
            own = [next(rest) for count, _ in table.segments() for _ in range(count)]
            try:
                sums[j] = signed(table.decode(own), table.bits)
            except Crowded:
                raise RangeTooSmall from None
        return sums

    def decode(self, lanes, n, usable, digest):
        """Return the model and the total weight."""
        count, weight = len(self.tensors), lanes[0] * 2.0**-64
        sent, kept, passed = p.chunks(lanes[1 : 1 + 3 * count], count)
        if not weight or not any(sent):
            raise NoMean
        if any(passed) or weight > 2.0**self.e:
            raise RangeTooSmall
        model, sums = [None] * count, self.sums(lanes[1 + 3 * count :], n, digest)
        usual = weight >= 2.0 ** (self.e - (24 if self.checked else 10))
        for j, tensor in enumerate(self.tensors):
            if not sent[j]:
                continue
            unit = tensor.step(self.e, n) / weight
            change = [y * unit for y in sums.get(j, [0] * len(tensor.origin))]
            alike = 0 if tensor.width == CHECKED else usable / 2
            values, error = tensor.moved(change), max(alike, 5 * math.sqrt(usable)) * unit
            still = not any(change) and error <= 2**-44
            finest = tensor.width == WIDE and (usual or still)
            if error > 2**-21 * largest(values) and not finest:
                raise RangeTooSmall
            for at in tensor.gaps if kept[j] else ():
                values[at] = tensor.received[at]
            model[self.order[j]] = values
        return model, weight

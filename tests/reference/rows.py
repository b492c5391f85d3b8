"""The specification's "Tables": the changed rows of a tensor, in the cells of a sketch."""

from . import primitives as p


class Crowded(Exception):
    pass


class Table:
    def __init__(self, rows, columns, cells, bits, salt):
        self.rows, self.columns, self.cells, self.bits = rows, columns, cells, bits
        self.key = p.H("row-sketch", salt)

    def segments(self):
        return [(2 * self.cells, 64), (self.cells * self.columns, self.bits)]

    def cells_of(self, row):
        block = p.keystream(self.key, int.from_bytes(p.le(row, 16), "big"))(16)
        part = self.cells // 4
        return [k * part + p.number(word) % part for k, word in enumerate(p.chunks(block, 4))]

    def add(self, cells, row, entry, sign):
        rings = [2**64] * 2 + [2**self.bits] * self.columns
        for at in self.cells_of(row):
            terms = zip(cells[at], entry, rings, strict=True)
            cells[at] = [(old + sign * new) % ring for old, new, ring in terms]

    def encode(self, lanes, draw):
        cells = [[0] * (2 + self.columns)] * self.cells
        for row, own in enumerate(p.chunks(lanes, self.columns)):
            if any(lane % 2**self.bits for lane in own):
                r = p.number(draw(8))
                self.add(cells, row, [r, r * row, *own], 1)
        return [x for cell in cells for x in cell[:2]] + [x for cell in cells for x in cell[2:]]

    def lone_row(self, at, r, product):
        twos = r & -r
        if not 0 < twos <= 2**32:
            return None
        row = product // twos * pow(r // twos, -1, 2**64) % 2**32
        fits = row < self.rows and r * row % 2**64 == product and at in self.cells_of(row)
        return row if fits else None

    def decode(self, lanes):
        keys, values = lanes[: 2 * self.cells], lanes[2 * self.cells :]
        pairs = zip(p.chunks(keys, 2), p.chunks(values, self.columns), strict=True)
        cells, found = [[*key, *own] for key, own in pairs], {}
        while any(map(any, cells)):
            lone = ((self.lone_row(at, *cell[:2]), cell) for at, cell in enumerate(cells))
            row, cell = next(((row, cell) for row, cell in lone if row is not None), (None, None))
            if row is None or row in found:
                raise Crowded
            found[row] = cell[2:]
            self.add(cells, row, cell, -1)
        return [x for row in range(self.rows) for x in found.get(row, [0] * self.columns)]

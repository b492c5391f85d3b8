"""Where each tensor of a model lies in a round's lanes, and the way there and back."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg.codecs import wide
from secagg.codecs.base import Floats, Lanes, Segment, Setting, lift
from secagg.codecs.changes import Change, Flags, Received, ReceivedBatch
from secagg.codecs.checksum import Checksum
from secagg.codecs.dither import Dither, Roundoff
from secagg.codecs.fields import PIECE, pieces_of
from secagg.codecs.rows import RowSketch
from secagg.codecs.widths import Ranges, Width
from secagg.crypto.wide import WIDE_BITS

# The share of a tensor's range that a change may use. The rest takes up the clients' rounding.
USABLE = 1 - 2**-10
_CHECK = Segment(1, WIDE_BITS)


class ModelLanes:
    """The segments are the whole tensors of each width, any checksum, and each table's sketch."""

    def __init__(self, model: Received, ranges: Ranges, setting: Setting) -> None:
        self.model, self.salt, outline = model, setting.salt, model.outline
        self.most_weight = 2.0**ranges.weight_exponent
        self.widths = widths = np.frombuffer(bytes(ranges.widths), np.uint8)
        self.checked = widths == Width.CHECKED
        bits = [width.bits(setting.clients) for width in Width]
        self.steps = self.most_weight * np.ldexp(
            outline.reaches(widths), 1 - np.array(bits)[widths]
        )
        """The step of each tensor's lanes, which hold weight x change."""
        self.limits = outline.reaches(np.where(self.checked, np.uint8(Width.ROOMY), widths))
        """The largest change that one client may send."""
        self.limits *= USABLE * (widths != Width.FROZEN)
        self.sketches = {
            place: RowSketch(*outline.table(place), cells, bits[widths[place]], self.salt)
            for place, cells in ranges.cells.items()
        }
        whole = widths.copy()
        whole[list(self.sketches)] = Width.FROZEN
        self.groups = {
            width: (whole == width, Segment(int(outline.sizes[whole == width].sum()), bits[width]))
            for width in Width
            if width and (width != Width.CHECKED or self.checked.any())
        }
        self.segments = [
            *(segment for _, segment in self.groups.values()),
            *[_CHECK] * (Width.CHECKED in self.groups),
            *(segment for sketch in self.sketches.values() for segment in sketch.segments),
        ]

    def tables_in(self, batch: ReceivedBatch) -> Iterator[tuple[int, RowSketch]]:
        """Yield the position in `batch` and the sketch of each tensor that is sent by rows."""
        for position in range(len(batch.sizes) if self.sketches else 0):
            if sketch := self.sketches.get(batch.places.start + position):
                yield position, sketch


class ClientLanes:
    """One client's lanes. Those of a tensor that has `passed` its limit are random.

    They are not clipped, because once the round is repeated that would show what was cut off.
    """

    def __init__(self, lanes: ModelLanes, weight: float, change: Change, passed: Flags) -> None:
        self._lanes, self._change, self._passed = lanes, change, passed
        self._scales = np.where(passed, 0, weight / lanes.steps)
        self._wraps = weight > lanes.most_weight
        self._dither = Dither()

    def pieces(self) -> Iterator[Lanes]:
        lanes = self._lanes
        for width, (group, segment) in lanes.groups.items():
            checksum = Checksum(lanes.salt) if width is Width.CHECKED else None
            for batch in lanes.model.batches:
                if (chosen := group[batch.places]).any():
                    yield from self._whole(batch, chosen, segment, checksum)
            if checksum and self._passed[group].any():
                # It is random too, or the server would get the checksum of the others' sum.
                yield from _CHECK.filled(random=True)
            elif checksum:
                yield wide.from_integers([checksum.total])
        for batch in lanes.model.batches:
            for position, sketch in lanes.tables_in(batch):
                yield from self._sketched(batch, position, sketch)

    def _whole(
        self, batch: ReceivedBatch, chosen: Flags, segment: Segment, checksum: Checksum | None
    ) -> Iterator[Lanes]:
        trained, sizes = self._change.batches.get(batch), batch.sizes[chosen]
        passed = self._passed[batch.places][chosen]
        if trained is None or (batch.alone and passed[0]):
            for piece in Segment(int(sizes.sum()), segment.bits).filled(random=passed[0]):
                if checksum:
                    checksum.add(np.zeros(len(piece)))
                yield piece
            return
        at, scales = batch.values_of(chosen), self._scales[batch.places]
        scale = scales[chosen].item(0) if sizes.size == 1 else np.repeat(scales[chosen], sizes)
        roundoffs = {
            roundoff: slice(None) if theirs[chosen].all() else np.repeat(theirs[chosen], sizes)
            for roundoff, theirs in trained.roundoffs.items()
            if theirs[chosen].any()
        }
        bits = segment.bits
        if checksum:
            # Its numbers may be larger than the lanes, and then need more digits of dither.
            largest = (scales * (self._change.peaks[batch.places] + batch.peaks))[chosen].max()
            bits = max(bits, math.frexp(largest)[1])
        for new, old in zip(
            pieces_of(trained.values[at]), pieces_of(batch.origin[at]), strict=True
        ):
            steps = self._steps(new, old, scale, roundoffs, bits)
            if checksum:
                checksum.add(np.rint(steps, out=steps))
            lanes = _to_lanes(steps, segment, self._wraps or bits > segment.bits)
            ends = np.cumsum(sizes) * (1 + segment.wide)
            for size, end in zip(sizes[passed], ends[passed], strict=True):
                (random,) = Segment(int(size), segment.bits).filled(random=True)
                lanes[end - len(random) : end] = random
            yield lanes

    def _sketched(self, batch: ReceivedBatch, position: int, sketch: RowSketch) -> Iterator[Lanes]:
        place, trained = batch.places.start + position, self._change.batches.get(batch)
        if trained is None or self._passed[place]:
            for segment in sketch.segments:
                yield from segment.filled(random=self._passed[place])
            return
        new, old = (
            x[batch.span(position)].reshape(sketch.shape) for x in (trained.values, batch.origin)
        )
        changed = np.zeros(len(new), bool)
        changed[np.flatnonzero(new != old) // sketch.shape[1]] = True
        rows, segment = np.flatnonzero(changed), sketch.segments[1]
        roundoff = {r: slice(None) for r, theirs in trained.roundoffs.items() if theirs[position]}
        lanes = np.empty(len(rows) * sketch.shape[1], segment.dtype)
        flat = lanes, new[rows].reshape(-1), old[rows].reshape(-1)
        for own, ours, received in zip(*map(pieces_of, flat), strict=True):
            steps = self._steps(ours, received, self._scales.item(place), roundoff, segment.bits)
            own[:] = _to_lanes(steps, segment, self._wraps)
        yield from sketch.encode(rows, lanes.reshape(-1, sketch.shape[1]))

    def _steps(
        self,
        new: NDArray[Any],
        old: NDArray[Any],
        scale: Any,
        roundoffs: Mapping[Roundoff, slice | Flags],
        bits: int,
    ) -> Floats:
        """Return weight x change in steps, dithered. `scale` is one number, or one for each."""
        bits = 2 * WIDE_BITS if self._wraps else bits
        steps: Floats = np.subtract(new, old, dtype=np.float64)
        steps *= scale
        coarsest = max(roundoffs)
        spread = coarsest.room(len(steps), bits)
        for roundoff, at in roundoffs.items():
            if isinstance(at, slice):
                roundoff.spread(new, scale, spread)
            else:
                spread[at] = roundoff.spread(new[at], scale[at], spread[at])
        self._dither.add(steps, spread, coarsest.widest(bits))
        return steps


class SummedLanes:
    """The sum of all clients' lanes."""

    def __init__(self, lanes: ModelLanes, sums: Sequence[Lanes]) -> None:
        self._lanes, rest = lanes, iter(sums)
        self._unread = {width: next(rest) for width in lanes.groups}
        self.wrapped = Width.CHECKED in lanes.groups and self._has_wrapped(next(rest))
        """Whether some checked lane was too narrow."""
        self._tables = {p: s.decode(next(rest), next(rest)) for p, s in lanes.sketches.items()}
        self.crowded = any(table is None for table in self._tables.values())
        """Whether more rows of some table changed than its sketch holds."""
        self.changed_rows: dict[int, int] = {}
        """For each large tensor read so far in which most rows did not change, how many did."""

    def changes(self, batch: ReceivedBatch, weight: float) -> Iterator[Floats]:
        """Yield the mean change of a batch in pieces. Ask for each batch in turn."""
        unit, parts = batch.each(self._lanes.steps[batch.places] / weight), self._take(batch)
        if not batch.alone:
            steps = np.zeros(len(batch.origin))
            for at, lanes, segment in parts:
                steps[at] = _from_lanes(lanes, segment)
            return iter([steps * unit])
        if not parts:
            return pieces_of(np.broadcast_to(0.0, len(batch.origin)))
        ((_, lanes, segment),) = parts
        self._count_rows(batch.places.start, lanes)
        words = PIECE * (1 + segment.wide)
        pieces = (lanes[start : start + words] for start in range(0, len(lanes), words))
        return (_from_lanes(piece, segment) * unit for piece in pieces)

    def _take(self, batch: ReceivedBatch) -> list[tuple[slice | Flags, Lanes, Segment]]:
        parts: list[tuple[slice | Flags, Lanes, Segment]] = []
        for width, (group, segment) in self._lanes.groups.items():
            if (chosen := group[batch.places]).any():
                words = batch.sizes[chosen].sum() * (1 + segment.wide)
                lanes, self._unread[width] = np.split(self._unread[width], [words])
                parts.append((batch.values_of(chosen), lanes, segment))
        for position, sketch in self._lanes.tables_in(batch):
            if (table := self._tables.pop(batch.places.start + position)) is not None:
                parts.append((batch.span(position), table, sketch.segments[1]))
        return parts

    def _count_rows(self, place: int, lanes: Lanes) -> None:
        rows, _ = self._lanes.model.outline.table(place)
        if rows and 2 * np.count_nonzero(lanes) < len(lanes):
            self.changed_rows[place] = int(np.count_nonzero(lanes.reshape(rows, -1).any(axis=1)))

    def _has_wrapped(self, check: Lanes) -> bool:
        checksum, (_, segment) = Checksum(self._lanes.salt), self._lanes.groups[Width.CHECKED]
        for piece in pieces_of(self._unread[Width.CHECKED]):
            checksum.add(_from_lanes(piece, segment))
        return [checksum.total] != wide.to_integers(check)


def _to_lanes(steps: Floats, segment: Segment, wraps: bool) -> Lanes:
    if not wraps and segment.bits < 52:
        # Doubles of this size are whole, so the sum is rounded, and its low bits are the lane.
        steps += 1.5 * 2**52
        return steps.view(np.int64)
    np.rint(steps, out=steps)
    if not (segment.wide or wraps):
        return steps.astype(np.int64)
    # Too heavy a client still sends true residues: anything else would tell of it alone.
    lanes = wide.from_floats(np.fmod(steps, 2.0**WIDE_BITS) if wraps else steps)
    return lanes if segment.wide else lanes[::2]


def _from_lanes(lanes: Lanes, segment: Segment) -> Floats:
    if segment.wide:
        return wide.to_floats(lanes)
    return lift(lanes, -(2 ** (segment.bits - 1)), segment.bits).astype(np.float64)

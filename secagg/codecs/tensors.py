"""Sums and means of arrays, tensors, and lists and mappings of them."""

import copy
import math
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from secagg._checks import flag, is_whole, whole_number
from secagg.codecs.base import Codec, Encoded, Encoding, Lanes, Segment, Setting, describe, lift
from secagg.codecs.batches import Stretch, merged
from secagg.codecs.dither import REACH, Dither, roundoff_in, roundoff_of
from secagg.codecs.fields import Field, pieces_of
from secagg.codecs.layout import FieldOptions, Layout, Template
from secagg.codecs.noise import Noise, NoiseRun, secret_generator
from secagg.codecs.per_tensor import PerTensor
from secagg.codecs.ranges import Checked, checked
from secagg.codecs.trees import Path
from secagg.errors import InputError, RoundAborted

MAX_WEIGHT = 2**32


class Weighted(NamedTuple):
    """A client's `value` with its `weight`, or as a result, the mean with the total weight.

    >>> value, weight = Weighted(np.zeros(2), weight=600)
    """

    value: Any
    weight: Any

    def __repr__(self) -> str:
        return "Weighted(...)"


class _Tensors(Codec[Any]):
    _NAME: ClassVar[str]
    _AVERAGES: ClassVar[bool]

    max_weight: int | None = None

    def __init__(
        self,
        like: object,
        bound: PerTensor[float] = 8.0,
        *,
        precision: PerTensor[float] | None = None,
        clip: bool = False,
        max_norm: PerTensor[float | None] = None,
        noise: PerTensor[Noise | None] = None,
    ) -> None:
        settings = FieldOptions(bound, precision, max_norm, noise)
        self._adopt(Layout(Template.of(like), settings, flag("clip", clip)))
        self.noised = any(field.noise for field in self.fields)

    @property
    def fields(self) -> Sequence[Field]:
        """Each tensor's `path`, `size`, `step`, `max_norm` and `noise`.

        Without noise, a default step can be coarser in a round: see the encoding's `steps`.
        """
        return self._layout.fields

    def with_first_defaults(self) -> Self:
        """Return the codec that version 0.1.0 built from the same arguments."""
        first = copy.copy(self)
        first._adopt(self._layout.with_first_defaults())
        return first

    def check(self, value: object) -> None:
        self._checked(value)

    def encoding(self, setting: Setting) -> Encoding[Any]:
        return _TensorEncoding(self, setting)

    def _adopt(self, layout: Layout) -> None:
        self._layout = layout
        self.description = describe(self._NAME, max_weight=self.max_weight, **layout.summary)

    def _checked(self, value: object) -> tuple[list[Checked], int]:
        if isinstance(value, Weighted):
            raise InputError("a weighted input needs the WeightedMean codec")
        return checked(self._layout, value), 1


class Sum(_Tensors):
    """The sum of inputs that have the structure, shapes and dtypes of `like`.

    An input is an array, a tensor, a number or a pandas object, or nested lists and mappings of
    them. pandas objects are matched by label. Integer sums come back as int64, and half-precision
    ones as float32.

    - `bound` is the largest magnitude of a float value. A larger one is an `InputError`, or with
      `clip` is clipped. Integer tensors are exact up to 2^32, and heed only a bound given by name.
    - `precision` is the largest error that one input adds. By default it is bound / 2^40, or as
      fine as 64 bits and the noise's sampler allow.
    - `max_norm` scales an input down to this Euclidean norm if it is longer.
    - `noise` is `Gaussian` or `Skellam` noise, which the clients add.

    Each of the four may be a mapping by tensor name or pattern, with a default under "*".
    `max_norm` then limits each tensor alone.

    >>> import secagg
    >>> inputs = [{"w": np.array([0.5, -1.0]), "steps": np.array(5_000)}] * 3
    >>> secagg.simulate(Sum(inputs[0], bound=8), inputs).value
    {'w': array([ 1.5, -3. ]), 'steps': array(15000)}
    """

    _NAME = "sum"
    _AVERAGES = False


class Mean(_Tensors):
    """The unweighted mean of inputs like `like`. It takes the settings of `Sum`.

    The result has the inputs' dtypes, except that the mean of Python or pandas integers is a float.

    >>> import secagg
    >>> secagg.simulate(Mean(np.zeros(1)), [np.array([x]) for x in (1.0, 2.0, 6.0)]).value
    array([3.])
    """

    _NAME = "mean"
    _AVERAGES = True


class WeightedMean(_Tensors):
    """The mean of `Weighted` inputs, whose weights are whole numbers up to `max_weight`.

    The result is a `Weighted` of the mean and the total weight. The other settings are those of
    `Sum`, but there is no `noise`, since the total weight would stay exact.

    Each client adds about one rounding of secret noise to its floats, so that the server cannot
    factor a weight out of the sum. The mean is within `precision`, whatever the weights are, plus a
    few roundings of the inputs' dtype.

    >>> import secagg
    >>> inputs = [Weighted(np.array([x]), w) for x, w in [(1.0, 1), (2.0, 1), (4.5, 2)]]
    >>> tuple(secagg.simulate(WeightedMean(np.zeros(1), max_weight=10), inputs).value)
    (array([3.]), 4)
    """

    _NAME = "weighted mean"
    _AVERAGES = True

    def __init__(
        self,
        like: object,
        bound: PerTensor[float] = 8.0,
        *,
        max_weight: int,
        precision: PerTensor[float] | None = None,
        clip: bool = False,
        max_norm: PerTensor[float | None] = None,
    ) -> None:
        self.max_weight = whole_number("max_weight", max_weight, 1, MAX_WEIGHT)
        like = like.value if isinstance(like, Weighted) else like
        super().__init__(like, bound, precision=precision, clip=clip, max_norm=max_norm)

    def _checked(self, value: object) -> tuple[list[Checked], int]:
        if not isinstance(value, Weighted):
            raise InputError("the WeightedMean codec takes Weighted(value, weight)")
        if not is_whole(value.weight, 0, self.max_weight or 1):
            raise InputError(
                f"the weight must be a whole number from 0 to max_weight, {self.max_weight:,}"
            )
        return checked(self._layout, value.value), int(value.weight)


class _TensorEncoding(Encoding[Any]):
    """Tensors of one ring width share a segment, narrowest first. Any weight comes last."""

    def __init__(self, codec: _Tensors, setting: Setting) -> None:
        self._codec = codec
        self._setting = setting
        self._batches = codec._layout.batches
        weight = codec.max_weight or 1
        self._fields = [batch.fields[0].fitted(setting, weight) for batch in self._batches]
        self._rings = [field.ring(setting, weight) for field in self._fields]
        by_width = groupby(sorted(codec._layout.stretches, key=self._bits), self._bits)
        self._groups = [merged(list(stretches)) for _, stretches in by_width]
        self.segments = [
            Segment(sum(end - start for _, start, end in group), self._bits(group[0]))
            for group in self._groups
        ]
        if codec.max_weight is not None:
            self.segments.append(Segment(1, (setting.clients * codec.max_weight).bit_length()))
        runs = ((self._fields[b], end - start) for b, start, end in chain(*self._groups))
        self.noise = [NoiseRun(size, f.noise and f.noise.in_steps(f.step)) for f, size in runs]

    @property
    def steps(self) -> dict[Path, float]:
        """Each tensor's step in this round, by path."""
        pairs = zip(self._batches, self._fields, strict=True)
        return {field.path: fitted.step for batch, fitted in pairs for field in batch.fields}

    def encode(self, value: object) -> Encoded:
        batches, weight = self._codec._checked(value)
        clipped = sum(batch.clipped for batch in batches)
        return Encoded(self._pieces(batches, weight, self._source()), clipped)

    def blank(self) -> Encoded:
        """Return zeros of weight 0, with this client's part of any noise."""
        zeros = [Checked(np.broadcast_to(0, batch.size)) for batch in self._batches]
        return Encoded(self._pieces(zeros, 0, self._source()))

    def decode(self, sums: Sequence[Lanes], contributors: int) -> Any:
        weighted, averages = self._codec.max_weight is not None, self._codec._AVERAGES
        total_weight = int(sums[-1][0]) if weighted else contributors
        if total_weight == 0:
            raise RoundAborted("the included clients all have weight 0, so there is no mean")
        results = self._results(sums, total_weight if averages else None)
        tensors = {
            # Each is copied, so that the tensors of one batch share no memory.
            field.path: field.leaf.wrap(own.copy() if len(batch.fields) > 1 else own, averages)
            for batch, values in zip(self._batches, results, strict=True)
            for field, own in batch.split(values)
        }
        result = self._codec._layout.rebuild(tensors)
        return Weighted(result, total_weight) if weighted else result

    def _bits(self, stretch: Stretch) -> int:
        return self._rings[stretch.batch][1]

    def _source(self) -> np.random.Generator | None:
        return secret_generator() if self._codec.noised and not self._setting.committee else None

    def _pieces(
        self, batches: Sequence[Checked], weight: int, source: np.random.Generator | None
    ) -> Iterator[Lanes]:
        dither = Dither() if self._codec.max_weight else None
        for stretch in chain.from_iterable(self._groups):
            field, batch = self._fields[stretch.batch], batches[stretch.batch]
            for piece in pieces_of(batch.values[stretch.start : stretch.end]):
                if dither and field.is_float:
                    yield _dithered(dither, field, piece, batch, weight, self._bits(stretch))
                    continue
                steps = field.to_steps(piece, batch.shrink, batch.clamp, self._bits(stretch))
                if weight != 1:
                    steps *= weight
                if field.noise and source:
                    deviation = field.noise.client_deviation(field.step, self._setting)
                    steps = steps + field.noise.sample(source, deviation, len(steps))
                yield steps
        if self._codec.max_weight is not None:
            yield np.array([weight])

    def _results(self, sums: Sequence[Lanes], divisor: int | None) -> list[NDArray[Any]]:
        """Return the sum or the mean of each batch."""
        results = [
            np.empty(batch.size, field.result_dtype(divisor is not None))
            for batch, field in zip(self._batches, self._fields, strict=True)
        ]
        for group, lanes in zip(self._groups, sums, strict=False):
            for batch, start, end in group:
                for output in pieces_of(results[batch][start:end]):
                    piece, lanes = lanes[: len(output)], lanes[len(output) :]
                    steps = lift(piece, *self._rings[batch])
                    output[:] = self._fields[batch].from_steps(steps, divisor)
        return results


def _dithered(
    dither: Dither, field: Field, piece: NDArray[Any], batch: Checked, weight: int, bits: int
) -> Lanes:
    """Multiply first, then dither and round, all within the range that the ring was sized for."""
    low, high = field.reach
    roundoff = roundoff_in(piece, roundoff_of(field.leaf.dtype, field.leaf.library))
    if batch.shrink != 1 or batch.clamp:
        piece = np.clip(np.multiply(piece, batch.shrink, dtype=np.float64), low, high)
    scale = weight / field.step
    steps = np.multiply(piece, scale, dtype=np.float64)
    # `precision` leaves a client half a step for each unit of weight, even if it is light.
    floor = min(1.0, (weight - 1) / (2 * REACH))
    spread = roundoff.spread(piece, scale, roundoff.room(len(piece), bits))
    dither.add(steps, spread, roundoff.widest(bits), floor)
    lanes: Lanes = np.rint(steps, out=steps).astype(np.int32 if bits < 32 else np.int64)
    most = weight * math.ceil(high / field.step)
    return lanes.clip(-most, most) if max(lanes.max(), -lanes.min()) > most else lanes

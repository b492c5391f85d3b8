"""Sums and means of inputs that are clipped to a norm: compact, and private if asked."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from secagg._checks import positive_number, whole_number
from secagg.codecs.base import (
    Codec,
    Encoded,
    Encoding,
    Lanes,
    Segment,
    Setting,
    describe,
    lift,
    signed_ring,
)
from secagg.codecs.grid import fitted_grid, least_radius, noise_at
from secagg.codecs.layout import FieldOptions, Layout, Template
from secagg.codecs.noise import NoiseRun, require_drawable, with_own_noise
from secagg.codecs.ranges import finite_extremes
from secagg.codecs.rotation import padded_length, rotate, rotate_back
from secagg.codecs.rounding import round_within, rounded_squared_norm
from secagg.codecs.trees import label_of
from secagg.errors import UsageError
from secagg.privacy.target import Privacy, checked_privacy


class _Clipped(Codec[Any]):
    _NAME: ClassVar[str]
    _AVERAGES: ClassVar[bool]
    _spare_values = 0
    """How many values after the input's own a subclass fills."""

    def __init__(
        self, like: object, max_norm: float, *, bits: int = 16, privacy: Privacy | None = None
    ) -> None:
        self.max_norm = positive_number("max_norm", max_norm)
        self.bits = whole_number("bits", bits, 8, 32)
        self._layout = Layout(Template.of(like), FieldOptions(1.0, None, None, None), clip=False)
        for field in self._layout.fields:
            if not field.is_float:
                raise UsageError(
                    f"{label_of(field.path)} holds integers, which cannot be clipped to a norm: "
                    "make it float, or leave it out"
                )
        size = sum(field.size for field in self._layout.fields)
        self._lanes = padded_length(size + self._spare_values)
        if privacy is not None:
            self._aim_at(checked_privacy(privacy))
        summary = self._layout.summary
        self._shape = {name: summary[name] for name in ("tensors", "values", "layout")}
        self.description = describe(
            self._NAME,
            max_norm=self.max_norm,
            bits=self.bits,
            privacy=privacy and repr(privacy),
            **self._shape,
        )

    def check(self, value: object) -> None:
        """Raise `InputError` if the value is not like `like`, or is not finite in an exact sum."""
        self._checked(value)

    def encoding(self, setting: Setting) -> "ClippedEncoding":
        """Fit the codec to a round. The encoding's `noise_std` is the noise on the sum."""
        return ClippedEncoding(self, setting, self.max_norm)

    def _aim_at(self, privacy: Privacy) -> None:
        require_drawable(noise_at(least_radius(self._lanes, privacy), self._lanes, privacy))
        self.privacy, self.noised, self.cost = privacy, True, privacy.rho

    def _checked(self, value: object) -> list[NDArray[Any]]:
        batches = self._layout.read(value)
        if not self.noised:
            for batch, values in zip(self._layout.batches, batches, strict=True):
                finite_extremes(batch, values)
        return batches


class ClippedSum(_Clipped):
    """The sum of float inputs like `like`, each scaled down to a Euclidean norm of `max_norm`.

    Inputs are rotated and rounded at random, so the result is unbiased. An input that holds NaN or
    infinity is an `InputError`. Under `privacy` it counts as zero instead, so that the server
    cannot tell that it failed.

    - `bits` is how many bits a client uploads for each value. A round takes more if it has too many
      clients, or too much noise, for these. A committee round with an epsilon takes 32 or a few
      more, for its proofs.
    - `privacy` is the target from which the codec derives its Skellam noise.

    >>> import secagg
    >>> inputs = [np.array([3.0, 4.0]), np.array([0.1, -0.1]), np.zeros(2)]
    >>> secagg.simulate(ClippedSum(inputs[0], max_norm=1), inputs).value.round(2)
    array([0.7, 0.7])
    """

    _NAME = "clipped sum"
    _AVERAGES = False


class ClippedMean(_Clipped):
    """The unweighted mean of clipped inputs, in their dtypes. It takes what `ClippedSum` takes.

    >>> codec = ClippedMean(np.zeros(1000), max_norm=1, privacy=Privacy(epsilon=2, delta=1e-6))
    >>> encoding = codec.encoding(Setting(100, honest=100, salt=b""))
    >>> encoding.segments, round(encoding.noise_std, 1)
    ([Segment(length=1000, bits=16)], 2.4)
    """

    _NAME = "clipped mean"
    _AVERAGES = True


class ClippedEncoding(Encoding[Any]):
    def __init__(self, codec: _Clipped, setting: Setting, whole_norm: float) -> None:
        """`whole_norm` bounds all that `_clip` leaves, and so sets the noise."""
        self._codec = codec
        self._setting = setting
        self._grid = grid = fitted_grid(codec._lanes, codec.bits, codec.privacy, setting)
        self._least, bits = -(2 ** (grid.bits - 1)), grid.bits
        if grid.noise:
            self.squared_norm = rounded_squared_norm(grid.radius, codec._lanes)
            self._least, bits = signed_ring(setting, self._least, bits)
        self.segments = [Segment(codec._lanes, bits)]
        self.noise = [NoiseRun(codec._lanes, grid.noise)]
        self.step = whole_norm / grid.radius
        self.noise_std = grid.noise.std * self.step if grid.noise else 0.0
        """The least deviation of the noise on each value of the sum."""

    def encode(self, value: object) -> Encoded:
        values = self._flat(value)
        if not_finite := len(values) - int(np.count_nonzero(np.isfinite(values))):
            values[:] = 0
        self._clip(values)
        values /= self.step
        pieces = round_within(rotate(values, self._setting.salt), self._grid.radius)
        return Encoded(with_own_noise(pieces, self._grid.noise, self._setting), not_finite)

    def blank(self) -> Encoded:
        """Return zeros, with this client's part of any noise."""
        return Encoded(with_own_noise(super().blank().pieces, self._grid.noise, self._setting))

    def decode(self, sums: Sequence[Lanes], contributors: int) -> Any:
        return self._rebuilt(self._values(sums, contributors))

    def _clip(self, values: NDArray[np.float64]) -> None:
        clip_to_norm(values, self._codec.max_norm)

    def _values(self, sums: Sequence[Lanes], contributors: int) -> NDArray[np.float64]:
        bits = self.segments[0].bits
        scale = self.step / (contributors if self._codec._AVERAGES else 1)
        lanes = np.multiply(lift(sums[0], self._least, bits), scale, dtype=np.float64)
        return rotate_back(lanes, self._setting.salt)

    def _rebuilt(self, values: NDArray[np.float64]) -> Any:
        tensors, averages = {}, self._codec._AVERAGES
        for field in self._codec._layout.fields:
            own, values = values[: field.size], values[field.size :]
            own = field.cut_to_dtype(own) if averages else own
            dtype = field.result_dtype(averages)
            tensors[field.path] = field.leaf.wrap(own.astype(dtype), averages)
        return self._codec._layout.rebuild(tensors)

    def _flat(self, value: object) -> NDArray[np.float64]:
        layout = self._codec._layout
        batches, values, filled = self._codec._checked(value), np.zeros(self._codec._lanes), 0
        for batch, start, end in layout.stretches:
            with np.errstate(invalid="ignore", over="ignore"):  # a warning would tell of the input
                values[filled : filled + end - start] = batches[batch][start:end]
            filled += end - start
        return values


def clip_to_norm(values: NDArray[np.float64], max_norm: float) -> bool:
    """Scale `values` down in place, and say whether they were too long."""
    # Clipping the peak first keeps the direction, and keeps the squares from overflowing.
    if (peak := max(values.max(), -values.min())) > max_norm:
        values /= peak
        values *= max_norm
    if (norm := math.sqrt(values @ values)) > max_norm:
        values *= max_norm / norm
    return bool(max(peak, norm) > max_norm)

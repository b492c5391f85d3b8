"""Total counts over a known catalogue."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg._checks import whole_number
from secagg.codecs.base import (
    Codec,
    Encoded,
    Encoding,
    Lanes,
    Segment,
    Setting,
    describe,
    lift,
    ring_bits,
    signed_ring,
)
from secagg.codecs.items import MAX_UNIVERSE, catalogue_slots, integers_below
from secagg.codecs.labels import is_pandas
from secagg.codecs.noise import NoiseRun, Skellam, calibrated, require_drawable, with_own_noise
from secagg.crypto import entropy
from secagg.errors import InputError, UsageError
from secagg.privacy.skellam import Sensitivity
from secagg.privacy.target import Privacy, checked_privacy

# Under a target a count is so many steps that the noise has this many, and is close to Gaussian.
_NOISE_STEPS = 32


class Histogram(Codec[dict[int, int]]):
    """The sum of mappings, or pandas Series, from an integer below `universe` to a count.

    `bound` limits each client's total, and `per_item` each of its counts. An input over a limit is
    an `InputError`, except under a `privacy` target, where it is cut down to the limit. The result
    is a dict that leaves out zeros.

    With `noise`, or a `privacy` target to derive it from, every item's count is noised, and so can
    be negative. A low `per_item` needs less noise.

    >>> import secagg
    >>> secagg.simulate(Histogram(100, bound=5), [{1: 2}, {1: 1, 7: 4}, {}]).value
    {1: 3, 7: 4}
    >>> round(Histogram(100, bound=25, per_item=1, privacy=Privacy(2, 1e-6)).noise_std, 1)
    11.9
    """

    def __init__(
        self,
        universe: int,
        bound: int,
        *,
        per_item: int | None = None,
        noise: Skellam | None = None,
        privacy: Privacy | None = None,
    ) -> None:
        self.universe = whole_number("universe", universe, 1, MAX_UNIVERSE)
        self.bound = self.per_item = whole_number("bound", bound, 1, 2**32)
        if per_item is not None:
            self.per_item = min(self.bound, whole_number("per_item", per_item, 1, 2**32))
        if noise is not None and not isinstance(noise, Skellam):
            raise UsageError("counts are integers, so their noise must be Skellam(std)")
        self.noise, self._steps = noise, 1
        self._noise_in_steps = noise
        if privacy is not None:
            if noise is not None:
                raise UsageError("give noise, or a privacy target to derive it from, but not both")
            self._calibrate(checked_privacy(privacy))
        elif noise is not None:
            with suppress(UsageError):  # noise that some rounds cannot draw earns no figure
                require_drawable(noise)
                self.cost = self._sensitivity().rho(noise.std**2)
        self.noised = self._noise_in_steps is not None
        self.description = describe(
            "histogram",
            universe=self.universe,
            bound=self.bound,
            per_item=self.per_item if self.per_item < self.bound else None,
            noise=noise and repr(noise),
            privacy=privacy and repr(privacy),
        )

    @property
    def noise_std(self) -> float:
        """The least deviation of the noise on each count."""
        return self._noise_in_steps.std / self._steps if self._noise_in_steps else 0.0

    def check(self, value: object) -> None:
        self._checked(value)

    def encoding(self, setting: Setting) -> Encoding[dict[int, int]]:
        return _HistogramEncoding(self, setting)

    def _calibrate(self, privacy: Privacy) -> None:
        self.privacy, self.cost = privacy, privacy.rho
        gaussian = math.sqrt(self._sensitivity().l2_squared / (2 * self.cost))
        # The number of steps is odd, so that rounding back to whole counts has no ties.
        self._steps = math.ceil(_NOISE_STEPS / gaussian) | 1
        self._noise_in_steps = calibrated(self._sensitivity(), privacy)
        require_drawable(self._noise_in_steps)

    def _sensitivity(self) -> Sensitivity:
        """Return the norms of the worst input, which fills as few items as it can."""
        total = min(self.bound, self.universe * self.per_item)
        full, rest = divmod(total, self.per_item)
        return Sensitivity(
            total * self._steps, (full * self.per_item**2 + rest**2) * self._steps**2
        )

    def _checked(self, value: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        if isinstance(value, Mapping):
            items, amounts = list(value), list(value.values())
        elif is_pandas(value, "Series"):
            if not value.index.is_unique:
                raise InputError("the counts have duplicate labels; group by them first")
            items, amounts = value.index.tolist(), value.tolist()
        else:
            raise InputError(f"expected a mapping of item to count, not {type(value).__name__}")
        if self.privacy:
            fault = "counts must be 64-bit integers, and not negative"
            counts = integers_below(amounts, 2**63, fault, fault)
        else:
            limit = "the bound" if self.per_item == self.bound else "per_item"
            fault = f"counts must be integers, not negative and not over {limit}, {self.per_item:,}"
            counts = integers_below(amounts, self.per_item + 1, fault, fault)
            if counts.sum() > self.bound:
                raise InputError(f"the counts add up to more than the bound, {self.bound:,}")
        return catalogue_slots(items, self.universe), counts


class _HistogramEncoding(Encoding[dict[int, int]]):
    def __init__(self, codec: Histogram, setting: Setting) -> None:
        self._codec = codec
        self._setting = setting
        noise = codec._noise_in_steps
        spare = noise.headroom(1, setting) if noise else 0
        self._least = -spare
        most = setting.clients * codec.per_item * codec._steps + spare
        bits = ring_bits(-spare, most, "counts", "lower bound")
        if noise:
            self.squared_norm = int(codec._sensitivity().l2_squared)
            self._least, bits = signed_ring(setting, self._least, bits)
        self.segments = [Segment(codec.universe, bits)]
        self.noise = [NoiseRun(codec.universe, noise)]

    def encode(self, value: object) -> Encoded:
        codec = self._codec
        slots, counts = codec._checked(value)
        kept = _thinned(np.minimum(counts, codec.per_item), codec.bound)
        lanes = np.zeros(codec.universe, np.int64)
        lanes[slots] = kept * codec._steps
        pieces = with_own_noise([lanes], codec._noise_in_steps, self._setting)
        return Encoded(pieces, int(np.count_nonzero(kept != counts)))

    def blank(self) -> Encoded:
        """Return no counts, with this client's part of any noise."""
        return self.encode({})

    def decode(self, sums: Sequence[Lanes], contributors: int) -> dict[int, int]:
        counts = lift(sums[0], self._least, self.segments[0].bits)
        if (steps := self._codec._steps) > 1:
            counts = (counts + steps // 2) // steps
        slots = np.flatnonzero(counts)
        return dict(zip(slots.tolist(), counts[slots].tolist(), strict=True))


def _thinned(counts: NDArray[np.int64], bound: int) -> NDArray[np.int64]:
    """Keep `bound` evenly spaced units from a random start, so that no item is favoured."""
    total = int(counts.sum())
    if total <= bound:
        return counts
    start = int.from_bytes(entropy.random_bytes(16)) % total
    # This takes Python's integers, since the product can pass 64 bits.
    marks = (np.cumsum(counts).astype(object) * bound + start) // total
    kept: NDArray[np.int64] = np.diff(marks, prepend=0).astype(np.int64)
    return kept

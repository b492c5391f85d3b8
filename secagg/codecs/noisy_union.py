"""A union with an epsilon: the items of a known catalogue that enough clients hold."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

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
    ring_bits,
    signed_ring,
)
from secagg.codecs.grid import PROVED_RADIUS
from secagg.codecs.items import MAX_UNIVERSE, catalogue_slots, distinct
from secagg.codecs.noise import NoiseRun, Skellam, calibrated, require_drawable, with_own_noise
from secagg.privacy.skellam import Sensitivity
from secagg.privacy.target import Privacy, checked_privacy

# With noise of so many steps the normal tail serves for the threshold, and one draw for the noise.
_NOISE_STEPS = 2**11
_LEAST_RADIUS = 2**8


class NoisySet(set[int]):
    """What `NoisyUnion` gives: the set of the items whose noisy weight passed the threshold.

    >>> import secagg
    >>> codec = NoisyUnion(9, Privacy(epsilon=1e6, delta=1e-6))
    >>> result = secagg.simulate(codec, [{1}, {1, 2, 3, 4}, set()]).value
    >>> round(result.counts[1], 1), result.threshold < 0.5
    (1.5, True)
    """

    counts: dict[int, float]
    """The noisy total weight of each item in the set."""
    threshold: float
    """The weight that an item had to pass."""


class NoisyUnion(Codec[NoisySet]):
    """The integers below `universe` that enough clients hold, with differential privacy.

    A client with k items gives each a weight of 1 / sqrt(k). An item is kept if its noisy total
    passes a threshold. The threshold is set so that, on average, a round admits `false_items` items
    that nobody holds. The result is a `NoisySet`.

    >>> import secagg
    >>> codec = NoisyUnion(100, Privacy(epsilon=20, delta=1e-6), false_items=1e-9)
    >>> sorted(secagg.simulate(codec, [{1, 2}] * 20).value)
    [1, 2]
    """

    def __init__(self, universe: int, privacy: Privacy, *, false_items: float = 0.01) -> None:
        self.universe = whole_number("universe", universe, 1, MAX_UNIVERSE)
        self.privacy = checked_privacy(privacy)
        self.false_items = positive_number("false_items", false_items)
        self.noised, self.cost = True, privacy.rho
        self._radius = max(_LEAST_RADIUS, math.ceil(_NOISE_STEPS * math.sqrt(2 * self.cost)))
        require_drawable(noise := self._noise_at(self._radius))
        self.noise_std = noise.std / self._radius
        """The least deviation of the noise on each count."""
        self.description = describe(
            "noisy union",
            universe=self.universe,
            privacy=repr(privacy),
            false_items=self.false_items,
        )

    def check(self, value: object) -> None:
        catalogue_slots(value, self.universe)

    def encoding(self, setting: Setting) -> Encoding[NoisySet]:
        return _NoisyUnionEncoding(self, setting)

    def _noise_at(self, radius: int) -> Skellam:
        assert self.privacy is not None
        return calibrated(Sensitivity.of_norm(radius**2, self.universe), self.privacy)


class _NoisyUnionEncoding(Encoding[NoisySet]):
    def __init__(self, codec: NoisyUnion, setting: Setting) -> None:
        self._codec = codec
        self._setting = setting
        self._radius = min(codec._radius, PROVED_RADIUS) if setting.committee else codec._radius
        self._noise, self.squared_norm = codec._noise_at(self._radius), self._radius**2
        spare = self._noise.headroom(1, setting)
        bits = ring_bits(
            -spare, setting.clients * self._radius + spare, "weights", "use fewer clients"
        )
        self._least, bits = signed_ring(setting, -spare, bits)
        self.segments = [Segment(codec.universe, bits)]
        self.noise = [NoiseRun(codec.universe, self._noise)]

    def encode(self, value: object) -> Encoded:
        codec = self._codec
        held = distinct(catalogue_slots(value, codec.universe))
        lanes = np.zeros(codec.universe, np.int64)
        # Weights are whole steps. Some items get one more, so that little of the norm is unused.
        weight = math.isqrt(self._radius**2 // max(1, len(held)))
        heavier = min(len(held), (self._radius**2 - len(held) * weight**2) // (2 * weight + 1))
        lanes[held] = weight
        lanes[held[np.arange(heavier) * len(held) // max(1, heavier)]] += 1
        left_out = 0 if weight else len(held) - heavier
        return Encoded(with_own_noise([lanes], self._noise, self._setting), left_out)

    def blank(self) -> Encoded:
        """Return no items, with this client's part of the noise."""
        return self.encode(())

    def decode(self, sums: Sequence[Lanes], contributors: int) -> NoisySet:
        codec, setting = self._codec, self._setting
        counts = lift(sums[0], self._least, self.segments[0].bits) / self._radius
        deviation = (
            self._noise.std
            / self._radius
            * math.sqrt((setting.committee or contributors) / setting.honest)
        )
        chance = min(0.5, codec.false_items / codec.universe)
        threshold = -NormalDist().inv_cdf(chance) * deviation
        kept = np.flatnonzero(counts > threshold)
        result = NoisySet(kept.tolist())
        result.counts = dict(zip(kept.tolist(), counts[kept].tolist(), strict=True))
        result.threshold = threshold
        return result

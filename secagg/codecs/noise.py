"""Noise that clients add before masking, so that no party ever holds the exact sum."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from secagg._checks import positive_number
from secagg.codecs.base import Lanes, Setting
from secagg.crypto import entropy
from secagg.errors import MissingExtra, UsageError
from secagg.privacy import Privacy
from secagg.privacy.skellam import Sensitivity

# NumPy's Poisson sampler works in doubles, and loses accuracy at larger deviations.
ONE_DRAW_STEPS = 2.0**16

_HEADROOM_DEVIATIONS = 10
# Skellam noise of small variance has heavier tails than its deviation suggests.
_HEADROOM_STEPS = 32


@dataclass(frozen=True)
class Noise(ABC):
    """Noise of deviation `std`, or more, on every value of the sum. Use `Skellam` or `Gaussian`.

    Each client adds a variance of std^2 divided by `Plan.honest`. So the sum has enough noise even
    with the worst dropout and collusion that the threat allows, and with less of those it has more.

    >>> Gaussian(1.0).client_deviation(step=0.01, setting=Setting(10, honest=4, salt=b""))
    50.0
    """

    std: float

    _STEP_RANGE: ClassVar[tuple[float, float]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "std", positive_number("the noise's std", self.std))

    def client_deviation(self, step: float, setting: Setting) -> float:
        """Return one client's deviation in steps, or raise `UsageError` if it cannot be drawn."""
        deviation = self.std / step / math.sqrt(setting.honest)
        low, high = self._STEP_RANGE
        if not low <= deviation <= high:
            raise UsageError(
                f"each client's part of {self} is {deviation:.3g} steps of the encoding, and must "
                f"be {low:g} to {high:g}; choose a {'finer' if deviation < low else 'coarser'} "
                "precision"
            )
        return deviation

    @property
    def finest_step(self) -> float:
        """The least step at which the sampler is faithful however few share the noise."""
        return self.std / self._STEP_RANGE[1]

    def headroom(self, step: float, setting: Setting) -> int:
        """Return how many steps to leave free at each end of the lanes' range for this noise."""
        total = self.client_deviation(step, setting) * math.sqrt(
            setting.committee or setting.clients
        )
        return math.ceil(_HEADROOM_DEVIATIONS * total) + _HEADROOM_STEPS

    def in_steps(self, step: float) -> "Noise":
        """Return the same noise, with its deviation measured in steps of this size."""
        return type(self)(self.std / step)

    @abstractmethod
    def sample(self, source: np.random.Generator, deviation: float, size: int) -> NDArray[np.int64]:
        """Draw `size` values of one client's part from `source`. `deviation` is in steps."""


@dataclass(frozen=True)
class Gaussian(Noise):
    """Rounded Gaussian noise. It is quick to draw, but the library claims no epsilon for it.

    >>> Gaussian(0.5)
    Gaussian(std=0.5)
    """

    # Below the range rounding would eat the noise; above it the low bits would not be random.
    _STEP_RANGE = (2.0, 2.0**40)

    def sample(self, source: np.random.Generator, deviation: float, size: int) -> NDArray[np.int64]:
        draws = source.standard_normal(size)
        draws *= deviation
        return np.rint(draws, out=draws).astype(np.int64)


@dataclass(frozen=True)
class Skellam(Noise):
    """Integer noise whose sum over clients is again Skellam, as differential privacy needs.

    >>> Skellam(2.0)
    Skellam(std=2.0)
    """

    # The top of the range takes 256 draws a value.
    _STEP_RANGE = (0.0, 16 * ONE_DRAW_STEPS)

    @property
    def finest_step(self) -> float:
        """The least step at which one draw is enough however few share the noise."""
        return self.std / ONE_DRAW_STEPS

    def sample(self, source: np.random.Generator, deviation: float, size: int) -> NDArray[np.int64]:
        draws = skellam_draws(deviation)
        rate, total = deviation**2 / (2 * draws), np.zeros(size, np.int64)
        for _ in range(draws):
            total += source.poisson(rate, size)
            total -= source.poisson(rate, size)
        return total


def skellam_draws(deviation: float) -> int:
    return max(1, math.ceil((deviation / ONE_DRAW_STEPS) ** 2))


def calibrated(sensitivity: Sensitivity, privacy: Privacy) -> Skellam:
    """Return the noise, in steps, at which an input costs no more than a round of `privacy` may."""
    fraction, exponent = math.frexp(sensitivity.deviation_for(privacy.rho))
    # Parties compare the deviation, and their logarithms may differ slightly, so it is rounded up.
    return Skellam(math.ldexp(math.ceil(fraction * 2**16), exponent - 16))


def require_drawable(noise: Skellam) -> None:
    """Refuse noise, in steps, that a committee member, who adds all of it, could not draw."""
    if noise.std > Skellam._STEP_RANGE[1]:
        raise UsageError(
            "the privacy target needs more noise than can be drawn for this codec; raise epsilon "
            "or its share, or lower the rounds or the size of an input"
        )


class NoiseRun(NamedTuple):
    """So many `lanes` in a row, and the `noise` on their sum, with its deviation in steps.

    >>> NoiseRun(100, Skellam(2.0).in_steps(0.5))
    NoiseRun(lanes=100, noise=Skellam(std=4.0))
    """

    lanes: int
    noise: Noise | None


def with_own_noise(
    pieces: Iterable[Lanes], noise: Noise | None, setting: Setting
) -> Iterator[Lanes]:
    """Add a client's part of `noise`, which is in steps. A committee round's sender adds none."""
    if noise is None or setting.committee:
        return iter(pieces)
    source, deviation = secret_generator(), noise.client_deviation(1, setting)
    # Left to itself, NumPy would add unsigned 64-bit lanes and signed noise as floats.
    return (
        np.add(piece, noise.sample(source, deviation, len(piece)), dtype=np.int64, casting="unsafe")
        for piece in pieces
    )


def secret_generator() -> np.random.Generator:
    """Return an AES-128-CTR generator under a new key from the operating system."""
    try:
        from randomgen import AESCounter  # noqa: PLC0415 (an optional extra)
    except ImportError:
        raise MissingExtra("Noise", "noise") from None
    key = int.from_bytes(entropy.random_bytes(16), "little")
    return np.random.Generator(AESCounter(key=key))

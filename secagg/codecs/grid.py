"""The step, lanes and noise of a norm-clipped sum."""

import math
from functools import lru_cache
from typing import NamedTuple

from secagg.codecs.base import MAX_BITS, Setting
from secagg.codecs.noise import ONE_DRAW_STEPS, Skellam, calibrated
from secagg.codecs.rounding import rounded_sensitivity
from secagg.errors import UsageError
from secagg.privacy import Privacy

PROVED_RADIUS = 2**11
"""A norm of so many steps can be proved in the smallest field."""

_WRAP_CHANCE = 2**-40
# Radii are the least one times a power of this, so that a last-digit error seldom changes one.
_RADIUS_RATIO = 1.125


class Grid(NamedTuple):
    radius: float
    """The codec's `max_norm`, measured in steps."""
    bits: int
    noise: Skellam | None
    """The noise on the sum, with its deviation measured in steps."""


@lru_cache(maxsize=16)  # a simulation asks once for each sender
def fitted_grid(lanes: int, bits: int, privacy: Privacy | None, setting: Setting) -> Grid:
    """Return the finest grid of `bits`, or of the fewest more that are accurate and safe."""
    if privacy and setting.committee:
        # A proof's field grows with the radius, and the ring plays no part.
        least, radius = least_radius(lanes, privacy), float(PROVED_RADIUS)
        while radius > least and noise_at(radius, lanes, privacy).std > ONE_DRAW_STEPS:
            radius /= _RADIUS_RATIO
        radius = max(least, radius)
        return Grid(radius, MAX_BITS, noise_at(radius, lanes, privacy))
    grid = _grid(least_radius(lanes, privacy), lanes, privacy, setting)
    bits = max(bits, grid.bits)
    if bits >= MAX_BITS:
        raise UsageError(f"a sum over {setting.clients:,} clients would need {bits} bits a value")
    # Finer steps are not worth noise that takes several draws.
    most_noise = ONE_DRAW_STEPS * math.sqrt(setting.honest)
    while True:
        radius = grid.radius * _RADIUS_RATIO
        if privacy and noise_at(radius, lanes, privacy).std > most_noise:
            break
        if (finer := _grid(radius, lanes, privacy, setting)).bits > bits:
            break
        grid = finer
    return grid._replace(bits=bits)


def least_radius(lanes: int, privacy: Privacy | None) -> float:
    if privacy is None:
        # Rounding then moves one input by at most half of `max_norm`, and a mean by far less.
        return max(math.sqrt(lanes), 16.0)
    # Rounding then lengthens an input, and so adds to the noise, by about 3% at most.
    return max(2.5 * math.sqrt(lanes), 400.0)


def noise_at(radius: float, lanes: int, privacy: Privacy) -> Skellam:
    return calibrated(rounded_sensitivity(radius, lanes), privacy)


def _grid(radius: float, lanes: int, privacy: Privacy | None, setting: Setting) -> Grid:
    clients = setting.clients
    deviations = math.sqrt(2 * math.log(2 * lanes / _WRAP_CHANCE))
    # At worst all inputs are alike. Each client's rounding adds a variance of at most 1/4.
    likely = deviations * math.sqrt((clients * radius) ** 2 / lanes + clients / 4)
    reach = math.ceil(min(likely, clients * (radius + 1)))
    noise = noise_at(radius, lanes, privacy) if privacy else None
    if noise:
        reach += noise.headroom(1, setting)
    return Grid(radius, reach.bit_length() + 1, noise)

"""A public random rotation, which spreads any vector evenly over its lanes.

Pairs of values are complex numbers. Each gets a random quarter turn, and then all go through one
unitary Fourier transform. For an input chosen without the salt, each of d lanes is then
sub-Gaussian with variance norm^2 / d, however sparse the input is.
"""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

_LABEL = b"secagg rotation"
_TURNS = np.array([1, 1j, -1, -1j], np.complex64)
_TURNS_OF_BYTE = _TURNS[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
# Up to here a transform of any length is quick, and smooth lengths are too far apart.
_UNPADDED_PAIRS = 2**12


def padded_length(size: int) -> int:
    """Return the lanes that hold `size` values."""
    pairs = max(1, (size + 1) // 2)
    if pairs <= _UNPADDED_PAIRS:
        return 2 * pairs
    smooth = [1]
    for prime in (2, 3, 5, 7):
        powers = [prime**power for power in range(int(math.log(pairs, prime)) + 2)]
        smooth = [n * power for n in smooth for power in powers if n * power < 2 * pairs]
    return 2 * min(n for n in smooth if n >= pairs)


def rotate(values: NDArray[np.float64], salt: bytes) -> NDArray[np.float64]:
    """Return the rotation of `values`, which must have a padded length and is overwritten."""
    pairs = values.view(np.complex128)
    pairs *= _turns(salt, len(pairs))
    return np.fft.fft(pairs, norm="ortho").view(np.float64)


def rotate_back(lanes: NDArray[np.float64], salt: bytes) -> NDArray[np.float64]:
    pairs = np.fft.ifft(lanes.view(np.complex128), norm="ortho")
    turns = _turns(salt, len(pairs))
    pairs *= np.conjugate(turns, out=turns)
    return pairs.view(np.float64)


def _turns(salt: bytes, count: int) -> NDArray[np.complex64]:
    stream = hashlib.shake_128(_LABEL + salt).digest((count + 3) // 4)
    turns: NDArray[np.complex64] = _TURNS_OF_BYTE.take(np.frombuffer(stream, np.uint8), axis=0)
    return turns.reshape(-1)[:count]

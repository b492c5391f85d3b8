"""AES-256-CTR masks, added to a vector block by block.

Block b of a mask is the keystream from counter b * 2^64, read as little-endian lanes.
"""

import operator
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from secagg.crypto.wide import add_wide, subtract_wide

# Large enough to hide the cost of a call, and small enough to stay in one core's cache.
_CHUNK_BYTES = 256 * 1024
_AES_BYTES = 16
_KEYS_AT_ONCE = 256
_ZEROS = memoryview(bytes(_CHUNK_BYTES))
_FIRST_COUNTER = modes.CTR(bytes(_AES_BYTES))


class Keystream:
    """One key's stream from counter 0, read in order."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(key), _FIRST_COUNTER).encryptor()

    def words(self, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        size = count * dtype.itemsize
        buffer = np.empty(size + _AES_BYTES, np.uint8)
        output = buffer.data
        for start in range(0, size, _CHUNK_BYTES):
            self._cipher.update_into(_ZEROS[: size - start], output[start:])
        return buffer[:size].view(dtype)


class Masks:
    """The masks of some keys, each of which is either added to a vector or subtracted from it."""

    def __init__(self, added: Sequence[bytes], subtracted: Sequence[bytes], threads: int) -> None:
        self._workers = [_Worker(added, subtracted) for _ in range(threads)]

    def apply(self, block: int, lanes: NDArray[Any], wide: bool = False) -> None:
        """Mask `lanes`, which are the whole of block number `block`, in place."""
        chunks = -(-lanes.nbytes // _CHUNK_BYTES)
        share = -(-chunks // len(self._workers)) * _CHUNK_BYTES // lanes.itemsize
        if share >= len(lanes):
            self._workers[0].apply(block, lanes, wide, 0, len(lanes))
            return
        # The cipher and NumPy both release the GIL.
        with ThreadPoolExecutor(len(self._workers)) as pool:
            jobs = [
                pool.submit(worker.apply, block, lanes, wide, start, min(start + share, len(lanes)))
                for worker, start in zip(self._workers, range(0, len(lanes), share), strict=False)
            ]
        for job in jobs:
            job.result()


class ManyMasks:
    """Like `Masks`, for so many keys that their ciphers would not all fit in memory at once.

    Each thread takes some of the keys, where a thread of `Masks` takes a part of the block.
    """

    def __init__(self, added: Sequence[bytes], subtracted: Sequence[bytes], threads: int) -> None:
        self._shares = [(added[t::threads], subtracted[t::threads]) for t in range(threads)]

    def apply(self, block: int, lanes: NDArray[Any], wide: bool = False) -> None:
        def total(share: tuple[Sequence[bytes], Sequence[bytes]]) -> NDArray[Any]:
            own = np.zeros_like(lanes)
            for start in range(0, max(map(len, share)), _KEYS_AT_ONCE):
                added, subtracted = (keys[start : start + _KEYS_AT_ONCE] for keys in share)
                _Worker(added, subtracted).apply(block, own, wide, 0, len(own))
            return own

        # On a short block the time goes to Python, where threads only get in each other's way.
        threaded = len(self._shares) > 1 and lanes.nbytes >= _CHUNK_BYTES // 4
        with ThreadPoolExecutor(len(self._shares)) as pool:
            for part in (pool.map if threaded else map)(total, self._shares):
                (add_wide if wide else operator.iadd)(lanes, part)


class _Worker:
    def __init__(self, added: Sequence[bytes], subtracted: Sequence[bytes]) -> None:
        self._streams = [
            (Cipher(algorithms.AES256(key), _FIRST_COUNTER).encryptor(), negative)
            for negative, keys in enumerate((added, subtracted))
            for key in keys
        ]
        # `update_into` may ask for one cipher block of slack.
        self._buffer = np.empty(_CHUNK_BYTES + _AES_BYTES, np.uint8)

    def apply(self, block: int, lanes: NDArray[Any], wide: bool, start: int, stop: int) -> None:
        operations = (add_wide, subtract_wide) if wide else (operator.iadd, operator.isub)
        counter = (block << 64) + start * lanes.itemsize // _AES_BYTES
        for stream, _ in self._streams:
            stream.reset_nonce(counter.to_bytes(_AES_BYTES, "big"))
        output = self._buffer.data
        step = _CHUNK_BYTES // lanes.itemsize
        for offset in range(start, stop, step):
            chunk = lanes[offset : min(offset + step, stop)]
            zeros = _ZEROS[: chunk.nbytes]
            mask = self._buffer[: chunk.nbytes].view(lanes.dtype)
            for stream, negative in self._streams:
                stream.update_into(zeros, output)
                operations[negative](chunk, mask)

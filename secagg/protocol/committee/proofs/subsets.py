"""Sums over random subsets of the lanes, which show whether a sum of squares wraps the prime."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg.crypto.field import Elements, Field
from secagg.crypto.hashing import digest
from secagg.crypto.masks import Keystream
from secagg.protocol.committee.proofs.claim import SUBSETS
from secagg.protocol.vector import BLOCK_WORDS

_WORD = np.dtype("<u2")
_WORDS_A_LANE = SUBSETS // 16
# Below this, clearing and folding 65,536 buckets costs more than a second pass over the lanes.
_FEW_LANES = 2**15
_BITS_OF_BYTES = np.arange(256)[:, None] >> np.arange(8) & 1


def subset_sums(field: Field, lanes: NDArray[Any], challenge: bytes) -> Elements:
    """Bit b of a lane's word w puts it in subset 16w + b. Lanes with one word share a bucket."""
    stream, sums = Keystream(digest("subsets", challenge)), np.zeros(SUBSETS, np.int64)
    for start in range(0, len(lanes), BLOCK_WORDS):
        block = lanes[start : start + BLOCK_WORDS]
        # Doubles fold faster, and serve while they hold every sum exactly.
        dtype = np.float64 if len(block) * field.prime <= 2**53 else np.int64
        block = block.astype(dtype, copy=False)
        by_byte = np.zeros((_WORDS_A_LANE, 2, 256), dtype)
        (_add_by_bytes if len(block) < _FEW_LANES else _add_by_words)(by_byte, block, stream)
        sums += (by_byte @ _BITS_OF_BYTES).reshape(-1).astype(np.int64)
        sums %= field.prime
    return sums


def _add_by_bytes(by_byte: NDArray[Any], block: NDArray[Any], stream: Keystream) -> None:
    words = stream.words(_WORDS_A_LANE * len(block), _WORD)
    halves = words.view(np.uint8).reshape(_WORDS_A_LANE, -1, 2).transpose(0, 2, 1)
    rows = halves.astype(np.intp, order="C").reshape(-1, len(block))
    for buckets, row in zip(by_byte.reshape(-1, 256), rows, strict=True):
        np.add.at(buckets, row, block)


def _add_by_words(by_byte: NDArray[Any], block: NDArray[Any], stream: Keystream) -> None:
    buckets, ones = np.empty((256, 256), block.dtype), np.ones(256, block.dtype)
    for low, high in by_byte:
        buckets.fill(0)
        np.add.at(buckets.reshape(-1), stream.words(len(block), _WORD), block)
        low[:], high[:] = ones @ buckets, buckets @ ones

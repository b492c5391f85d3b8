"""What the dither adds to a client's encoding and masking, in a round that needs everyone."""

import os
from collections import deque
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np

from benchmarks.figures import Figure, client_input, seconds
from secagg.codecs import ModelMean, Setting, Weighted
from secagg.codecs.dither import Dither, Roundoff
from secagg.codecs.widths import Ranges, Width
from secagg.crypto.masks import Masks
from secagg.protocol.vector import Tally, Vector

VALUES = 2**21
# The aim is 1.3, which small groups miss. Their limits guard only against a further loss.
_LIMITS = {Width.NARROW: {3: 2.4, 10: 1.7, 50: 1.3}, Width.WIDE: {3: 1.7, 10: 1.4, 50: 1.3}}


def dither() -> Iterator[Figure]:
    for width, limits in _LIMITS.items():
        for clients, most in limits.items():
            name = f"masking with / without the dither, {width.name.lower()}, {clients} clients"
            yield Figure(name, _ratio(width, clients), at_most=most)


def _ratio(width: Width, clients: int) -> float:
    received = client_input(0, VALUES)
    trained = Weighted(received + client_input(1, VALUES) * np.float32(0.01), 300)
    codec = ModelMean(received).tuned(bytes(Ranges(14, [width])))
    encoding = codec.encoding(Setting(clients, clients, b""))
    vector, keys = Vector(encoding.segments, True), [os.urandom(32) for _ in range(clients - 1)]

    def mask() -> None:
        deque(vector.masked_blocks(encoding.encode(trained).pieces, Tally(), Masks(keys, [], 1)), 0)

    def undithered() -> float:
        with patch.object(Dither, "add", _nothing), patch.object(Roundoff, "spread", _nothing):
            return seconds(mask)

    # In turns, so that a change in the machine's load falls on both.
    full, bare = zip(*((seconds(mask), undithered()) for _ in range(9)), strict=True)
    return float(min(full) / min(bare))


def _nothing(*_: object) -> None:
    pass

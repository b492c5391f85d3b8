"""Several codecs in one round."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

from secagg.codecs.base import Codec, Encoded, Encoding, Lanes, Setting


class Joined(Codec[list[Any]]):
    """An input is a list with one value for each part, and so is the result."""

    def __init__(self, parts: Sequence[Codec[Any]]) -> None:
        self._parts = parts
        self.description = f"[{','.join(part.description for part in parts)}]"

    def check(self, value: Any) -> None:
        for part, own in zip(self._parts, value, strict=True):
            part.check(own)

    def encoding(self, setting: Setting) -> Encoding[list[Any]]:
        return _JoinedEncoding([part.encoding(setting) for part in self._parts])


class _JoinedEncoding(Encoding[list[Any]]):
    def __init__(self, parts: Sequence[Encoding[Any]]) -> None:
        self._parts = parts
        self.segments = [segment for part in parts for segment in part.segments]

    def encode(self, value: Any) -> Encoded:
        encoded = [part.encode(own) for part, own in zip(self._parts, value, strict=True)]
        return Encoded(chain(*(e.pieces for e in encoded)), sum(e.clipped for e in encoded))

    def decode(self, sums: Sequence[Lanes], contributors: int) -> list[Any]:
        rest = iter(sums)
        return [
            part.decode(list(islice(rest, len(part.segments))), contributors)
            for part in self._parts
        ]

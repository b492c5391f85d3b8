"""The envelope of a message: version, kind, client, round, and a checksum over it all.

The checksum finds damage and misrouting. It proves nothing about who sent a message, so the
transport must authenticate that.
"""

import hashlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from secagg.crypto.hashing import DIGEST_BYTES
from secagg.errors import BadMessage, UsageError
from secagg.protocol.messages import KINDS, Message, fields_of

VERSION = 1

_MAGIC = b"SA"
_HEADER = struct.Struct("<2sBBII32s")
_KINDS = dict(enumerate(KINDS, start=1))
_NUMBERS = {kind: number for number, kind in _KINDS.items()}
_DECODERS = {kind: msgspec.msgpack.Decoder(kind) for kind in _NUMBERS}

_MAX_BODY_BYTES = 2**23 + 64  # a full block of 64-bit lanes
MAX_FRAME_BYTES = _HEADER.size + _MAX_BODY_BYTES + DIGEST_BYTES
"""The size of the largest frame, a little over 8 MiB. A transport may refuse anything larger."""


@dataclass(frozen=True, repr=False)
class Frame:
    kind: type[Message]
    client: int
    round_digest: bytes
    body: memoryview
    checksum: bytes

    def message(self) -> Message:
        try:
            return _DECODERS[self.kind].decode(self.body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise BadMessage(f"the body of the {self.kind.__name__} message is malformed") from None


def write_frame(message: Message, client: int, round_digest: bytes) -> bytes:
    body = msgspec.msgpack.encode(fields_of(message))
    header = _HEADER.pack(_MAGIC, VERSION, _NUMBERS[type(message)], client, len(body), round_digest)
    checksum = hashlib.sha256(header)
    checksum.update(body)
    return b"".join((header, body, checksum.digest()))


def read_frames(data: bytes) -> Iterator[Frame]:
    """Split one or more whole frames."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise UsageError(f"a message is bytes, not {type(data).__name__}")
    rest = memoryview(bytes(data))
    while True:
        frame, rest = _read_frame(rest)
        yield frame
        if not rest:
            return


def _read_frame(data: memoryview) -> tuple[Frame, memoryview]:
    if len(data) < _HEADER.size:
        raise BadMessage("a message is cut short")
    magic, version, number, client, length, round_digest = _HEADER.unpack_from(data)
    if magic != _MAGIC:
        raise BadMessage("these bytes are not a secagg message")
    if version != VERSION:
        raise BadMessage(f"a message has protocol version {version}; this party speaks {VERSION}")
    if number not in _KINDS:
        raise BadMessage(f"a message has the unknown kind {number}")
    if length > _MAX_BODY_BYTES:
        raise BadMessage(f"a message declares {length:,} bytes; the limit is {_MAX_BODY_BYTES:,}")
    end = _HEADER.size + length
    checksum = bytes(data[end : end + DIGEST_BYTES])
    if len(checksum) < DIGEST_BYTES:
        raise BadMessage("a message is cut short")
    if hashlib.sha256(data[:end]).digest() != checksum:
        raise BadMessage("a message is damaged: its checksum is wrong")
    frame = Frame(_KINDS[number], client, round_digest, data[_HEADER.size : end], checksum)
    return frame, data[end + DIGEST_BYTES :]

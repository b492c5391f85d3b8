"""The specification's "Frames": the envelope, the few MessagePack forms, and tables."""

import hashlib

from .primitives import chunks, le, number

INVITE, KEYS, KEY_LIST, SHARES, DELIVERY, BLOCK, SURVIVORS, CONFIRMATION, UNMASK, REVEAL = range(
    1, 11
)
SETUP, MASK_KEY, CALL, EARLY_REVEAL, UNPREPARED = range(11, 16)
SUMMONS, OPEN_CALL, HEADER, SENDER_LIST, QUERY = range(16, 21)
# A kind among the fields stands for a nested body.
FIELDS = {
    INVITE: [bytes, int, bytes, bool, int, int, int, int, int, str, bytes],
    KEYS: [bytes] * 3,
    KEY_LIST: [bytes],
    SHARES: [bytes] * 4,
    DELIVERY: [bytes],
    BLOCK: [int, bytes],
    SURVIVORS: [bytes],
    CONFIRMATION: [bytes],
    UNMASK: [bytes] * 2,
    REVEAL: [bytes],
    SETUP: [bytes, int, bytes, bool, int, int, int, int, int],
    MASK_KEY: [bytes] * 2,
    CALL: [str, bytes, bytes, bytes],
    EARLY_REVEAL: [bytes] * 2,
    UNPREPARED: [],
    SUMMONS: [bytes, bytes, bytes, int, int, str, bytes, bytes, bytes, bytes],
    OPEN_CALL: [SUMMONS, bytes],
    HEADER: [bytes] * 3,
    SENDER_LIST: [bytes],
    QUERY: [bytes] * 2,
}
# These have one more field of bytes where inputs are proved.
EXTENDED = {SUMMONS, HEADER}
# The positions of the fields that hold exactly 32 bytes.
FIXED = {INVITE: [0, 10], KEYS: [0, 1], SHARES: [0, 1], SETUP: [0], MASK_KEY: [0], CALL: [2]}
FIXED |= {SUMMONS: [0, 2, 7], HEADER: [0, 1], QUERY: [0]}
# The MessagePack marker for a number or a length of 1, 2 or 4 bytes.
MARKERS = {
    int: {1: 0xCC, 2: 0xCD, 4: 0xCE},
    bytes: {1: 0xC4, 2: 0xC5, 4: 0xC6},
    str: {1: 0xD9, 2: 0xDA, 4: 0xDB},
}


class Malformed(Exception):
    """The bytes are not a frame, a body or a table."""


def encode_field(value):
    if isinstance(value, list):
        return encode_body(value)
    if isinstance(value, bool):
        return b"\xc3" if value else b"\xc2"
    data = b"" if isinstance(value, int) else value.encode() if isinstance(value, str) else value
    count = value if isinstance(value, int) else len(data)
    if isinstance(value, int) and count < 128:
        return bytes([count])
    if isinstance(value, str) and count < 32:
        return bytes([0xA0 + count]) + data
    size = next(size for size in (1, 2, 4) if count < 256**size)
    return bytes([MARKERS[type(value)][size]]) + count.to_bytes(size, "big") + data


def encode_body(fields):
    return bytes([0x90 + len(fields)]) + b"".join(map(encode_field, fields))


def decode_field(kind, data):
    if kind in FIELDS:
        return decode_fields(kind, data)
    marker, data = data[0], data[1:]
    if kind is bool:
        return marker == 0xC3, data
    size = next((size for size, known in MARKERS[kind].items() if known == marker), 0)
    count = int.from_bytes(data[:size], "big") if size else marker % (128 if kind is int else 32)
    if kind is int:
        return count, data[size:]
    value = data[size : size + count]
    return value.decode() if kind is str else value, data[size + count :]


def decode_fields(kind, data):
    fields, rest = [], data[1:]
    extended = kind in EXTENDED and data[0] == 0x91 + len(FIELDS[kind])
    for field_type in FIELDS[kind] + [bytes] * extended:
        value, rest = decode_field(field_type, rest)
        fields.append(value)
    if extended and not fields[-1]:
        raise Malformed("an empty field is left out")
    if any(len(fields[at]) != 32 for at in FIXED.get(kind, [])):
        raise Malformed("body")
    if any(isinstance(field, str) and len(field) > 1024 for field in fields):
        raise Malformed("codec")
    return fields, rest


def decode_body(kind, body):
    try:
        fields, _ = decode_fields(kind, body)
    except (LookupError, UnicodeDecodeError):
        raise Malformed("body") from None
    # Each message has one spelling, so this one comparison refuses every other.
    if encode_body(fields) != body:
        raise Malformed("body")
    return fields


def envelope(kind, client, digest, body):
    data = b"SA\x01" + bytes([kind]) + le(client, 4) + le(len(body), 4) + digest + body
    return data + hashlib.sha256(data).digest()


def frame(kind, client, digest, *fields):
    return envelope(kind, client, digest, encode_body(fields))


def split(data):
    """Cut joined frames apart."""
    frames = []
    while data or not frames:
        size = 44 + number(data[8:12]) + 32
        frames.append(data[:size])
        data = data[size:]
    return frames


def is_whole(data):
    length = number(data[8:12])
    if data[:3] != b"SA\x01" or length > 2**23 + 64 or len(data) != 44 + length + 32:
        return False
    return data[3] in FIELDS and hashlib.sha256(data[:-32]).digest() == data[-32:]


def parse(data):
    """Return the kind, the client, the round digest and the fields of one frame."""
    if not is_whole(data):
        raise Malformed("envelope")
    return data[3], number(data[4:8]), data[12:44], decode_body(data[3], data[44:-32])


def table(rows):
    return b"".join(le(client, 4) + rows[client] for client in sorted(rows))


def name_table(clients):
    return table(dict.fromkeys(clients, b""))


def parse_table(data, payload_size, n):
    rows = {number(row[:4]): row[4:] for row in chunks(data, 4 + payload_size)}
    if len(data) % (4 + payload_size) or table(rows) != data or any(j >= n for j in rows):
        raise Malformed("table")
    return rows

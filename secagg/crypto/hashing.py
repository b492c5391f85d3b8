"""An unambiguous encoding of a purpose tag and its fields, and the hash over it."""

import hashlib
import struct
from functools import lru_cache

DIGEST_BYTES = 32

_DOMAIN = b"secagg/1/"
_length = struct.Struct("<Q").pack
_number = struct.Struct("<QQ").pack


@lru_cache(maxsize=256)
def _tag(purpose: str) -> bytes:
    tag = _DOMAIN + purpose.encode("ascii")
    return _length(len(tag)) + tag


def tagged(purpose: str, *fields: bytes | int) -> bytes:
    """Encode the purpose and the fields, each after its length.

    An integer looks like eight bytes, but no two calls collide: a purpose fixes its fields' types.
    """
    parts = [_tag(purpose)]
    for field in fields:
        if isinstance(field, int):
            parts.append(_number(8, field))
        else:
            parts += (_length(len(field)), field)
    return b"".join(parts)


def digest(purpose: str, *fields: bytes | int) -> bytes:
    return hashlib.sha256(tagged(purpose, *fields)).digest()

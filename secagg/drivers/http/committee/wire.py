"""What both sides of a committee round know of its requests. docs/http.md describes them."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from secagg.codecs.base import Segment
from secagg.errors import UsageError
from secagg.protocol.packing import packed_size

DEFAULT_NAME = "default"
DUTY_HEADER = "secagg-duty"
DUTIES_AT_ONCE = 4

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_FRAME_OVERHEAD, _HEADER_FRAME = 128, 512


class CallBody(Struct):
    round: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    call: bytes
    payload_bytes: Annotated[int, Meta(ge=0)]


class StandingBody(Struct, omit_defaults=True):
    standing: Literal["placed", "included", "rejected", "late"]
    contributors: Annotated[int, Meta(ge=0)]
    ticket: Annotated[str, Meta(pattern=r"\A[0-9a-f]{0,64}\Z")] = ""
    reason: Annotated[str, Meta(pattern=r"\A[ -~]{0,200}\Z")] = ""


def wire_bytes(blocks: Sequence[Segment]) -> int:
    """Return a size that no message of these blocks passes."""
    return _HEADER_FRAME + sum(packed_size(block) + _FRAME_OVERHEAD for block in blocks)


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"a name is up to 64 letters, digits, hyphens and underscores, not {name!r:.80}"
        )
    return name

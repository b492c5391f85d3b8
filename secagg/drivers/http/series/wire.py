"""What a hub and its clients send each other, around the protocol's own frames."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

import msgspec
from msgspec import Meta, Struct

from secagg.crypto.hashing import DIGEST_BYTES
from secagg.errors import BadMessage, TooFewClients
from secagg.protocol.framing import MAX_FRAME_BYTES
from secagg.protocol.messages import Description

SESSION, NEWS = "/series/session", "/series/news"
REPLY, DECLINE = "/series/reply", "/series/decline"

MAX_PART_BYTES = MAX_FRAME_BYTES
MAX_REASON_CHARS = 200
SMALL_PAYLOAD_BYTES = 2**20
"""Only a payload this small comes with the end of the round before, which it would hold up."""
MAX_OVERHEAD_BYTES = 2**25
"""Room in one response for all but its largest payload."""

Count = Annotated[int, Meta(ge=0, lt=2**53)]
Reason = Annotated[str, Meta(max_length=MAX_REASON_CHARS)]
Token = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}-[1-9][0-9]{0,14}\Z")]


class Postponed(TooFewClients):
    """The hub waits for clients that were away, and means to offer the round again."""


class Query(Struct, forbid_unknown_fields=True):
    """Every query names a session, so that a request means nothing to any other, or any other hub.

    A hub counts its rounds from 1, and a round its steps, since a phase can come twice.
    """

    session: Token

    def at(self, path: str) -> str:
        return f"{path}?{urlencode(msgspec.structs.asdict(self))}"


class InRound(Query):
    round: Count


class Heard(InRound):
    """The last offer that a client has had, and in it the last request, or the end."""

    step: Count
    ended: bool = False


class Part(InRound):
    """Some whole frames of a reply. With `listen`, the response is the client's next news."""

    step: Count
    part: Count
    listen: bool = False


class End(Struct):
    round: Count
    included: bool | None = None
    contributors: Count = 0
    abort: Reason = ""
    reason: Reason = ""
    size: Count = 0


class Begin(Struct, omit_defaults=True):
    round: Count
    codec: Description
    context: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    size: Count
    roster: str = ""
    """The hub's roster, if an authority has signed it."""
    repeats: bool = False
    """Whether this round repeats the one before, among the same clients."""


class Request(Struct):
    step: Count
    size: Count


class Head(Struct, omit_defaults=True):
    end: End | None = None
    offer: Begin | None = None
    request: Request | None = None
    finished: bool = False


class News(NamedTuple):
    """All that a client has not heard yet. The head gives the size of each of the rest."""

    head: Head
    shared: bytes = b""
    payload: bytes = b""
    frames: bytes = b""

    def pieces(self) -> list[bytes]:
        head = msgspec.json.encode(self.head)
        return [len(head).to_bytes(4), head, self.shared, self.payload, self.frames]


def take_bytes(rest: deque[memoryview], size: int) -> bytes:
    """Remove up to `size` bytes from the front of `rest`, and copy them once."""
    taken = []
    while size and rest:
        taken.append((piece := rest.popleft())[:size])
        if len(piece) > size:
            rest.appendleft(piece[size:])
        size -= len(taken[-1])
    return b"".join(taken)


def read_news(pieces: Iterable[bytes]) -> News:
    rest = deque(memoryview(piece) for piece in pieces)

    def take(size: int) -> bytes:
        if len(taken := take_bytes(rest, size)) < size:
            raise BadMessage("the server's response is shorter than it declared")
        return taken

    try:
        head = msgspec.json.decode(take(int.from_bytes(take(4))), type=Head)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise BadMessage("the server's response is malformed") from None
    news = News(head, *(take(x.size if x else 0) for x in (head.end, head.offer, head.request)))
    if any(rest):
        raise BadMessage("the server's response is longer than it declared")
    return news


class Upload(NamedTuple):
    """The body of one part of a reply."""

    body: bytes
    digest: bytes
    last: bool


def digest_of(checksums: Iterable[bytes]) -> bytes:
    """Return what is signed for a part. Each frame ends in its SHA-256, which the hub checks."""
    return hashlib.sha256(b"".join(checksums)).digest()


def uploads_of(frames: Iterable[bytes]) -> Iterator[Upload]:
    """Join frames into as few parts as will hold them."""
    held: list[bytes] = []
    size = 0

    def upload(last: bool) -> Upload:
        return Upload(b"".join(held), digest_of(frame[-DIGEST_BYTES:] for frame in held), last)

    for frame in frames:
        if size + len(frame) > MAX_PART_BYTES:
            yield upload(False)
            held, size = [], 0
        held.append(frame)
        size += len(frame)
    yield upload(True)

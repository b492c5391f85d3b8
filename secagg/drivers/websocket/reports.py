"""What a server tells its caller and its clients about a round."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from secagg.codecs.base import Codec
from secagg.crypto import entropy
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.reports import Progress as Progress
from secagg.drivers.http.reports import report as report
from secagg.drivers.websocket import wire
from secagg.errors import RoundAborted
from secagg.protocol.terms import context_digest


def announced(codec: Codec[Any], context: bytes, payload: bytes) -> wire.Begin:
    round = entropy.random_bytes(16)
    return wire.Begin(round, codec.description, context_digest(context), len(payload))


@dataclass
class Ending:
    """How a round ended. The last one is kept for clients that were away."""

    round: bytes
    included: set[PublicIdentity] = field(default_factory=set)
    abort: str = RoundAborted.__name__
    reason: str = "the server gave up the round"
    payload: bytes = b""

    def told_to(self, who: PublicIdentity) -> Iterable[wire.Envelope]:
        included = who in self.included
        payload = self.payload if included else b""
        reason = self.reason[: wire.MAX_REASON_CHARS]
        end = wire.End(self.round, included, len(self.included), self.abort, reason, len(payload))
        return wire.with_payload(end, payload)

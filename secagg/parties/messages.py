"""What a coordinator and its nodes say to each other, and what a driver must do to carry it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

import msgspec

from secagg.crypto.identity import PublicIdentity
from secagg.errors import BadMessage, PeerError, UsageError
from secagg.protocol.messages import Bytes32, Count
from secagg.protocol.threat import Threat

T = TypeVar("T")


class NodeTerms(msgspec.Struct, frozen=True):
    """A node's public settings. The server adopts them, and can never set them."""

    threat: Threat
    min_contributors: Count
    roster_keys: tuple[Bytes32, ...]
    """The keys on the node's roster, sorted. It is empty if the node accepts any part of that."""
    run_config: Bytes32
    settings: bytes
    committee_keys: tuple[Bytes32, ...] = ()
    min_senders: Count | None = None

    @property
    def committee(self) -> list[PublicIdentity]:
        return list(map(PublicIdentity, self.committee_keys))

    @property
    def roster(self) -> list[PublicIdentity]:
        return list(map(PublicIdentity, dict.fromkeys(self.roster_keys)))


class Hello(msgspec.Struct, tag=True):
    """The coordinator's first request, which a node answers with an `Introduction`."""

    challenge: Bytes32
    roster: str = ""
    """The server's roster, if an authority has signed it."""


class Introduction(msgspec.Struct):
    terms: NodeTerms
    identity: Bytes32 | None = None
    signature: bytes = b""
    senders: tuple[Bytes32, ...] = ()
    """The keys on the node's roster of senders, if it is a committee member."""


class Step(msgspec.Struct, tag=True):
    """One request of the protocol, to a series client or a sender."""

    request: bytes
    spec: bytes | None = None
    """What the node builds its codec from. It is set only when an input is asked for."""
    round: bytes = b""
    """A name for the round, which stays the same if the server asks for the input again."""


class MemberRequest(msgspec.Struct, tag="Duty"):
    request: bytes


Request = Hello | Step | MemberRequest
REQUEST = msgspec.msgpack.Decoder[Request](Request)


class Route(Protocol):
    """A driver's way to its nodes, which it numbers from 0 up. It holds the task of one round."""

    @property
    def handler(self) -> str:
        """Which of a node's handlers is reached. Each may have terms of its own."""

    @property
    def renumbers(self) -> bool:
        """Whether a restarted node has a new number, while its old one is still listed."""

    def exchange(
        self, requests: Mapping[int, Request], at_once: int | None = None
    ) -> Iterator[tuple[int, bytes | PeerError]]:
        """Yield the replies that come in time. The task goes with a request that `asks_input`.

        With `at_once`, it should hold no more than so many replies at a time.
        """

    def unmasking(self) -> Sequence["Route"]:
        """Return the routes to try in turn for unmasking, which need not wait for everyone."""

    def nodes(self) -> Iterable[int]:
        """Return the numbers of all nodes that are connected."""

    def context(self, run_config: bytes, spec: bytes) -> bytes:
        """Hash all that a node's own code is given, as the node will."""

    def channel(self, node: int) -> tuple[str, bytes]:
        """Return the driver's name and the node's address, which its proof of identity covers."""

    def name(self, node: int, owner: object = None) -> str:
        """Name a node for the operator."""


def asks_input(request: Request) -> bool:
    return isinstance(request, Step) and request.spec is not None


def decode(decoder: msgspec.msgpack.Decoder[T], payload: bytes) -> T:
    try:
        return decoder.decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, UsageError):
        raise BadMessage("the secagg record is malformed") from None

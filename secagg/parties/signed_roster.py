"""A roster that an authority has signed and numbered, so that a server can relay it."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from secagg.crypto import entropy
from secagg.crypto.hashing import digest
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.errors import UsageError

HEADER = "secagg-roster-2"

_PURPOSE = "roster"
_CONSORTIUM_BYTES = 16
_HEAD = re.compile(
    rf"\s*{HEADER}\s+authority (\S+)\s+consortium ([0-9a-f]{{32}})\s+"
    r"number ([1-9][0-9]{0,14})\s+signature ([0-9a-f]{128})(?=\s)"
)


class Seal(NamedTuple):
    """The head of a signed roster's file, which stands before the identities."""

    authority: PublicIdentity
    consortium: bytes
    """A random name for the group, so that one authority can sign for several groups."""
    number: int
    signature: bytes

    @classmethod
    def split(cls, text: str) -> tuple[Self, str]:
        """Return the seal, and the text with blank lines in its place."""
        head = _HEAD.match(text)
        if head is None:
            raise UsageError("the first lines of this signed roster are damaged")
        authority, consortium, number, signature = head.groups()
        seal = cls(
            PublicIdentity.parse(authority),
            bytes.fromhex(consortium),
            int(number),
            bytes.fromhex(signature),
        )
        return seal, "\n" * head[0].count("\n") + text[head.end() :]

    def __str__(self) -> str:
        return (
            f"{HEADER}\nauthority {self.authority}\nconsortium {self.consortium.hex()}\n"
            f"number {self.number}\nsignature {self.signature.hex()}\n"
        )


class SignedRoster(dict[PublicIdentity, str]):
    """Identities and their names, under a valid seal. The caller must check whose seal it is."""

    def __init__(self, names: Mapping[PublicIdentity, str], seal: Seal) -> None:
        super().__init__(names)
        self.seal = seal
        fields = _fields(seal.authority, seal.consortium, seal.number, names)
        if not seal.authority.signed(seal.signature, _PURPOSE, *fields):
            raise UsageError(
                "this roster was changed after it was signed; only its authority can change it, "
                "with secagg admit and secagg remove"
            )
        if seal.authority in names:
            # A node's key lies where the server's code runs, and the authority's can replace all.
            raise UsageError(
                "the authority's key cannot also be on the roster; make it one of its own with "
                "secagg keygen, and keep that off the nodes"
            )
        self.digest = digest(_PURPOSE, *fields)

    @classmethod
    def sign(
        cls, names: Mapping[PublicIdentity, str], authority: Identity, after: Seal | None = None
    ) -> Self:
        """Sign the roster that comes `after` another, or the first of a new consortium."""
        if after and after.authority != authority.public:
            raise UsageError("this key is not that of the roster's authority")
        consortium = after.consortium if after else entropy.random_bytes(_CONSORTIUM_BYTES)
        head = authority.public, consortium, after.number + 1 if after else 1
        return cls(names, Seal(*head, authority.sign(_PURPOSE, *_fields(*head, names))))

    @property
    def lineage(self) -> bytes:
        """A hash that is the same for all rosters of one authority and consortium."""
        return digest("roster-lineage", self.seal.authority.key, self.seal.consortium)


def _fields(
    authority: PublicIdentity, consortium: bytes, number: int, names: Mapping[PublicIdentity, str]
) -> list[bytes | int]:
    rows = sorted(who.key + name.encode() for who, name in names.items())
    return [authority.key, consortium, number, *rows]

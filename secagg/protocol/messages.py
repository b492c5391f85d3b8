"""The messages of a round, and the phase to which each belongs.

Every field is an integer, a string or bytes. A list travels as a table of fixed-size rows, so no
declared count can drive an allocation.
"""

import struct
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import astuple

from secagg.codecs.base import MAX_CODEC_CHARS
from secagg.crypto.sealing import OVERHEAD_BYTES
from secagg.crypto.shamir import ELEMENT_BYTES
from secagg.errors import BadMessage

SEALED_BYTES = 2 * ELEMENT_BYTES + OVERHEAD_BYTES

Bytes32 = Annotated[bytes, Meta(min_length=32, max_length=32)]
Count = Annotated[int, Meta(ge=0, lt=2**32)]
Description = Annotated[str, Meta(max_length=MAX_CODEC_CHARS)]

_INDEX = struct.Struct("<I")


class Phase(StrEnum):
    """Where a round stands. Each phase compares equal to its name in lower case.

    Clients advertise their `keys`, deal `shares` of their secrets, send their masked `input`,
    `confirm` the list of survivors, and reveal the shares that `unmask` the sum. A round skips the
    phases that it does not need. Only a committee round has `verify`, in which the senders' proofs
    are checked. A round ends as `done` or `aborted`.

    >>> Phase.INPUT == "input"
    True
    """

    KEYS = "keys"
    SHARES = "shares"
    INPUT = "input"
    VERIFY = "verify"
    CONFIRM = "confirm"
    UNMASK = "unmask"
    DONE = "done"
    ABORTED = "aborted"


class Message(Struct, array_like=True, forbid_unknown_fields=True, frozen=True):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # some hold shares


class Setup(Message, frozen=True):
    """Who is in a round, and its plan. Keys can be prepared on this before the task is known."""

    round_id: Bytes32
    clients: Count
    roster: bytes
    malicious: bool
    degree: Count
    threshold: Count
    colluding: Count
    dropouts: Count
    min_contributors: Count


class Invite(Setup, frozen=True):
    """A five-phase round's description, which every derivation and signature is bound to."""

    codec: Description
    context: Bytes32


class Keys(Message, frozen=True):
    seal_key: Bytes32
    mask_key: Bytes32
    signature: bytes

    @property
    def public(self) -> bytes:
        return self.seal_key + self.mask_key


class MaskKey(Message, frozen=True):
    """A party's one key, in a round that deals no shares and so needs no key to seal them."""

    mask_key: Bytes32
    signature: bytes

    @property
    def public(self) -> bytes:
        return self.mask_key


class KeyList(Message, frozen=True):
    keys: bytes


class Shares(Message, frozen=True):
    seed_commitment: Bytes32
    key_commitment: Bytes32
    share_commitments: bytes
    sealed: bytes


class Delivery(Message, frozen=True):
    sealed: bytes


class Call(Message, frozen=True):
    """The task of a prepared round, with the delivered shares or, if there are none, the keys."""

    codec: Description
    tuning: bytes
    context: Bytes32
    table: bytes


class InputBlock(Message, frozen=True):
    number: Count
    lanes: memoryview  # a view of the frame, to save a copy


class Survivors(Message, frozen=True):
    survivors: bytes


class Confirmation(Message, frozen=True):
    signature: bytes


class EarlyReveal(Message, frozen=True):
    """A confirmation in a prepared round. If nobody is missing it holds the seed shares too."""

    signature: bytes
    shares: bytes


class Unmask(Message, frozen=True):
    """The request for shares. It has one list, so it cannot ask for both shares of a peer."""

    survivors: bytes
    signatures: bytes


class Reveal(Message, frozen=True):
    shares: bytes


class Unprepared(Message, frozen=True):
    """The answer to any request for a set-up that a client does not hold, as after a restart."""


class Summons(Message, frozen=True):
    """A committee round's description."""

    round_id: Bytes32
    committee: bytes
    senders: Bytes32
    least: Count
    most: Count
    codec: Description
    tuning: bytes
    context: Bytes32
    segments: bytes
    noise: bytes
    claim: bytes = b""
    """Where inputs are proved: the lanes, their bound, the prime and the hash of the seed."""


class OpenCall(Message, frozen=True):
    """A summons with the committee members' signed keys, which is all that a sender needs."""

    summons: Summons
    keys: bytes


class Header(Message, frozen=True):
    identity: Bytes32
    key: Bytes32
    signature: bytes
    hashes: bytes = b""
    """Where inputs are proved: the first challenge, and the hash that binds the rest."""


class SenderList(Message, frozen=True):
    headers: memoryview


class Query(Message, frozen=True):
    """Asks a committee member to verify the senders that are listed after it."""

    key: Bytes32
    sealed_seed: bytes


Exchanges = dict[Phase, tuple[type[Message], type[Message]]]

EXCHANGES: Exchanges = {
    Phase.KEYS: (Invite, Keys),
    Phase.SHARES: (KeyList, Shares),
    Phase.INPUT: (Delivery, InputBlock),
    Phase.CONFIRM: (Survivors, Confirmation),
    Phase.UNMASK: (Unmask, Reveal),
}
_PREPARED: Exchanges = EXCHANGES | {
    Phase.KEYS: (Setup, Keys),
    Phase.INPUT: (Call, InputBlock),
    Phase.CONFIRM: (Survivors, EarlyReveal),
}
_EVERYONE: Exchanges = {Phase.KEYS: (Setup, MaskKey), Phase.INPUT: (Call, InputBlock)}
COMMITTEE: Exchanges = {
    Phase.KEYS: (Summons, MaskKey),
    Phase.INPUT: (OpenCall, Header),
    Phase.VERIFY: (OpenCall, InputBlock),
    Phase.UNMASK: (OpenCall, InputBlock),
}

# A message's number on the wire is its place here, counted from 1.
KINDS: tuple[type[Message], ...] = (
    *(kind for exchange in EXCHANGES.values() for kind in exchange),
    *(Setup, MaskKey, Call, EarlyReveal, Unprepared),
    *(Summons, OpenCall, Header, SenderList, Query),
)


def fields_of(message: Message) -> list[object]:
    """Return the fields to send. A claim or hashes are left out where inputs are not proved."""
    fields = [fields_of(part) if isinstance(part, Message) else part for part in astuple(message)]
    return fields[:-1] if isinstance(message, Summons | Header) and not fields[-1] else fields


def exchanges_of(setup: Setup) -> Exchanges:
    """Return a round's phases in order, each with the kinds of its request and reply."""
    prepared = _PREPARED if setup.dropouts else _EVERYONE
    table = EXCHANGES if isinstance(setup, Invite) else prepared
    return {p: kinds for p, kinds in table.items() if setup.malicious or p is not Phase.CONFIRM}


def phase_after(phase: Phase, exchanges: Exchanges) -> Phase:
    order = [*exchanges, Phase.DONE]
    return order[order.index(phase) + 1]


def write_table(rows: Mapping[int, bytes]) -> bytes:
    return b"".join([_INDEX.pack(index) + rows[index] for index in sorted(rows)])


def read_table(table: bytes, width: int, clients: int) -> dict[int, bytes]:
    """Read rows of a client index and `width` bytes, which must be in ascending order."""
    if len(table) % (_INDEX.size + width):
        raise BadMessage("a table does not hold whole rows")
    rows: dict[int, bytes] = {}
    previous = -1
    for index, row in struct.iter_unpack(f"<I{width}s", table):
        if not previous < index < clients:
            raise BadMessage("a table repeats a client, is out of order or names a stranger")
        rows[index] = row
        previous = index
    return rows


def write_indices(indices: Iterable[int]) -> bytes:
    return write_table(dict.fromkeys(indices, b""))


def read_indices(table: bytes, clients: int) -> set[int]:
    return set(read_table(table, 0, clients))

"""The header that a sender signs, and the lists of headers that committee members are given."""

import hashlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from secagg.crypto.agreement import KEY_BYTES
from secagg.crypto.hashing import DIGEST_BYTES
from secagg.crypto.identity import PUBLIC_KEY_BYTES, SIGNATURE_BYTES, Identity, PublicIdentity
from secagg.errors import Refusal
from secagg.protocol.committee.terms import CommitteeTerms, SenderRoster
from secagg.protocol.messages import Header, SenderList

_EXACT_ROW, PROVED_ROW = (
    struct.Struct(f"{PUBLIC_KEY_BYTES}s{KEY_BYTES}s{SIGNATURE_BYTES}s{hashes}s")
    for hashes in (0, 2 * DIGEST_BYTES)
)
ROWS_A_FRAME = 2**15


def signed_header(identity: Identity, call: bytes, key: bytes, hashes: bytes = b"") -> Header:
    purpose, fields = _statement(call, key, hashes)
    return Header(identity.public.key, key, identity.sign(purpose, *fields), hashes)


def header_is_signed(terms: CommitteeTerms, call: bytes, header: Header) -> bool:
    if len(row_of(header)) != row_bytes(terms):
        return False
    purpose, fields = _statement(call, header.key, header.hashes)
    return PublicIdentity(header.identity).signed(header.signature, purpose, *fields)


def first_challenge_of(header: Header) -> bytes:
    return header.hashes[:DIGEST_BYTES]


def row_bytes(terms: CommitteeTerms) -> int:
    return _row(terms).size


def row_of(header: Header) -> bytes:
    return header.identity + header.key + header.signature + header.hashes


class HeaderList:
    """Headers in the order of their identities, in parts that each fit a frame."""

    def __init__(self, terms: CommitteeTerms, parts: Sequence[SenderList]) -> None:
        self.parts = parts
        self._row = _row(terms)
        if any(len(part.headers) % self._row.size for part in parts):
            raise Refusal("the list of senders does not hold whole rows")
        hashed = hashlib.sha256()
        for part in parts:
            hashed.update(part.headers)
        self.digest = hashed.digest()

    @classmethod
    def of(cls, terms: CommitteeTerms, rows: Mapping[bytes, bytes]) -> "HeaderList":
        order = sorted(rows)
        parts = (order[at : at + ROWS_A_FRAME] for at in range(0, len(order), ROWS_A_FRAME))
        return cls(
            terms, [SenderList(memoryview(b"".join(map(rows.__getitem__, part)))) for part in parts]
        )

    def __len__(self) -> int:
        return sum(len(part.headers) for part in self.parts) // self._row.size

    def __iter__(self) -> Iterator[Header]:
        rows = (self._row.iter_unpack(part.headers) for part in self.parts)
        return (Header(*row) for row in chain.from_iterable(rows))

    def check(self, senders: SenderRoster | None, least: int, most: int) -> None:
        """Refuse any list but one of `least` to `most` distinct senders, all on any roster."""
        if not least <= len(self) <= most:
            raise Refusal(
                f"the list has {len(self):,} senders, and must have {least:,} to {most:,}"
            )
        previous = b""
        for header in self:
            if header.identity <= previous:
                raise Refusal("the list of senders repeats one, or is out of order")
            if senders and header.identity not in senders.places:
                raise Refusal(
                    "the list holds a sender that is not on this committee member's roster"
                )
            previous = header.identity


def _row(terms: CommitteeTerms) -> struct.Struct:
    return PROVED_ROW if terms.claim else _EXACT_ROW


def _statement(call: bytes, key: bytes, hashes: bytes) -> tuple[str, tuple[bytes, ...]]:
    return ("proved-header", (call, key, hashes)) if hashes else ("header", (call, key))

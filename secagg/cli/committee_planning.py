"""A committee round's traffic and guarantee, worked out without running it."""

from collections.abc import Iterator
from typing import Any

from secagg._checks import whole_number
from secagg.cli.planning import (
    aligned,
    closing_words,
    frame_bytes,
    noise_rows,
    table_of,
    upload_bytes,
)
from secagg.codecs import Codec
from secagg.crypto.agreement import KEY_BYTES
from secagg.crypto.hashing import DIGEST_BYTES
from secagg.crypto.identity import PUBLIC_KEY_BYTES, SIGNATURE_BYTES
from secagg.protocol import messages as m
from secagg.protocol.committee.batch import reply_lanes
from secagg.protocol.committee.headers import row_bytes
from secagg.protocol.committee.proofs.claim import Claim
from secagg.protocol.committee.terms import (
    MAX_MEMBERS,
    MIN_MEMBERS,
    CommitteeTerms,
    claim_in,
    encoding_for,
    lanes_of,
    stated_claim,
)
from secagg.protocol.packing import packed_size
from secagg.protocol.threat import MAX_CLIENTS


def report(senders: int, members: int, least: int, codec: Codec[Any], what: str) -> Iterator[str]:
    whole_number("the number of senders", senders, 1, MAX_CLIENTS)
    whole_number("--members", members, MIN_MEMBERS, MAX_MEMBERS)
    whole_number("--min-senders", least, 1, senders)
    blank = bytes(DIGEST_BYTES)
    encoding = encoding_for(codec, blank, members, senders)
    keys = b"".join(index.to_bytes(PUBLIC_KEY_BYTES) for index in range(members))
    task = (codec.description, codec.tuning, blank, *lanes_of(encoding))
    claim = claim_in(encoding, members, senders)
    summons = m.Summons(blank, keys, blank, least, senders, *task, stated_claim(claim, blank))
    terms = CommitteeTerms(summons)
    call = m.OpenCall(summons, table_of(members, KEY_BYTES + SIGNATURE_BYTES))
    header = m.Header(blank, blank, bytes(SIGNATURE_BYTES), 2 * blank if claim else b"")
    sent = frame_bytes(header) + upload_bytes(terms.upload_blocks)
    rows = {
        "Senders": f"{least:,} to {senders:,}",
        "Members": f"{members}, all needed",
        "Input": what,
        "A sender sends": f"{sent:,} bytes",
        "A sender receives": f"{frame_bytes(call):,} bytes",
        "A member's list": f"up to {senders * row_bytes(terms):,} bytes",
    }
    yield from aligned(rows | _proof_rows(claim, senders) | noise_rows(codec, encoding, members))
    yield (
        "While one member is honest, a server that lies as it likes learns one aggregate and who "
        "is in it. Senders must get the committee, and members the roster, from someone else."
    )
    if codec.privacy is None:
        yield (
            f"It may pick any {least:,} senders, so an input hides only among those of them "
            "whom it does not control."
        )
    yield from closing_words(codec, "one member is honest", proved=claim is not None)


def _proof_rows(claim: Claim | None, senders: int) -> dict[str, str]:
    if claim is None:
        return {"Proof": "none, so any one sender can spoil the sum"}
    lanes, reply = f"{claim.lanes:,} lanes", packed_size(reply_lanes(claim, 1))
    return {
        "Proof": f"of each input's norm, in a field of {claim.field.bits} bits",
        "A sender's work": f"masks and proves {lanes}",
        "The server's work": f"verifies and adds up to {senders:,} times {lanes}",
        "A member's work": f"the same, and sends {reply:,} bytes for each sender",
    }

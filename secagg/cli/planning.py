"""A round's traffic and guarantee, worked out without running it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from secagg.codecs import Codec
from secagg.crypto.hashing import DIGEST_BYTES
from secagg.crypto.identity import PUBLIC_KEY_BYTES, PublicIdentity
from secagg.crypto.shamir import ELEMENT_BYTES
from secagg.protocol import messages as m
from secagg.protocol.framing import write_frame
from secagg.protocol.packing import packed_size
from secagg.protocol.round import Round
from secagg.protocol.terms import Terms
from secagg.protocol.threat import Plan, Threat, plan


class Traffic(NamedTuple):
    sent: int
    received: int


def model_terms(clients: int, threat: Threat, codec: Codec[Any]) -> Terms:
    listed = range(clients if plan(clients, threat).malicious else 0)
    roster = [PublicIdentity(index.to_bytes(PUBLIC_KEY_BYTES)) for index in listed]
    return Round(roster or clients, codec, threat=threat).terms


def traffic(terms: Terms) -> Traffic:
    """Return one client's bytes when nobody drops out, by measuring messages of the right sizes."""
    degree, malicious = terms.plan.degree, terms.plan.malicious
    holders = degree + terms.plan.complete
    key, signature = bytes(DIGEST_BYTES), bytes(terms.signature_bytes)
    names = _table(degree + 1, 0)
    replies: list[m.Message] = [
        m.Keys(key, key, signature),
        m.Shares(key, key, bytes(2 * DIGEST_BYTES * holders), bytes(m.SEALED_BYTES * degree)),
        m.Reveal(_table(holders, ELEMENT_BYTES)),
    ]
    requests: list[m.Message] = [
        terms.invite,
        m.KeyList(_table(degree + 1, terms.key_row_bytes)),
        m.Delivery(_table(degree, m.SEALED_BYTES)),
        m.Unmask(names, _table(terms.quorum if malicious else 0, len(signature))),
    ]
    if malicious:
        replies.append(m.Confirmation(signature))
        requests.append(m.Survivors(names))
    return Traffic(sum(map(_size, replies)) + _upload(terms), sum(map(_size, requests)))


def report(terms: Terms, what: str) -> Iterator[str]:
    chosen, (sent, received) = terms.plan, traffic(terms)
    graph = "complete graph" if chosen.complete else "sparse graph"
    rows = {
        "Clients": f"{chosen.clients:,}",
        "Server": "malicious" if chosen.malicious else "curious",
        "Neighbours": f"{chosen.degree:,} for each client ({graph})",
        "Threshold": f"{chosen.threshold:,} shares",
        "May collude": f"{chosen.colluding:,}",
        "May drop out": f"{chosen.clients - terms.quorum:,}",
        "Input": what,
        "A client sends": f"{sent:,} bytes",
        "A client receives": f"{received:,} bytes",
    }
    yield from (f"{label:<19}{text}" for label, text in rows.items())
    yield ""
    yield from _guarantee(chosen, terms.quorum)


def _guarantee(chosen: Plan, quorum: int) -> Iterator[str]:
    helped = f"with up to {_clients(chosen.colluding)}" if chosen.colluding else "with no client"
    conduct = "may lie as it likes" if chosen.malicious else "follows the protocol"
    yield (
        f"A server that {conduct}, and colludes {helped}, learns one aggregate and who is in it, "
        f"and no more. That aggregate holds the inputs of at least {chosen.honest:,} honest "
        f"{'client' if chosen.honest == 1 else 'clients'}."
    )
    if chosen.honest < 2:
        yield "WARNING: so the aggregate may be one client's input. Assume that fewer collude."
    if chosen.malicious:
        yield "Each client must get the roster from someone other than the server."
    else:
        yield "A server that departs from the protocol can read inputs."
    spare = chosen.clients - quorum
    yield f"The round survives the loss of {'up to ' + _clients(spare) if spare else 'no client'}."
    if not chosen.complete:
        yield (
            "The graph is random: it fails to protect with chance below 2^-40, and fails to "
            "finish with chance below 2^-20."
        )
    yield "Nothing stops a client from lying about its input, or the server about the result."


def _clients(count: int) -> str:
    return "1 client" if count == 1 else f"{count:,} clients"


def _table(rows: int, width: int) -> bytes:
    return m.write_table(dict.fromkeys(range(rows), bytes(width)))


def _size(message: m.Message) -> int:
    return len(write_frame(message, 0, bytes(DIGEST_BYTES)))


def _upload(terms: Terms) -> int:
    blocks = terms.vector.blocks
    # Each kind of block is measured once, as number 0; larger numbers take more room.
    zeros = {block: memoryview(bytes(packed_size(block))) for block in set(blocks)}
    first = {block: _size(m.InputBlock(0, lanes)) for block, lanes in zeros.items()}
    encode = msgspec.msgpack.encode
    return sum(first[block] + len(encode(number)) - 1 for number, block in enumerate(blocks))

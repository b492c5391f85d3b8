"""A round's traffic and guarantee, worked out without running it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from secagg._checks import whole_number
from secagg.cli.settings import CodecOptions, Kind, forbid
from secagg.codecs import Codec, NoisyUnion, Sum
from secagg.codecs.base import MAX_LANES, Encoding, Segment
from secagg.codecs.clipped import ClippedEncoding
from secagg.crypto.hashing import DIGEST_BYTES
from secagg.crypto.identity import PUBLIC_KEY_BYTES, PublicIdentity
from secagg.crypto.shamir import ELEMENT_BYTES
from secagg.parties.trust import Trust
from secagg.protocol import messages as m
from secagg.protocol.framing import write_frame
from secagg.protocol.packing import packed_size
from secagg.protocol.round import Group
from secagg.protocol.terms import Terms, context_digest
from secagg.protocol.threat import Plan, plan


class Traffic(NamedTuple):
    sent: int
    received: int


def model_codec(settings: CodecOptions, values: int | None) -> tuple[Codec[Any], str]:
    """Return the codec, and what an input is."""
    if settings.kind is Kind.union:
        forbid("a union", values=values)
        most = settings.capacity or settings.universe
        return settings.union_codec(), f"ids, for a union of up to {most:,}"
    size = whole_number("--values", 100_000 if values is None else values, 1, MAX_LANES)
    codec = settings.tensor_codec(np.broadcast_to(np.float32(0), size))
    if not isinstance(codec, Sum):
        return codec, f"{size:,} floats, scaled down to a norm of {settings.max_norm:g}"
    (field,) = codec.fields
    return codec, f"{size:,} floats within {field.bound:g}, to a precision of {field.precision:.3g}"


def model_terms(clients: int, trust: Trust, codec: Codec[Any]) -> Terms:
    threat, min_contributors = trust.threat, trust.min_contributors
    listed = range(clients if plan(clients, threat, series=True).malicious else 0)
    roster = [PublicIdentity(index.to_bytes(PUBLIC_KEY_BYTES)) for index in listed]
    terms = Terms(Group(roster or clients, threat, min_contributors, series=True).new_setup())
    terms.take_task(codec, context_digest(b""))
    return terms


def traffic(terms: Terms) -> Traffic:
    """Return one client's bytes when nobody drops out, by measuring messages of the right sizes."""
    degree = terms.plan.degree
    holders = degree + terms.plan.complete
    key, signature = bytes(DIGEST_BYTES), bytes(terms.signature_bytes)
    keys, names = table_of(degree + 1, terms.key_row_bytes), table_of(degree + 1, 0)
    table = keys if terms.everyone else table_of(degree, m.SEALED_BYTES)
    call = m.Call(terms.codec.description, terms.codec.tuning, terms.context, table)
    set_up: list[tuple[m.Message, m.Message]]
    closing: list[tuple[m.Message, m.Message]] = []
    if terms.everyone:
        set_up = [(terms.invite, m.MaskKey(key, signature))]
    else:
        commitments, sealed = bytes(2 * DIGEST_BYTES * holders), bytes(m.SEALED_BYTES * degree)
        set_up = [
            (terms.invite, m.Keys(key, key, signature)),
            (m.KeyList(keys), m.Shares(key, key, commitments, sealed)),
        ]
        shares = table_of(holders, ELEMENT_BYTES)
        if terms.plan.malicious:
            closing = [(m.Survivors(names), m.EarlyReveal(signature, shares))]
        else:
            closing = [(m.Unmask(names, b""), m.Reveal(shares))]
    # The set-up counts twice, since a hub always prepares its next round.
    requests, replies = zip(*set_up, *set_up, *closing, strict=True)
    return Traffic(
        sum(map(frame_bytes, replies)) + upload_bytes(terms.vector.blocks),
        sum(map(frame_bytes, requests)) + frame_bytes(call),
    )


def report(terms: Terms, what: str) -> Iterator[str]:
    chosen, (sent, received) = terms.plan, traffic(terms)
    graph = "complete graph" if chosen.complete else "sparse graph"
    rows = {
        "Clients": f"{chosen.clients:,}",
        "Server": "malicious" if chosen.malicious else "curious",
        "Neighbours": f"{chosen.degree:,} for each client ({graph})",
        "Threshold": "everyone" if terms.everyone else f"{chosen.threshold:,} shares",
        "May collude": f"{chosen.colluding:,}",
        "May drop out": f"{chosen.clients - terms.quorum:,}",
        "Input": what,
        "A client sends": f"{sent:,} bytes",
        "A client receives": f"{received:,} bytes",
    }
    noise = noise_rows(terms.codec, terms.encoding, chosen.clients / chosen.honest)
    yield from aligned(rows | noise)
    yield from _guarantee(chosen, terms.quorum, terms.codec.noised)
    yield from closing_words(terms.codec, "the colluders are no more than that")


def aligned(rows: dict[str, str]) -> Iterator[str]:
    yield from (f"{label:<19}{text}" for label, text in rows.items())
    yield ""


def noise_rows(codec: Codec[Any], encoding: Encoding[Any], shares: float) -> dict[str, str]:
    """Describe the noise, which with everyone's part has `shares` times the needed variance."""
    if codec.privacy is None:
        return {}
    source = codec if isinstance(codec, NoisyUnion) else encoding
    assert isinstance(source, NoisyUnion | ClippedEncoding)
    deviation = source.noise_std * math.sqrt(shares)
    rows = {
        "Noise": f"deviation {deviation:.3g} on each value of the sum",
        "Of that, needed": f"{source.noise_std:.3g}; the rest is in case others add none",
    }
    if isinstance(codec, NoisyUnion):
        rows["Noise"] = (
            f"deviation {deviation:.3g} on each id's weight; each of k ids adds 1/sqrt(k)"
        )
    return rows


def closing_words(codec: Codec[Any], condition: str, proved: bool = False) -> Iterator[str]:
    if privacy := codec.privacy:
        rounds = "this round" if privacy.rounds == 1 else f"{privacy.rounds:,} such rounds together"
        yield (
            f"If {condition}, each input has epsilon {privacy.epsilon:g} at delta "
            f"{privacy.delta:g} over {rounds}. Who took part is not hidden."
        )
    liar = "input, within the norm" if proved else "input"
    yield f"Nothing stops a client from lying about its {liar}, or the server about the result."


def _guarantee(chosen: Plan, quorum: int, noised: bool) -> Iterator[str]:
    helped = f"with up to {_clients(chosen.colluding)}" if chosen.colluding else "with no client"
    conduct = "may lie as it likes" if chosen.malicious else "follows the protocol"
    yield (
        f"A server that {conduct}, and colludes {helped}, learns one aggregate and who is in it, "
        f"and no more. That aggregate holds the inputs of at least {chosen.honest:,} honest "
        f"{'client' if chosen.honest == 1 else 'clients'}."
    )
    if chosen.honest < 2 and not noised:
        yield "WARNING: so the aggregate may be one client's input. Assume that fewer collude."
    if quorum == 2 and not noised:
        yield "Of a sum of two, each party can work out the other's input."
    if chosen.malicious:
        yield "Each client must get the roster from someone other than the server."
    else:
        yield "A server that departs from the protocol can read inputs."
    spare = chosen.clients - quorum
    if spare and noised:
        yield f"The round survives the loss of up to {_clients(spare)}."
    elif spare:
        yield (
            f"The round survives the loss of up to {_clients(spare)}. Two aggregates of like "
            "inputs over different clients give away whoever is in only one."
        )
    else:
        yield "The round needs everyone; --dropout states a share that may be missing."
    if not chosen.complete:
        yield (
            "The graph is random: it fails to protect with chance below 2^-40, and fails to "
            "finish with chance below 2^-20."
        )


def _clients(count: int) -> str:
    return "1 client" if count == 1 else f"{count:,} clients"


def table_of(rows: int, width: int) -> bytes:
    return m.write_table(dict.fromkeys(range(rows), bytes(width)))


def frame_bytes(message: m.Message) -> int:
    return len(write_frame(message, 0, bytes(DIGEST_BYTES)))


def upload_bytes(blocks: Sequence[Segment]) -> int:
    # Each kind of block is measured once, as number 0; larger numbers take more room.
    zeros = {block: memoryview(bytes(packed_size(block))) for block in set(blocks)}
    first = {block: frame_bytes(m.InputBlock(0, lanes)) for block, lanes in zeros.items()}
    encode = msgspec.msgpack.encode
    return sum(first[block] + len(encode(number)) - 1 for number, block in enumerate(blocks))

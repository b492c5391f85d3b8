"""The reference's parties, set up from a vector and drawing from its entropy."""

import struct
from contextlib import contextmanager

from tests.reference import client, description, primitives, server, sets, tensors

from .play import Failure, read_items, write_items

ERRORS = {
    client.Ignored: "BadMessage",
    client.Refused: "Refusal",
    server.Fault: "BadMessage",
    server.TooFewClients: "TooFewClients",
    server.CorruptRound: "CorruptRound",
    sets.CapacityExceeded: "CapacityExceeded",
}
SET_CODECS = {
    "bitmap union": sets.BitmapUnion,
    "histogram": sets.Histogram,
    "sketch union": sets.SketchUnion,
}


@contextmanager
def named_errors():
    try:
        yield
    except tuple(ERRORS) as error:
        raise Failure(ERRORS[type(error)]) from error


def codec_of(case):
    settings = dict(case["codec"])
    kind = settings.pop("codec")
    return (
        tensors.Tensors(kind, **settings) if "tensors" in settings else SET_CODECS[kind](**settings)
    )


def seeds_of(case):
    texts = [client["identity"] for client in case["clients"] if "identity" in client]
    return [bytes.fromhex(text.removeprefix("secagg-secret-1-"))[:32] for text in texts]


def roster_of(case):
    return [primitives.verifying_key(seed) for seed in seeds_of(case)]


def description_of(case):
    return description.describe(
        bytes.fromhex(case["round_id"]),
        len(case["clients"]),
        roster_of(case),
        case["threat"],
        case["min_contributors"],
        codec_of(case).description,
        case["context"].encode(),
    )


def rounded(fraction, dtype, kind):
    """Give an exact result the precision of the dtype in which the library returns it."""
    if "float" not in dtype:
        return round(fraction)
    code = {"float16": "f" if kind == "sum" else "e", "float32": "f", "float64": "d"}[dtype]
    return struct.unpack(code, struct.pack(code, float(fraction)))[0]


class Client:
    def __init__(self, case, index, entropy):
        self.written, self.kind = case["clients"][index], case["codec"]["codec"]
        seeds = seeds_of(case)
        self.party = client.Client(
            codec_of(case),
            case["threat"],
            case["min_contributors"],
            case["context"].encode(),
            seeds[index] if seeds else None,
            roster_of(case),
            entropy,
        )

    def respond(self, request):
        value = self.written["input"]
        if self.kind in SET_CODECS:
            value = (dict if self.kind == "histogram" else read_items)(value)
        with named_errors():
            return self.party.respond(request, value, self.written.get("weight", 1))


class Server:
    def __init__(self, case, entropy):
        self.codec = case["codec"]
        self.party = server.Server(description_of(case), codec_of(case), case.get("ring"))

    @property
    def phase(self):
        return self.party.phase

    def requests(self):
        return self.party.requests().items()

    def has_dropped(self, index):
        return index not in self.party.placed

    def receive(self, index, reply):
        with named_errors():
            self.party.receive(index, reply)

    def advance(self):
        with named_errors():
            self.party.advance()

    def result(self):
        kind, value = self.codec["codec"], self.party.value
        result = {"included": self.party.survivors}
        if kind == "histogram":
            return result | {"value": [[item, count] for item, count in enumerate(value) if count]}
        if kind in SET_CODECS:
            return result | {"value": write_items(value)}
        if kind == "weighted mean":
            result["weight"] = self.party.total.lanes[-2]
        pairs = zip(value, self.codec["tensors"], strict=True)
        return result | {"value": [[rounded(x, t[2], kind) for x in xs] for xs, t in pairs]}

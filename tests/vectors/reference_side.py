"""The reference's parties, set up from a vector and drawing from its entropy."""

import struct
from contextlib import contextmanager

from tests.reference import (
    client,
    committee,
    description,
    member,
    model_mean,
    primitives,
    private,
    proved,
    series,
    server,
    sets,
    tensors,
)

from .play import (
    Failure,
    is_proved,
    read_items,
    read_numbers,
    write_items,
    write_numbers,
    write_rounded,
)

ERRORS = {
    client.Ignored: "BadMessage",
    client.Refused: "Refusal",
    server.Fault: "BadMessage",
    server.TooFewClients: "TooFewClients",
    server.CorruptRound: "CorruptRound",
    sets.CapacityExceeded: "CapacityExceeded",
    model_mean.RangeTooSmall: "RangeTooSmall",
    model_mean.NoMean: "RoundAborted",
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
    if kind == "model mean":
        return model_mean.ModelMean(settings["tensors"], map(read_numbers, settings["model"]))
    return (
        tensors.Tensors(kind, **settings) if "tensors" in settings else SET_CODECS[kind](**settings)
    )


def proved_codec_of(case):
    settings = dict(case["codec"])
    kind = settings.pop("codec")
    if kind == "noisy union":
        return private.NoisyUnion(**settings, members=len(case["members"]))
    return (
        private.Histogram(**settings)
        if kind == "histogram"
        else private.ClippedSum(kind, **settings)
    )


def seeds_of(case, role="clients"):
    texts = [client["identity"] for client in case[role] if "identity" in client]
    return [bytes.fromhex(text.removeprefix("secagg-secret-1-"))[:32] for text in texts]


def roster_of(case, role="clients"):
    return [primitives.verifying_key(seed) for seed in seeds_of(case, role)]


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


def input_of(case, index):
    client, kind = case["clients"][index], case["codec"]["codec"]
    value = client["input"]
    if value is not None and "tensors" not in case["codec"]:
        value = (dict if kind == "histogram" else read_items)(value)
    elif value is not None:
        value = list(map(read_numbers, value))
    return value, client.get("weight", 1)


class Client:
    def __init__(self, case, index, entropy):
        self.input = input_of(case, index)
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
        with named_errors():
            return self.party.respond(request, *self.input)


class Server:
    def __init__(self, case, entropy):
        self.codec = case["codec"]
        self.party = server.Server(description_of(case), case.get("ring"))
        self.party.take_task(codec_of(case), case["context"].encode())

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
        return result_of(self.codec, self.party)


def result_of(codec, finished):
    kind, value = codec["codec"], finished.value
    result = {"included": finished.survivors}
    if any(finished.tally):
        result["tally"] = finished.tally
    if kind.startswith("clipped"):
        return result | {"value": list(map(write_rounded, value))}
    if kind == "histogram":
        return result | {"value": [[item, count] for item, count in enumerate(value) if count]}
    if kind.endswith("union"):
        return result | {"value": write_items(value)}
    if kind == "model mean":
        return result | {"weight": value[1], "value": list(map(write_numbers, value[0]))}
    if kind == "weighted mean":
        result["weight"] = finished.lanes[-1]
    pairs = zip(value, codec["tensors"], strict=True)
    return result | {"value": [[rounded(x, t[2], kind) for x in xs] for xs, t in pairs]}


class Member:
    def __init__(self, case, index, entropy):
        self.index, seeds = index, seeds_of(case)
        identity = seeds[index] if seeds else None
        self.party = member.Member(
            case["threat"], case["min_contributors"], identity, roster_of(case), entropy
        )

    def forget(self):
        self.party.rounds.clear()

    def respond(self, request, case):
        task = codec_of(case), case["context"].encode()
        with named_errors():
            return self.party.respond(request, *task, *input_of(case, self.index))


def task_of(case):
    return (proved_codec_of if is_proved(case) else codec_of)(case), case["context"].encode()


class Sender:
    def __init__(self, case, index, entropy):
        self.task = *task_of(case), *input_of(case, index)
        self.party = (proved if is_proved(case) else committee).Sender(
            seeds_of(case)[index], roster_of(case, "members"), case["min_senders"], entropy
        )

    def respond(self, call):
        with named_errors():
            return self.party.respond(call, *self.task)


class CommitteeMember:
    def __init__(self, case, index, entropy):
        identity, noise = seeds_of(case, "members")[index], case["members"][index].get("noise")
        self.party = proved.Member(identity, roster_of(case), entropy, noise)

    def respond(self, request):
        with named_errors():
            return self.party.respond(request)


class CommitteeServer(Server):
    def __init__(self, case, entropy):
        self.codec, rosters = case["codec"], (roster_of(case, "members"), roster_of(case))
        limits = case["min_senders"], case["max_senders"]
        if is_proved(case):
            self.party = proved.Server(entropy, *rosters, *limits, *task_of(case))
        else:
            task = *task_of(case), bytes.fromhex(case["tuning"])
            self.party = committee.Server(entropy(32), *rosters, *limits, *task)

    def verify(self):
        self.party.verify()

    def result(self):
        place = self.party.senders.index
        rejected = sorted([place(name), why] for name, why in self.party.rejected.items())
        return super().result() | ({"rejected": rejected} if rejected else {})

    def request(self, index):
        return self.party.request(index)

    def take(self, message):
        with named_errors():
            self.party.take(message)


class Series(Server):
    def __init__(self, case, entropy):
        terms = len(case["clients"]), roster_of(case), case["threat"], case["min_contributors"]
        setups = (description.set_up(bytes.fromhex(one), *terms) for one in case["round_ids"])
        self.party = series.Series(setups, iter(case["rings"]), case["threat"])

    def start(self, case):
        self.codec, tunings = case["codec"], map(bytes.fromhex, case.get("tunings", ()))
        self.party.start(codec_of(case), case["context"].encode(), tunings)

    def has_dropped(self, index):
        return index not in self.party.current.placed

    def result(self):
        return result_of(self.codec, self.party.current)

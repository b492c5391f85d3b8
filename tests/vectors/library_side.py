"""The library's parties, set up from a vector and drawing from its entropy."""

import os
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

import secagg
from secagg import codecs
from secagg.codecs import noise
from secagg.crypto import entropy as entropy_source
from secagg.privacy import MemoryLedger
from secagg.protocol.server_steps import ServerSteps
from tests.undithered import without_dither

from .play import (
    Entropy,
    Failure,
    is_proved,
    read_items,
    read_numbers,
    write_items,
    write_numbers,
    write_rounded,
)

CODECS = {
    "sum": codecs.Sum,
    "mean": codecs.Mean,
    "weighted mean": codecs.WeightedMean,
    "bitmap union": codecs.BitmapUnion,
    "histogram": codecs.Histogram,
    "sketch union": codecs.SketchUnion,
    "clipped sum": codecs.ClippedSum,
    "clipped mean": codecs.ClippedMean,
    "noisy union": codecs.NoisyUnion,
}
_BEGIN_STEPS = ServerSteps.__init__


@contextmanager
def drawing_from(entropy):
    def after_spare_bytes(steps, *arguments):
        """A server's entropy has 32 unused bytes for each round, and stored states rest on that."""
        entropy(32)
        _BEGIN_STEPS(steps, *arguments)

    try:
        with (
            patch.object(entropy_source, "random_bytes", entropy),
            patch.object(ServerSteps, "__init__", after_spare_bytes),
            without_dither(),
        ):
            yield
    except secagg.SecAggError as error:
        raise Failure(type(error).__name__) from error


@contextmanager
def adding_noise(steps):
    """The sampler's key is then no part of the vector's entropy."""
    with (
        patch.object(noise, "entropy", SimpleNamespace(random_bytes=os.urandom)),
        patch.object(codecs.Skellam, "sample", lambda *_: np.array(steps)),
    ):
        yield


def tree_of(tensors, flat_values):
    root = {}
    for (path, shape, dtype), values in zip(tensors, flat_values, strict=True):
        *parents, last = ["top", *path]
        node = root
        for key in parents:
            node = node.setdefault(key, {})
        if values is not None:
            node[last] = np.array(read_numbers(values), dtype).reshape(shape)
    return root["top"]


def flat_values_of(tensors, tree):
    for path, *_ in tensors:
        node = tree
        for key in path:
            node = node.get(key)
        yield None if node is None else write_numbers(node.reshape(-1).tolist())


def codec_of(case):
    settings = dict(case["codec"])
    if "model" in settings:
        return codecs.ModelMean(tree_of(settings["tensors"], settings["model"]))
    if tensors := settings.pop("tensors", None):
        settings["like"] = tree_of(tensors, case["clients"][0]["input"])
    if target := settings.get("privacy"):
        settings["privacy"] = secagg.Privacy(*target[:3], share=target[3])
    if deviation := settings.pop("skellam", None):
        settings["noise"] = codecs.Skellam(deviation)
    first_defaults = settings.pop("first_defaults", False)
    codec = CODECS[settings.pop("codec")](**settings)
    return codec.with_first_defaults() if first_defaults else codec


def value_of(case, index):
    client, codec = case["clients"][index], case["codec"]
    if client["input"] is None:
        return None
    if "tensors" not in codec:
        return (dict if codec["codec"] == "histogram" else read_items)(client["input"])
    tree = tree_of(codec["tensors"], client["input"])
    return codecs.Weighted(tree, client["weight"]) if "weight" in client else tree


def threat_of(written):
    shares = {name: share for name, share in written.items() if name != "malicious"}
    return (secagg.Threat.malicious if written["malicious"] else secagg.Threat.curious)(**shares)


def identities_of(case):
    return [secagg.Identity.load(c["identity"]) for c in case["clients"] if "identity" in c]


def policy_of(case):
    outsiders = map(secagg.PublicIdentity.parse, case.get("outsiders", ()))
    return secagg.Policy(
        [*(identity.public for identity in identities_of(case)), *outsiders] or None,
        codec_of(case),
        threat=threat_of(case["threat"]),
        min_contributors=case["min_contributors"],
    )


class Client:
    def __init__(self, case, index, entropy):
        identities = identities_of(case)
        self.identity = identities[index] if identities else None
        self.policy, self.value, self.entropy = policy_of(case), value_of(case, index), entropy
        context = case["context"].encode()
        self.party = secagg.Client(
            self.identity, self.policy, self.value, context=context, ledger=MemoryLedger()
        )

    def restore(self, saved):
        with drawing_from(self.entropy):
            self.party = secagg.Client.restore(
                saved, self.identity, self.policy, ledger=MemoryLedger()
            )
            if self.party.phase in ("keys", "shares", "input"):
                self.party.provide(self.value)

    def respond(self, request):
        with drawing_from(self.entropy):
            return self.party.respond(request)


class Server:
    def __init__(self, case, entropy):
        self.codec, self.entropy = case["codec"], entropy
        with drawing_from(entropy):
            described = secagg.Round(
                [identity.public for identity in identities_of(case)] or len(case["clients"]),
                codec_of(case),
                threat=threat_of(case["threat"]),
                context=case["context"].encode(),
                min_contributors=case["min_contributors"],
            )
            self.party = secagg.Server(described)

    @property
    def phase(self):
        return None if self.party.done else self.party.phase.value

    def requests(self):
        return self.party.requests()

    def has_dropped(self, index):
        return index in self.party.dropped

    def receive(self, index, reply):
        with drawing_from(self.entropy):
            self.party.receive(index, reply)

    def advance(self):
        with drawing_from(self.entropy):
            self.party.advance()

    def result(self):
        result = self.party.result
        value, written = result.value, {"included": result.included}
        if result.unusable or result.altered:
            written["tally"] = [result.unusable, result.altered]
        if isinstance(value, codecs.Weighted):
            value, written["weight"] = value
        if "tensors" in self.codec:
            return written | {"value": list(flat_values_of(self.codec["tensors"], value))}
        if isinstance(value, dict):
            return written | {"value": [list(pair) for pair in value.items()]}
        return written | {"value": write_items(value)}


class Member:
    def __init__(self, case, index, entropy):
        identities = identities_of(case)
        self.index, self.identity = index, identities[index] if identities else None
        self.entropy, self.ledger = entropy, MemoryLedger()
        self.forget()

    def forget(self):
        self.party = secagg.Member(self.identity, ledger=self.ledger)

    def restore(self, saved):
        self.party = secagg.Member.restore(saved, self.identity, ledger=self.ledger)

    def respond(self, request, case):
        value, context = value_of(case, self.index), case["context"].encode()
        with drawing_from(self.entropy):
            return self.party.respond(request, policy_of(case), lambda: value, context=context)


def committee_of(case):
    return [secagg.Identity.load(member["identity"]) for member in case["members"]]


def public(identities):
    return [identity.public for identity in identities]


class Sender:
    def __init__(self, case, index, entropy):
        self.entropy, self.task = entropy, (codec_of(case), lambda: value_of(case, index))
        self.context = case["context"].encode()
        self.party = secagg.Sender(
            identities_of(case)[index],
            public(committee_of(case)),
            min_senders=case["min_senders"],
            ledger=MemoryLedger(),
        )

    def respond(self, call):
        with drawing_from(self.entropy):
            return self.party.respond(call, *self.task, context=self.context)


class CommitteeMember:
    def __init__(self, case, index, entropy):
        self.entropy, self.own = entropy, (committee_of(case)[index], public(identities_of(case)))
        self.party = secagg.CommitteeMember(*self.own, ledger=MemoryLedger())
        self.noise = case["members"][index].get("noise")

    def restore(self, saved):
        self.party = secagg.CommitteeMember.restore(saved, *self.own, ledger=MemoryLedger())

    def respond(self, request):
        with drawing_from(self.entropy), adding_noise(self.noise):
            return self.party.respond(request)


class CommitteeServer(Server):
    """It also draws keys to test for small order. They reach no message, and so no vector."""

    def __init__(self, case, entropy):
        self.codec, self.entropy, self.batch = case["codec"], entropy, None
        with drawing_from(Entropy(entropy(64 if is_proved(case) else 32) + os.urandom(32))):
            self.party = secagg.CommitteeServer(
                public(committee_of(case)),
                public(identities_of(case)),
                codec_of(case),
                min_senders=case["min_senders"],
                max_senders=case["max_senders"],
                context=case["context"].encode(),
            )

    @property
    def phase(self):
        return "verify" if self.batch else super().phase

    def request(self, index):
        return (
            self.party.call if self.phase == "input" else (self.batch or self.party).request(index)
        )

    def receive(self, index, reply):
        with drawing_from(os.urandom if self.phase == "keys" else self.entropy):
            (self.batch or self.party).receive(index, reply)

    def verify(self):
        with drawing_from(self.entropy):
            self.batch = self.party.batch(full=False)

    def advance(self):
        with drawing_from(os.urandom if self.phase == "keys" else self.entropy):
            if self.batch:
                self.party.settle(self.batch)
            else:
                self.party.advance()
        self.batch = None

    def result(self):
        written = super().result()
        if self.codec["codec"].startswith("clipped"):
            written["value"] = list(map(write_rounded, written["value"]))
        if rejected := self.party.result.left_out:
            written["rejected"] = sorted(map(list, rejected.items()))
        return written

    def take(self, message):
        with drawing_from(self.entropy):
            self.party.take(message)


class Series(Server):
    def __init__(self, case, entropy):
        self.entropy = entropy
        self.series = secagg.Series(
            [identity.public for identity in identities_of(case)] or len(case["clients"]),
            threat=threat_of(case["threat"]),
            min_contributors=case["min_contributors"],
        )

    def start(self, case):
        self.codec, codec = case["codec"], codec_of(case)
        if tunings := list(map(bytes.fromhex, case.get("tunings", ()))):
            # The choice is the server's, so the vectors do not pin how the library makes it.
            codec.tuned_by = lambda *_: codec.tuned(tunings.pop(0) if tunings else b"")
        with drawing_from(self.entropy):
            self.party = self.series.start(codec, context=case["context"].encode())

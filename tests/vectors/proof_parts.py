"""Vectors for the parameters and the draws of a proof. Keys, seeds and hashes are hexadecimal."""

import numpy as np

from secagg import UsageError, codecs
from secagg.crypto.field import FIELDS
from secagg.crypto.masks import Keystream
from secagg.protocol.committee.proofs import claim, subsets
from tests.reference import proofs

from .primitives import compute, written
from .rounds import stream

# By width: a key, as a little-endian number, and the place of the first word that Draw skips.
SKIPS = {32: (12_606, 6_288), 34: (3_529, 6_125)}


class Library:
    def parameters(self, lanes, bound, most, deviation, members):
        margin = codecs.Skellam(deviation).headroom(1, codecs.Setting(most, 1, b"", members))
        try:
            own = claim.claim_of(lanes, bound, most, margin)
        except UsageError:
            return None
        sizes = [own.window, own.field.prime, own.rows, own.columns, own.digit_columns]
        return [*sizes, [block.length for block in own.blocks]]

    def digits(self, top, values):
        own = claim.Digits(top)
        return [own.weights.tolist(), *own.of(np.array(values)).tolist()]

    def draw(self, key, bits, start, count):
        return FIELDS[bits - 32].draw(Keystream(key), start + count)[start:].tolist()

    def subset_sums(self, lanes, places, values, challenge):
        x, field = np.zeros(lanes, np.int64), FIELDS[0]
        x[places] = values
        return field.centred(subsets.subset_sums(field, x, challenge)).tolist()

    def points(self, seed, header, bits):
        return claim.Claim(1, 1, FIELDS[bits - 32]).points(seed, *header)


class Reference:
    def parameters(self, lanes, bound, most, deviation, members):
        if prime := proofs.prime(bound, most, deviation, members):
            own = proofs.Claim(lanes, bound, prime)
            return [own.W, prime, own.n, own.m, own.y, own.blocks]
        return None

    def digits(self, top, values):
        return [proofs.weights(top), *(proofs.digits(value, top) for value in values)]

    def draw(self, key, bits, start, count):
        return proofs.take(proofs.draw(key, proofs.PRIMES[bits - 32]), start + count)[start:]

    def subset_sums(self, lanes, places, values, challenge):
        x = [0] * lanes
        for place, value in zip(places, values, strict=True):
            x[place] = value
        return proofs.subset_sums(x, challenge)

    def points(self, seed, header, bits):
        return proofs.points(seed, header, proofs.PRIMES[bits - 32])


def calls():
    usual = {"lanes": 1000, "bound": 2048**2, "most": 1000, "deviation": 4900.0, "members": 2}
    changes = [{"lanes": lanes} for lanes in (1, 1000, 1024, 512**2 + 1, 2**20 - 1, 2**20)]
    changes += [{"bound": bound} for bound in (1, *(2**power for power in range(23, 32)))]
    # The first two are on either side of the most senders that the least field holds.
    changes += [{"most": most} for most in (1_048_542, 1_048_543, 10**7)]
    changes += [
        {"most": 1_020_000, "deviation": 2.0**20, "members": members} for members in (2, 64)
    ]
    for change in changes:
        yield "parameters", usual | change
    for top, values in [(1, [0, 1]), (8, [0, 7, 8]), (22, [0, 15, 16, 21, 22]), (31, [16, 31])]:
        yield "digits", {"top": top, "values": values}
    key = stream("key", 32)
    for bits in range(32, 41):
        yield "draw", {"key": key, "bits": bits, "start": 0, "count": 3}
    for bits, (number, place) in SKIPS.items():
        rare = number.to_bytes(32, "little")
        yield "draw", {"key": rare, "bits": bits, "start": place - 1, "count": 3}
    for lanes, places in [(3, [0, 1, 2]), (2**20 + 5, [1, 2**20 - 1, 2**20 + 4])]:
        sparse = {"lanes": lanes, "places": places, "values": [1, 2, -4]}
        yield "subset_sums", sparse | {"challenge": key}
    header = [stream(name, 32) for name in ("call", "identity", "sender's key")]
    for bits in 32, 40:
        yield "points", {"seed": key, "header": header, "bits": bits}


def vectors():
    for function, arguments in calls():
        arguments = {name: written(value) for name, value in arguments.items()}
        result = compute(Library(), function, arguments)
        yield {"function": function, "arguments": arguments, "result": result}

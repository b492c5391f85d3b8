"""The specification's "Committee rounds". Like the reference's codecs, it draws no noise."""

import hashlib
import struct
from collections import namedtuple

from . import primitives as p
from . import wire
from .client import Ignored, Refused, parsed, require
from .server import CorruptRound, Fault, need
from .server import require as expect
from .sets import Histogram
from .tensors import Tensors
from .vector import Vector

FIELDS = "round_id committee senders least most codec tuning context segments noise"
DEVIATIONS = {1: (2, 2**40), 2: (5e-324, 2**20)}


class Terms:
    @property
    def digest(self):
        return p.H(self.tag, *self)

    @property
    def members(self):
        return p.chunks(self.committee, 32)

    @property
    def salt(self):
        return p.H("committee-salt", self.round_id)

    def vector(self, lanes=None, tally=(0, 0)):
        return Vector(list(struct.iter_unpack("<QB", self.segments)), lanes, tally)

    def check(self):
        m = len(set(self.members))
        require(2 <= m <= 64 and len(self.committee) == 32 * m, "committee")
        require(1 <= self.least <= self.most <= 10_000_000, "numbers of senders")
        require(not len(self.segments) % 9 and not len(self.noise) % 17, "whole rows")
        segments = list(struct.iter_unpack("<QB", self.segments))
        require(all(1 <= bits <= 64 or bits == 128 for _, bits in segments), "widths")
        words = sum(count * (2 if bits == 128 else 1) for count, bits in segments)
        require(len(segments) <= 1024 and words <= 2**34, "lanes")
        require(len(self.noise) <= 17 * 2**16, "rows of noise")
        for count, kind, deviation in struct.iter_unpack("<QBd", self.noise):
            low, high = DEVIATIONS.get(kind, (1, 0))
            require(kind == 0 or low <= deviation <= high, "noise")
            words -= count
        require(words >= 0, "more noise than lanes")
        return self

    def keys(self, table):
        try:
            rows = wire.parse_table(table, 96, len(self.members))
        except wire.Malformed:
            raise Refused("table") from None
        keys = [row[:32] for row in rows.values()]
        require(len(set(keys)) == len(self.members), "a key missing or repeated")
        require(all(self.is_key_of(j, row[:32], row[32:]) for j, row in rows.items()), "keys")
        return keys

    def is_key_of(self, j, key, signature):
        signed = p.is_signed(self.members[j], signature, "member-key", self.digest, j, key)
        return signed and not p.has_small_order(key)

    def is_header(self, C, identity, key, signature, *hashes):
        signed = p.is_signed(identity, signature, self.header_tag, C, key, *hashes)
        whole = len(b"".join([identity, key, signature, *hashes])) == self.row_size
        return signed and whole and not p.has_small_order(key)

    def blocks(self, index, vector):
        return b"".join(
            wire.frame(wire.BLOCK, index, self.digest, e, p.pack(vector.block(e), bits))
            for e, (*_, bits) in enumerate(vector.blocks)
        )


class Summons(namedtuple("Summons", FIELDS), Terms):
    tag, header_tag, row_size = "summons", "header", 128


def roster_digest(senders):
    return p.H("senders", b"".join(sorted(senders)))


def stated_lanes(codec, most):
    segments = codec.segments(most)
    runs = []
    if isinstance(codec, Tensors | Histogram):
        weight_lanes = '"max_weight":' in codec.description
        runs = [sum(count for count, _ in segments) - weight_lanes]
    return (
        b"".join(struct.pack("<QB", *segment) for segment in segments),
        b"".join(struct.pack("<QBd", count, 0, 0) for count in runs),
    )


def summons_of(fields):
    require(len(fields) == len(Summons._fields), "a claim")
    return Summons(*fields)


class Sender:
    summons_of = staticmethod(summons_of)

    def __init__(self, identity, committee, fewest, draw):
        self.identity, self.committee, self.fewest, self.draw = identity, committee, fewest, draw
        self.ledger = {}

    def respond(self, call, codec, context, value, weight):
        kind, _, _, fields = parsed(call)
        if kind != wire.OPEN_CALL:
            raise Ignored("kind")
        s, table = self.summons_of(fields[0]).check(), fields[1]
        require((s.codec, s.context) == (codec.description, p.H("context", context)), "task")
        require(set(s.members) == set(self.committee) and s.least >= self.fewest, "terms")
        if s.tuning:
            require(hasattr(codec, "tuned"), "nothing to tune")
            codec = codec.tuned(s.tuning)
        self.check_lanes(s, codec)
        keys, C = s.keys(table), p.H("call", s.digest, table)
        require(self.ledger.setdefault((s.codec, s.context), C) == C, "the same task again")
        return self.upload(s, C, keys, codec, value, weight)

    def check_lanes(self, s, codec):
        require((s.segments, s.noise) == stated_lanes(codec, s.most), "lanes")

    def upload(self, s, C, keys, codec, value, weight):
        secret = self.draw(32)
        me, own = p.verifying_key(self.identity), p.public_key(secret)
        diverged = value and hasattr(codec, "has_diverged") and codec.has_diverged(value, weight)
        if value is None or diverged:
            vector = s.vector([0] * sum(count for count, _ in codec.segments(s.most)), (1, 0))
        else:
            altered = hasattr(codec, "alters") and codec.alters(value, weight)
            lanes = codec.encode(value, weight, s.most, s.salt, self.draw)
            vector = s.vector(lanes, (0, int(altered)))
        for key in keys:
            vector.add_mask(p.KDF(p.DH(secret, key), "sender-mask", C, me, own, key), 1)
        signature = p.sign(self.identity, "header", C, own)
        return wire.frame(wire.HEADER, 0, s.digest, me, own, signature) + s.blocks(0, vector)


class Member:
    summons_of = staticmethod(summons_of)

    def __init__(self, identity, senders, draw):
        self.identity, self.senders, self.draw, self.secrets = identity, senders, draw, {}

    def respond(self, request):
        kinds, _, _, bodies = zip(*map(parsed, wire.split(request)), strict=True)
        return self.reply(kinds, bodies)

    def reply(self, kinds, bodies):
        if kinds == (wire.SUMMONS,):
            return self.advertise(*self.admit(bodies[0]))
        if kinds[0] != wire.OPEN_CALL or set(kinds[1:]) != {wire.SENDER_LIST}:
            raise Ignored("kinds")
        (summons, table), *lists = bodies
        return self.answer(*self.admit(summons), table, [part for (part,) in lists])

    def admit(self, fields):
        s, me = self.summons_of(fields).check(), p.verifying_key(self.identity)
        require(me in s.members and s.senders == roster_digest(self.senders), "rosters")
        return s, s.members.index(me)

    def advertise(self, s, j):
        if s.digest not in self.secrets:
            self.secrets = dict(list(self.secrets.items())[-7:]) | {s.digest: self.draw(32)}
        key = p.public_key(self.secrets[s.digest])
        signature = p.sign(self.identity, "member-key", s.digest, j, key)
        return wire.frame(wire.MASK_KEY, j, s.digest, key, signature)

    def read(self, s, j, secret, table, lists, least):
        """Check a call and its list, and return the members' keys, C, L and the headers."""
        require(secret, "no key")
        keys, C = s.keys(table), p.H("call", s.digest, table)
        require(keys[j] == p.public_key(secret), "own key")
        require(not any(len(part) % s.row_size for part in lists), "whole rows")
        listed = b"".join(lists)
        rows = p.chunks(listed, s.row_size)
        headers = [(row[:32], row[32:64], *p.chunks(row[64:], 64)) for row in rows]
        names = [identity for identity, *_ in headers]
        require(least <= len(names) <= s.most, "number of senders")
        require(names == sorted(set(names) & set(self.senders)), "senders")
        require(all(s.is_header(C, *header) for header in headers), "headers")
        return keys, C, hashlib.sha256(listed).digest(), headers

    def answer(self, s, j, table, lists):
        secret = self.secrets.pop(s.digest, None)
        return self.unmasking(s, j, secret, *self.read(s, j, secret, table, lists, s.least))

    def unmasking(self, s, j, secret, keys, C, L, headers):
        assert not any(s.noise[8::17]), "the reference draws no noise"
        vector = s.vector()
        for identity, key, _ in headers:
            vector.add_mask(p.KDF(p.DH(secret, key), "sender-mask", C, identity, key, keys[j]), -1)
        for other, key in enumerate(keys):
            if other != j:
                mask_key = p.KDF(p.DH(secret, key), "member-mask", C, L, *sorted([j, other]))
                vector.add_mask(mask_key, 1 if j < other else -1)
        return s.blocks(j, vector)


class Server:
    """Takes each message whole."""

    def __init__(self, round_id, committee, senders, least, most, codec, context, tuning):
        codec = codec.tuned(tuning) if tuning else codec
        terms = round_id, b"".join(committee), roster_digest(senders), least, most
        task = codec.description, tuning, p.H("context", context)
        self.open(Summons(*terms, *task, *stated_lanes(codec, most)), codec, senders)
        self.total = self.s.vector()

    def open(self, summons, codec, senders):
        self.s, self.codec, self.senders = summons, codec, senders
        self.phase, self.placed, self.answered = "keys", set(range(len(summons.members))), set()
        self.keys, self.headers, self.rejected = {}, {}, {}

    @property
    def C(self):
        return p.H("call", self.s.digest, wire.table(self.keys))

    @property
    def accepted(self):
        return b"".join(sorted(self.headers.values()))

    def call(self, j):
        return wire.frame(wire.OPEN_CALL, j, self.s.digest, list(self.s), wire.table(self.keys))

    def lists(self, j, rows):
        parts = p.chunks(rows, self.s.row_size * 2**15)
        return b"".join(wire.frame(wire.SENDER_LIST, j, self.s.digest, part) for part in parts)

    def request(self, j):
        if self.phase == "keys":
            return wire.frame(wire.SUMMONS, j, self.s.digest, *self.s)
        if self.phase == "input":
            return self.call(0)
        return self.call(j) + self.lists(j, self.accepted)

    def bodies(self, frames, kind, index=None):
        try:
            read = list(map(wire.parse, frames))
        except wire.Malformed:
            raise Fault("frame") from None
        for found, client, digest, _ in read:
            expect((found, digest) == (kind, self.s.digest) and index in (None, client), "address")
        return [fields for *_, fields in read]

    def staged(self, frames, index=None):
        blocks, sizes = self.bodies(frames, wire.BLOCK, index), self.total.blocks
        expect(sorted(e for e, _ in blocks) == list(range(len(sizes))), "blocks")
        expect(all(len(data) == p.packed_size(*sizes[e][1:]) for e, data in blocks), "length")
        return [(e, p.unpack(data, *sizes[e][1:])) for e, data in blocks]

    def receive(self, j, reply):
        self.placed.discard(j)  # until the reply has passed every check
        if self.phase == "keys":
            ((key, signature),) = self.bodies([reply], wire.MASK_KEY, j)
            expect(self.s.is_key_of(j, key, signature), "key")
            expect(all(key != row[:32] for row in self.keys.values()), "a key again")
            self.keys[j] = key + signature
        else:
            self.receive_blocks(j, wire.split(reply))
        self.placed.add(j)
        self.answered.add(j)

    def receive_blocks(self, j, frames):
        for block in self.staged(frames, j):
            self.total.add(*block)

    def header(self, frame):
        (header,) = self.bodies([frame], wire.HEADER)
        expect(self.phase == "input" and header[0] in self.senders, "turn or roster")
        expect(self.s.is_header(self.C, *header), "header")
        return header

    def take(self, message):
        first, *rest = wire.split(message)
        header, blocks = self.header(first), self.staged(rest)
        if header[0] not in self.headers:
            expect(len(self.headers) < self.s.most, "full")
            self.headers[header[0]] = b"".join(header)
            for block in blocks:
                self.total.add(*block)

    def advance(self):
        phase, self.phase = self.phase, None
        if phase == "input":
            need(len(self.headers), self.s.least)
        else:
            need(len(self.answered), len(self.s.members))
        if phase == "unmask":
            self.finish()
        self.phase, self.answered = {"keys": "input", "input": "unmask"}.get(phase), set()

    def finish(self):
        self.survivors = sorted(map(self.senders.index, self.headers))
        *self.lanes, check, unusable, altered = self.total.lanes
        self.tally, usable = [unusable, altered], len(self.survivors) - unusable
        if check or max(self.tally) > len(self.survivors):
            raise CorruptRound("check lane or tally")
        need(usable, self.s.least)
        self.value = self.codec.decode(self.lanes, self.s.most, usable, self.s.salt)

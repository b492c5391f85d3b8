"""The parties of the specification's "Proved inputs". A member is given its noise."""

import hashlib
import struct
from collections import namedtuple
from operator import sub

from . import committee, proofs, wire
from . import primitives as p
from .client import Ignored, require
from .server import need
from .server import require as expect

Upload = namedtuple("Upload", "row blocks parts")


class Summons(namedtuple("Summons", committee.FIELDS + " claim"), committee.Terms):
    tag, header_tag, row_size = "proved-summons", "proved-header", 192

    @property
    def claimed(self):
        return proofs.Claim(*struct.unpack("<3Q", self.claim[:24]))

    def check(self):
        super().check()
        require(len(self.claim) == 56 and self.noise, "claim")
        D, B, prime = struct.unpack("<3Q", self.claim[:24])
        lanes, kind, deviation = struct.unpack_from("<QBd", self.noise)
        require(D and B and kind, "nothing to prove")
        require(lanes == D and self.segments == struct.pack("<QB", D, 64), "lanes")
        require(prime == proofs.prime(B, self.most, deviation, len(self.members)), "field")
        return self


def summons_of(fields):
    return (Summons if len(fields) == len(Summons._fields) else committee.Summons)(*fields)


def stated_lanes(codec):
    return struct.pack("<QB", codec.D, 64), struct.pack("<QBd", codec.D, *codec.noise)


def first_key(shared, header, member_key):
    return p.KDF(shared, "sender-mask", *header, member_key)


def second_key(shared, header, member_key, c1):
    return p.KDF(shared, "proof-mask", *header, member_key, c1)


def frames(index, digest, blocks):
    return b"".join(wire.frame(wire.BLOCK, index, digest, *pair) for pair in enumerate(blocks))


def signed_upload(identity, s, header, hashes, blocks):
    C, me, own = header
    signature = p.sign(identity, s.header_tag, C, own, hashes)
    first = wire.frame(wire.HEADER, 0, s.digest, me, own, signature, hashes)
    return first + frames(0, s.digest, blocks)


class Sender(committee.Sender):
    summons_of, prover = staticmethod(summons_of), proofs.Prover

    def check_lanes(self, s, codec):
        require(isinstance(s, Summons), "no claim")
        require((s.segments, s.noise) == stated_lanes(codec), "lanes")
        require(s.claimed.B == codec.B, "bound")

    def upload(self, s, C, keys, codec, value, weight):
        secret = self.draw(32)
        lanes = [0] * codec.D if value is None else codec.encode(value, s.salt, self.draw)
        while not (upload := self.attempt(s, C, keys, self.prover(s.claimed, lanes), secret)):
            secret = self.draw(32)
        return upload

    def attempt(self, s, C, keys, prover, secret):
        header = C, p.verifying_key(self.identity), p.public_key(secret)
        links = [(p.DH(secret, key), header, key) for key in keys]
        blocks = prover.blocks(
            header,
            [first_key(*link) for link in links],
            lambda c1: [second_key(*link, c1) for link in links],
        )
        return blocks and signed_upload(
            self.identity, s, header, proofs.hashes(header, blocks), blocks
        )


class Member(committee.Member):
    summons_of = staticmethod(summons_of)

    def __init__(self, identity, senders, draw, noise=None):
        super().__init__(identity, senders, draw)
        self.noise = noise

    def reply(self, kinds, bodies):
        if kinds[:2] != (wire.OPEN_CALL, wire.QUERY):
            return super().reply(kinds, bodies)
        if set(kinds[2:]) != {wire.SENDER_LIST}:
            raise Ignored("kinds")
        (summons, table), query, *lists = bodies
        return self.verify(*self.admit(summons), table, [part for (part,) in lists], *query)

    def verify(self, s, j, table, lists, server_key, sealed):
        require(isinstance(s, Summons) and not p.has_small_order(server_key), "query")
        secret, claim = self.secrets.get(s.digest), s.claimed
        keys, C, L, headers = self.read(s, j, secret, table, lists, least=1)
        require(len(headers) <= claim.batch, "batch")
        link = p.DH(secret, server_key)
        seed = p.unseal(p.KDF(link, "seed", C, j, server_key, L), sealed)
        require(seed and p.H("proof-seed", seed) == s.claim[24:], "seed")
        elements = []
        for identity, key, _, hashes in headers:
            header, c1 = (C, identity, key), hashes[:32]
            own = p.DH(secret, key), header, keys[j]
            first = proofs.take(proofs.draw(first_key(*own), claim.p), claim.D + 1)
            second = claim.second_mask(second_key(*own, c1))
            elements += claim.share(c1, proofs.points(seed, header, claim.p), first, *second)
        key = p.KDF(link, "reply", C, j, server_key, L)
        reply = p.seal(key, p.pack(elements, claim.w), self.draw)
        return frames(j, s.digest, p.chunks(reply, 2**20))

    def unmasking(self, s, j, secret, keys, C, L, headers):
        if not isinstance(s, Summons):
            return super().unmasking(s, j, secret, keys, C, L, headers)
        total, claim = self.noise, s.claimed
        for identity, key, *_ in headers:
            mask = proofs.draw(first_key(p.DH(secret, key), (C, identity, key), keys[j]), claim.p)
            total = list(map(sub, total, mask))
        return frames(j, s.digest, [*claim.cut(total), L])


class Server(committee.Server):
    """Verifies all that waits, a batch at a time, when `verify` is called or the list closes."""

    def __init__(self, draw, members, senders, least, most, codec, context):
        round_id, self.seed = draw(32), draw(32)
        prime = proofs.prime(codec.B, most, codec.noise[1], len(members))
        claim = struct.pack("<3Q", codec.D, codec.B, prime) + p.H("proof-seed", self.seed)
        terms = round_id, b"".join(members), committee.roster_digest(senders), least, most
        task = codec.description, b"", p.H("context", context)
        self.open(Summons(*terms, *task, *stated_lanes(codec), claim), codec, senders)
        self.draw, self.claim, self.total = draw, self.s.claimed, [0] * codec.D
        self.waiting, self.is_open = {}, True

    def blocks(self, frames, sizes, index=None):
        """Return the blocks in order, given the bytes of each."""
        blocks = sorted(self.bodies(frames, wire.BLOCK, index))
        expect([(e, len(data)) for e, data in blocks] == list(enumerate(sizes)), "blocks")
        return [data for _, data in blocks]

    def packed(self, sizes):
        return [p.packed_size(size, self.claim.w) for size in sizes]

    def elements(self, blocks, sizes):
        pairs = zip(blocks, sizes, strict=True)
        elements = [x for data, size in pairs for x in p.unpack(data, size, self.claim.w)]
        expect(max(elements) < self.claim.p, "not an element")
        return elements

    def take(self, message):
        first, *rest = wire.split(message)
        identity, key, *_ = header = self.header(first)
        blocks = self.blocks(rest, self.packed(self.claim.blocks))
        if identity not in self.headers | self.waiting | self.rejected:
            expect(len(self.headers) + len(self.waiting) < self.s.most, "full")
            expect(header[3] == proofs.hashes((self.C, identity, key), blocks), "hashes")
            elements = iter(self.elements(blocks, self.claim.blocks))
            parts = [proofs.take(elements, size) for size in self.claim.parts]
            self.waiting[identity] = Upload(b"".join(header), blocks, parts)

    def verify(self):
        names = sorted(proofs.take(self.waiting, self.claim.batch))
        self.batch = {name: self.waiting.pop(name) for name in names}
        self.listed = b"".join(upload.row for upload in self.batch.values())
        self.phase, self.secret, self.shares = "verify", self.draw(32), []
        seats = range(len(self.s.members))
        self.sealed = [p.seal(self.link("seed", j), self.seed, self.draw) for j in seats]

    def link(self, tag, j):
        L, own = hashlib.sha256(self.listed).digest(), p.public_key(self.secret)
        return p.KDF(p.DH(self.secret, self.keys[j][:32]), tag, self.C, j, own, L)

    def request(self, j):
        if self.phase != "verify":
            return super().request(j)
        query = wire.frame(wire.QUERY, j, self.s.digest, p.public_key(self.secret), self.sealed[j])
        return self.call(j) + query + self.lists(j, self.listed)

    def receive_blocks(self, j, frames):
        if self.phase == "verify":
            size = len(self.batch) * self.claim.checked
            sealed = self.blocks(frames, proofs.cuts(28 + p.packed_size(size, self.claim.w)), j)
            packed = p.unseal(self.link("reply", j), b"".join(sealed))
            expect(packed, "seal")
            self.shares.append(p.chunks(p.unpack(packed, size, self.claim.w), self.claim.checked))
        else:
            sizes = proofs.cuts(self.claim.D)
            *blocks, L = self.blocks(frames, [*self.packed(sizes), 32], j)
            expect(hashlib.sha256(self.accepted).digest() == L, "another list")
            self.add(self.elements(blocks, sizes))

    def add(self, elements):
        self.total = [(a + b) % self.claim.p for a, b in zip(self.total, elements, strict=True)]

    def judge(self, identity, upload, shares):
        claim, c1, (first, signs, proved) = self.claim, upload.row[128:160], upload.parts
        ts = proofs.points(self.seed, (self.C, identity, upload.row[32:64]), claim.p)
        own = claim.share(c1, ts, first, signs, [0] * 3 * claim.m, [0] * 3 * claim.y, proved)
        opened = [mine - sum(theirs) for mine, *theirs in zip(own, *shares, strict=True)]
        if reasons := claim.faults(p.H("second-challenge", c1, upload.blocks[-2]), ts, opened):
            self.rejected[identity] = reasons[0]
        else:
            self.headers[identity] = upload.row
            self.add(first[:-1])

    def advance(self):
        if self.phase not in ("input", "verify"):
            return super().advance()
        phase, self.phase = self.phase, None
        if phase == "input":
            self.is_open = False
        else:
            need(len(self.answered), len(self.s.members))
            self.answered = set()
            for (identity, upload), *shares in zip(self.batch.items(), *self.shares, strict=True):
                self.judge(identity, upload, shares)
        if self.waiting:
            return self.verify()
        self.phase = "input"
        return None if self.is_open else super().advance()

    def finish(self):
        self.survivors, self.tally = sorted(map(self.senders.index, self.headers)), [0, 0]
        self.lanes = [x - self.claim.p * (2 * x > self.claim.p) for x in self.total]
        self.value = self.codec.decode(self.lanes, len(self.survivors), self.s.salt)

"""The specification's "Client i"."""

from . import primitives as p
from . import wire
from .description import Description, plan
from .vector import Vector


class Ignored(Exception):
    """The client answers nothing and keeps its state."""


class Refused(Exception):
    """The client takes no further part."""


def require(condition, reason):
    if not condition:
        raise Refused(reason)


class Client:
    def __init__(self, codec, threat, fewest, context, identity, known, draw):
        self.codec, self.threat, self.fewest, self.context = codec, threat, fewest, context
        self.identity, self.known, self.draw = identity, known, draw
        self.expected = wire.INVITE
        self.last_request = self.last_reply = None

    def respond(self, request, value=None, weight=1):
        require(self.expected != "nothing", "the client has left the round")
        if request == self.last_request:
            if self.last_reply is None:
                raise Ignored("the input is never sent again")
            return self.last_reply
        try:
            kind, index, digest, fields = wire.parse(request)
        except wire.Malformed as error:
            raise Ignored(error) from None
        if kind != self.expected:
            raise Ignored("kind")
        if kind != wire.INVITE and (index, digest) != (self.i, self.R):
            raise Ignored("address")
        self.expected = "nothing"
        try:
            if kind == wire.INVITE:
                self.i, self.R, self.round = index, digest, Description(*fields)
                bodies = [self.keys()]
            elif kind == wire.DELIVERY:
                bodies = self.input(*fields, value, weight)
            else:
                steps = {wire.KEY_LIST: self.shares, wire.SURVIVORS: self.confirm}
                bodies = [steps.get(kind, self.unmask)(*fields)]
        except wire.Malformed as error:
            raise Refused(error) from None
        skips_confirm = kind == wire.DELIVERY and not self.round.malicious
        self.expected = wire.UNMASK if skips_confirm else kind + 2
        reply = b"".join(wire.frame(kind + 1, self.i, self.R, *body) for body in bodies)
        self.last_request, self.last_reply = request, None if kind == wire.DELIVERY else reply
        return reply

    def sign(self, tag, *values):
        return p.sign(self.identity, tag, *values) if self.round.malicious else b""

    def keys(self):
        r, i = self.round, self.i
        require(i < r.n and r.digest == self.R, "address")
        require(3 <= r.n <= 10**7 and r.k <= 10**4, "limits")
        require(r.malicious == self.threat["malicious"], "threat")
        require((r.k, r.t, r.c, r.d) == plan(r.n, **self.threat), "plan")
        require((r.quorum if r.complete else r.n - r.d) >= self.fewest, "contributors")
        require(r.codec == self.codec.description, "codec")
        require(r.context == p.H("context", self.context), "context")
        if r.malicious:
            require(len(r.identities) == len(set(r.identities)) == r.n, "roster size")
            require(set(r.identities) <= set(self.known), "unknown identity")
            require(r.identities[i] == p.verifying_key(self.identity), "own place")
        else:
            require(not r.roster, "roster")
        self.seal_secret = self.draw(32)
        self.mask_secret = p.random_element(self.draw)
        self.seed = p.random_element(self.draw)
        keys = p.public_key(self.seal_secret), p.public_key(self.mask_secret)
        self.advertised = *keys, self.sign("keys", self.R, i, b"".join(keys))
        return self.advertised

    def seal_key(self, peer, sender, recipient):
        shared = p.DH(self.seal_secret, self.seal_keys[peer])
        return p.KDF(shared, "seal", self.V, sender, recipient)

    def shares(self, table):
        r, R, i = self.round, self.R, self.i
        rows = wire.parse_table(table, 128 if r.malicious else 64, r.n)
        self.seal_keys = {j: row[:32] for j, row in rows.items()}
        self.mask_keys = {j: row[32:64] for j, row in rows.items()}
        require(rows.get(i) == b"".join(self.advertised), "own keys")
        require(r.list_minimum <= len(rows) <= r.k + 1, "rows")
        require(len({*self.seal_keys.values(), *self.mask_keys.values()}) == 2 * len(rows), "twins")
        require(not any(map(p.has_small_order, self.seal_keys.values())), "small order")
        for j, row in rows.items() if r.malicious else ():
            require(p.is_signed(r.identities[j], row[64:], "keys", R, j, row[:64]), "signature")
        self.V = p.H("view", R, table if r.malicious else b"")

        holders = r.holders(i, rows)
        seed_shares = p.share(self.seed, r.t, len(holders), self.draw)
        key_shares = p.share(self.mask_secret, r.t, len(holders), self.draw)
        self.held, commitments, sealed = {}, b"", b""
        for j, seed_share, key_share in zip(holders, seed_shares, key_shares, strict=True):
            commitments += p.H("seed-share-commitment", R, i, j, seed_share)
            commitments += p.H("key-share-commitment", R, i, j, key_share)
            if j == i:
                self.held[i] = seed_share + key_share
            else:
                sealed += p.seal(self.seal_key(j, i, j), seed_share + key_share, self.draw)
        seed_commitment = p.H("seed-commitment", R, i, self.seed)
        return seed_commitment, p.H("key-commitment", R, i, self.mask_secret), commitments, sealed

    def input(self, table, value, weight):
        r, i = self.round, self.i
        self.dealers = wire.parse_table(table, 92, r.n)
        require(self.dealers.keys() <= self.mask_keys.keys() - {i}, "stranger")
        require(len(self.dealers) + 1 >= r.list_minimum, "dealers")
        require(not any(p.has_small_order(self.mask_keys[j]) for j in self.dealers), "small order")
        lanes = self.codec.encode(value, weight, r.n, self.R, self.draw)
        vector = Vector(self.codec.segments(r.n), lanes)
        vector.add_self_mask(self.R, i, self.seed)
        for j, sealed in self.dealers.items():
            if opened := p.unseal(self.seal_key(j, j, i), sealed):
                self.held[j] = opened
            vector.add_pair_mask(self.R, i, self.mask_secret, j, self.mask_keys)
        return [(e, p.pack(vector.block(e), bits)) for e, (*_, bits) in enumerate(vector.blocks)]

    def check_survivors(self, table):
        survivors = wire.parse_table(table, 0, self.round.n).keys()
        require(self.i in survivors and len(survivors) >= self.round.list_minimum, "survivors")
        require(survivors <= {self.i, *self.dealers}, "stranger")
        return survivors

    def confirm(self, table):
        self.check_survivors(table)
        self.signed = table
        return [self.sign("survivors", self.V, self.i, table)]

    def unmask(self, table, signature_table):
        r = self.round
        survivors = self.check_survivors(table)
        if r.malicious:
            signatures = wire.parse_table(signature_table, 64, r.n)
            require(table == self.signed, "another list")
            require(len(signatures) >= r.quorum and signatures.keys() <= survivors, "signers")
            for j, signature in signatures.items():
                valid = p.is_signed(r.identities[j], signature, "survivors", self.V, j, table)
                require(valid, "signature")
        shares = {j: both[:32] if j in survivors else both[32:] for j, both in self.held.items()}
        return [wire.table(shares)]

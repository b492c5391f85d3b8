"""The specification's "Server"."""

from collections import defaultdict

from . import primitives as p
from . import wire
from .vector import Vector


class TooFewClients(Exception):
    pass


class CorruptRound(Exception):
    pass


class Fault(Exception):
    """A client loses its place."""


def require(condition, reason):
    if not condition:
        raise Fault(reason)


def need(count, least):
    if count < least:
        raise TooFewClients(f"{count} of {least}")


class Server:
    """Call `requests`, `receive` and `advance` for each phase until `phase` is None."""

    def __init__(self, description, codec, ring=None):
        self.round, self.R, self.codec = description, description.digest, codec
        self.ring = list(range(description.n)) if ring is None else ring
        self.phase = "keys"
        self.placed = set(range(description.n))
        self.replies = defaultdict(dict)
        self.accepted = set()
        self.staged = defaultdict(dict)
        self.total = Vector(codec.segments(description.n))

    def around(self, i, clients):
        """Those of `clients` that are i or its neighbours."""
        r, at = self.round, self.ring.index(i)
        near = {self.ring[(at + step) % r.n] for step in range(-(r.k // 2), r.k // 2 + 1)}
        return sorted(j for j in clients if r.complete or j in near)

    def holders(self, dealer):
        return self.round.holders(dealer, self.around(dealer, self.advertisers))

    def request(self, i):
        replies = self.replies
        if self.phase == "keys":
            return wire.INVITE, *self.round
        if self.phase == "shares":
            rows = {j: b"".join(replies["keys"][j]) for j in self.around(i, self.advertisers)}
            return wire.KEY_LIST, wire.table(rows)
        if self.phase == "input":
            rows = {}
            for j in set(self.around(i, self.dealers)) - {i}:
                recipients = [holder for holder in self.holders(j) if holder != j]
                rows[j] = p.chunks(replies["shares"][j][3], 92)[recipients.index(i)]
            return wire.DELIVERY, wire.table(rows)
        survivors = wire.name_table(self.around(i, self.survivors))
        if self.phase == "confirm":
            return wire.SURVIVORS, survivors
        signers = sorted(replies["confirm"])[: self.round.quorum]
        return wire.UNMASK, survivors, wire.table({j: replies["confirm"][j][0] for j in signers})

    def requests(self):
        requests = {i: self.request(i) for i in sorted(self.placed)}
        return {i: wire.frame(kind, i, self.R, *body) for i, (kind, *body) in requests.items()}

    def receive(self, i, data):
        expected = 2 + 2 * ["keys", "shares", "input", "confirm", "unmask"].index(self.phase)
        for frame in wire.split(data):
            if (i, frame) in self.accepted:
                continue
            try:
                kind, index, digest, fields = wire.parse(frame)
                require(i in self.placed and i not in self.replies[self.phase], "out of turn")
                require((kind, index, digest) == (expected, i, self.R), "address")
                if getattr(self, f"check_{self.phase}")(i, *fields) != "more to come":
                    self.replies[self.phase][i] = fields
            except (wire.Malformed, Fault) as error:
                self.placed.discard(i)
                raise Fault(error) from None
            self.accepted.add((i, frame))

    def check_signature(self, i, signature, tag, *values):
        if self.round.malicious:
            require(p.is_signed(self.round.identities[i], signature, tag, *values), "signature")
        else:
            require(not signature, "signature")

    def check_keys(self, i, seal_key, mask_key, signature):
        self.check_signature(i, signature, "keys", self.R, i, seal_key + mask_key)
        seen = {key for fields in self.replies["keys"].values() for key in fields[:2]}
        require(len({seal_key, mask_key} - seen) == 2, "twins")
        require(not p.has_small_order(seal_key) and not p.has_small_order(mask_key), "small order")

    def check_shares(self, i, *fields):
        holders = self.holders(i)
        lengths = [32, 32, 64 * len(holders), 92 * len(set(holders) - {i})]
        require(list(map(len, fields)) == lengths, "length")

    def check_input(self, i, number, data):
        blocks, staged = self.total.blocks, self.staged[i]
        require(number < len(blocks) and number not in staged, "number")
        require(len(data) == p.packed_size(*blocks[number][1:]), "length")
        staged[number] = p.unpack(data, *blocks[number][1:])
        if len(staged) < len(blocks):
            return "more to come"
        for e, lanes in self.staged.pop(i).items():
            self.total.add(e, lanes)

    def check_confirm(self, i, signature):
        rows = {j: b"".join(self.replies["keys"][j]) for j in self.advertisers}
        view = p.H("view", self.R, wire.table(rows))
        self.check_signature(i, signature, "survivors", view, i, wire.name_table(self.survivors))

    def check_unmask(self, i, table):
        for j in wire.parse_table(table, 32, self.round.n):
            require(j in self.dealers and i in self.holders(j), "not dealt")

    def advance(self):
        r, phase, self.phase = self.round, self.phase, None
        self.placed &= self.replies[phase].keys()
        if phase == "keys":
            self.advertisers = sorted(self.placed)
            need(len(self.advertisers), r.quorum)
            self.phase = "shares"
        elif phase == "shares":
            self.dealers = sorted(self.placed)
            need(len(self.dealers), r.quorum)
            self.phase = "input"
        elif phase == "input":
            self.survivors = sorted(self.replies["input"])
            need(len(self.survivors), r.quorum)
            self.phase = "confirm" if r.malicious else "unmask"
        elif phase == "confirm":
            need(len(self.replies["confirm"]), r.quorum)
            self.phase = "unmask"
        else:
            self.unmask()

    def recover(self, dealer, name):
        which = ["seed", "key"].index(name)
        dealt = self.replies["shares"][dealer]
        commitments, good = p.chunks(dealt[2], 32)[which::2], {}
        for x, j in enumerate(self.holders(dealer), 1):
            (table,) = self.replies["unmask"].get(j, [b""])
            share = wire.parse_table(table, 32, self.round.n).get(dealer, b"")
            if p.H(f"{name}-share-commitment", self.R, dealer, j, share) == commitments[x - 1]:
                good[x] = share
        need(len(good), self.round.t)
        secret = p.interpolate({x: good[x] for x in sorted(good)[: self.round.t]})
        if p.H(f"{name}-commitment", self.R, dealer, secret) != dealt[which]:
            raise CorruptRound("commitment")
        return secret

    def unmask(self):
        mask_keys = {j: fields[1] for j, fields in self.replies["keys"].items()}
        for i in self.dealers:
            if i in self.survivors:
                self.total.add_self_mask(self.R, i, self.recover(i, "seed"), -1)
            elif peers := self.around(i, self.survivors):
                secret = self.recover(i, "key")
                if p.public_key(secret) != mask_keys[i]:
                    raise CorruptRound("mask key")
                for j in peers:
                    self.total.add_pair_mask(self.R, i, secret, j, mask_keys)
        *lanes, check = self.total.lanes
        if check:
            raise CorruptRound("check lane")
        self.value = self.codec.decode(lanes, self.round.n, len(self.survivors), self.R)

"""A server that writes any committee request it likes, and all that it can compute afterwards.

As in `reconstruction.py`, the solver knows nothing of the scenario: it strips each mask whose key
it can derive from stolen secrets, and looks for combinations in which the others cancel.
"""

import hashlib
import os
from collections import Counter
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

from secagg import CommitteeMember, CommitteeServer, Identity
from secagg.codecs import Histogram, Segment
from secagg.crypto.agreement import KeyPair
from secagg.crypto.masks import Masks
from secagg.privacy import MemoryLedger
from secagg.protocol.client_state import read_secrets, write_secrets
from secagg.protocol.committee import keys as derive
from secagg.protocol.committee import sending
from secagg.protocol.committee.headers import row_of
from secagg.protocol.committee.terms import CommitteeTerms, Opening
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import OpenCall, SenderList, write_table
from secagg.protocol.packing import unpack_blocks
from secagg.protocol.terms import context_digest
from secagg.protocol.vector import Tally
from tests.protocol.reconstruction import Combination, mask_free

SENDERS, LEAST = 5, 3
# Sender k counts item k, so a sum shows whose inputs it holds. Its lanes are whole 32-bit words.
EXACT = Histogram(SENDERS, bound=2**29)


def sender_mask_key(agreed, call, identity, own, key):
    return derive.SenderKeys(call, identity, own, [(key, agreed)]).first_masks()[0]


def messages(data):
    return [frame.message() for frame in read_frames(data)]


class Hall:
    """Real members and senders. The server holds the secrets of all members but the `honest`."""

    def __init__(self, members=3, honest=1, codec=EXACT):
        self.codec, self.honest = codec, range(honest)
        self.seats = [Identity.generate() for _ in range(members)]
        self.senders = [Identity.generate() for _ in range(SENDERS)]
        self.committee = [identity.public for identity in self.seats]
        self.roster = [identity.public for identity in self.senders]
        self.members = [CommitteeMember(identity, self.roster) for identity in self.seats]
        self._stolen, self._heard, self._claim = {}, [], None

    def server(self):
        return CommitteeServer(self.committee, self.roster, self.codec, min_senders=LEAST)

    def open_server(self):
        """Return an honest server that is ready for senders."""
        server = self.server()
        for index, request in server.requests():
            server.receive(index, self.members[index].respond(request))
        server.advance()
        return server

    def summons(self, **lies):
        return replace(self.server().terms.summons, **lies)

    def call(self, summons=None, keys=None):
        """Gather the members' keys. Those in `keys` are signed and used in their place."""
        terms, rows = CommitteeTerms(summons or self.summons()), {}
        for index, member in enumerate(self.members):
            (advert,) = messages(member.respond(write_frame(terms.summons, index, terms.digest)))
            key = (keys or {}).get(index, advert.mask_key)
            rows[index] = key + terms.sign_key(self.seats[index], index, key)
            if index not in self.honest:
                self._steal(read_secrets(member.save())[terms.digest])
        return OpenCall(terms.summons, write_table(rows))

    def own_key(self):
        """Return a new public key whose secret the server holds."""
        return self._steal(os.urandom(32))

    def restored(self, member, saved):
        """Return a copy of a member that knows nothing of what other copies have answered."""
        return CommitteeMember.restore(
            saved, self.seats[member], self.roster, ledger=MemoryLedger()
        )

    def reply(self, member, request):
        """A dishonest member replies with whichever of its keys the call holds."""
        if member in self.honest:
            return self.members[member].respond(request)
        call = messages(request)[0]
        terms = CommitteeTerms(call.summons)
        secret = self._stolen[Opening(terms, call.keys).keys[member]]
        return self.restored(member, write_secrets({terms.digest: secret})).respond(request)

    def message(self, call, sender, count=1, identity=None):
        data = call if isinstance(call, bytes) else write_frame(call, 0, bytes(32))
        identity, committee = identity or self.senders[sender], frozenset(self.committee)
        checked = sending.CheckedCall(
            data, identity, committee, LEAST, self.codec, context_digest(b"")
        )
        return b"".join(checked.message(checked.encoding.encode({sender: count})[0], Tally(), 1))

    def send(self, call, sender, count=1, identity=None):
        """Return the sender's row for a list."""
        self.last_sent = self.message(call, sender, count, identity)
        header, block, *_ = messages(self.last_sent)
        row = row_of(header)
        masks = [(1, *mask) for mask in self._sender_masks(call, row)]
        self._overhear(call, block, masks, offsets=1)
        return row

    def collude(self, call, sender):
        """Return the row of a sender that sends zeros, and gives the server its key."""
        with patch.object(sending, "KeyPair", wraps=KeyPair) as made:
            row = self.send(call, sender, 0)
        self._steal(*made.call_args.args)
        return row

    def rows(self, call):
        return [self.send(call, sender) for sender in range(SENDERS)]

    def ask(self, member, call, rows, arrange=sorted):
        listed, terms = b"".join(arrange(rows)), CommitteeTerms(call.summons)
        parts = call, SenderList(memoryview(listed))
        request = b"".join(write_frame(part, member, terms.digest) for part in parts)
        block, _ = messages(self.members[member].respond(request))
        masks = [(-1, *self._sender_masks(call, row)[member]) for row in rows]
        opening = Opening(terms, call.keys)
        keys, bound = opening.keys, opening.digest
        for other in () if terms.claim else set(range(terms.parties)) - {member}:
            facts = bound, hashlib.sha256(listed).digest(), (member, other)
            pair = keys[member], keys[other]
            masks.append((1 if member < other else -1, pair, derive.member_mask_key, facts))
        self._overhear(call, block, masks)

    def exposed(self):
        """Return a basis of the sums that the server can read."""
        free = mask_free([self._strip(*heard) for heard in self._heard])
        found = (self._signed(row.lanes) for row in free)
        return [(lanes * np.sign(lanes.sum())).tolist() for lanes in found if lanes.any()]

    def _steal(self, secret):
        self._stolen[public := KeyPair(secret).public] = secret
        return public

    def _sender_masks(self, call, row):
        opening, identity, own = (
            Opening(CommitteeTerms(call.summons), call.keys),
            row[:32],
            row[32:64],
        )
        return [
            ((own, key), sender_mask_key, (opening.digest, identity, own, key))
            for key in opening.keys
        ]

    def _overhear(self, call, block, masks, offsets=0):
        self._claim = claim = CommitteeTerms(call.summons).claim
        if claim:
            lanes = unpack_blocks([block.lanes], [Segment(claim.lanes + offsets, claim.field.bits)])
            self._heard.append((lanes[: claim.lanes].astype(np.int64), masks))
        else:
            self._heard.append((np.frombuffer(block.lanes, "<u4"), masks))

    def _signed(self, lanes):
        field = self._claim and self._claim.field
        return field.centred(lanes % field.prime) if field else lanes.view("<i4")

    def _strip(self, heard, masks):
        lanes, unknown, to_undo = heard.copy(), Counter(), {1: [], -1: []}
        for sign, pair, mask_key, facts in masks:
            held = [(a, b) for a, b in (pair, pair[::-1]) if a in self._stolen]
            known = [KeyPair(self._stolen[a]).agree(b) for a, b in held]
            if known:
                to_undo[sign].append(mask_key(known[0], *facts))
            else:
                unknown[frozenset(pair), mask_key(bytes(32), *facts)] += sign
        if self._claim:
            for sign, keys in to_undo.items():
                for key in keys:
                    lanes -= sign * self._claim.first_mask(key)[:-1].astype(np.int64)
        else:
            Masks(added=to_undo[-1], subtracted=to_undo[1], threads=1).apply(0, lanes)
        return Combination(Counter(), unknown, lanes)

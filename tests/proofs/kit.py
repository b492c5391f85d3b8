"""A proved round whose codec passes lanes through, so that a test can state them exactly."""

from unittest.mock import patch

import numpy as np

from secagg import CommitteeMember, CommitteeServer, Identity, Privacy, Sender
from secagg.codecs import Codec, Encoded, Encoding, NoiseRun, Segment, Skellam
from secagg.privacy import MemoryLedger
from secagg.protocol.committee.proofs.verifier import CHECKS
from secagg.testing.cheats import Forcer, forced_message

BOUND = 2**22


class Lanes(Codec, Encoding):
    """Its noise is so slight that a sum is exact but for a chance of 10^-18 a lane."""

    noised, privacy, cost = True, Privacy(2, 1e-6), 1e-9

    def __init__(self, lanes=200, bound=BOUND, noise=1e-9):
        self.description = f"lanes {lanes} {bound}"
        self.segments, self.squared_norm = [Segment(lanes, 64)], bound
        self.noise = [NoiseRun(lanes, Skellam(noise))]

    def check(self, value):
        pass

    def encoding(self, setting):
        return self

    def encode(self, value):
        lanes = np.asarray(value, np.int64)
        return Encoded(iter([np.pad(lanes, (0, self.segments[0].length - len(lanes)))]))

    def decode(self, sums, contributors):
        return sums[0].view(np.int64)


class Proving:
    """A round that is open for senders."""

    def __init__(self, codec=None, senders=4, members=2, most=None, **limits):
        self.codec = codec or Lanes()
        self.seats = [Identity.generate() for _ in range(members)]
        self.senders = [Identity.generate() for _ in range(senders)]
        self.committee = [me.public for me in self.seats]
        self.roster = [me.public for me in self.senders]
        self.members = [
            CommitteeMember(me, self.roster, ledger=MemoryLedger(), **limits) for me in self.seats
        ]
        self.server = CommitteeServer(self.committee, self.roster, self.codec, max_senders=most)
        self.step()
        self.claim = self.server.terms.claim

    def honest(self, sender, value):
        me = Sender(self.senders[sender], self.committee, ledger=MemoryLedger())
        return me.respond(self.server.call, self.codec, value if callable(value) else lambda: value)

    def forced(self, sender, lanes, prover=Forcer):
        identity = self.senders[sender]
        return forced_message(self.server.call, identity, self.codec, b"", lambda _: lanes, prover)

    def ask(self, party):
        for index, request in party.requests():
            party.receive(index, self.members[index].respond(request))

    def step(self):
        self.ask(self.server)
        self.server.advance()

    def verify(self, full=False):
        if batch := self.server.batch(full=full):
            self.ask(batch)
            return self.server.settle(batch)
        return {}

    def finish(self):
        while not self.server.done:
            self.step()
        return self.server.result


def without_checks(*reasons):
    """Switch off the checks that give these reasons, or with none all of them."""
    kept = {why: check for why, check in CHECKS.items() if reasons and why not in reasons}
    return patch.dict(CHECKS, kept, clear=True)

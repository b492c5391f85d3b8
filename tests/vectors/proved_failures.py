"""Bad messages in a proved round, as in committee_failures.py.

A request marked `after` comes once the true one has been answered.
"""

import hashlib
import struct

from tests.reference import primitives as p
from tests.reference import proofs, proved, wire

from . import committee_failures
from .committee_failures import SMALL_ORDER, STRANGER, noise
from .failures import CLIENT, flipped
from .reference_side import seeds_of


class Recorded(committee_failures.Recorded):
    def __init__(self, case):
        super().__init__(case)
        self.claim, self.C = self.summons.claimed, p.H("call", self.summons.digest, self.table)
        self.seed = bytes.fromhex(case["server_entropy"])[32:64]
        self.listed = p.chunks(wire.parse(self.true["unmask"][0][1])[3][0], 192)

    def claiming(self, **changes):
        stated = {"D": self.claim.D, "B": self.claim.B, "p": self.claim.p} | changes
        return struct.pack("<3Q", *stated.values()) + self.summons.claim[24:]

    def blocks(self, phase):
        fields = (wire.parse(frame)[3] for frame in self.true[phase][1] if frame[3] == wire.BLOCK)
        return [data for _, data in fields]

    def outside_the_field(self, block):
        return p.le(self.claim.p, 4) + block[4:]

    def upload(self, blocks, hashes=lambda true: true):
        """The sender signs whatever is changed."""
        header = self.C, *wire.parse(self.true["input"][1][0])[3][:2]
        identity = seeds_of(self.case)[CLIENT]
        stated = hashes(proofs.hashes(header, blocks))
        return proved.signed_upload(identity, self.summons, header, stated, blocks)

    def query(self, rows, seed=None, key=None, sealed_for=None):
        """The server seals the seed for whatever is changed."""
        own, L = p.public_key(STRANGER), hashlib.sha256(b"".join(sealed_for or rows)).digest()
        link = p.KDF(p.DH(STRANGER, self.rows[CLIENT][:32]), "seed", self.C, CLIENT, own, L)
        query = self.frame(wire.QUERY, key or own, p.seal(link, seed or self.seed, bytes))
        return self.asking(rows, query)

    def asking(self, rows, query=b""):
        return self.true["unmask"][0][0] + query + self.frame(wire.SENDER_LIST, b"".join(rows))

    def replying(self, blocks):
        return proved.frames(CLIENT, self.summons.digest, blocks)


def summonses(true):
    for name, changes in {
        "a claim cut short": {"claim": true.summons.claim[:-1]},
        "a claim about other lanes": {"claim": true.claiming(D=4)},
        "a bound of 0": {"claim": true.claiming(B=0)},
        "a larger field than is needed": {"claim": true.claiming(p=proofs.PRIMES[1])},
        "a field too small for the bound": {"claim": true.claiming(B=2**23)},
        "a bound that no field fits": {"claim": true.claiming(B=2**31, p=proofs.PRIMES[-1])},
        "lanes of 32 bits": {"segments": struct.pack("<QB", 5, 32)},
        "no noise": {"noise": noise(5, 0, 0)},
        "noise on part of the lanes": {"noise": noise(4, 2, 2)},
        "two rows of noise": {"noise": noise(3, 2, 2) + noise(2, 2, 2)},
    }.items():
        yield name, "Refusal", true.frame(wire.SUMMONS, *true.summons._replace(**changes))


def calls(true):
    yield "another bound", "Refusal", true.call(claim=true.claiming(B=5))
    yield "less noise", "Refusal", true.call(noise=noise(5, 2, 1))
    yield "no claim", "Refusal", true.call(summons=proved.summons_of(true.summons[:-1]))


def uploads(true):
    header, *frames = true.true["input"][1]
    blocks = true.blocks("input")
    unproved = true.header(seeds_of(true.case)[CLIENT], wire.parse(header)[3][1])
    yield (
        "a header without hashes",
        "BadMessage",
        b"".join([true.frame(wire.HEADER, *unproved), *frames]),
    )
    yield (
        "an altered first challenge",
        "BadMessage",
        true.upload(blocks, lambda h: bytes(32) + h[32:]),
    )
    yield "an altered hash of the proof", "BadMessage", true.upload(blocks, flipped)
    yield "no third part", "BadMessage", b"".join([header, *frames[:-1]])
    yield "a short second part", "BadMessage", true.upload([blocks[0], blocks[1][:4], blocks[2]])
    for at, block in enumerate(blocks):
        changed = [*blocks[:at], true.outside_the_field(block), *blocks[at + 1 :]]
        yield f"p in part {at + 1}", "BadMessage", true.upload(changed)


def with_another_challenge(row):
    return row[:128] + bytes(32) + row[160:]


def queries(true):
    first, second, _ = true.listed
    for name, request in {
        "another seed": true.query([first], seed=STRANGER),
        "a seed sealed for another list": true.query([first], sealed_for=[second]),
        "a key of small order": true.query([first], key=SMALL_ORDER),
        "an altered first challenge": true.query([with_another_challenge(first)]),
        "a sender twice": true.query([first, first]),
        "no sender": true.query([]),
        "a row without hashes": true.query([first[:128]]),
    }.items():
        yield name, "Refusal", request
    yield "no list", "BadMessage", b"".join(true.true["verify"][0][:2])


def shares(true):
    (sealed,) = true.blocks("verify")
    yield "an altered share", "BadMessage", true.replying([flipped(sealed)])
    yield "a short share", "BadMessage", true.replying([sealed[:28]])


def lists(true):
    first, second, _ = true.listed
    for name, rows in {
        "too few senders": [first],
        "a sender twice": [first, first],
        "an altered first challenge": [first, with_another_challenge(second)],
    }.items():
        yield name, "Refusal", true.asking(rows)


def answers(true):
    lanes, L = true.blocks("unmask")
    other = hashlib.sha256(b"".join(true.listed[:2])).digest()
    yield "an answer for another list", "BadMessage", true.replying([lanes, other])
    yield "p in an answer", "BadMessage", true.replying([true.outside_the_field(lanes), L])


def after_the_answer(true):
    yield "a second answer", "Refusal", true.asking(true.listed)
    yield "a second answer for another list", "Refusal", true.asking(true.listed[:2])
    yield "a query after the answer", "Refusal", true.query(true.listed[:1])


def vectors(played):
    true = Recorded(played[0])
    makers = {
        "keys": [summonses],
        "input": [calls, uploads],
        "verify": [queries, shares],
        "unmask": [lists, answers],
    }
    late = true.vectors({"unmask": [after_the_answer]})
    return [*true.vectors(makers), *(vector | {"after": True} for vector in late)]

"""Bad messages. Each stands in for a request to member or sender 1 of a round, or for its reply.

The expected errors are written here from the specification, not recorded from the library.
"""

import struct

from tests.reference import primitives as p
from tests.reference import wire
from tests.reference.proved import summons_of

from .failures import CLIENT, flipped
from .reference_side import roster_of, seeds_of

SMALL_ORDER = bytes(32)
STRANGER = bytes(range(32))


class Recorded:
    def __init__(self, case):
        self.case, self.members = case, seeds_of(case, "members")
        self.true = {
            phase: [wire.split(bytes.fromhex(message)) for message in rows[CLIENT][1:]]
            for phase, rows in case["transcript"].items()
        }
        fields, self.table = wire.parse(self.true["input"][0][0])[3]
        self.summons, self.rows = summons_of(fields), wire.parse_table(self.table, 96, 3)

    def frame(self, kind, *fields):
        return wire.frame(kind, CLIENT, self.summons.digest, *fields)

    def row(self, j, key, summons=None):
        digest = (summons or self.summons).digest
        return key + p.sign(self.members[j], "member-key", digest, j, key)

    def call(self, rows=None, summons=None, **changes):
        """The members sign whatever is changed, so that only the change is at fault."""
        summons = (summons or self.summons)._replace(**changes)
        seats = range(min(len(summons.members), len(self.rows)))
        rows = rows or {j: self.row(j, self.rows[j][:32], summons) for j in seats}
        return wire.frame(wire.OPEN_CALL, 0, summons.digest, list(summons), wire.table(rows))

    def header(self, seed, key, table=None):
        call = p.H("call", self.summons.digest, table or self.table)
        return p.verifying_key(seed), key, p.sign(seed, "header", call, key)

    def vectors(self, makers):
        """`makers` gives each phase the maker of its bad requests, and then any of bad replies."""
        place = {"round": self.case["name"]}
        return [
            {"name": name, **place, "phase": phase, "client": CLIENT, "side": side}
            | {"message": message.hex(), "error": error}
            for phase, pair in makers.items()
            for side, make in zip(("request", "reply"), pair, strict=False)
            for name, error, message in make(self)
        ]


def noise(lanes, kind, deviation):
    return struct.pack("<QBd", lanes, kind, deviation)


def summonses(true):
    committee = true.summons.committee
    for name, changes in {
        "a committee of one": {"committee": committee[32:64]},
        "a member twice": {"committee": committee + committee[:32]},
        "another committee": {"committee": committee[:32] + committee[64:]},
        "another roster": {"senders": bytes(32)},
        "least 0": {"least": 0},
        "least above most": {"least": 5},
        "width 65": {"segments": struct.pack("<QB", 3, 65)},
        "too many lanes": {"segments": struct.pack("<QB", 2**34 + 1, 8)},
        "part of a segment": {"segments": true.summons.segments[:-1]},
        "more noise than lanes": {"noise": noise(4, 0, 0)},
        "unknown noise": {"noise": noise(3, 3, 4)},
        "Gaussian noise under 2 steps": {"noise": noise(3, 1, 1.5)},
        "Skellam noise of NaN": {"noise": noise(3, 2, float("nan"))},
    }.items():
        yield name, "Refusal", true.frame(wire.SUMMONS, *true.summons._replace(**changes))
    yield "two summonses", "BadMessage", true.true["keys"][0][0] * 2


def member_keys(true):
    for name, row in {
        "forged signature": flipped(true.rows[CLIENT]),
        "a key of small order": true.row(CLIENT, SMALL_ORDER),
        "another member's key": true.row(CLIENT, true.rows[0][:32]),
    }.items():
        yield name, "BadMessage", true.frame(wire.MASK_KEY, row[:32], row[32:])


def calls(true):
    for name, call in {
        "another context": true.call(context=bytes(32)),
        "another codec": true.call(codec="{}"),
        "a tuning": true.call(tuning=b"\0"),
        "too few senders": true.call(least=2),
        "part of the committee": true.call(committee=true.summons.committee[:64]),
        "other lanes": true.call(segments=struct.pack("<QB", 3, 64)),
        "other noise": true.call(noise=noise(3, 2, 4)),
        "a key missing": true.call({j: true.rows[j] for j in (0, 2)}),
        "a key twice": true.call(true.rows | {2: true.row(2, true.rows[0][:32])}),
        "a forged key": true.call(true.rows | {2: flipped(true.rows[2])}),
        "a key of small order": true.call(true.rows | {2: true.row(2, SMALL_ORDER)}),
    }.items():
        yield name, "Refusal", call
    yield "a summons", "BadMessage", true.true["keys"][0][0]
    yield "damaged", "BadMessage", flipped(true.call())


def bad_headers(true):
    seed, key = seeds_of(true.case)[CLIENT], p.public_key(STRANGER)
    return {
        "a stranger": true.header(STRANGER, key),
        "a header of another call": true.header(seed, key, b"other keys"),
        "a key of small order": true.header(seed, SMALL_ORDER),
    }


def uploads(true):
    header, *blocks = true.true["input"][1]
    for name, fields in bad_headers(true).items():
        yield name, "BadMessage", b"".join([true.frame(wire.HEADER, *fields), *blocks])
    for name, frames in {
        "no header": blocks,
        "cut short": [header, blocks[0]],
        "a block twice": [header, blocks[0], *blocks],
        "a short block": [header, true.frame(wire.BLOCK, 0, b""), blocks[1]],
        "another round": [wire.frame(wire.HEADER, 0, bytes(32), *wire.parse(header)[3]), *blocks],
    }.items():
        yield name, "BadMessage", b"".join(frames)


def lists(true):
    call, listed = true.true["unmask"][0]
    rows = p.chunks(wire.parse(listed)[3][0], 128)
    others = [row for row in rows if row[:32] != roster_of(true.case)[CLIENT]]
    absent = b"".join(true.header(seeds_of(true.case)[3], p.public_key(STRANGER)))
    for name, changed in {
        "too few senders": rows[:2],
        "too many senders": sorted([*rows, absent]),
        "a sender twice": [rows[0], *rows[:2]],
        "out of order": rows[::-1],
        "part of a row": [*rows[:3], rows[3][:-1]],
        **{name: sorted([*others, b"".join(h)]) for name, h in bad_headers(true).items()},
    }.items():
        yield name, "Refusal", call + true.frame(wire.SENDER_LIST, b"".join(changed))
    yield "no list", "BadMessage", call
    yield "damaged", "BadMessage", call + flipped(listed)


def answers(true):
    yield "a short block", "BadMessage", true.frame(wire.BLOCK, 0, b"")
    yield "a key", "BadMessage", true.frame(wire.MASK_KEY, STRANGER, b"")


def vectors(played):
    return Recorded(played[0]).vectors(
        {"keys": (summonses, member_keys), "input": (calls, uploads), "unmask": (lists, answers)}
    )

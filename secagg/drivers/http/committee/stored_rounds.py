"""The transactions that take a round from one state to the next.

Each first locks the round's row and looks at its state, so any may be repeated, by any worker.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, exists, func, or_, select

from secagg.crypto import entropy
from secagg.crypto.hashing import digest
from secagg.drivers.http.committee.schema import (
    ASKED_AGAIN,
    UNDER_WAY,
    State,
    duties,
    parts,
    rounds,
    senders,
    version,
)
from secagg.errors import UsageError
from secagg.protocol.committee.headers import ROWS_A_FRAME
from secagg.protocol.committee.proposal import Proposal
from secagg.protocol.committee.terms import CommitteeTerms, Opening
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import Summons, write_table

_PART_BYTES = 2**23
_ORPHAN_SECONDS = 300
_OLD = "old"  # the kind of an empty part that marks a result which was returned long ago
KEPT_NAMES = 32
"""How many names that are no longer in use keep their rounds, for senders that lack a receipt."""

COUNTS = rounds.c[
    "number", "id", "name", "state", "least", "wanted", "accepted", "rejected", "elapsed", "wait"
]
_LOCK = select(*COUNTS).where(rounds.c.number == bindparam("round")).with_for_update()
_UPDATE = rounds.update().where(rounds.c.number == bindparam("round"))
_COUNT = _UPDATE.values(rejected=rounds.c.rejected + bindparam("more"))
_HELD = select(func.count()).where(
    senders.c.round == bindparam("round"), senders.c.expires > bindparam("now")
)
_OF_KIND = parts.c.round == bindparam("of"), parts.c.kind == bindparam("which")
_PARTS = select(parts.c.data).where(*_OF_KIND).order_by(parts.c.part)
_DROP_PARTS = parts.delete().where(*_OF_KIND)


class RoundInTheWay(UsageError):
    """Senders may have paid for an unfinished round of this name, which has other terms."""


def lock(db: Connection, number: int) -> Row[Any] | None:
    return db.execute(_LOCK, {"round": number}).first()


def lock_all(db: Connection) -> None:
    db.execute(select(rounds.c.number).order_by(rounds.c.number.desc()).with_for_update())


def change(db: Connection, number: int, **values: object) -> None:
    db.execute(_UPDATE, {"round": number, **values})


def count(db: Connection, number: int, accepted: int, newly_rejected: int) -> None:
    db.execute(_COUNT, {"round": number, "accepted": accepted, "more": newly_rejected})


def places_held(db: Connection, round: Row[Any]) -> int:
    return int(db.execute(_HELD, {"round": round.number, "now": round.elapsed}).scalar_one())


def whole_row(db: Connection, round_id: str) -> Row[Any] | None:
    return db.execute(select(rounds).where(rounds.c.id == round_id)).first()


def terms_of(round: Row[Any]) -> CommitteeTerms:
    summons = next(read_frames(round.summons)).message()
    assert isinstance(summons, Summons)
    return CommitteeTerms(summons)


def read_parts(db: Connection, number: int, kind: str) -> Sequence[bytes]:
    return db.scalars(_PARTS, {"of": number, "which": kind}).all()


def write_parts(db: Connection, number: int, kind: str, data: Iterable[memoryview]) -> None:
    db.execute(_DROP_PARTS, {"of": number, "which": kind})
    for part, piece in enumerate(data):
        db.execute(parts.insert(), {"round": number, "kind": kind, "part": part, "data": piece})


def add_duties(
    db: Connection, number: int, state: State, requests: Sequence[bytes], now: float
) -> list[str]:
    ids = [entropy.random_bytes(16).hex() for _ in requests]
    shared = {"round": number, "state": state.value, "since": now}
    rows = [
        {"id": id, "member": member, "data": data, **shared}
        for member, (id, data) in enumerate(zip(ids, requests, strict=True))
    ]
    db.execute(duties.insert(), rows)
    return ids


def begin(
    db: Connection, name: str, new: Proposal[Any], payload: bytes, wait: float, now: float
) -> Row[Any]:
    """Return the round that the same arguments left unfinished, or else store the new one."""
    db.execute(select(version).with_for_update())
    summons = new.terms.summons
    stated = summons.committee, summons.senders, summons.codec.encode(), summons.context
    arguments = digest("stored-round", *stated, new.least, summons.most)
    named = select(rounds).where(rounds.c.name == name).order_by(rounds.c.number.desc())
    earlier = db.execute(named.with_for_update()).all()
    if (
        (last := earlier[0] if earlier else None)
        and not last.collected
        and last.state != State.ABORTED
    ):
        if last.arguments == arguments:
            change(db, last.number, wait=wait)
            write_parts(db, last.number, _OLD, [])
            declined = duties.c.round == last.number, duties.c.declined
            db.execute(duties.delete().where(*declined, duties.c.replied))
            db.execute(duties.update().where(*declined), {"declined": False, "since": ASKED_AGAIN})
            return last
        # A result may be left behind: a program that has stored it goes on to its next round.
        if last.state != State.DONE and not abandon(db, last.number, only_if_unused=True):
            raise RoundInTheWay(
                f"the database holds an unfinished round with other terms and {last.accepted:,} "
                "inputs; give the same terms to finish it, or call abandon()"
            )
    for old in earlier[1:]:  # the last one stays, for senders that have not had their receipts
        _remove(db, old.number)
    row = {
        "id": summons.round_id.hex(),
        "name": name,
        "arguments": arguments,
        "state": State.KEYS.value,
        "summons": write_frame(summons, 0, new.terms.digest),
        "seed": new.seed,
        "ticket_key": entropy.random_bytes(32),
        "payload_bytes": len(payload),
        "least": new.least,
        "wanted": summons.most,
        "wait": wait,
    }
    round = db.execute(rounds.insert().returning(rounds), row).one()
    view = memoryview(payload)
    pieces = (view[at : at + _PART_BYTES] for at in range(0, len(view), _PART_BYTES))
    write_parts(db, round.number, "payload", pieces)
    add_duties(db, round.number, State.KEYS, [b""] * new.terms.parties, now)
    return round


def remove_old_names(db: Connection) -> None:
    """Remove the rounds of names that are out of use, but for the newest `KEPT_NAMES` of those.

    A name is in use while its newest round is under way, or has a result that is neither collected
    nor old. Rounds are locked from the newest down, as everywhere, so that workers cannot deadlock.
    """
    is_old = exists().where(parts.c.round == rounds.c.number, parts.c.kind == _OLD)
    is_aborted = rounds.c.state == State.ABORTED.value
    has_ended = or_(rounds.c.collected, is_aborted, is_old).label("has_ended")
    by_name: dict[str, list[Any]] = {}
    listed = select(rounds.c.number, rounds.c.name, has_ended).order_by(rounds.c.number.desc())
    for round in db.execute(listed):
        by_name.setdefault(round.name, []).append(round)
    out_of_use = [named for named in by_name.values() if named[0].has_ended]
    old = (round.number for named in out_of_use[KEPT_NAMES:] for round in named)
    for number in sorted(old, reverse=True):
        lock(db, number)
        _remove(db, number)


def open_list(db: Connection, number: int, terms: CommitteeTerms) -> None:
    """Make the call, from the keys that all members have given."""
    if (round := lock(db, number)) and round.state == State.KEYS:
        keys = db.execute(select(duties.c.member, duties.c.data).where(duties.c.round == number))
        table = Opening(terms, write_table(dict(keys.all()))).call.keys
        _enter(db, number, State.INPUT, key_table=table)


def pass_time(
    db: Connection, number: int, elapsed: float, enrolled: int | None, members: int, now: float
) -> None:
    """Move the round's time on, and close its list if that is due."""
    if not (round := lock(db, number)) or round.state != State.INPUT:
        return
    change(db, number, elapsed=max(elapsed, round.elapsed))
    # A worker that was killed leaves the replies to its queries behind.
    db.execute(
        duties.delete().where(
            duties.c.round == number, duties.c.replied, duties.c.since < now - _ORPHAN_SECONDS
        )
    )
    round = lock(db, number) or round
    if not is_full(round, enrolled) and (round.elapsed < round.wait or places_held(db, round)):
        return
    if round.accepted < round.least:
        return _enter(db, number, State.ABORTED, seed=b"")
    hashed, after = hashlib.sha256(), b""
    while rows := headers_after(db, number, after):
        hashed.update(b"".join(rows))
        after = rows[-1]
    _enter(db, number, State.UNMASK, seed=b"", list_digest=hashed.digest())
    add_duties(db, number, State.UNMASK, [b""] * members, now)


def is_full(round: Row[Any], enrolled: int | None) -> bool:
    return bool(round.accepted >= round.wanted or round.accepted + round.rejected == enrolled)


def headers_after(db: Connection, number: int, header: bytes) -> Sequence[bytes]:
    """Return the next frame's worth of the list. A header opens with its identity."""
    listed = select(senders.c.header).where(
        senders.c.round == number, senders.c.identity > header[:32], senders.c.header.is_not(None)
    )
    return db.scalars(listed.order_by(senders.c.identity).limit(ROWS_A_FRAME)).all()


def verdicts(db: Connection, number: int) -> tuple[Sequence[bytes], dict[bytes, str]]:
    """Return the accepted identities, and the reason for each rejected one."""
    of_round = select(senders.c.identity).where(senders.c.round == number)
    of_round = of_round.order_by(senders.c.identity)
    faulty = of_round.add_columns(senders.c.fault).where(senders.c.fault.is_not(None))
    rejected: dict[bytes, str] = dict(db.execute(faulty).all())
    return db.scalars(of_round.where(senders.c.header.is_not(None))).all(), rejected


def abandon(db: Connection, number: int, only_if_unused: bool = False) -> bool:
    """End a round with no result, and say whether it has now ended so."""
    if not (round := lock(db, number)) or round.state not in UNDER_WAY:
        return not round or round.state == State.ABORTED
    if only_if_unused and db.scalar(select(1).where(senders.c.round == number).limit(1)):
        return False
    _enter(db, number, State.ABORTED, seed=b"")
    return True


def abandon_named(db: Connection, name: str) -> bool:
    under_way = select(rounds.c.number).where(rounds.c.name == name, rounds.c.state.in_(UNDER_WAY))
    return (number := db.scalar(under_way)) is not None and abandon(db, number)


def mark_collected(db: Connection, number: int) -> None:
    change(db, number, collected=True)


def mark_old(db: Connection, number: int) -> None:
    """Let a result be removed in its turn. Until then, the same arguments still get it again."""
    if lock(db, number):
        write_parts(db, number, _OLD, [memoryview(b"")])


def _remove(db: Connection, number: int) -> None:
    for table in senders, parts, duties:
        db.execute(table.delete().where(table.c.round == number))
    db.execute(rounds.delete().where(rounds.c.number == number))


def _enter(db: Connection, number: int, state: State, **values: object) -> None:
    change(db, number, state=state.value, **values)
    db.execute(duties.delete().where(duties.c.round == number))

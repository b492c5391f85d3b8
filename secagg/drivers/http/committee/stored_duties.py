"""The transactions on duties, the requests that committee members must answer.

A member's reply may reach any worker, so each duty and its reply pass through the database.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.dialects import postgresql, sqlite

from secagg.drivers.http.committee import stored_rounds
from secagg.drivers.http.committee.schema import State, duties, members, rounds
from secagg.protocol.committee.terms import CommitteeTerms
from secagg.protocol.committee.totals import Total
from secagg.protocol.vector import StagedInput

_OPEN = duties.c.id == bindparam("duty"), ~duties.c.replied
_REQUEST = select(duties.c.data).where(*_OPEN)
_UPDATE = duties.update().where(*_OPEN)
_REPLIES = select(duties.c.member, duties.c.data).where(
    duties.c.id.in_(bindparam("among", expanding=True)), duties.c.replied
)


def request_of(db: Connection, duty: str) -> bytes | None:
    """Return None if the duty has been done."""
    request: bytes | None = db.scalar(_REQUEST, {"duty": duty})
    return request


def store_reply(db: Connection, duty: str, reply: bytes, now: float) -> None:
    db.execute(_UPDATE, {"duty": duty, "data": reply, "replied": True, "since": now})


def decline(db: Connection, duty: str) -> None:
    db.execute(_UPDATE, {"duty": duty, "declined": True})


def fault(db: Connection, duty: str) -> None:
    """Count a reply that proved to be false as declined."""
    db.execute(duties.update().where(duties.c.id == duty), {"declined": True})


def replies_to(db: Connection, queries: Sequence[str]) -> dict[int, bytes]:
    return dict(db.execute(_REPLIES, {"among": queries}).all())


def add_answer(
    db: Connection, number: int, duty: str, terms: CommitteeTerms, answer: StagedInput
) -> None:
    """Add a member's answer to the sum, once. The last one ends the round."""
    stored_rounds.lock(db, number)
    if not db.execute(duties.delete().where(duties.c.id == duty)).rowcount:
        return
    listed = db.execute(select(rounds.c.list_digest).where(rounds.c.number == number)).scalar_one()
    total = Total(terms, stored_rounds.read_parts(db, number, "sum"))
    total.add_answer(answer, listed)
    stored_rounds.write_parts(db, number, "sum", total.packed())
    owed = select(1).where(duties.c.round == number, duties.c.state == State.UNMASK.value)
    if not db.scalar(owed.limit(1)):
        stored_rounds.change(db, number, state=State.DONE.value)


def store_presence(db: Connection, until: Mapping[bytes, float]) -> None:
    insert = (sqlite.insert if db.dialect.name == "sqlite" else postgresql.insert)(members)
    later = insert.excluded.present_until
    upsert = insert.on_conflict_do_update(
        index_elements=[members.c.identity],
        set_={"present_until": later},
        where=members.c.present_until < later,
    )
    db.execute(upsert, [{"identity": who, "present_until": until[who]} for who in sorted(until)])

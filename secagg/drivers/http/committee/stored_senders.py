"""The transactions that give senders their places and their verdicts, many at a time."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Row, bindparam, select

from secagg.drivers.http.committee import stored_rounds
from secagg.drivers.http.committee.schema import State, duties, senders
from secagg.protocol.committee.headers import row_of
from secagg.protocol.committee.intake import WholeUpload
from secagg.protocol.committee.terms import CommitteeTerms
from secagg.protocol.committee.totals import Total

_OF_ROUND = senders.c.round == bindparam("of")
_AMONG: BindParameter[Any] = bindparam("among", expanding=True)
_KNOWN = select(senders.c.identity, senders.c.expires, senders.c.fault).where(
    _OF_ROUND, senders.c.identity.in_(_AMONG)
)
_ACCOUNTS = select(senders.c.account).where(_OF_ROUND, senders.c.account.in_(_AMONG))
_UPDATE = senders.update().where(_OF_ROUND, senders.c.identity == bindparam("who"))
_DROP_DUTIES = duties.delete().where(duties.c.id.in_(_AMONG))


class Standing(StrEnum):
    """Where a sender stands in a round."""

    PLACED = "placed"
    INCLUDED = "included"
    REJECTED = "rejected"
    LATE = "late"
    NO_ROOM = "no-room"
    ACCOUNT_USED = "account-used"


class Standings(NamedTuple):
    of: dict[bytes, Standing]
    contributors: int


def give_places(
    db: Connection,
    number: int,
    accounts: Mapping[bytes, bytes | None],
    seconds: float,
    members_present: bool,
) -> Standings:
    """Give or renew a place for each identity, while there is room."""
    if not (round := stored_rounds.lock(db, number)):
        return Standings(dict.fromkeys(accounts, Standing.LATE), 0)
    known, room = _known(db, number, accounts), _room(db, round)
    asked = [account for account in accounts.values() if account]
    used = set(db.scalars(_ACCOUNTS, {"of": number, "among": asked}) if asked else ())
    in_time, expires = round.elapsed < round.wait, round.elapsed + seconds
    standings, new, renewed = {}, [], []
    for identity, account in accounts.items():
        row = known.get(identity)
        holds = row and row.expires is not None and row.expires > round.elapsed
        if final := _final(round, row):
            standings[identity] = final
        elif not row and account in used:
            standings[identity] = Standing.ACCOUNT_USED
        elif not (holds or in_time):
            standings[identity] = Standing.LATE
        elif not members_present or not (holds or room > 0):
            standings[identity] = Standing.NO_ROOM
        else:
            standings[identity], room = Standing.PLACED, room - (not holds)
            if not row:
                new.append(
                    {"round": number, "identity": identity, "account": account, "expires": expires}
                )
                used.update([account] if account else [])
            elif in_time:  # afterwards, renewing could keep the list open for ever
                renewed.append({"of": number, "who": identity, "expires": expires})
    for statement, rows in (senders.insert(), new), (_UPDATE, renewed):
        if rows:
            db.execute(statement, rows)
    return Standings(standings, round.accepted)


def give_up_place(db: Connection, number: int, identity: bytes) -> None:
    if stored_rounds.lock(db, number):
        unused = _UPDATE.where(senders.c.expires.is_not(None))
        db.execute(unused, {"of": number, "who": identity, "expires": -1.0})


def standings_of(db: Connection, number: int, identities: Collection[bytes]) -> Standings:
    """Return `PLACED` for those whose uploads could be added now."""
    if not (round := stored_rounds.lock(db, number)):
        return Standings(dict.fromkeys(identities, Standing.LATE), 0)
    known, room, standings = _known(db, number, identities), _room(db, round), {}
    for identity in identities:
        row = known.get(identity)
        if final := _final(round, row):
            standings[identity] = final
        elif not row:
            standings[identity] = Standing.LATE
        elif row.expires > round.elapsed:
            standings[identity] = Standing.PLACED
        else:  # its place has expired, but it has paid, so it may have any that is free
            standings[identity] = Standing.PLACED if room > 0 else Standing.NO_ROOM
            room -= 1
    return Standings(standings, round.accepted)


def store_verdicts(
    db: Connection,
    number: int,
    terms: CommitteeTerms,
    verdicts: Sequence[tuple[WholeUpload, str | None]],
    queries: Sequence[str],
) -> Standings:
    """Store the headers and the sum together. An identity that has a verdict keeps it."""
    standings, before = standings_of(db, number, [each.header.identity for each, _ in verdicts])
    if queries:
        db.execute(_DROP_DUTIES, {"among": queries})
    new = [pair for pair in verdicts if standings[pair[0].header.identity] is Standing.PLACED]
    if not new:
        return Standings(standings, before)
    total, rows = Total(terms, stored_rounds.read_parts(db, number, "sum")), []
    for upload, fault in new:
        who, header = upload.header.identity, None if fault else row_of(upload.header)
        rows.append({"of": number, "who": who, "expires": None, "header": header, "fault": fault})
        standings[who] = Standing.REJECTED if fault else Standing.INCLUDED
        if not fault:
            total.add(upload.first_part)
    db.execute(_UPDATE, rows)
    stored_rounds.write_parts(db, number, "sum", total.packed())
    rejected = sum(bool(fault) for _, fault in new)
    accepted = before + len(new) - rejected
    stored_rounds.count(db, number, accepted, rejected)
    return Standings(standings, accepted)


def fault_of(db: Connection, number: int, identity: bytes) -> str:
    return "".join(row.fault for row in _known(db, number, [identity]).values())


def _known(db: Connection, number: int, identities: Collection[bytes]) -> dict[bytes, Row[Any]]:
    return {row[0]: row for row in db.execute(_KNOWN, {"of": number, "among": list(identities)})}


def _room(db: Connection, round: Row[Any]) -> int:
    return int(round.wanted - round.accepted - stored_rounds.places_held(db, round))


def _final(round: Row[Any], sender: Row[Any] | None) -> Standing | None:
    if sender and sender.expires is None:
        return Standing.REJECTED if sender.fault else Standing.INCLUDED
    return Standing.LATE if round.state != State.INPUT or round.accepted >= round.wanted else None

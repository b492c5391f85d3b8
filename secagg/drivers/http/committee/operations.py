"""What an operator reads from a database of rounds, or does to it, without a hub."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from sqlalchemy import Connection, select

from secagg._files import File
from secagg.drivers.http.committee import stored_rounds
from secagg.drivers.http.committee.database import Database
from secagg.drivers.http.committee.schema import State, rounds
from secagg.drivers.http.committee.worker import read_view


async def status_lines(place: File) -> list[str]:
    """Describe the newest round of each name."""
    async with _opened(place) as database:
        return await database.read(lambda db: list(_status(db))) or ["no round has begun"]


async def abandon(place: File, name: str) -> bool:
    async with _opened(place) as database:
        return await database.write(stored_rounds.abandon_named, name)


async def remove_if_spent(path: Path) -> None:
    """Delete an SQLite file, unless it holds a round that has been paid for and not collected."""
    async with _opened(path) as database:
        spent = await database.write(_abandon_unused)
    if spent:
        path.unlink()


@asynccontextmanager
async def _opened(place: File) -> AsyncIterator[Database]:
    await (database := Database(place)).open(create=False)
    try:
        yield database
    finally:
        await database.close()


def _abandon_unused(db: Connection) -> bool:
    numbers = db.scalars(select(rounds.c.number).where(~rounds.c.collected)).all()
    return all(stored_rounds.abandon(db, number, only_if_unused=True) for number in numbers)


def _status(db: Connection) -> Iterator[str]:
    view = read_view(db)
    for round in view.newest.values():
        yield f"round '{round.name}' ({round.id[:8]}): phase {round.state}"
        yield (
            f"  {round.accepted:,} of {round.wanted:,} inputs are in the sum, {round.least:,} "
            f"are needed, and {round.rejected:,} were rejected"
        )
        if round.state == State.INPUT:
            yield (
                f"  {stored_rounds.places_held(db, round):,} places are held, and new ones are "
                f"given for {max(0, round.wait - round.elapsed):,.0f} s more"
            )
        if round in view.under_way and (stored := stored_rounds.whole_row(db, round.id)):
            owing = {duty.member for duty in view.duties_in(round) if not duty.replied}
            for index, member in enumerate(stored_rounds.terms_of(stored).members):
                words = "present" if view.present_until.get(member.key, 0) > time.time() else "away"
                if index in view.declining(round.number):
                    words += ", and has declined"
                elif index in owing:
                    words += ", and owes a reply"
                yield f"  member {member}: {words}"

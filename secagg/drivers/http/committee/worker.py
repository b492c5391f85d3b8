"""What one worker knows of the stored rounds. It can read all of that again after a restart."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from sqlalchemy import ColumnElement, CompoundSelect, Connection, Row, cast, null, select, union_all

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.committee import stored_duties, stored_rounds
from secagg.drivers.http.committee.database import Database, Unavailable
from secagg.drivers.http.committee.schema import ASKED_AGAIN, UNDER_WAY, State, duties, members
from secagg.drivers.http.errors import ErrorResponse
from secagg.drivers.http.limits import Limits
from secagg.protocol.committee.terms import CommitteeTerms, SenderRoster, roster_digest

R = TypeVar("R")
Arguments = TypeVarTuple("Arguments")

# A worker looks for what others have stored soon after a duty has changed, and then less often.
_BUSY_POLL, _IDLE_POLL = 0.05, 0.25
_RECOVERY_SECONDS = 2.0


def _rows_of_all(*tables: Iterable[ColumnElement[Any]]) -> CompoundSelect[Any]:
    """Read several tables in one statement, which sees one state and is cheaper than several."""
    named = [{str(column.key): column for column in table} for table in tables]
    blank = {name: cast(null(), column.type) for own in named for name, column in own.items()}
    return union_all(
        *(select(*(column.label(name) for name, column in (blank | own).items())) for own in named)
    )


_VIEW = _rows_of_all(
    stored_rounds.COUNTS, (column for column in duties.c if column.name != "data"), members.c
).order_by("number", "since", "id")


class View(NamedTuple):
    """The small rows of the database, at one moment."""

    rounds: dict[str, Row[Any]]
    duties: dict[str, Row[Any]]
    """The duties that belong to their round's present state."""
    present_until: dict[bytes, float]

    @property
    def under_way(self) -> list[Row[Any]]:
        return [round for round in self.rounds.values() if round.state in UNDER_WAY]

    @property
    def newest(self) -> dict[str, Row[Any]]:
        """The newest round of each name."""
        return {round.name: round for round in self.rounds.values()}

    def duties_in(self, round: Row[Any]) -> list[Row[Any]]:
        return [duty for duty in self.duties.values() if duty.round == round.number]

    def declining(self, number: int) -> set[int]:
        """Return the members that have declined a duty of this round, and not done it since."""
        own = (duty for duty in self.duties.values() if duty.round == number)
        return {duty.member for duty in own if duty.declined or duty.since == ASKED_AGAIN}

    def absent(self, committee: Iterable[PublicIdentity]) -> list[int]:
        now, until = time.time(), self.present_until
        return [index for index, who in enumerate(committee) if until.get(who.key, 0) < now]


def read_view(db: Connection) -> View:
    rows = db.execute(_VIEW).all()
    stored = {row.id: row for row in rows if row.number is not None}
    states = {(round.number, round.state) for round in stored.values()}
    due = {row.id: row for row in rows if (row.round, row.state) in states}
    return View(stored, due, {row.identity: row.present_until for row in rows if row.identity})


class Worker:
    """Keeps a `View` fresh, so that any number of waiting requests cost the database nothing."""

    def __init__(
        self,
        database: Database,
        committee: Sequence[PublicIdentity],
        senders: SenderRoster | None,
        limits: Limits,
    ) -> None:
        self.database, self.committee = database, committee
        self.senders, self.limits = senders, limits
        self.view = View({}, {}, {})
        self.stopped: ErrorResponse | None = ErrorResponse(503, "not-open", "the hub is not open")
        """What every request is told while the worker does not serve."""
        self.present_until: dict[bytes, float] = {}
        """Until when each committee member that has polled this worker counts as present."""
        self._news = asyncio.Event()
        self._looked = self._duties_changed = time.monotonic()

    def require_open(self) -> None:
        if self.stopped is not None:
            raise self.stopped.copy()

    def has_keys_of(self, terms: CommitteeTerms) -> bool:
        own = self.committee, roster_digest(self.senders)
        return (terms.members, terms.summons.senders) == own

    def stop(self, why: ErrorResponse) -> None:
        self.stopped = why
        self._announce()

    async def watch(self) -> None:
        while True:
            calm = self._looked - self._duties_changed
            due = self._looked + min(max(calm, _BUSY_POLL), _IDLE_POLL)
            if (left := due - time.monotonic()) > 0:
                await self.news(left)
            else:
                await self.refresh_when_possible()

    async def recover(self) -> None:
        """Keep trying a write while the database is failing.

        A load balancer sends an unhealthy worker no requests, so no other write would heal it.
        """
        while True:
            await asyncio.sleep(_RECOVERY_SECONDS)
            if not self.database.healthy:
                with suppress(Unavailable):
                    await self.database.write(stored_rounds.lock_all)

    async def refresh(self) -> None:
        view = await self.database.read(read_view)
        self._looked = time.monotonic()
        if view.duties != self.view.duties:
            self._duties_changed = self._looked
        if view != self.view:
            self.view = view
            self._announce()

    async def refresh_when_possible(self) -> None:
        while True:
            with suppress(Unavailable):
                return await self.refresh()
            await asyncio.sleep(_IDLE_POLL)

    async def write(self, job: Callable[[Connection, *Arguments], R], *arguments: *Arguments) -> R:
        """Run a transaction that others here may be waiting for."""
        outcome = await self.database.write(job, *arguments)
        await self.refresh()
        return outcome

    async def news(self, seconds: float) -> None:
        """Return when the view changes or the worker stops, or after `seconds`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()

    async def wait_for(self, find: Callable[[], R | None], seconds: float) -> R | None:
        """Return what `find` finds in the view, or None after `seconds`."""
        give_up = time.monotonic() + seconds
        while True:
            self.require_open()
            if (found := find()) is not None or (left := give_up - time.monotonic()) <= 0:
                return found
            await self.news(left)

    async def note_presence(self, member: PublicIdentity) -> None:
        span = self.limits.reconnect
        until = self.present_until[member.key] = time.time() + span
        if self.view.present_until.get(member.key, 0) < until - span / 4:
            await self.write(stored_duties.store_presence, {member.key: until})

    def away(self, round: Row[Any]) -> set[int]:
        """Return the members that do not poll, or that leave a query unanswered."""
        overdue = time.time() - self.limits.reconnect
        slow = (
            duty.member
            for duty in self.view.duties_in(round)
            if duty.state == State.INPUT and not duty.replied and duty.since < overdue
        )
        return {*self.view.absent(self.committee), *slow}

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

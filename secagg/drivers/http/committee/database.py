"""One worker's connection to SQLite or PostgreSQL, on a thread of its own."""

import asyncio
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from secagg._files import File, user_path
from secagg.drivers.http import log
from secagg.drivers.http.committee import schema
from secagg.drivers.http.errors import ErrorResponse
from secagg.errors import MissingExtra, UsageError

R = TypeVar("R")
Arguments = TypeVarTuple("Arguments")

LOCK_SECONDS = 5.0
_SCHEMA_LOCK = int.from_bytes(b"secagg")

# At DEBUG, SQLAlchemy would log the rows that it reads, and one holds the seed.
logging.getLogger("sqlalchemy.engine.Engine.secagg").setLevel(logging.WARNING)


class Unavailable(ErrorResponse):
    """The database is full, locked or out of reach. A write may or may not have been stored."""

    def __init__(self) -> None:
        super().__init__(503, "no-storage", "the server cannot use its database just now")


class Database:
    """A connection to `place`: an SQLite file, a PostgreSQL URL, or memory if it is None."""

    def __init__(self, place: File | None) -> None:
        self.durable = place is not None
        self._url = _url_of(place)
        self._sqlite = self._url.drivername == "sqlite"
        self._failing: set[bool] = set()

    @property
    def healthy(self) -> bool:
        """Whether the last read and the last write both succeeded."""
        return not self._failing

    async def open(self, create: bool = True) -> None:
        if self._sqlite and self._url.database:
            _require_file(Path(self._url.database), create)
        self._engine = self._new_engine()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="secagg-database")
        try:
            await self._in_thread(self._transaction, create, self._prepare, (create,))
        except BaseException as error:
            await self.close()
            if isinstance(error, DBAPIError):
                where = self._url.database if self._sqlite else self._url.set(query={})
                raise UsageError(f"cannot use the database {where}: {_cause(error)}") from None
            raise

    async def close(self) -> None:
        await self._in_thread(self._engine.dispose)
        self._thread.shutdown()

    async def read(self, job: Callable[[Connection, *Arguments], R], *arguments: *Arguments) -> R:
        """Run `job`, or raise `Unavailable`. Each of its statements sees a state of its own."""
        return await self._run(False, job, arguments)

    async def write(self, job: Callable[[Connection, *Arguments], R], *arguments: *Arguments) -> R:
        """Run `job` as one transaction, and return once that is on disk."""
        return await self._run(True, job, arguments)

    async def _run(self, writes: bool, job: Callable[..., R], arguments: tuple[Any, ...]) -> R:
        try:
            outcome: R = await self._in_thread(self._transaction, writes, job, arguments)
        except DBAPIError as error:
            if self.healthy:
                log.warning("cannot use the database: %s; trying again", _cause(error))
            self._failing.add(writes)
            raise Unavailable from None
        self._failing.discard(writes)
        return outcome

    async def _in_thread(self, job: Callable[..., R], *arguments: object) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)

    def _transaction(self, writes: bool, job: Callable[..., R], arguments: tuple[Any, ...]) -> R:
        with self._engine.begin() as connection:
            if writes:  # SQLite has no row locks, so a writer takes its one lock first
                kind = "IMMEDIATE" if self._sqlite else "ISOLATION LEVEL READ COMMITTED"
                connection.exec_driver_sql(f"BEGIN {kind}")
            return job(connection, *arguments)

    def _prepare(self, connection: Connection, create: bool) -> None:
        if create and not self._sqlite:  # workers may start together
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
        schema.prepare(connection, create)
        if create and self._sqlite and self._url.database:
            _make_private(self._url.database)

    def _new_engine(self) -> Engine:
        options: dict[str, Any]
        if self._sqlite:
            arguments = {"isolation_level": None, "timeout": LOCK_SECONDS}
            options = {"connect_args": arguments, "poolclass": StaticPool}
            settings = ["PRAGMA journal_mode=WAL", "PRAGMA synchronous=FULL", "PRAGMA fullfsync=ON"]
        else:
            arguments = {"connect_timeout": 10, "tcp_user_timeout": 30_000}
            options = {"connect_args": arguments, "isolation_level": "AUTOCOMMIT"}
            settings = [
                f"SET lock_timeout={LOCK_SECONDS * 1000:.0f}",
                # A worker that freezes must not hold a round's lock for ever.
                "SET idle_in_transaction_session_timeout=60000",
                "SELECT set_config('synchronous_commit', 'on', false) "
                "WHERE current_setting('synchronous_commit') = 'off'",
            ]
        engine = create_engine(self._url, hide_parameters=True, logging_name="secagg", **options)

        @event.listens_for(engine, "connect")
        def configure(connection: Any, _: object) -> None:
            for setting in settings:
                connection.execute(setting)
            connection.commit()

        return engine


def _url_of(place: File | None) -> URL:
    if place is None:
        return URL.create("sqlite")
    if not isinstance(place, str | os.PathLike) or place == "":
        raise UsageError("a database is the path of an SQLite file, or a postgresql:// URL")
    if isinstance(place, str) and "://" in place:
        try:
            url = make_url(place)
        except (ArgumentError, ValueError):
            url = URL.create("unknown")
        if url.get_backend_name() in ("postgresql", "postgres"):
            if find_spec("psycopg") is None:
                raise MissingExtra("PostgreSQL", "postgres")
            return url.set(drivername="postgresql+psycopg")
        if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
            # The text may hold a password, so it is not quoted.
            raise UsageError("a database's URL must be like postgresql://user@host/name")
        place = str(url.database)
    return URL.create("sqlite", database=str(user_path(place).absolute()))


def _require_file(path: Path, create: bool) -> None:
    try:
        # Closing any descriptor of a file drops the process's locks on it, so none is opened twice.
        if create and not path.exists():
            path.touch(0o600)
        path.stat()
    except OSError as error:
        raise UsageError(f"cannot use the database {path}: {error.strerror}") from None


def _make_private(path: str) -> None:
    """Let only the owner read the database, which will hold the proofs' secret seed."""
    for file in path, f"{path}-wal", f"{path}-shm":
        with suppress(PermissionError, FileNotFoundError):  # some file systems have no modes
            os.chmod(file, 0o600)


def _cause(error: DBAPIError) -> str:
    """Return the first line of a database's error, since later lines can quote a row."""
    return str(error.orig).partition("\n")[0]

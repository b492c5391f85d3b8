"""An SQLite file that is made whole, is written durably, and is shared by threads and processes."""

import ctypes
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from secagg._files import replace_file
from secagg.errors import UsageError

_LOCK_SECONDS = 60
_WRITE_FAILED = "an earlier write in this transaction failed"


class Database:
    """The file at `path`, or a database in memory if that is None. Subclasses set the constants."""

    KIND: ClassVar[str]
    """What errors call the file."""
    APPLICATION: ClassVar[bytes]
    FORMAT: ClassVar[int]
    TABLES: ClassVar[str]

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._in_transaction = False
        with self._named_errors():
            if path and not os.path.lexists(path):
                self._create(path)
            self._connect()
            if path is None:
                self._lay_out(self._db)
        if self._first("PRAGMA application_id") != int.from_bytes(self.APPLICATION):
            raise self._unusable(f"it is damaged, or is not a {self.KIND}")
        if (found := self._first("PRAGMA user_version")) != self.FORMAT:
            raise self._unusable(f"it has format {found}, and this release reads {self.FORMAT}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Lock out other threads and processes. The outermost block commits, even if it raises."""
        with self._held():
            outermost = not self._in_transaction
            if outermost:
                self._begin()
            else:
                self._require_transaction()
            self._in_transaction = True
            try:
                yield
            except sqlite3.Error as error:
                self._failure = f"{_WRITE_FAILED}: {error}"
                raise self._unusable(error) from None
            finally:
                # A child that was forked inside the block leaves the commit to its parent.
                if outermost and self._process == os.getpid():
                    self._in_transaction = False
                    self._require_transaction()
                    with self._named_errors(), self._db:
                        self._db.execute("COMMIT")

    def _begin(self) -> None:
        self._failure = _WRITE_FAILED
        with self._named_errors():
            try:
                self._db.execute("BEGIN IMMEDIATE")
            except BaseException:
                self._db.rollback()  # Ctrl-C during the wait is raised once the lock is taken
                raise

    def _require_transaction(self) -> None:
        """Raise if SQLite has undone the whole transaction, as it may on a full disk."""
        if not self._db.in_transaction:
            raise self._unusable(self._failure)

    def _first(self, query: str, *arguments: bytes) -> Any:
        """Return the first value of the first row, or None."""
        with self._held(), self._named_errors():
            rows = self._db.execute(query, arguments).fetchall()
        return rows[0][0] if rows else None

    def _lay_out(self, db: sqlite3.Connection) -> None:
        db.execute(f"PRAGMA application_id = {int.from_bytes(self.APPLICATION)}")
        db.execute(f"PRAGMA user_version = {self.FORMAT}")
        db.executescript(self.TABLES)

    def _create(self, path: Path) -> None:
        """Make the file appear whole, so that an empty one can only be a damaged one.

        Only a hard link or a lock can settle a race to create it, and SQLite needs locks anyway.
        """
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as blank:
            self._lay_out(blank)
            content = blank.serialize()
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_name(f"{path.name}.lock")
        with closing(sqlite3.connect(lock, isolation_level=None, timeout=_LOCK_SECONDS)) as turn:
            turn.execute("PRAGMA journal_mode = OFF")
            turn.execute("BEGIN EXCLUSIVE")
            if not os.path.lexists(path):
                replace_file(path, content, private=True)
        with suppress(OSError):  # whoever still waits for the lock will find the file there
            lock.unlink()

    def _connect(self) -> None:
        # With `mode=rw` a file that has vanished is an error, and is not made anew.
        address = f"{self.path.as_uri()}?mode=rw" if self.path else ":memory:"
        self._db = sqlite3.connect(
            address, uri=True, isolation_level=None, timeout=_LOCK_SECONDS, check_same_thread=False
        )
        weakref.finalize(self, _close, self._db, os.getpid())
        # Also syncs the folder, without which a power cut could undo the last commit.
        self._db.execute("PRAGMA synchronous = EXTRA")
        self._db.execute("PRAGMA fullfsync = ON")
        self._lock, self._process, self._in_transaction = threading.RLock(), os.getpid(), False

    def _held(self) -> threading.RLock:
        if self._process != os.getpid():  # neither a connection nor a lock survives a fork
            if self.path is None:
                raise UsageError(f"a {self.KIND} in memory cannot be shared between processes")
            if self._in_transaction:
                # SQLite believes that this process holds the lock, and would wait for it in vain.
                raise self._unusable("this process was forked inside a transaction")
            with self._named_errors():
                self._connect()
        return self._lock

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise self._unusable(
                    "another process keeps it locked, or its file system has no locks"
                ) from None
            raise self._unusable(error) from None

    def _unusable(self, reason: object) -> UsageError:
        return UsageError(f"cannot use the {self.KIND} {self.path or 'in memory'}: {reason}")


def _close(db: sqlite3.Connection, opener: int) -> None:
    if os.getpid() == opener:
        db.close()
    else:
        # Python closes a connection that it frees, and that would undo the parent's transaction.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(db))

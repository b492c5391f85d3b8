"""Where spending is kept: an SQLite file of named accounts, and the rounds that each has paid."""

import hashlib
import struct
from pathlib import Path

from secagg.errors import UsageError
from secagg.privacy.database import Database

_FLIP_SEAL = "UPDATE seal SET digest = (digest | :c) - (digest & :c)"  # SQLite has no XOR


class Accounts(Database):
    KIND, APPLICATION, FORMAT = "budget", b"sagb", 1
    # SQLite has no checksums, so `seal` holds the XOR of a digest of each account.
    TABLES = """
        CREATE TABLE accounts (name BLOB PRIMARY KEY, spent REAL NOT NULL) WITHOUT ROWID;
        CREATE TABLE charges (
            name BLOB, round BLOB, rho REAL NOT NULL, PRIMARY KEY (name, round)
        ) WITHOUT ROWID;
        CREATE TABLE seal (digest INTEGER NOT NULL);
        INSERT INTO seal VALUES (0);
    """

    def __init__(self, path: Path | None) -> None:
        super().__init__(path)
        self._verify_totals()

    def __reduce__(self) -> tuple[type["Accounts"], tuple[Path]]:
        if self.path is None:
            raise UsageError("a budget in memory cannot be copied: both copies could be spent")
        return Accounts, (self.path,)

    def spent(self, name: bytes) -> float:
        return self._first("SELECT spent FROM accounts WHERE name = ?", name) or 0.0

    def paid(self, name: bytes, round_id: bytes) -> float | None:
        query = "SELECT rho FROM charges WHERE name = ? AND round = ?"
        rho = self._first(query, name, round_id)
        if not isinstance(rho, float | None):
            raise self._unusable("it is damaged")
        return rho

    def enter(self, name: bytes, round_id: bytes, rho: float, total: float) -> None:
        """Within a transaction, record a charge and the account's new total."""
        change = _digest(name, self.spent(name)) ^ _digest(name, total)
        # The transaction commits even after Ctrl-C, and half a charge would break the seal.
        self._db.execute("SAVEPOINT charge")
        try:
            self._db.execute("REPLACE INTO accounts VALUES (?, ?)", (name, total))
            self._db.execute(_FLIP_SEAL, {"c": change})
            self._db.execute("REPLACE INTO charges VALUES (?, ?, ?)", (name, round_id, rho))
        except BaseException:
            if self._db.in_transaction:  # on a full disk SQLite may have undone it all already
                self._db.execute("ROLLBACK TO charge")
            raise
        self._db.execute("RELEASE charge")

    def _verify_totals(self) -> None:
        """Check each account's total against the seal.

        The charges are not checked, because they grow with every round and a lost one is only paid
        again.
        """
        with self.transaction():
            digest = 0
            for name, spent in self._db.execute("SELECT name, spent FROM accounts"):
                if not (isinstance(name, bytes) and isinstance(spent, float)):
                    raise self._unusable("it is damaged")
                digest ^= _digest(name, spent)
            intact = self._first("PRAGMA integrity_check(accounts)") == "ok"
            if not intact or digest != self._first("SELECT digest FROM seal"):
                raise self._unusable("it is damaged")


def _digest(name: bytes, spent: float) -> int:
    if not spent:
        return 0
    return int.from_bytes(hashlib.sha256(struct.pack("<d", spent) + name).digest()[:7])

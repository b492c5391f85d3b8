"""Where spent secrets are kept: an SQLite file of one short row for each."""

from secagg.privacy.database import Database


class SpentFile(Database):
    """No row is ever removed, because a copy of a state can come back at any time."""

    KIND, APPLICATION, FORMAT = "record of spent keys", b"sags", 1
    TABLES = "CREATE TABLE spent (name BLOB PRIMARY KEY, use BLOB NOT NULL) WITHOUT ROWID;"

    def get(self, name: bytes) -> bytes | None:
        use: bytes | None = self._first("SELECT use FROM spent WHERE name = ?", name)
        return use

    def setdefault(self, name: bytes, use: bytes) -> bytes | None:
        """Like `dict.setdefault`, but durable. If two callers race, both get the first's use."""
        with self.transaction():
            self._db.execute("INSERT OR IGNORE INTO spent VALUES (?, ?)", (name, use))
            return self.get(name)

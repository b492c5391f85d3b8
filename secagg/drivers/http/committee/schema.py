"""The tables of stored rounds. No input or upload is in them: only headers and one masked sum."""

from enum import StrEnum

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    inspect,
    select,
)

from secagg.errors import UsageError

VERSION = 1


class State(StrEnum):
    KEYS = "keys"
    INPUT = "input"
    UNMASK = "unmask"
    DONE = "done"
    ABORTED = "aborted"


UNDER_WAY = State.KEYS, State.INPUT, State.UNMASK

_tables = MetaData()

version = Table("secagg_version", _tables, Column("version", Integer, nullable=False))

rounds = Table(
    "secagg_rounds",
    _tables,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    # A hash of the arguments that made the round, by which the same ones find it again.
    Column("arguments", LargeBinary, nullable=False),
    Column("state", Text, nullable=False),
    Column("summons", LargeBinary, nullable=False),
    Column("key_table", LargeBinary),
    Column("seed", LargeBinary, nullable=False),
    Column("ticket_key", LargeBinary, nullable=False),
    Column("payload_bytes", BigInteger, nullable=False),
    Column("least", Integer, nullable=False),
    Column("wanted", Integer, nullable=False),
    Column("accepted", Integer, nullable=False, default=0),
    Column("rejected", Integer, nullable=False, default=0),
    # The round's own time, in seconds. It stands still while no sender could be served.
    Column("elapsed", Double, nullable=False, default=0.0),
    Column("wait", Double, nullable=False),
    Column("list_digest", LargeBinary),
    # Whether the caller has had the outcome, so that the same arguments now make a new round.
    Column("collected", Boolean, nullable=False, default=False),
    sqlite_autoincrement=True,
)

# A row is a place until it has a `header`, which puts it in the sum, or a `fault`.
senders = Table(
    "secagg_senders",
    _tables,
    Column("round", Integer, primary_key=True),
    Column("identity", LargeBinary, primary_key=True),
    Column("account", LargeBinary),
    Column("expires", Double),
    Column("header", LargeBinary),
    Column("fault", Text),
    sqlite_with_rowid=False,
)
for _column, _unique in (senders.c.expires, False), (senders.c.account, True):
    _set = _column.is_not(None)
    Index(
        f"secagg_senders_by_{_column.name}",
        senders.c.round,
        _column,
        unique=_unique,
        sqlite_where=_set,
        postgresql_where=_set,
    )

# The payload and the sum, in parts, since neither database holds a value of over a gigabyte.
parts = Table(
    "secagg_parts",
    _tables,
    Column("round", Integer, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# What a member is asked in the round's state `state`: its key, a query, or its answer.
duties = Table(
    "secagg_duties",
    _tables,
    Column("id", Text, primary_key=True),
    Column("round", Integer, nullable=False),
    Column("member", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("declined", Boolean, nullable=False, default=False),
    Column("replied", Boolean, nullable=False, default=False),
    # The query, and then the reply.
    Column("data", LargeBinary, nullable=False, default=b""),
)

ASKED_AGAIN = 0.0
"""The `since` of a duty that was declined and is due again. It counts as long overdue."""

members = Table(
    "secagg_members",
    _tables,
    Column("identity", LargeBinary, primary_key=True),
    Column("present_until", Double, nullable=False),
)


def prepare(connection: Connection, create: bool) -> None:
    """Make the tables if there are none, and refuse those of another version."""
    if not inspect(connection).has_table(version.name):
        if not create:
            raise UsageError("this database holds no rounds of secagg")
        _tables.create_all(connection)
        connection.execute(version.insert(), {"version": VERSION})
    if (found := connection.scalar(select(version.c.version))) != VERSION:
        raise UsageError(
            f"this database's rounds have format version {found}; upgrade secagg to read them"
        )

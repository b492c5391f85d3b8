"""A party's record on disk of the tasks, values and keys that it has answered with.

A server can finish a round, report a failure, and run it again without one client. The two sums
then differ by exactly that client's input. Two answers under one key give away as much. So a party
records each answer before it leaves, and refuses to give a second one.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from secagg._files import File, Reservation, user_path, write_new
from secagg.crypto.hashing import digest
from secagg.crypto.identity import Identity
from secagg.errors import Reason, Refusal, UsageError
from secagg.privacy.budget import Budget, resized
from secagg.privacy.spent import SpentFile
from secagg.privacy.target import Privacy

_ENTRY = b"secagg-ledger-1\n"
_HASH_BYTES, _SECRET_BYTES = 16, 32


class Ledger:
    """A folder with one file for each task, whose name tells nothing without the owner's key.

    Clients may share a folder. A client with no identity is told from the others by the bytes in
    `owner`. If it gives none they are random, and its record then ends with its process.
    """

    def __init__(self, folder: File | None, owner: Identity | bytes | None) -> None:
        # Made absolute now, since the record would start afresh in another working directory.
        self._folder = None if folder is None else user_path(folder).absolute()
        self._owner = os.urandom(16) if owner is None else owner

    @property
    def folder(self) -> Path:
        """The folder of the records, by default `secagg` in the user's state folder."""
        if self._folder is not None:
            return self._folder
        return user_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "secagg"

    def enter(
        self, description: str, context: bytes, round_id: bytes | None, members_can_differ: bool
    ) -> None:
        """Record that an input leaves for this task, or raise `Refusal` if one has left before.

        Nothing is recorded unless `members_can_differ`, because two sums of the same clients single
        none of them out. With a `round_id`, the task may be answered again in that one round.
        """
        task = digest("ledger-task", description.encode(), context)
        same_round = round_id and digest("ledger-round", task, round_id)
        if not members_can_differ or (same_round and self.holds(same_round)):
            return
        if not self.add(task):
            raise Refusal(
                "this client has answered the same task before, and two sums over different "
                "clients give away whoever is in only one; a new task needs a new context"
            ).because(Reason.REPEATED_TASK)
        if same_round:
            self.add(same_round)

    @contextmanager
    def spending(self, secret: bytes, use: bytes | None, refusal: str) -> Iterator[None]:
        """Let a block prepare the one answer that `secret` may give, or raise `Refusal`.

        The secret is spent, durably, when the block ends well, so send nothing before then. `use`
        is all that the answer depends on, and the same use may come again. An answer that would
        differ the second time has a `use` of None. The record tells nothing without the secret.
        """
        name, mark = _row(secret, use)
        if self._spent().get(name) not in (None, mark):
            raise Refusal(refusal)
        yield
        self._enter_use(name, mark, refusal)

    def spend(self, secret: bytes, use: bytes | None, refusal: str) -> None:
        """Like `spending`, for an answer that is ready."""
        self._enter_use(*_row(secret, use), refusal)

    def has_spent(self, secret: bytes) -> bool:
        """Say whether `secret` has given its one answer."""
        return self._spent().get(_row(secret, b"")[0]) is not None

    def value_key(self) -> bytes | None:
        """Return the lasting secret under which the owner hashes its values, if it has one.

        A client with no identity has one only in a folder of its own, where the secret is kept.
        """
        if isinstance(self._owner, Identity):
            return self._owner.sign("ledger-value-key")  # Ed25519 is deterministic
        if self._folder is None:
            return None
        path = self.folder / "client.secret"
        if not path.exists():
            self._make_folder()
            write_new(path, os.urandom(_SECRET_BYTES), private=True, unless_there=True)
        try:
            secret = path.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        if len(secret) != _SECRET_BYTES:
            raise UsageError(f"{path} is damaged; restore that file alone from a backup")
        return secret

    def budget(self, privacy: Privacy) -> Budget:
        """Open the owner's one budget, which outlasts every run, with the limit of `privacy`."""
        if isinstance(self._owner, Identity):
            path = self._path(b"budget").with_suffix(".budget")
        elif self._folder is not None:
            path = self.folder / "client.budget"
        else:
            raise UsageError("a client with no identity needs its own budget or ledger folder")
        self._make_folder()
        return Budget(path, privacy.epsilon, privacy.delta)

    def holds(self, task: bytes) -> bool:
        """Say whether `task` has been recorded."""
        return self._path(task).exists()

    def add(self, task: bytes) -> bool:
        """Record `task` durably, and say whether it is new. If two callers race, one gets False."""
        self._make_folder()
        return write_new(self._path(task), _ENTRY, private=True, unless_there=True)

    def require_room(self) -> None:
        """Fail before a round, rather than within it, if no entry can be written."""
        self._make_folder()
        with Reservation(self.folder / "entry", len(_ENTRY)):
            pass

    def _enter_use(self, name: bytes, mark: bytes, refusal: str) -> None:
        if self._spent().setdefault(name, mark) != mark:
            raise Refusal(refusal)

    def _spent(self) -> SpentFile | dict[bytes, bytes]:
        # Opened for each use, so that thousands of parties in one process hold no files open.
        self._make_folder()
        return SpentFile((self.folder / "spent.sqlite").absolute())

    def _make_folder(self) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"cannot create {self.folder}: {error.strerror}; choose another ledger folder"
            ) from None

    def _path(self, task: bytes) -> Path:
        owner = self._owner
        # Ed25519 is deterministic, so this is a keyed hash.
        keyed = owner.sign("ledger", task) if isinstance(owner, Identity) else owner + task
        return self.folder / digest("ledger", keyed).hex()


class MemoryLedger(Ledger):
    """One party's records and budget, kept in memory. Pass it as `ledger=` in a simulation or test.

    It forgets everything when the process ends, so in a deployment a restart would refund the
    budget and let the party answer a task twice.

    >>> import secagg
    >>> member = secagg.Member(secagg.Identity.generate(), ledger=MemoryLedger())
    """

    def __init__(self) -> None:
        super().__init__(None, None)
        self._tasks: set[bytes] = set()
        self._uses: dict[bytes, bytes] = {}
        self._budget: Budget | None = None

    def value_key(self) -> bytes:
        """Return the key under which values are hashed. Nothing is stored, so it is no secret."""
        return b"in memory"

    def budget(self, privacy: Privacy) -> Budget:
        """Return this party's one budget, with the limit of `privacy`."""
        self._budget = self._budget or Budget(None, privacy.epsilon, privacy.delta)
        return resized(self._budget, privacy.epsilon, privacy.delta)

    def holds(self, task: bytes) -> bool:
        """Say whether `task` has been recorded."""
        return task in self._tasks

    def add(self, task: bytes) -> bool:
        """Record `task`, and say whether it is new."""
        is_new = task not in self._tasks
        self._tasks.add(task)
        return is_new

    def require_room(self) -> None:
        """Do nothing, since this ledger needs no room on a disk."""

    def _spent(self) -> dict[bytes, bytes]:
        return self._uses


class SimulatedIdentity(Identity):
    """An identity in a test. Any party that is built on it keeps its records in memory."""

    __slots__ = ("ledger",)
    ledger: MemoryLedger

    @classmethod
    def of(cls, identity: Identity) -> Self:
        """Return a copy that has answered nothing yet."""
        copy = cls.load(identity.export())
        copy.ledger = MemoryLedger()
        return copy


def ledger_of(ledger: File | Ledger | None, identity: Identity | None) -> Ledger:
    """Return the ledger that a party's `ledger=` argument names."""
    if not isinstance(ledger, str | os.PathLike | Ledger | None):
        raise UsageError(f"ledger must be a folder, not {type(ledger).__name__}")
    if ledger is None and isinstance(identity, SimulatedIdentity):
        return identity.ledger
    return ledger if isinstance(ledger, Ledger) else Ledger(ledger, identity)


def _row(secret: bytes, use: bytes | None) -> tuple[bytes, bytes]:
    mark = digest("spent-use", secret, os.urandom(32) if use is None else use)
    return digest("spent-name", secret)[:_HASH_BYTES], mark[:_HASH_BYTES]

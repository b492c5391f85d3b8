"""A committee member's keys and answers, stored so that no crash makes it answer twice.

A key is stored before it is advertised. An answer is stored as a draft, its key is recorded as
spent on that very answer, and only then does the answer get the name under which it may leave. The
record is in the ledger, so a restored copy of the state can repeat that answer and make no other.
The ledger also records each key that is made, since one that never knew a key cannot vouch for it.
"""

import hashlib
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from secagg._files import File, drafts_of, sync_folder, user_path, write_new
from secagg.crypto.hashing import digest
from secagg.crypto.identity import Identity
from secagg.drivers.http import log
from secagg.errors import BadMessage, Refusal, UsageError
from secagg.privacy.ledger import Ledger, MemoryLedger, ledger_of
from secagg.protocol.client_state import read_secrets
from secagg.protocol.committee.member import CommitteeMember
from secagg.protocol.committee.terms import CommitteeTerms, SenderRoster
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import OpenCall, Query, Summons

_ANSWER = b"secagg-member-answer-1\n"
_ANSWERED = "this member has answered this round already"
_NO_KEY = f"{_ANSWERED}, or has lost its key"
# A long round's key must outlast the short ones that are abandoned meanwhile.
_KEPT = {"key": 64, "draft": 8, "answer": 8}


class _InMemory:
    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    def read(self, name: str) -> bytes | None:
        return self._files.get(name)

    def add(self, name: str, data: bytes) -> None:
        self._files.setdefault(name, data)

    def rename(self, old: str, new: str) -> None:
        self._files[new] = self._files.pop(old)

    def remove(self, name: str) -> None:
        self._files.pop(name, None)

    def oldest_first(self, kind: str) -> list[str]:
        return [name for name in self._files if name.endswith(kind)]


class _InFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        Ledger(folder, None).require_room()

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._folder / name).read_bytes()
        return None

    def add(self, name: str, data: bytes) -> None:
        write_new(self._folder / name, data, private=True, unless_there=True)

    def rename(self, old: str, new: str) -> None:
        (self._folder / old).replace(self._folder / new)
        sync_folder(self._folder)

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
        # A kill while it was written leaves a second name for it.
        for part in drafts_of(self._folder / name):
            part.unlink(missing_ok=True)
        sync_folder(self._folder)

    def oldest_first(self, kind: str) -> list[str]:
        files = self._folder.glob(f"{'[0-9a-f]' * 50}*.{kind}")
        return [file.name for file in sorted(files, key=lambda file: file.stat().st_mtime_ns)]


class StoredMember:
    """A committee member whose every step is stored.

    It raises `PeerError` for a request that it refuses, and other errors if it cannot store.
    """

    def __init__(
        self,
        identity: Identity,
        senders: SenderRoster | None,
        state: File | None,
        ledger: File | Ledger | None,
        **limits: Any,
    ) -> None:
        self._arguments, self._limits = (identity, senders), limits
        self._member(None)  # checks the arguments
        self._files = _InMemory() if state is None else _InFolder(user_path(state).absolute())
        self._ledger = MemoryLedger() if state is None else ledger_of(ledger, identity)
        if state is not None and self._ledger.folder.resolve().is_relative_to(
            user_path(state).resolve()
        ):
            raise UsageError(
                "a member's ledger must be outside its state folder, or restoring a backup of that "
                "would let it answer twice"
            )
        self._ledger.require_room()
        self._verifying: dict[str, CommitteeMember] = {}
        self._files_lock, self._answering = threading.Lock(), threading.Lock()

    def respond(self, request: bytes) -> bytes:
        frames = read_frames(request)
        first, second = next(frames).message(), next(frames, None)
        if not isinstance(first, Summons | OpenCall):
            raise BadMessage("a member's request is a summons, or a call with its senders")
        try:
            round = CommitteeTerms(first if isinstance(first, Summons) else first.summons).digest
        except UsageError as error:
            raise Refusal(f"the round cannot work: {error}") from None
        if isinstance(first, Summons):
            return self._advertise(round.hex(), request)
        if second and second.kind is Query:
            return self._verifier(round.hex()).respond(request)
        with self._answering:
            return self._answer(round.hex(), request)

    def _advertise(self, round: str, request: bytes) -> bytes:
        (fresh := self._member(None)).respond(request)
        self._ledger.spend(_entry_of(saved := fresh.save()), b"", _ANSWERED)
        self._add(round, "key", saved)
        log.info("a round has begun")
        return self._member(self._key(round)).respond(request)

    def _verifier(self, round: str) -> CommitteeMember:
        """One object serves a round's queries, since it counts the work that they ask for."""
        with self._files_lock:
            if round not in self._verifying:
                self._verifying[round] = self._member(self._key(round))
            return self._verifying[round]

    def _answer(self, round: str, request: bytes) -> bytes:
        files, head = self._files, _ANSWER + hashlib.sha256(request).digest()
        final = f"{round}.answer"
        if (stored := files.read(final)) is None:
            (secret,) = read_secrets(saved := self._key(round)).values()
            # The draft is named for its key, or a later key could pay for a draft that was refused.
            name = digest("member-draft", secret).hex()
            if files.read(draft := f"{name}.draft") is None:
                self._add(name, "draft", head + self._member(saved).respond(request))
            stored = files.read(draft) or b""
            self._ledger.spend(secret, hashlib.sha256(stored).digest(), _ANSWERED)
            with self._files_lock:
                files.rename(draft, final)
        with self._files_lock:
            self._remove(f"{round}.key")
            self._make_room("answer")
        if not stored.startswith(head):
            raise Refusal(_ANSWERED)
        log.info("answering for a round")
        return stored[len(head) :]

    def _key(self, round: str) -> bytes:
        if (saved := self._files.read(f"{round}.key")) is None:
            raise Refusal(_NO_KEY)
        if not self._ledger.has_spent(_entry_of(saved)):
            raise Refusal(
                "this member's ledger is not the one that the round's key was made with, so the "
                "key may have answered already; start the member with that ledger"
            )
        return saved

    def _member(self, saved: bytes | None) -> CommitteeMember:
        """Return a `CommitteeMember` with a throwaway ledger; `_answer` records spent keys."""
        options = {"ledger": MemoryLedger(), **self._limits}
        if saved is None:
            return CommitteeMember(*self._arguments, **options)
        return CommitteeMember.restore(saved, *self._arguments, **options)

    def _add(self, name: str, kind: str, data: bytes) -> None:
        with self._files_lock:
            self._files.add(f"{name}.{kind}", data)
            self._make_room(kind)

    def _make_room(self, kind: str) -> None:
        for name in self._files.oldest_first(kind)[: -_KEPT[kind]]:
            self._remove(name)

    def _remove(self, name: str) -> None:
        self._files.remove(name)
        self._verifying.pop(name.removesuffix(".key"), None)


def _entry_of(saved: bytes) -> bytes:
    (secret,) = read_secrets(saved).values()
    return digest("member-key-made", secret)

"""Files that appear whole or not at all, whenever the process or the machine stops."""

import glob
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from secagg.errors import UsageError

File = str | os.PathLike[str]

_FILLER_BYTES = 2**20
_ROOM = b"secagg holds this room for a result\n"


def user_path(path: File) -> Path:
    """Expand `~`, which no shell has done for a path in a program or a settings file."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise UsageError(f"cannot find the home folder that {path} begins with") from None


class Reservation:
    """Room on disk for a new file of about `size` bytes, held inside `with` until it is filled."""

    def __init__(self, path: Path, size: int) -> None:
        self.path = path
        self.filled = False
        self._size = max(size, len(_ROOM))
        self._draft: Path | None = None

    def __enter__(self) -> Self:
        require_new(self.path)
        # Random, since zeros take no room on a file system that compresses.
        filler = _ROOM + os.urandom(min(self._size, _FILLER_BYTES) - len(_ROOM))
        pieces = (filler[: self._size - done] for done in range(0, self._size, _FILLER_BYTES))
        self._draft = _write_draft(self.path, pieces, 0o666)
        return self

    def __exit__(self, *_: object) -> None:
        if self._draft is not None:
            self._draft.unlink(missing_ok=True)

    def fill(self, data: bytes) -> None:
        """Write over the room that is held, and give the file its name as `write_new` does."""
        assert self._draft is not None
        try:
            self._draft.touch()  # another command with this result's name may have freed it
            with open(self._draft, "r+b") as file:
                file.write(data)
                file.truncate()
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise UsageError(f"cannot write {self.path}: {error.strerror}") from None
        draft, self._draft = self._draft, None
        self.filled = _name(draft, self.path, unless_there=False)
        # Killed commands leave their room behind. A draft that holds a result must stay.
        for left in drafts_of(self.path):
            with suppress(OSError):
                with open(left, "rb") as file:
                    is_room = file.read(len(_ROOM)) == _ROOM
                if is_room:
                    left.unlink()


def drafts_of(path: Path) -> list[Path]:
    """Return the files in which any process has begun to write `path`."""
    stem, suffix = glob.escape(path.stem[:50]), glob.escape(path.suffix)
    return list(path.parent.glob(f"{stem}.{'[0-9a-f]' * 8}.part{suffix}"))


def require_new(path: Path) -> None:
    """Raise `UsageError` unless `path` can be created, so that no round is run in vain."""
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already, and secagg overwrites nothing")
    _write_draft(path, [], 0o600).unlink()


def write_new(
    path: File, data: bytes, *, private: bool = False, unless_there: bool = False
) -> bool:
    """Write a new file that appears whole or not at all, even if the machine stops. Return True.

    A file that exists already is never overwritten: the call raises `UsageError`, or returns False
    if `unless_there` is set. With `private`, only the owner may read the file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [write_new(f"{folder}/a", b"", unless_there=True) for _ in range(2)]
    [True, False]
    """
    path = user_path(path)
    return _name(_write_draft(path, [data], 0o600 if private else 0o666), path, unless_there)


def _name(draft: Path, path: Path, unless_there: bool) -> bool:
    try:
        _publish(draft, path)
    except OSError as error:
        if unless_there and isinstance(error, FileExistsError):
            draft.unlink()
            return False
        # A round cannot be run again for free, so its result is kept.
        raise UsageError(f"cannot create {path}: {error.strerror}; it is kept as {draft}") from None
    sync_folder(path.parent)
    return True


def replace_file(path: File, data: bytes, *, private: bool = False) -> None:
    """Write a file in place of any that is there, so that a crash leaves the old or the new one.

    It makes the folder if need be, and raises `UsageError` if it cannot write. With `private`, only
    the owner may read the file. Only one process may write a path at a time. A crash may leave
    `NAME.partial` behind, which the next call removes.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for data in b"old", b"new":
    ...         replace_file(f"{folder}/a", data)
    ...     Path(folder, "a").read_bytes()
    b'new'
    """
    path = user_path(path)
    draft, mode = path.with_name(f"{path.name}.partial"), 0o600 if private else 0o666
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)  # one that was left behind may be open to others
        _fill(draft, [data], mode)
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make a change of the names in `folder` outlast a power cut, where the system can."""
    with suppress(OSError):  # Windows cannot open a folder, and some network drives refuse
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _write_draft(path: Path, pieces: Iterable[bytes], mode: int) -> Path:
    draft = path.with_name(f"{path.stem[:50]}.{secrets.token_hex(4)}.part{path.suffix}")
    try:
        _fill(draft, pieces, mode)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    return draft


def _fill(draft: Path, pieces: Iterable[bytes], mode: int) -> None:
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        try:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            draft.unlink()
            raise


def _publish(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)
    except FileExistsError:
        raise
    except OSError:
        # FAT and some network drives have no links. Claim the name, then fill it.
        path.touch(exist_ok=False)
        draft.replace(path)
    else:
        draft.unlink()

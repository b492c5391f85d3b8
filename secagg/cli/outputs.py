"""Files that appear whole or not at all, and never replace another."""

import os
import secrets
from pathlib import Path

from secagg.errors import UsageError


def require_new(path: Path) -> None:
    """Fail before a round rather than after it."""
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already, and secagg overwrites nothing")
    _write_draft(path, b"", 0o600).unlink()


def write_new(path: Path, data: bytes, *, private: bool = False) -> None:
    draft = _write_draft(path, data, 0o600 if private else 0o666)
    try:
        _publish(draft, path)
    except OSError as error:
        # A round cannot be run again for free, so its result is kept.
        raise UsageError(f"cannot create {path}: {error.strerror}; it is kept as {draft}") from None


def _write_draft(path: Path, data: bytes, mode: int) -> Path:
    draft = path.with_name(f"{path.stem[:50]}.{secrets.token_hex(4)}.part{path.suffix}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            try:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            except BaseException:
                draft.unlink()
                raise
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    return draft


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

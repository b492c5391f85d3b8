"""Versioned JSON files, and the lock on a folder that a command writes to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import filelock
import msgspec

import secagg
from fedrec.errors import RecipeError, RunError
from fedrec.recipes import Recipe

FORMAT = 1
PARTIAL = ".partial"  # what `secagg.replace_file` may leave behind
LOCK = ".lock"


class Versioned(msgspec.Struct, kw_only=True):
    format: int = FORMAT


V = TypeVar("V", bound=Versioned)


def to_json(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=Recipe.flat)


def _stored_recipe(kind: type[Recipe], keys: Any) -> Recipe:
    try:
        return kind.stored(keys)
    except RecipeError as error:
        raise ValueError(error) from None  # to which msgspec adds the place


def write_json(path: Path, value: Versioned, private: bool = False) -> None:
    secagg.replace_file(path, msgspec.json.format(to_json(value)) + b"\n", private=private)


def read_json(path: Path, kind: type[V]) -> V:
    try:
        text = path.read_bytes()
        if (found := msgspec.json.decode(text, type=Versioned).format) != FORMAT:
            raise RunError(f"{path} has format {found}, and this release reads {FORMAT}")
        return msgspec.json.decode(text, type=kind, dec_hook=_stored_recipe)
    except OSError as error:
        raise RunError(f"cannot read {path}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise RunError(f"{path} is damaged: {error}") from None


def is_unused(folder: Path, first_file: str) -> bool:
    """Whether the folder is missing, or holds only what a command left before its first file."""
    return not folder.is_dir() or all(
        child.name in (LOCK, first_file + PARTIAL) for child in folder.iterdir()
    )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder and keeps other commands out. The lock ends with the process."""
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise RunError(f"another command is writing to {folder}") from None
    except OSError as error:
        raise RunError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()

"""Identities and rosters as files. It needs no extra, so every driver can read them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from secagg._files import File, user_path
from secagg.crypto.hashing import digest
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.errors import UsageError
from secagg.parties import signed_roster
from secagg.parties.signed_roster import Seal, SignedRoster

MAX_ROSTER_BYTES = 2**27
MAX_NAME_CHARS = 200
_MAX_KEY_FILE_BYTES = 2**16

_HEADER = "secagg-roster-1"
_VERSION = re.compile(r"secagg-roster-(\d+)", re.IGNORECASE)
_KEY = re.compile(r"secagg-(?:public|secret)-[0-9a-z-]*", re.IGNORECASE)
_PIECE_OF_KEY = re.compile(r"[0-9a-f]{24}", re.IGNORECASE)
# Spreadsheets, and files that are joined end to end, leave these around a key or a name.
_PADDING = " \t\xa0,;:|=\"'\ufeff\u200b\x1a"
# "Site #2" and "C# team" are names, but a mark before a key may be meant to revoke it where:
_UNCLEAR_MARK = re.compile(
    r"[,;:|=\t\"'][ \xa0]*#"  # it begins a cell
    r"|^[^\w(]*#"  # it begins the line, but for invisible signs
    r"|# ?\d{4}-\d"  # it comes before a date
    r"|(?<!\w)#(?! ?\d)"  # it neither ends a word nor comes before a number
    rf"|#[\s{_PADDING}]*$"  # it stands next to the key
)
_WIDE_MARK = "\uff03"  # the # of Chinese and Japanese keyboards


def read_identity(path: File) -> Identity:
    """Read the `Identity` in a private key file, as `secagg keygen` writes it.

    It raises `UsageError` if the file cannot be read or holds no private key.

    >>> read_identity("absent.key")
    Traceback (most recent call last):
    secagg.errors.UsageError: cannot read absent.key: No such file or directory
    """
    text = read_text(path, _MAX_KEY_FILE_BYTES)
    try:
        return Identity.load(text)
    except UsageError as error:
        if "secagg-public-" in text:
            raise UsageError(f"{path} holds a public key; the private one is needed") from None
        raise UsageError(f"{path}: {error}") from None


def ledger_beside(key: File) -> Path:
    """Return the default folder for the records of the party whose private key is in `key`."""
    return user_path(key).resolve().with_suffix(".sent")


def read_roster(*paths: File) -> dict[PublicIdentity, str]:
    """Read one or more rosters or `.pub` files, and return the name of each identity in them.

    Each line holds one public identity, with any name beside it. You can pass the result wherever a
    roster is asked for, and a server that is given a signed roster relays it to its clients.

    It raises `UsageError` if a file cannot be read, is damaged or lists an identity twice, or if a
    signed roster was changed after it was signed.

    >>> read_roster("absent.txt")
    Traceback (most recent call last):
    secagg.errors.UsageError: cannot read absent.txt: No such file or directory
    """
    roster: dict[PublicIdentity, str] = {}
    for path in paths:
        part = parse_roster(read_text(path, MAX_ROSTER_BYTES), path, roster)
        if len(paths) == 1:
            return part
        roster |= part
    return roster


def parse_roster(
    text: str, source: object, listed: Mapping[PublicIdentity, str] | None = None
) -> dict[PublicIdentity, str]:
    """Return a `SignedRoster` for a signed text. No one may be among those `listed` already."""
    seal, roster = None, dict[PublicIdentity, str]()
    if text.lstrip().startswith(signed_roster.HEADER) and _VERSION.findall(text)[0] == "2":
        with _errors_at(source):
            seal, text = Seal.split(text)
    for place, identity, name in _entries(text, source):
        if earlier := roster.get(identity) or (listed and listed.get(identity)):
            raise UsageError(f"{place}: this identity is listed already, as {earlier}")
        roster[identity] = name or f"key {identity.key[:4].hex()}"
    if not roster:
        raise UsageError(f"{source} lists no public identity")
    with _errors_at(source):
        return SignedRoster(roster, seal) if seal else roster


def roster_text(roster: Mapping[PublicIdentity, str]) -> str:
    head = str(roster.seal) if isinstance(roster, SignedRoster) else f"{_HEADER}\n"
    return "".join([head, *(roster_line(*entry) for entry in roster.items())])


def roster_line(identity: PublicIdentity, name: str) -> str:
    return f"{identity} {_clean_name(name)}\n"


def fingerprint(roster: Mapping[PublicIdentity, str]) -> str:
    """Name a set of keys in a form that can be read aloud. Order and names do not count.

    A signed roster's covers its authority too, who can replace every one of the keys.
    """
    keys = sorted(identity.key for identity in roster)
    if isinstance(roster, SignedRoster):
        return digest("signed-roster-fingerprint", roster.lineage, *keys)[:20].hex(" ", 2)
    return digest("roster-fingerprint", *keys)[:20].hex(" ", 2)


def read_text(path: File, limit: int) -> str:
    try:
        with user_path(path).open(encoding="utf-8-sig") as file:
            pieces, size = [], 0
            while size <= limit and (piece := file.read(2**20)):
                pieces.append(piece)
                size += len(piece)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if size > limit:
        raise UsageError(f"{path} is larger than the limit of {limit:,} bytes")
    text = "".join(pieces)
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


@contextmanager
def _errors_at(place: object) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def _entries(text: str, source: object) -> Iterator[tuple[str, PublicIdentity, str]]:
    # A line may hold a secret key in the wrong place, so no error quotes one.
    for number, raw in enumerate(text.split("\n"), start=1):
        place, line = f"{source}, line {number}", _without_comment(raw.strip(_PADDING))
        keys = _KEY.findall(line)
        if len(keys) > 1:
            raise UsageError(f"{place}: write one identity on a line")
        if keys:
            if _UNCLEAR_MARK.search(line.partition(keys[0])[0].replace(_WIDE_MARK, "#")):
                raise UsageError(
                    f"{place}: the # before this key may be part of a name or may revoke the key; "
                    "begin the line with # to revoke the key, or delete the # to keep the key"
                )
            with _errors_at(place):
                identity = PublicIdentity.parse(keys[0])
            yield place, identity, _clean_name(line.replace(keys[0], " "))
        elif (version := _VERSION.search(line)) and version[1] == "2":
            raise UsageError(f"{place}: a signed roster must be alone in its file, and unchanged")
        elif version and version[1] != "1":
            raise UsageError(f"{place}: this roster has a newer format; upgrade secagg to read it")
        elif _PIECE_OF_KEY.search(line):
            raise UsageError(f"{place}: this is only part of an identity, or a damaged one")


def _without_comment(line: str) -> str:
    # In "Site #2, KEY" the mark is part of a name, and must not hide the key.
    key = None if line.startswith("#") else _KEY.search(line)
    comment = line.find("#", key.end() if key else 0)
    return line if comment < 0 else line[:comment]


def _clean_name(name: str) -> str:
    printable = "".join(c if c.isprintable() and c != "#" else " " for c in name)
    return " ".join(printable.split()).strip(_PADDING)[:MAX_NAME_CHARS].strip(_PADDING)

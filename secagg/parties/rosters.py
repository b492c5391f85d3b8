"""Rosters that change during a run: the one that a node holds, and the one that a server relays."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from secagg._files import File, user_path, write_new
from secagg.crypto.identity import PublicIdentity
from secagg.errors import Reason, Refusal, UsageError
from secagg.parties import keyfiles
from secagg.parties.signed_roster import SignedRoster
from secagg.privacy.ledger import Ledger
from secagg.protocol.round import checked_identities

_LOG = logging.getLogger("secagg")


class OwnRoster:
    """A client's own roster, which can follow the changes that an authority signs.

    The file at `path` must have reached the client by some way other than the server. If it is
    signed, it fixes the authority and its consortium, the group that the authority signs for. The
    client then accepts any later roster of that consortium, from anyone. It keeps the newest in the
    folder `ledger`, so that a server cannot take it back to an older one.

    >>> OwnRoster("absent.txt").current()
    Traceback (most recent call last):
    secagg.errors.UsageError: cannot read absent.txt: No such file or directory
    """

    def __init__(self, path: File, ledger: File | None = None) -> None:
        self._path, self._ledger = path, Ledger(ledger, None)

    def current(self, relayed: str = "") -> dict[PublicIdentity, str]:
        """Return the newest roster, as a mapping from each identity to its name.

        `relayed` is the text of the server's signed roster, if it sent one. It raises `Refusal` if
        that text is older than the client's roster or is not from its authority, and `UsageError`
        if the client's own files cannot be used.
        """
        pinned = keyfiles.read_roster(self._path)
        if not isinstance(pinned, SignedRoster):
            return pinned
        held = self._newest(pinned)
        if held is None or pinned.seal.number >= held.seal.number:
            held = self._keep(pinned, held)
        if not relayed:
            return held
        try:
            offered = keyfiles.parse_roster(relayed, "the server's roster")
        except UsageError as error:
            raise _refusal(str(error)) from None
        if not isinstance(offered, SignedRoster) or offered.lineage != pinned.lineage:
            raise _refusal("the server's roster is of another authority or consortium")
        if offered.seal.number < held.seal.number:
            raise _refusal(
                f"the server's roster has number {offered.seal.number}, and this client has "
                f"seen number {held.seal.number}"
            )
        return self._keep(offered, held)

    def file_of(self, roster: SignedRoster) -> Path:
        """Return the path in the ledger's folder at which the signed `roster` is kept."""
        return self._ledger.folder / f"roster-{roster.lineage[:16].hex()}.{roster.seal.number}"

    def _newest(self, pinned: SignedRoster) -> SignedRoster | None:
        own = self.file_of(pinned)
        try:
            # `glob` would take a folder that it may not read for an empty one.
            kept = [path for path in own.parent.iterdir() if path.stem == own.stem]
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UsageError(f"cannot read {own.parent}: {error.strerror}") from None
        numbers = [int(path.suffix[1:]) for path in kept if path.suffix[1:].isdecimal()]
        return self._read(own.with_suffix(f".{max(numbers)}")) if numbers else None

    def _read(self, path: Path) -> SignedRoster:
        roster = keyfiles.read_roster(path)
        if not isinstance(roster, SignedRoster) or self.file_of(roster) != path:
            raise UsageError(f"{path} is damaged")
        return roster

    def _keep(self, roster: SignedRoster, held: SignedRoster | None) -> SignedRoster:
        """Store `roster` if it is newer than `held`, and refuse a second text under one number.

        Each number has a file of its own, so only one of two racing processes can give it a text.
        """
        if held is None or held.seal.number < roster.seal.number:
            self._ledger.require_room()
            path = self.file_of(roster)
            write_new(path, keyfiles.roster_text(roster).encode(), unless_there=True)
            held = self._read(path)
        if held.digest != roster.digest:
            raise _refusal(f"the authority has signed two rosters of number {roster.seal.number}")
        return held


class ServerRoster:
    """Whom a server admits: these identities, or whoever is in this file when it looks."""

    def __init__(self, source: File | Iterable[PublicIdentity]) -> None:
        self._path: Path | None = None
        self._text = ""
        if isinstance(source, str | os.PathLike):
            self._path = user_path(source).absolute()
            self._read(self._path)
        else:
            self._take(source)

    def refresh(self) -> bool:
        """Read the file again, and say whether the roster has changed.

        An unreadable file leaves the roster as it was, so that a half-copied one ends no run.
        """
        try:
            return self._path is not None and self._read(self._path)
        except UsageError as error:
            _LOG.warning("secagg: the roster stays as it was: %s", error)
            return False

    def _read(self, path: Path) -> bool:
        text = keyfiles.read_text(path, keyfiles.MAX_ROSTER_BYTES)
        if changed := not text or text != self._text:
            self._take(keyfiles.parse_roster(text, path))
            self._text = text
        return changed

    def _take(self, roster: Iterable[PublicIdentity]) -> None:
        self.identities = dict.fromkeys(checked_identities(roster))
        self.names: dict[PublicIdentity, str] = dict(roster) if isinstance(roster, Mapping) else {}
        self.relayed = keyfiles.roster_text(roster) if isinstance(roster, SignedRoster) else ""


def _refusal(why: str) -> Refusal:
    return Refusal(why).because(Reason.OTHER_ROSTER)

"""The commands that make a roster, and those with which its authority changes a signed one."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from secagg._files import replace_file, require_new, write_new
from secagg.cli.parties import say
from secagg.crypto.identity import PublicIdentity
from secagg.errors import UsageError
from secagg.parties import keyfiles
from secagg.parties.rosters import OwnRoster
from secagg.parties.signed_roster import SignedRoster

Names = dict[PublicIdentity, str]
Signed = Annotated[Path, Argument(help="The signed roster, which is rewritten.")]
AuthorityKey = Annotated[Path, Option("--key", help="The authority's private key.")]


def roster(
    files: Annotated[list[Path], Argument(help=".pub files, or rosters.")],
    out: Annotated[Path | None, Option(help="Write them as one roster.")] = None,
    sign: Annotated[
        Path | None, Option(help="The private key of an authority, which can then change it.")
    ] = None,
) -> None:
    """Join public keys into a roster, and print its parties and fingerprint."""
    parties = keyfiles.read_roster(*files)
    if sign is not None:
        if out is None:
            raise UsageError("--sign needs --out, a new file for the signed roster")
        parties = SignedRoster.sign(parties, keyfiles.read_identity(sign))
    if out is not None:
        require_new(out)
        write_new(out, keyfiles.roster_text(parties).encode())
    _show(parties)


def admit(
    roster: Signed,
    files: Annotated[list[Path], Argument(help="The newcomers' .pub files.")],
    key: AuthorityKey,
) -> None:
    """Add parties to a signed roster, under its next number."""
    newcomers = keyfiles.read_roster(*files)

    def joined(parties: Names) -> Names:
        if listed := [parties[who] for who in newcomers if who in parties]:
            raise UsageError(f"{roster} lists that identity already, as {listed[0]}")
        return parties | newcomers

    _sign_next(roster, key, joined)


def remove(
    roster: Signed,
    names: Annotated[list[str], Argument(help="The parties' names, or their public keys.")],
    key: AuthorityKey,
) -> None:
    """Take parties off a signed roster, under its next number."""

    def rest(parties: Names) -> Names:
        leaving = {_party(parties, name) for name in names}
        if len(parties) - len(leaving) < 2:
            raise UsageError("a roster needs at least two parties")
        return {who: name for who, name in parties.items() if who not in leaving}

    _sign_next(roster, key, rest)


def _party(parties: Names, name: str) -> PublicIdentity:
    found = [who for who, own in parties.items() if name in (own, str(who))]
    if len(found) > 1:
        raise UsageError(f"{len(found)} parties are named {name!r}; give the public key instead")
    if not found:
        # It may be a secret key in the wrong place.
        shown = "that key" if "secagg-" in name.lower() else f"the name {name!r}"
        raise UsageError(f"no party has {shown}; secagg roster lists them")
    return found[0]


def _sign_next(path: Path, key: Path, change: Callable[[Names], Names]) -> None:
    before, authority = keyfiles.read_roster(path), keyfiles.read_identity(key)
    if not isinstance(before, SignedRoster):
        raise UsageError(f"{path} is not signed; make a signed one with secagg roster --sign")
    after = SignedRoster.sign(change(before), authority, before.seal)
    # The authority keeps what it has signed as a node would, so that no number is given out twice.
    record = OwnRoster(path, keyfiles.ledger_beside(key))
    newest = record.current()
    assert isinstance(newest, SignedRoster)
    if newest.digest not in (before.digest, after.digest):
        raise UsageError(f"{path} is an old copy; the newest is {record.file_of(newest)}")
    record.current(text := keyfiles.roster_text(after))
    replace_file(path, text.encode())
    _show(after)
    say(f"give {path} to the server, which relays it, and to any newcomer")


def _show(parties: Mapping[PublicIdentity, str]) -> None:
    for identity, name in parties.items():
        print(keyfiles.roster_line(identity, name), end="")
    if isinstance(parties, SignedRoster):
        print(f"# number {parties.seal.number}, signed by {parties.seal.authority}")
    print(f"# {len(parties)} parties, fingerprint {keyfiles.fingerprint(parties)}")

"""The commands `member`, `worker`, `status` and `abandon`, and the counts of a committee round.

A command imports the database's code only if it opens a database, so that the others start sooner.
"""

import asyncio
import logging
from collections.abc import Sized
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from secagg._checks import whole_number
from secagg._files import user_path
from secagg.cli import options as o
from secagg.cli.parties import introduce, say
from secagg.drivers.http import log
from secagg.drivers.http.committee.wire import DEFAULT_NAME
from secagg.errors import UsageError
from secagg.net import Limits, serve_as_member
from secagg.parties import keyfiles
from secagg.protocol.committee.effort import MAX_VALUES, MAX_WORK
from secagg.protocol.committee.terms import roster_or_none
from secagg.protocol.threat import MAX_CLIENTS

Stored = Annotated[
    str, Option("--database", help="The round's SQLite file, or a postgresql:// URL.")
]


def sender_counts(least: int, wanted: int | None, senders: Sized | None) -> dict[str, int]:
    if wanted is None and senders is None:
        raise UsageError("a round with no --roster needs --wanted, the most senders")
    enrolled = len(senders) if senders else MAX_CLIENTS
    wanted = whole_number("--wanted", enrolled if wanted is None else wanted, 1, enrolled)
    return {"min_senders": whole_number("--min-senders", least, 1, wanted), "wanted": wanted}


def limits_of(**given: float | None) -> Limits:
    stated: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    return Limits(**stated)


def member(
    key: o.Key,
    roster: Annotated[
        Path | None,
        Option(help="The senders' public keys, not from the server. An epsilon needs none."),
    ] = None,
    url: o.Url = o.LOCAL_SERVER,
    state: Annotated[
        Path | None, Option(help="A folder for the rounds' keys; by default beside the key.")
    ] = None,
    ledger: Annotated[
        Path | None, Option(help="The record of spent keys; never restore it from a backup.")
    ] = None,
    max_values: Annotated[int, Option(help="The most integers in one input.")] = MAX_VALUES,
    max_work: Annotated[int, Option(help="About the most integers times senders.")] = MAX_WORK,
    ca: o.Authority = None,
    allow_plaintext: o.Plaintext = False,
) -> None:
    """Be a committee member in every round of a server, until stopped."""
    identity = keyfiles.read_identity(key)
    names = None if roster is None else keyfiles.read_roster(roster)
    senders, folder = roster_or_none(names), state or user_path(key).resolve().with_suffix(".state")
    most_values = whole_number("--max-values", max_values, 1, 2**63)
    most_work = whole_number("--max-work", max_work, 1, 2**63)

    async def serve_every_hub() -> None:
        while True:
            await serve_as_member(
                url,
                identity,
                senders,
                state=folder,
                ledger=ledger,
                max_values=most_values,
                max_work=most_work,
                ca=ca,
                allow_plaintext=allow_plaintext,
            )
            say("the server has finished; waiting for the next")
            await asyncio.sleep(1)

    if names is None:
        say("with no --roster, this member serves only rounds that have an epsilon and no roster")
    else:
        introduce("roster", names)
    log.setLevel(logging.INFO)  # a member has nothing else to show
    for handler in log.handlers:
        handler.setLevel(logging.INFO)
    asyncio.run(serve_every_hub())


@o.grouped
def worker(
    database: Stored,
    listening: o.Listening,
    committee: Annotated[Path, Option(help="The public keys of the committee's members.")],
    roster: Annotated[Path | None, Option(help="The senders' public keys.")] = None,
    admit: o.Admit = None,
    at_once: o.AtOnce = None,
    place: o.Place = None,
) -> None:
    """Help to serve the committee rounds in a database, until stopped."""
    from secagg.cli.service import CommitteeService

    senders = None if roster is None else keyfiles.read_roster(roster)
    serving = vars(listening) | {"limits": limits_of(senders=at_once, place=place)}
    asyncio.run(CommitteeService(committee, senders, admit, database, None, **serving).work())


def status(database: Stored) -> None:
    """Print where a stored committee round stands."""
    from secagg.drivers.http.committee import operations

    print("\n".join(asyncio.run(operations.status_lines(database))))


def abandon(
    database: Stored,
    name: Annotated[str, Option(help="The round's name, if a program gave one.")] = DEFAULT_NAME,
) -> None:
    """End a stored committee round. Its inputs are lost, and nothing is refunded."""
    from secagg.drivers.http.committee import operations

    if not asyncio.run(operations.abandon(database, name)):
        raise UsageError(f"the database holds no unfinished round named '{name}'")
    print("the round has been abandoned")

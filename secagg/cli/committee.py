"""The server's side of a committee round, and `member`, `worker`, `status` and `abandon`."""

import asyncio
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from secagg._checks import whole_number
from secagg._files import Reservation, user_path
from secagg.cli import options as o
from secagg.cli.parties import introduce, say
from secagg.cli.status import ServeStatus
from secagg.cli.tasks import FileTask
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http import log
from secagg.drivers.http.committee import operations
from secagg.drivers.http.committee.admission import admission_hook
from secagg.drivers.http.committee.wire import DEFAULT_NAME
from secagg.errors import UsageError
from secagg.net import CommitteeHub, Limits, Progress, serve_as_member
from secagg.parties import keyfiles
from secagg.protocol.committee.effort import MAX_VALUES, MAX_WORK
from secagg.protocol.committee.terms import roster_or_none
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.threat import MAX_CLIENTS

Names = Mapping[PublicIdentity, str]
Stored = Annotated[
    str, Option("--database", help="The round's SQLite file, or a postgresql:// URL.")
]
_MOST_NAMED = 100


class CommitteeService:
    """A hub as the options describe it. With no `database`, the round is stored beside `out`."""

    def __init__(
        self,
        committee: Path,
        senders: Names | None,
        admit: str | None,
        database: str | None,
        out: Path | None,
        **listening: Any,
    ) -> None:
        if senders is None and admit is None:
            raise UsageError("give --roster, or for a round with an --epsilon give --admit")
        members = keyfiles.read_roster(committee)
        self._own_file = None if database is not None else user_path(f"{out}.sqlite")
        self._senders = senders or {}
        self._hub = CommitteeHub(
            members,
            senders,
            database=self._own_file or database,
            admit=None if admit is None else admission_hook(admit),
            **listening,
        )
        introduce("committee", members)

    async def work(self) -> None:
        async with self._hub:
            say(f"listening on {self._hub.url}")
            await asyncio.Event().wait()

    async def serve(
        self, task: FileTask, out: Reservation, status: ServeStatus, **terms: Any
    ) -> Result[Any]:
        def show(progress: Progress) -> None:
            if progress.phase is not Phase.KEYS:
                status.inputs_asked_for = True
            if progress.phase is not Phase.INPUT:
                return say(
                    f"phase {progress.phase}: waiting for {progress.waiting} committee members"
                )
            if progress.answered:
                say(f"going on with the stored round, which has {progress.answered:,} inputs")
            wanted = progress.answered + progress.waiting
            say(f"open for {terms['wait']:g} s, or until all {wanted:,} senders have sent")

        # If this hub cannot listen, a file that was there may be in use by the one that does.
        may_remove = self._own_file and not self._own_file.exists()
        try:
            async with self._hub as hub:
                may_remove = True
                say(f"listening on {hub.url}")
                result = await hub.run(task.codec, on_progress=show, **terms)
                out.fill(task.saved(result))
        finally:
            if self._own_file and may_remove and self._own_file.exists():
                await operations.remove_if_spent(self._own_file)
                if self._own_file.exists():
                    say(f"the round is stored in {self._own_file}")
        left_out = list(result.left_out.items())
        for place, why in left_out[:_MOST_NAMED]:
            say(
                f"left out {self._senders.get(result.roster[place]) or result.roster[place]}: {why}"
            )
        if len(left_out) > _MOST_NAMED:
            say(f"left out {len(left_out) - _MOST_NAMED:,} more")
        return result


def sender_counts(least: int, wanted: int | None, senders: Names | None) -> dict[str, int]:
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
    senders = None if roster is None else keyfiles.read_roster(roster)
    serving = vars(listening) | {"limits": limits_of(senders=at_once, place=place)}
    asyncio.run(CommitteeService(committee, senders, admit, database, None, **serving).work())


def status(database: Stored) -> None:
    """Print where a stored committee round stands."""
    print("\n".join(asyncio.run(operations.status_lines(database))))


def abandon(
    database: Stored,
    name: Annotated[str, Option(help="The round's name, if a program gave one.")] = DEFAULT_NAME,
) -> None:
    """End a stored committee round. Its inputs are lost, and nothing is refunded."""
    if not asyncio.run(operations.abandon(database, name)):
        raise UsageError(f"the database holds no unfinished round named '{name}'")
    print("the round has been abandoned")

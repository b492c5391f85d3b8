"""The server's side of a committee round, for `serve` and `worker`."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from secagg._files import Reservation, user_path
from secagg.cli.parties import introduce, say
from secagg.cli.status import ServeStatus
from secagg.cli.tasks import FileTask
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.committee import operations
from secagg.drivers.http.committee.admission import admission_hook
from secagg.errors import UsageError
from secagg.net import CommitteeHub, Progress
from secagg.parties import keyfiles
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result

Names = Mapping[PublicIdentity, str]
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

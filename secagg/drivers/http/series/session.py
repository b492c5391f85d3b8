"""The client of a series: it stays with one hub, and hands out the rounds that it is offered."""

from collections.abc import AsyncIterator, Mapping
from typing import Self

from secagg._checks import whole_number
from secagg._files import File
from secagg.crypto.identity import Identity
from secagg.drivers.http.client import HttpClient
from secagg.drivers.http.errors import Finished
from secagg.drivers.http.series.link import Link
from secagg.drivers.http.series.offer import Offer
from secagg.errors import SecAggError, UsageError
from secagg.parties.member import Member
from secagg.parties.rosters import OwnRoster
from secagg.parties.task_ledger import TaskLedger
from secagg.privacy import Budget
from secagg.privacy.ledger import Ledger, ledger_of


class Session:
    """A client's connection to the `Hub` at `url`. It is open inside `async with`.

    Iterate over it with `async for` to get each round's `Offer`, until the hub has finished. It
    repeats any request that breaks, so a client keeps its place through a short outage.

    - `ca` is a PEM file of certificates to trust in place of the system's.
    - `allow_plaintext` allows an `http://` address other than a loopback one.
    - `silence` is how many seconds a request may go unanswered before it counts as broken. After
      `patience` seconds of broken requests, the session raises `Disconnected`.
    - `max_payload` is the most bytes that the client downloads as a payload or a shared result.
    - `ledger` and `budget` are those of the series client, a `Member`, that the session keeps.
    - `headers` go with every request, for a proxy that wants a token.
    - `roster` is the path of the client's roster. Each offer then holds the newest one, as
      `OwnRoster` finds it.

    >>> async def take_part(identity, policy, value):
    ...     async with Session("https://hub.example:8765", identity, ca="hub.pem") as session:
    ...         offer = await session.next_offer()
    ...         return await offer.contribute(policy, value)
    """

    def __init__(
        self,
        url: str,
        identity: Identity,
        *,
        ca: File | None = None,
        allow_plaintext: bool = False,
        patience: float = 60.0,
        silence: float = 30.0,
        max_payload: int = 2**31,
        ledger: File | Ledger | None = None,
        budget: Budget | None = None,
        headers: Mapping[str, str] | None = None,
        roster: File | None = None,
    ) -> None:
        if not isinstance(identity, Identity):
            raise UsageError(f"a session needs its own Identity, not {type(identity).__name__}")
        http = HttpClient(url, identity, ca, allow_plaintext, patience, silence, headers)
        self._link = Link(http, whole_number("max_payload", max_payload, 0, 2**60))
        self._ledger = TaskLedger(ledger, identity)
        self._member = Member(identity, ledger=self._ledger, budget=budget)
        folder = ledger_of(ledger, identity).folder
        self._roster = None if roster is None else OwnRoster(roster, folder)
        self._opened = False
        self._taken: Offer | None = None

    async def __aenter__(self) -> Self:
        if self._opened:
            raise UsageError("a session opens once; make a new one")
        await self._link.open()
        self._opened = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._link.close()

    async def __aiter__(self) -> AsyncIterator[Offer]:
        """Yield offers until the server has finished."""
        while True:
            try:
                offer = await self.next_offer()
            except Finished:
                return
            yield offer

    async def next_offer(self) -> Offer:
        """Wait for a round that is still open, and return its offer.

        An earlier offer that is unanswered is declined. It raises `Disconnected` if the hub has
        finished or cannot be reached, and `Refusal` if the hub relays a signed roster that this
        client cannot accept.
        """
        if not self._opened:
            raise UsageError("a session has offers only inside its 'async with' block")
        if self._taken is not None:
            await self._taken.decline()
            self._taken = None
        mailbox = await self._link.untaken()
        mailbox.taken = True
        self._taken = Offer(self._link, mailbox, self._member, self._ledger)
        if self._roster is not None:
            try:
                self._taken.roster = self._roster.current(mailbox.begin.roster)
            except SecAggError:
                await self._taken.decline()
                raise
        return self._taken

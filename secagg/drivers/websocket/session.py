"""The client: it stays connected to one hub, and hands out the rounds that it is offered."""

import asyncio
from collections.abc import AsyncIterator
from typing import Self

from websockets.exceptions import ConnectionClosed

from secagg._checks import whole_number
from secagg.crypto.identity import Identity
from secagg.drivers.http.errors import Disconnected
from secagg.drivers.websocket import tls, wire
from secagg.drivers.websocket.client_connection import ConnectionToHub
from secagg.drivers.websocket.dialler import FIRST_PAUSE, Dialler, Finished, raise_if_final
from secagg.drivers.websocket.offer import Mailbox, Offer, Receipt, ending_of
from secagg.errors import BadMessage, UsageError
from secagg.parties.member import Member
from secagg.parties.task_ledger import TaskLedger
from secagg.privacy import Budget
from secagg.privacy.ledger import Ledger


class Session:
    """A client's connection to a `Hub`, open inside `async with` and remade whenever it breaks.

    `ca` is a PEM file of certificates to trust in place of the system's. A `ws://` address must be
    loopback, unless `allow_plaintext` is set. A connection that is silent for `silence` seconds
    counts as broken, and after `patience` seconds without one the session raises `Disconnected`.
    `ledger` and `budget` are those of the `Member` that it keeps.

    >>> async def take_part(identity, policy, value):
    ...     async with Session("wss://hub.example:8765", identity, ca="hub.pem") as session:
    ...         offer = await session.next_offer()
    ...         return await offer.contribute(policy, value)
    """

    def __init__(
        self,
        url: str,
        identity: Identity,
        *,
        ca: tls.File | None = None,
        allow_plaintext: bool = False,
        patience: float = 60.0,
        silence: float = 30.0,
        max_payload: int = 2**31,
        ledger: tls.File | Ledger | None = None,
        budget: Budget | None = None,
    ) -> None:
        if not isinstance(identity, Identity):
            raise UsageError(f"a session needs its own Identity, not {type(identity).__name__}")
        self._dialler = Dialler(
            url, identity, wire.SUBPROTOCOL, ca, allow_plaintext, patience, silence
        )
        self._ledger = TaskLedger(ledger, identity)
        self._member = Member(identity, ledger=self._ledger, budget=budget)
        self._max_payload = whole_number("max_payload", max_payload, 0, 2**60)
        self._reader: asyncio.Task[None] | None = None
        self._connection: ConnectionToHub | None = None
        self._mailbox: Mailbox | None = None
        self._fresh: Offer | None = None
        self._taken: Offer | None = None
        self._failure: Exception | None = None
        self._news = asyncio.Event()

    async def __aenter__(self) -> Self:
        if self._reader is not None:
            raise UsageError("a session opens once; make a new one")
        self._reader = asyncio.create_task(self._stay_connected(await self._connect()))
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._reader is not None and self._connection is not None
        self._reader.cancel()
        farewell = wire.Decline(self._mailbox.round) if self._mailbox else None
        self._fail(Disconnected("the session is closed"))
        try:
            await asyncio.wait([self._reader])
            await self._connection.close(farewell)
        finally:
            self._connection.cut()

    async def __aiter__(self) -> AsyncIterator[Offer]:
        """Yield offers until the server has finished."""
        while True:
            try:
                offer = await self.next_offer()
            except Finished:
                return
            yield offer

    async def next_offer(self) -> Offer:
        """Decline the last offer if it is unanswered, and wait for a round that is still open."""
        if self._reader is None:
            raise UsageError("a session has offers only inside its 'async with' block")
        if self._taken is not None:
            await self._taken.decline()
            self._taken = None
        while self._fresh is None:
            if self._failure is not None:
                raise self._failure
            self._news.clear()
            await self._news.wait()
        self._taken, self._fresh = self._fresh, None
        return self._taken

    async def _stay_connected(self, connection: ConnectionToHub) -> None:
        try:
            while True:
                try:
                    await self._read(connection)
                except ConnectionClosed as closed:
                    raise_if_final(closed)
                wire.log.info("the connection broke; reconnecting")
                await asyncio.sleep(FIRST_PAUSE)
                connection = await self._connect()
        except Exception as error:
            connection.cut()
            self._fail(error)

    async def _connect(self) -> ConnectionToHub:
        resume = self._mailbox.round if self._mailbox else None
        self._connection = await self._dialler.connect(resume)
        return self._connection

    async def _read(self, connection: ConnectionToHub) -> None:
        while True:
            message = await connection.receive()
            if isinstance(message, wire.Begin):
                self._end(Receipt(None, 0, b""))
                payload = await connection.download(message.size, self._max_payload)
                self._mailbox = Mailbox(message, connection)
                self._fresh = Offer(self._mailbox, self._member, self._ledger, payload)
                self._news.set()
                del payload
            elif not isinstance(message, wire.Request | wire.End):
                raise BadMessage("the server's message is out of turn")
            elif isinstance(message, wire.End):
                ending = ending_of(
                    message, await connection.download(message.size, self._max_payload)
                )
                if self._mailbox and self._mailbox.round == message.round:
                    self._end(ending)
                del ending
            elif self._mailbox and self._mailbox.round == message.round:
                await self._mailbox.ask(message, connection)

    def _end(self, ending: Receipt | Exception) -> None:
        if self._mailbox:
            self._mailbox.end(ending)
        self._mailbox = self._fresh = None

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._end(self._failure)
        self._news.set()

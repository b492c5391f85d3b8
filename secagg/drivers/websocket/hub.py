"""The server: it keeps a connection to each member of its roster, and runs rounds over them."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, TypeVar

from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.limits import Limits
from secagg.drivers.websocket import tls, wire
from secagg.drivers.websocket.door import DEFAULT_PORT, Door, Role
from secagg.drivers.websocket.reports import Ending, Progress, announced
from secagg.drivers.websocket.round_runner import Presence, RoundRunner
from secagg.drivers.websocket.server_connection import ConnectionToClient
from secagg.errors import BadMessage, RoundAborted, UsageError
from secagg.parties.aborts import explained
from secagg.parties.admission import task_context
from secagg.parties.kept_series import KeptSeries, Lineup
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.round import checked_identities
from secagg.protocol.threat import MALICIOUS, MIN_CONTRIBUTORS, Threat

T = TypeVar("T")


class Hub:
    """A server that admits the identities on `roster`. It listens inside `async with`.

    `certificate` and `key` are PEM files that turn TLS on. Without them `host` must be loopback,
    unless `allow_plaintext` is set. Behind a proxy that ends TLS, give the `proxy_certificate`
    that clients see. Port 0 picks a free port. If `roster` maps identities to names, errors use
    them. `secagg.net` shows a whole round.

    >>> import secagg
    >>> async def main():
    ...     async with Hub([secagg.Identity.generate().public], port=0) as hub:
    ...         return await hub.wait_for_clients(timeout=0)
    >>> asyncio.run(main())
    ()
    """

    def __init__(
        self,
        roster: Iterable[PublicIdentity],
        *,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        certificate: tls.File | None = None,
        key: tls.File | None = None,
        proxy_certificate: tls.File | None = None,
        allow_plaintext: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self._limits = limits or Limits()
        self._door = Door(
            host, port, certificate, key, proxy_certificate, allow_plaintext, self._limits
        )
        self._members: dict[PublicIdentity, Presence] = {}
        self._names: dict[PublicIdentity, str] = {}
        self._series = KeptSeries()
        self._restarted: set[PublicIdentity] = set()
        self._attendance = asyncio.Event()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="secagg")
        self._runner: RoundRunner[Any] | None = None
        self._ending: Ending | None = None
        self._busy = False
        self.set_roster(roster)

    async def __aenter__(self) -> Self:
        await self._door.open(
            {wire.SUBPROTOCOL: Role(lambda who: who in self._members, self._listen)}
        )
        for member in self._members.values():
            member.absent_since = time.monotonic()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        interrupted = kind is not None and not issubclass(kind, Exception)
        # A result on its way down gets as long as an input has on its way up.
        within = 1.0 if interrupted else self._limits.deadline_of(Phase.INPUT)
        admitted = [m.connection for m in self._members.values() if m.connection]
        try:
            await self._door.close(admitted, within)
        finally:
            self._tidy()

    @property
    def url(self) -> str:
        """The address that the hub listens on, with the real port once it is listening."""
        return self._door.url

    @property
    def connected(self) -> tuple[PublicIdentity, ...]:
        """The members that have a connection now, in the roster's order."""
        return tuple(who for who, member in self._members.items() if member.connection)

    def set_roster(self, roster: Iterable[PublicIdentity]) -> None:
        """Replace the roster. Whoever is left out loses its connection and its place at once."""
        before = self._members
        self._members = {
            who: before.pop(who) if who in before else Presence(absent_since=time.monotonic())
            for who in checked_identities(roster)
        }
        self._door.expected = len(self._members)
        self._names = dict(roster) if isinstance(roster, Mapping) else {}
        self._restarted.update(before)  # losing its place ends a client's session
        for who, member in before.items():
            if self._runner:
                self._runner.expel(who, "taken off the roster")
            if member.connection:
                member.connection.close(wire.Close.NOT_ADMITTED, self._limits.reconnect)
                member.connection = None
        self._attendance.set()

    async def wait_for_clients(
        self, count: int | None = None, *, timeout: float | None = 600.0
    ) -> tuple[PublicIdentity, ...]:
        """Return `connected` once it has `count` members (by default all) or the time is up."""
        await self._wait_until(
            lambda: len(self.connected) >= (len(self._members) if count is None else count), timeout
        )
        return self.connected

    async def run(
        self,
        codec: Codec[T],
        *,
        payload: bytes = b"",
        share: Callable[[Result[T]], bytes] | None = None,
        clients: Iterable[PublicIdentity] | None = None,
        threat: Threat = MALICIOUS,
        context: bytes = b"",
        min_contributors: int = MIN_CONTRIBUTORS,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Result[T]:
        """Run one round among `clients`, by default the whole roster, or raise `RoundAborted`.

        Every client is needed, unless `threat` and the clients' policies state a dropout.
        `payload`, such as a model, goes out with the offer and is bound into the round. `share`
        is called in a thread, and the bytes that it returns go to the included clients.
        """
        self._door.require_free(self._busy)
        payload = wire.checked_bytes("payload", payload)
        context = wire.checked_bytes("context", context)
        roster = checked_identities(self._members if clients is None else clients)
        lineup = Lineup(roster, threat, min_contributors)
        self._busy = True
        try:
            runner = await self._prepare(lineup, codec, payload, context, on_progress)
            return await self._play(runner, roster, share)
        except RoundAborted as error:
            # After the clients have been told: who was missing, and why, is not their business.
            missing = {
                self._names.get(roster[index]) or f"client {index} ({roster[index]})": why
                for index, why in sorted(error.dropped.items())
            }
            explained(error, missing, threat, f"Threat.{threat.server}(dropout=)")
            raise
        finally:
            self._busy = False
            self._tidy()

    async def _prepare(
        self,
        lineup: Lineup,
        codec: Codec[T],
        payload: bytes,
        context: bytes,
        on_progress: Callable[[Progress], object] | None,
    ) -> RoundRunner[T]:
        if self._series.continues(lineup):
            await self._wait_for_returns(self._presence_of(lineup.roster).values())
        bound = await asyncio.to_thread(task_context, payload, context)
        returned = set(self._restarted)
        restarted = not returned.isdisjoint(lineup.roster)
        round = await asyncio.get_running_loop().run_in_executor(
            self._worker, lambda: self._series.start(lineup, codec, bound, restarted=restarted)
        )
        self._restarted -= returned
        begin = announced(codec, bound, payload)
        members = self._presence_of(lineup.roster)
        return RoundRunner(round, members, begin, payload, self._limits, self._worker, on_progress)

    def _presence_of(self, roster: tuple[PublicIdentity, ...]) -> dict[PublicIdentity, Presence]:
        if not all(who in self._members for who in roster):
            raise UsageError("a round's clients must all be on the hub's roster")
        return {who: self._members[who] for who in roster}

    async def _wait_for_returns(self, members: Iterable[Presence]) -> None:
        """Whether the prepared keys are still good shows only when whoever just left is back."""
        now, patience = time.monotonic(), self._limits.reconnect
        away = [(m, now if m.connection else m.absent_since) for m in members if not m.is_here()]
        for member, since in away:
            await self._wait_until(member.is_here, since + patience - time.monotonic())

    async def _wait_until(self, attended: Callable[[], bool], timeout: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not attended():
                    self._attendance.clear()
                    await self._attendance.wait()

    def _tidy(self) -> None:
        if self._door.closed and not self._busy:
            self._worker.shutdown(wait=False)
        self._door.tidy()

    async def _play(
        self,
        runner: RoundRunner[T],
        roster: tuple[PublicIdentity, ...],
        share: Callable[[Result[T]], bytes] | None,
    ) -> Result[T]:
        self._runner, ending = runner, Ending(runner.id)
        wire.log.info("a round of %d clients begins", len(roster))
        try:
            result = await runner.run()
            ending = Ending(runner.id, {roster[i] for i in result.included}, "", "")
            wire.log.info("the round ended with %d of %d inputs", len(result.included), len(roster))
            if share is not None:
                shared = await asyncio.to_thread(share, result)
                ending.payload = wire.checked_bytes("what share returns", shared)
            return result
        except RoundAborted as error:
            ending = Ending(runner.id, abort=type(error).__name__, reason=str(error))
            wire.log.info("the round was aborted: %s", error)
            raise
        finally:
            self._runner, self._ending = None, ending
            for who in roster:
                if (member := self._members.get(who)) and member.connection:
                    member.connection.post(ending.told_to(who))

    async def _listen(
        self, who: PublicIdentity, connection: ConnectionToClient, hello: wire.Hello
    ) -> None:
        member = self._members[who]
        if not connection.replaces(member.connection, self._limits.reconnect):
            return
        if member.session not in (None, hello.session):
            self._restarted.add(who)
        member.connection, member.session = connection, hello.session
        self._catch_up(who, connection, hello.resume)
        self._attendance.set()
        try:
            while True:
                message = await connection.receive(wire.from_client)
                if member.connection is connection:
                    await self._dispatch(who, message)
                del message  # or an idle connection would hold its last frame
                await asyncio.sleep(0)
        except BadMessage as error:
            if self._runner and member.connection is connection:
                self._runner.expel(who, str(error))
            raise
        finally:
            if member.connection is connection:
                member.connection, member.absent_since = None, time.monotonic()
                wire.log.debug("%s disconnected", who)
                if self._runner:
                    self._runner.disconnected(who)

    def _catch_up(
        self, who: PublicIdentity, connection: ConnectionToClient, resume: bytes | None
    ) -> None:
        resumed = self._runner is not None and resume == self._runner.id
        if self._ending and resume == self._ending.round:
            connection.post(self._ending.told_to(who))
        elif resume is not None and not resumed:
            connection.post([wire.End(resume)])
        if self._runner:
            self._runner.connected(who, resumed)

    async def _dispatch(self, who: PublicIdentity, message: wire.FromClient) -> None:
        if isinstance(message, wire.Hello):
            raise BadMessage("a second greeting")
        if self._runner is None or message.round != self._runner.id:
            return  # a slow client's answer to an earlier round must not cost it this one
        if isinstance(message, wire.Decline):
            self._runner.expel(who, "declined")
        else:
            await self._runner.receive(who, message)

"""The server of a series: it admits the clients of its roster, and runs rounds among them."""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Self, TypeVar

from secagg._files import File
from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http import DEFAULT_PORT, log, tls
from secagg.drivers.http.inputs import checked_bytes
from secagg.drivers.http.limits import Limits
from secagg.drivers.http.listener import Listener
from secagg.drivers.http.reports import Progress
from secagg.drivers.http.series import wire
from secagg.drivers.http.series.board import Board, Ending
from secagg.drivers.http.series.endpoints import Endpoints
from secagg.drivers.http.series.presence import Presence
from secagg.drivers.http.series.round_runner import RoundRunner
from secagg.errors import RoundAborted, Silence, TooFewClients, UsageError
from secagg.parties.aborts import explained
from secagg.parties.admission import task_context
from secagg.parties.kept_series import KeptSeries, Lineup
from secagg.parties.patience import (
    DEFAULT_PATIENCE,
    Patience,
    await_the_silent,
    inputs_can_repeat,
)
from secagg.parties.rosters import ServerRoster
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.round import checked_identities
from secagg.protocol.series import SeriesRound
from secagg.protocol.terms import context_digest
from secagg.protocol.threat import MALICIOUS, MIN_CONTRIBUTORS, Threat

T = TypeVar("T")


class Hub:
    """The server of a series of rounds over HTTP, whose clients each open a `Session`.

    It listens inside `async with`. `secagg.net` shows a whole round.

    - `roster` lists the identities that the hub admits. If it maps them to names, errors use those.
      If it is a path, the hub reads the file anew for each round. It relays a signed roster.
    - `host` and `port` are its address. Port 0 picks a free port. With None the hub does not
      listen, and you mount its `app` in your own.
    - `certificate` and `key` are PEM files that turn TLS on. Without them `host` must be a loopback
      address, unless `allow_plaintext` is set.
    - `proxy_certificate` is the certificate that clients see if a proxy ends TLS for the hub.
    - `limits` says how long the hub waits and how much it holds.

    >>> import secagg
    >>> async def main():
    ...     async with Hub([secagg.Identity.generate().public], port=0) as hub:
    ...         return await hub.wait_for_clients(timeout=0)
    >>> asyncio.run(main())
    ()
    """

    def __init__(
        self,
        roster: File | Iterable[PublicIdentity],
        *,
        host: str = "127.0.0.1",
        port: int | None = DEFAULT_PORT,
        certificate: File | None = None,
        key: File | None = None,
        proxy_certificate: File | None = None,
        allow_plaintext: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self._limits = limits = limits or Limits()
        self._listener = Listener(host, port, certificate, key, allow_plaintext, limits)
        self._board = Board(limits)
        self.app = Endpoints(self._board, tls.host_names(proxy_certificate or certificate)).app()
        """The hub as an ASGI app. It must be served on the event loop that runs the rounds."""
        self._series = KeptSeries()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="secagg")
        self._rounds, self._opened, self._busy = 0, False, False
        self.set_roster(roster)

    async def __aenter__(self) -> Self:
        if self._opened:
            raise UsageError("a hub listens once; make a new one")
        await self._listener.open(self.app)
        self._opened = True
        for presence in self._board.clients.values():
            presence.seen_at = time.monotonic()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        interrupted = kind is not None and not issubclass(kind, Exception)
        self._board.finished = True
        self._board.announce()
        try:
            # A result on its way down gets as long as an input has on its way up.
            within = 1.0 if interrupted else self._limits.deadline_of(Phase.INPUT)
            await self._see_off(time.monotonic() + within)
        finally:
            self._tidy()
            await self._listener.close(1.0 if interrupted else self._limits.reconnect)

    @property
    def url(self) -> str:
        """The hub's address, with the real port once it listens. It needs a hub with a port."""
        return self._listener.url

    @property
    def connected(self) -> tuple[PublicIdentity, ...]:
        """The identities of the clients that are connected now, in the roster's order."""
        return tuple(who for who, presence in self._board.clients.items() if presence.is_here())

    def set_roster(self, roster: File | Iterable[PublicIdentity]) -> None:
        """Replace the roster. A client that is left out loses its session and its place at once."""
        self._roster = ServerRoster(roster)
        self._admit()

    def _admit(self) -> None:
        self._board.admit(self._roster.identities)
        self._listener.expected = 2 * len(self._board.clients)

    async def wait_for_clients(
        self, count: int | None = None, *, timeout: float | None = 600.0
    ) -> tuple[PublicIdentity, ...]:
        """Wait until `count` clients are connected, by default all, and return `connected`.

        After `timeout` seconds it returns those that are there, and raises nothing.
        """
        board = self._board
        if self._roster.refresh():
            self._admit()
        await board.wait_until(
            lambda: len(self.connected) >= (len(board.clients) if count is None else count), timeout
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
        patience: float = DEFAULT_PATIENCE,
    ) -> Result[T]:
        """Run one round of `codec` among `clients`, by default the whole roster.

        Every client is needed, unless `threat` and the clients' policies state a dropout. `context`
        and `min_contributors` must be the same as the clients'. `payload`, such as a model, goes
        out with the offer, and clients that got different ones are never summed. `share` is called
        in a thread with the result, and the bytes that it returns go to the included clients.
        `on_progress` is called when a phase opens, and when a client answers or drops out.

        If the round fails because clients are away, the hub waits for them and repeats it, for up
        to `patience` seconds. Once it has asked for inputs, it repeats only an exact sum of
        everyone.

        It raises `RoundAborted`, which names who was missing, if the round has no result.
        """
        if not self._opened or self._board.finished:
            raise UsageError("a hub runs rounds only inside its 'async with' block")
        if self._busy:
            raise UsageError("a hub runs one round at a time")
        payload, context = checked_bytes("payload", payload), checked_bytes("context", context)
        chosen = None if clients is None else checked_identities(clients)
        waiting, failed = Patience(patience, time.monotonic), None

        def invited() -> tuple[PublicIdentity, ...]:
            if self._roster.refresh():
                self._admit()
            return tuple(self._board.clients) if chosen is None else chosen

        def lacks(away: Iterable[PublicIdentity]) -> bool:
            return len(set(away) - set(self.connected)) > self._series.dropouts

        async def sit_out(error: RoundAborted, roster: tuple[PublicIdentity, ...]) -> None:
            away = {roster[index] for index in error.dropped}
            while True:
                try:
                    pause = waiting.pause(error)
                except RoundAborted:
                    del error  # or it would hold its own traceback, and so the round's memory
                    raise
                self._board.announce()
                await asyncio.sleep(pause)
                # A roster may be changed so as to end the wait.
                if invited() != roster or not lacks(away):
                    return

        self._busy = True
        try:
            while True:
                lineup = Lineup(roster := invited(), threat, min_contributors)
                # With prepared keys a round opens by asking for inputs. If it cannot ask twice, the
                # hub waits for enough clients first.
                is_final = self._series.continues(lineup) and not inputs_can_repeat(threat, codec)
                if patience and is_final and lacks(self._presence_of(roster)):
                    await sit_out(self._too_few(roster), roster)
                    continue
                round, bound = await self._start(lineup, roster, codec, payload, context)
                self._rounds += 1
                begin = wire.Begin(self._rounds, codec.description, bound.hex(), len(payload))
                begin.roster, begin.repeats = self._roster.relayed, roster == failed
                clients = self._presence_of(roster)
                runner = RoundRunner(
                    round, clients, begin, payload, self._limits, self._worker, on_progress
                )
                try:
                    return await self._play(runner, lineup, codec, share, waiting)
                except RoundAborted as error:
                    await sit_out(error, roster)
                failed = roster
        finally:
            self._busy = False
            self._tidy()
            asyncio.get_running_loop().call_soon(self._announce_end)

    def _too_few(self, roster: tuple[PublicIdentity, ...]) -> TooFewClients:
        error, here = TooFewClients("too few clients are connected to begin"), set(self.connected)
        error.dropped = {
            i: Silence("not connected") for i, who in enumerate(roster) if who not in here
        }
        await_the_silent(error, partial(self._name, roster))
        return error

    def _name(self, roster: tuple[PublicIdentity, ...], index: int) -> str:
        return self._roster.names.get(roster[index]) or f"client {index} ({roster[index]})"

    def _announce_end(self) -> None:
        """Tell clients that the round has ended, unless the next round's offer will do so."""
        if not self._busy:
            self._board.announce()

    async def _start(
        self,
        lineup: Lineup,
        roster: tuple[PublicIdentity, ...],
        codec: Codec[T],
        payload: bytes,
        context: bytes,
    ) -> tuple[SeriesRound[T], bytes]:
        """Return the round and the digest of its context."""
        clients = self._presence_of(roster).values()
        if len(payload) > wire.SMALL_PAYLOAD_BYTES or not all(map(Presence.is_here, clients)):
            self._board.announce()
        if self._series.continues(lineup):
            # Whether the prepared keys are still good shows only when whoever just left is back.
            for presence, since in [(own, own.away_from) for own in clients if not own.is_here()]:
                left = since + self._limits.reconnect - time.monotonic()
                await self._board.wait_until(presence.is_here, left)
        returned = set(self._board.restarted)
        restarted = not returned.isdisjoint(roster)

        def start() -> tuple[SeriesRound[T], bytes]:
            bound = task_context(payload, context)
            round = self._series.start(lineup, codec, bound, restarted=restarted)
            return round, context_digest(bound)

        started = await asyncio.get_running_loop().run_in_executor(self._worker, start)
        self._board.restarted -= returned
        return started

    def _presence_of(self, roster: tuple[PublicIdentity, ...]) -> dict[PublicIdentity, Presence]:
        if not all(who in self._board.clients for who in roster):
            raise UsageError("a round's clients must all be on the hub's roster")
        return {who: self._board.clients[who] for who in roster}

    async def _play(
        self,
        runner: RoundRunner[T],
        lineup: Lineup,
        codec: Codec[T],
        share: Callable[[Result[T]], bytes] | None,
        waiting: Patience,
    ) -> Result[T]:
        number, roster, threat = runner.begin.round, lineup.roster, lineup.threat
        name = partial(self._name, roster)
        self._board.runner, ending = runner, Ending(number)
        log.info("a round of %d clients begins", len(roster))
        try:
            result = await runner.run(self._board.announce)
            ending = Ending(number, {roster[i] for i in result.included}, "", "")
            log.info("the round ended with %d of %d inputs", len(result.included), len(roster))
            if share is not None:
                shared = await asyncio.to_thread(share, result)
                ending.payload = checked_bytes("what share returns", shared)
            return result
        except RoundAborted as error:
            if not runner.asked_for_inputs or inputs_can_repeat(threat, codec):
                await_the_silent(error, name)
            kind = wire.Postponed if waiting.allows(error) else type(error)
            ending = Ending(number, abort=kind.__name__, reason=str(error))
            log.info("the round was aborted: %s", error)
            # Names are added only now, so that clients do not learn who was missing or why.
            missing = {name(index): why for index, why in sorted(error.dropped.items())}
            explained(error, missing, threat, f"Threat.{threat.server}(dropout=)")
            raise
        finally:
            self._board.runner, self._board.ending = None, ending

    async def _see_off(self, until: float) -> None:
        """Wait for each client that is there to fetch its last news, unless it has gone silent."""
        for presence in list(self._board.clients.values()):
            while presence.is_here():
                silent = presence.seen_at + self._limits.reconnect
                left = (until if presence.requests else min(until, silent)) - time.monotonic()
                if left <= 0:
                    break
                await self._board.next_change(left)
            presence.close_session()

    def _tidy(self) -> None:
        if self._board.finished and not self._busy:
            self._worker.shutdown(wait=False)

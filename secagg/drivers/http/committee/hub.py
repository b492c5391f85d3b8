"""The server of committee rounds."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeVar

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp

from secagg._checks import positive_number
from secagg._files import File
from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http import DEFAULT_PORT, log, tls
from secagg.drivers.http.app import service_app
from secagg.drivers.http.committee import stored_rounds
from secagg.drivers.http.committee.admission import Admit
from secagg.drivers.http.committee.database import Database, Unavailable
from secagg.drivers.http.committee.downloads import Downloads, download_route
from secagg.drivers.http.committee.member_endpoints import MemberEndpoints
from secagg.drivers.http.committee.round_keeper import RoundKeeper
from secagg.drivers.http.committee.schema import State
from secagg.drivers.http.committee.sender_endpoints import SenderEndpoints
from secagg.drivers.http.committee.served_round import ServedRounds
from secagg.drivers.http.committee.wire import DEFAULT_NAME, checked_name
from secagg.drivers.http.committee.worker import Worker
from secagg.drivers.http.errors import ErrorResponse, finished
from secagg.drivers.http.inputs import checked_bytes
from secagg.drivers.http.limits import Limits
from secagg.drivers.http.listener import Listener
from secagg.drivers.http.reports import Progress
from secagg.drivers.http.signing import SignatureCheck
from secagg.errors import RoundAborted, UsageError
from secagg.parties.aborts import explained
from secagg.parties.admission import task_context
from secagg.protocol.committee.proposal import Proposal
from secagg.protocol.committee.terms import SenderRoster, checked_committee, roster_or_none
from secagg.protocol.result import Result
from secagg.protocol.threat import MALICIOUS

T = TypeVar("T")

# A program that has lived this long since `run` returned has most likely stored the result.
_STORING_SECONDS = 3600.0


class CommitteeHub:
    """The server of committee rounds over HTTP. It serves inside `async with`.

    - `committee` lists the committee members, who each run `serve_as_member`.
    - `senders` is the roster of those who may send, each with a `Courier`. For rounds with an
      epsilon it may be None, and the hub then needs `admit`.
    - `database` is the SQLite file or PostgreSQL URL in which rounds are stored. With None they are
      kept in memory. Hubs that share a database all serve its rounds, whichever calls `run`.
    - `admit(identity, headers)`, which may be async, returns the name of the account of a sender
      that asks for a place, or None to refuse it. Each account has one upload in a round.
    - `downloads(name)` returns bytes that anyone may fetch with `Courier.download`, and the seconds
      for which a cache may keep them, or else None. A name holds only letters, digits, hyphens and
      underscores.
    - `clock` times each round's `wait`, the senders' places, and how long ago `run` returned.
    - The other arguments are those of a `Hub`. With a `port` of None the hub does not listen, and
      you mount its `app` in your own.

    >>> import secagg, secagg.net as net
    >>> members, senders = ([secagg.Identity.generate() for _ in range(n)] for n in (2, 5))
    >>> committee, roster = [me.public for me in members], [me.public for me in senders]
    >>> codec = secagg.codecs.Sum(0.0)
    >>> async def main():
    ...     async with asyncio.TaskGroup() as group, CommitteeHub(committee, roster, port=0) as hub:
    ...         for me in members:
    ...             group.create_task(net.serve_as_member(hub.url, me, roster))
    ...         for me in senders[:3]:
    ...             courier = net.Courier(hub.url, me, committee, min_senders=3)
    ...             group.create_task(courier.send(codec, 1.5))
    ...         return await hub.run(codec, min_senders=3, wanted=3)
    >>> asyncio.run(main())
    Result(value=4.5, included=[0, 1, 2])
    """

    def __init__(
        self,
        committee: Iterable[PublicIdentity],
        senders: SenderRoster | Iterable[PublicIdentity] | None,
        *,
        database: File | None = None,
        admit: Admit | None = None,
        downloads: Downloads | None = None,
        host: str = "127.0.0.1",
        port: int | None = DEFAULT_PORT,
        certificate: File | None = None,
        key: File | None = None,
        proxy_certificate: File | None = None,
        allow_plaintext: bool = False,
        limits: Limits | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if not (callable(admit) or (admit is None and senders is not None)):
            raise UsageError("without a roster, admit must be a function that admits each sender")
        self._names = dict(committee) if isinstance(committee, Mapping) else {}
        limits = limits or Limits()
        self._worker = worker = Worker(
            Database(database), checked_committee(committee), roster_or_none(senders), limits
        )
        self._listener = Listener(host, port, certificate, key, allow_plaintext, limits)
        check = SignatureCheck(limits, tls.host_names(proxy_certificate or certificate))
        self._rounds = ServedRounds(worker)
        self._members = MemberEndpoints(worker, self._rounds, check)
        routes = SenderEndpoints(worker, self._rounds, check, admit).routes + self._members.routes
        routes.append(download_route(downloads))
        registry = CollectorRegistry()
        registry.register(_RoundMetrics(worker))
        self.app: ASGIApp = service_app(routes, registry, self._check_health)
        """The service as an ASGI app. It works under any path prefix."""
        self._clock = clock
        self._memory: dict[str, dict[str, Any]] = {}
        self._running: dict[str, asyncio.Event] = {}
        self._returned: dict[str, int] = {}
        """By name, the round whose result the caller may not have stored yet."""
        self._returned_at: dict[int, float] = {}
        """When `run` returned, for each round that has not yet been marked as old."""
        self._opened = self._has_run = False

    async def __aenter__(self) -> Self:
        if self._opened:
            raise UsageError("a hub listens once; make a new one")
        self._opened, worker = True, self._worker
        async with AsyncExitStack() as stack:
            await worker.database.open()
            stack.push_async_callback(worker.database.close)
            await worker.refresh_when_possible()
            stack.push_async_callback(self._rounds.finish)
            for chore in worker.watch, worker.recover:
                stack.callback(asyncio.create_task(chore()).cancel)
            await self._listener.open(self.app)
            stack.push_async_callback(self._listener.close)
            worker.stopped, self._stack = None, stack.pop_all()
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        worker = self._worker
        # If the service goes on, after a restart or on other workers, parties must not give up.
        goes_on = worker.database.durable and (worker.view.under_way or not self._has_run)
        restarting = ErrorResponse(503, "stopping", "this worker is stopping")
        worker.stop(restarting if goes_on else finished())
        async with self._stack:
            for ended in list(self._running.values()):
                await ended.wait()
            with suppress(Unavailable):
                await self._mark_returned([] if failure else list(self._returned))
            await self._members.wait_until_told(1.0)

    @property
    def url(self) -> str:
        """The hub's address, with the real port once it listens. It needs a hub with a port."""
        return self._listener.url

    async def run(
        self,
        codec: Codec[T],
        *,
        min_senders: int | None = None,
        wanted: int | None = None,
        wait: float = 600.0,
        payload: bytes = b"",
        context: bytes = b"",
        name: str = DEFAULT_NAME,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Result[T]:
        """Run one round of `codec`, and return its result.

        The list of senders closes once it holds `wanted`, by default everyone, or `wait` seconds
        after it opened. `min_senders` is the fewest inputs in a result, which an exact sum must
        state. `payload`, such as a model, goes to every sender, and senders must give the same
        `context`. `on_progress` is called as each phase opens. Rounds with different values of
        `name` may run at once.

        With a database, a call with the same arguments goes on with a round that was interrupted.
        It also returns a result again if the program may have stopped before it stored that.

        It raises `TooFewClients` if too few send, or if a committee member declines or stays away,
        and `RoundAborted` if the round is abandoned or the hub is closed. It raises `UsageError` if
        senders have paid for an unfinished round of this name that has other terms.
        """
        worker, name = self._worker, checked_name(name)
        if worker.stopped:
            raise UsageError("a hub runs rounds only inside its 'async with' block")
        if name in self._running:
            raise UsageError("a hub runs one round at a time under each name")
        wait, payload = positive_number("wait", wait), checked_bytes("payload", payload)
        context, memory = checked_bytes("context", context), self._memory.setdefault(name, {})

        def propose() -> Proposal[T]:
            bound, roster = task_context(payload, context), worker.senders
            return Proposal(worker.committee, roster, codec, min_senders, wanted, bound, memory)

        self._running[name], self._has_run = asyncio.Event(), True
        try:
            new = await asyncio.to_thread(propose)
            keeper = RoundKeeper(worker, new, self._clock, on_progress)
            return await self._coordinate(keeper, name, payload, wait)
        finally:
            self._running.pop(name).set()

    async def abandon(self, name: str = DEFAULT_NAME) -> bool:
        """End any unfinished round of this name, and say whether there was one.

        Its inputs are lost, and what its senders have paid is not refunded.
        """
        self._worker.require_open()
        return await self._worker.write(stored_rounds.abandon_named, name)

    async def _coordinate(
        self, keeper: RoundKeeper[T], name: str, payload: bytes, wait: float
    ) -> Result[T]:
        await keeper.patiently(lambda: self._mark_returned([name]))
        try:
            result = await keeper.run(name, payload, wait)
        except BaseException as error:
            kept = await self._keep_or_abandon(keeper, name, error)
            if isinstance(error, RoundAborted):
                self._explain(error, kept)
            raise
        assert keeper.stored is not None
        self._returned[name] = number = keeper.stored.number
        self._returned_at[number] = self._clock()
        log.info("the round ended with %d inputs", len(result.included))
        return result

    async def _keep_or_abandon(
        self, keeper: RoundKeeper[Any], name: str, error: BaseException
    ) -> bool:
        """Say whether the round stays, as a stored one does once senders have paid for it."""
        worker = self._worker
        round = keeper.stored and worker.view.rounds.get(keeper.stored.id)
        if not round:
            return False
        with suppress(Unavailable):
            if round.state == State.DONE:
                if isinstance(error, RoundAborted) and not worker.stopped:
                    # The same sum would fail to decode again, so the next call starts anew.
                    await worker.write(stored_rounds.mark_collected, round.number)
                    return False
                return worker.database.durable
            durable = worker.database.durable
            # A hub that merely stops must not end a round that other hubs are running.
            if not durable or (isinstance(error, RoundAborted) and not worker.stopped):
                return not await worker.write(stored_rounds.abandon, round.number, durable)
        return True

    def _explain(self, error: RoundAborted, kept: bool) -> None:
        missing = {
            self._names.get(self._worker.committee[index]) or f"committee member {index}": why
            for index, why in sorted(error.dropped.items())
        }
        explained(error, missing, MALICIOUS, None)
        if kept:
            advice = "The round is still stored: run it again to go on, or call abandon()."
            error.args = (f"{error}\n{advice}",)

    async def _mark_returned(self, collected: Iterable[str]) -> None:
        """Record the names whose results the caller has `collected`, and which results are old."""
        write = self._worker.database.write
        for name in collected:
            if name in self._returned:
                await write(stored_rounds.mark_collected, self._returned[name])
                del self._returned[name]
        for number, since in list(self._returned_at.items()):
            if since < self._clock() - _STORING_SECONDS:
                await write(stored_rounds.mark_old, number)
                self._returned_at.pop(number, None)

    async def _check_health(self) -> None:
        if self._worker.stopped:
            raise ErrorResponse(503, "not-open", "the hub is not open")
        if not self._worker.database.healthy:
            raise Unavailable


class _RoundMetrics(Collector):
    """Counts for the newest round of each name. Every worker reports the same ones."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def collect(self) -> Iterator[GaugeMetricFamily]:
        worker = self._worker
        senders = GaugeMetricFamily("secagg_round_senders", "Senders", labels=["name", "kind"])
        states = GaugeMetricFamily("secagg_round_state", "1 if so", labels=["name", "state"])
        for name, round in worker.view.newest.items():
            for kind in "wanted", "accepted", "rejected":
                senders.add_metric([name, kind], getattr(round, kind))
            for state in State:
                states.add_metric([name, state], round.state == state)
        absent = len(worker.view.absent(worker.committee))
        yield from (senders, states)
        yield GaugeMetricFamily("secagg_members_away", "Members that do not poll", absent)
        yield GaugeMetricFamily("secagg_database_up", "1 if so", worker.database.healthy)

"""The server of committee rounds."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from secagg._checks import positive_number
from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.limits import Limits
from secagg.drivers.websocket import tls, wire
from secagg.drivers.websocket.committee.open_round import OpenRound
from secagg.drivers.websocket.committee.reception import Reception
from secagg.drivers.websocket.committee.seats import Seats
from secagg.drivers.websocket.door import DEFAULT_PORT, Door, Role
from secagg.drivers.websocket.reports import Progress, announced, report
from secagg.drivers.websocket.server_connection import ConnectionToClient
from secagg.errors import RoundAborted
from secagg.parties.aborts import explained
from secagg.parties.admission import task_context
from secagg.protocol.committee.server import CommitteeServer
from secagg.protocol.committee.terms import SenderRoster, checked_committee, checked_senders
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.threat import MALICIOUS

T = TypeVar("T")

_LEAST_STAY_SECONDS = 5.0
_VISITS_PER_COLLECTION = 256


class CommitteeHub:
    """A server for the members of `committee` and any of `senders`. It listens in `async with`.

    The other arguments are those of a `Hub`.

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
        senders: SenderRoster | Iterable[PublicIdentity],
        *,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        certificate: tls.File | None = None,
        key: tls.File | None = None,
        proxy_certificate: tls.File | None = None,
        allow_plaintext: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self._committee, self._senders = checked_committee(committee), checked_senders(senders)
        self._names = dict(committee) if isinstance(committee, Mapping) else {}
        self._limits = limits = limits or Limits()
        self._door = Door(host, port, certificate, key, proxy_certificate, allow_plaintext, limits)
        self._door.least_stay = _LEAST_STAY_SECONDS
        self._seats, self._reception = Seats(limits), Reception(limits)
        self._memory: dict[str, Any] = {}
        self._round: OpenRound[Any] | None = None
        self._busy = False

    async def __aenter__(self) -> Self:
        members = Role(self._committee.__contains__, self._seats.attend)
        senders = Role(lambda who: who.key in self._senders.places, self._attend_sender)
        await self._door.open({wire.MEMBER: members, wire.SENDER: senders})
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._round is not None:
            self._round.abandoned = True
        self._reception.close()
        self._seats.wake()
        admitted = [*self._seats.connections.values(), *self._reception.connections.values()]
        await self._door.close(admitted, within=1.0)

    @property
    def url(self) -> str:
        """The address that the hub listens on, with the real port once it is listening."""
        return self._door.url

    async def run(
        self,
        codec: Codec[T],
        *,
        min_senders: int | None = None,
        wanted: int | None = None,
        wait: float = 600.0,
        payload: bytes = b"",
        context: bytes = b"",
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Result[T]:
        """Run one round, or raise `RoundAborted`. An exact sum needs `min_senders`.

        The list of senders closes once it holds `wanted`, by default everyone, or `wait` seconds
        after it opened. `on_progress` is called as each phase opens.
        """
        self._door.require_free(self._busy)
        wait, payload = positive_number("wait", wait), wire.checked_bytes("payload", payload)
        context = wire.checked_bytes("context", context)
        self._busy = True

        def prepare() -> OpenRound[T]:
            bound = task_context(payload, context)
            server = CommitteeServer(
                self._committee,
                self._senders,
                codec,
                min_senders=min_senders,
                max_senders=wanted,
                context=bound,
                memory=self._memory,
            )
            return OpenRound(server, announced(codec, bound, payload), payload)

        try:
            return await self._play(await asyncio.to_thread(prepare), wait, on_progress)
        except RoundAborted as error:
            missing = {
                self._names.get(self._committee[index]) or f"member {index}": why
                for index, why in sorted(error.dropped.items())
            }
            explained(error, missing, MALICIOUS, None)
            raise
        finally:
            self._busy, self._round = False, None

    async def _play(
        self, round: OpenRound[T], wait: float, on_progress: Callable[[Progress], object] | None
    ) -> Result[T]:
        self._round, server, members = round, round.server, len(self._committee)
        # A member's last reply is an upload, and takes the work of all the senders' masks.
        long_wait = self._limits.deadline_of(Phase.INPUT)
        round.verify = partial(self._seats.ask_all, round, long_wait)
        try:
            while not server.done:
                phase = server.phase
                round.abandoned |= self._door.closed
                if phase is Phase.INPUT:
                    report(on_progress, Progress(phase, 0, server.terms.summons.most, {}))
                    await self._collect(round, wait)
                else:
                    report(on_progress, Progress(phase, 0, members, {}))
                    seconds = self._limits.deadline_of(phase) if phase is Phase.KEYS else long_wait
                    await self._seats.ask_all(round, seconds)
                if round.abandoned:
                    raise RoundAborted("the hub was closed during the round")
                await round.work(server.advance)
        finally:
            for connection in self._seats.connections.values():
                connection.post([wire.End(round.id)])
        wire.log.info("the round ended with %d inputs", server.senders)
        return server.result

    async def _collect(self, round: OpenRound[Any], wait: float) -> None:
        if round.abandoned:
            return
        round.call = round.server.call
        self._reception.open(round)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(round.list_closed.wait(), wait)
        finally:
            self._reception.close()
        await round.close_list()

    async def _attend_sender(
        self, who: PublicIdentity, connection: ConnectionToClient, hello: wire.Hello
    ) -> None:
        self._door.tidy(_VISITS_PER_COLLECTION)
        await self._reception.attend(who, connection, hello)

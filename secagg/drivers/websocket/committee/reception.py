"""The server's dealings with senders: short visits, of which only so many run at once."""

import asyncio
from typing import Any

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.limits import Limits
from secagg.drivers.websocket import wire
from secagg.drivers.websocket.committee.open_round import OpenRound
from secagg.drivers.websocket.server_connection import ConnectionToClient
from secagg.errors import BadMessage
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import Header


class _Crowded(Exception):
    """There is no room now. The sender comes back by itself."""


class Reception:
    def __init__(self, limits: Limits) -> None:
        self.connections: dict[PublicIdentity, ConnectionToClient] = {}
        self._limits = limits
        self._round: OpenRound[Any] | None = None
        self._lists: dict[bytes, set[PublicIdentity]] = {}
        self._turns = asyncio.Semaphore()
        self._lobby: set[asyncio.Future[None]] = set()

    def open(self, round: OpenRound[Any]) -> None:
        # The list before this one stays, for senders that were cut off before their receipt.
        self._lists = {**dict(list(self._lists.items())[-1:]), round.id: round.included}
        uploads = int(self._limits.staging_bytes) // round.server.terms.vector.packed_bytes
        self._round, self._turns = round, asyncio.Semaphore(max(1, uploads))
        while self._lobby:
            self._lobby.pop().set_result(None)

    def close(self) -> None:
        if self._round is not None:
            self._round.list_closed.set()
            self._turns.release()  # whoever waits for a turn passes this one on
        self._round = None

    async def attend(
        self, who: PublicIdentity, connection: ConnectionToClient, _: wire.Hello
    ) -> None:
        connection.allow(wire.MAX_HELLO_BYTES)
        if old := self.connections.get(who):
            if old.opened_at > connection.opened_at:
                return
            old.cut()  # at once, since it may hold a turn
        try:
            if not old and self._full:
                raise _Crowded
            self.connections[who] = connection
            while True:
                await self._answer(who, connection)
        except _Crowded:
            self._forget(who, connection)
            connection.close(wire.TRY_AGAIN_LATER, 1)
            await connection.lost
        finally:
            self._forget(who, connection)

    @property
    def _full(self) -> bool:
        return len(self.connections) >= self._limits.senders

    def _forget(self, who: PublicIdentity, connection: ConnectionToClient) -> None:
        if self.connections.get(who) is connection:
            del self.connections[who]

    async def _answer(self, who: PublicIdentity, connection: ConnectionToClient) -> None:
        message = await self._hear(connection)
        if isinstance(message, wire.Fetch):
            await self._offer(connection, message.after)
        elif isinstance(message, wire.Knock):
            if self._round and self._round.id == message.round:
                await self._take_upload(self._round, who, connection)
            listed = self._lists.get(message.round)
            included = None if listed is None else who in listed
            connection.post([wire.End(message.round, included, len(listed or ()))])
        # Anything else is the rest of an upload that came too late.

    async def _hear(self, connection: ConnectionToClient) -> wire.FromSender:
        """A slow sender is given up only when it is in the way."""
        while True:
            try:
                async with asyncio.timeout(self._limits.stall):
                    return await connection.receive(wire.from_sender)
            except TimeoutError:
                if self._full or self._turns.locked() or self._round is None:
                    raise

    async def _offer(self, connection: ConnectionToClient, after: bytes | None) -> None:
        while (round := self._round) is None or round.id == after:
            # Those who wait for the next round must leave room for those who send in this one.
            if len(self._lobby) >= self._limits.senders // 2:
                raise _Crowded
            self._lobby.add(opened := asyncio.get_running_loop().create_future())
            try:
                await asyncio.wait([opened, connection.lost], return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._lobby.discard(opened)
            if connection.lost.done():
                return
        await connection.send(wire.with_payload(round.begin, round.payload), self._limits.stall)
        await connection.send([wire.Request(round.id, 0, 0, round.call)], self._limits.stall)

    async def _take_upload(
        self, round: OpenRound[Any], who: PublicIdentity, connection: ConnectionToClient
    ) -> None:
        if who in round.included:
            return
        async with self._turns:
            if round.list_closed.is_set():
                return
            connection.allow(wire.MAX_MESSAGE_BYTES)
            connection.post([wire.Turn()])
            upload, wanted = round.server.upload(), True
            while wanted:
                reply = await self._hear(connection)
                if not isinstance(reply, wire.Reply):
                    raise BadMessage("a sender's message is out of turn")
                if upload.sender is None:
                    _require_own_header(who, reply.frame)
                wanted = await round.add(who, upload, reply.frame)


def _require_own_header(who: PublicIdentity, frames: bytes) -> None:
    """Only the header is signed, so nobody else may put lanes behind it."""
    header = next(read_frames(frames)).message()
    if not isinstance(header, Header) or header.identity != who.key:
        raise BadMessage("an upload does not open with its sender's own header")

"""The server's end of one connection: admission, and an outbox that never waits."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

from msgspec.msgpack import Decoder
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.protocol import State

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.errors import NotAdmitted
from secagg.drivers.websocket import wire
from secagg.errors import BadMessage
from secagg.parties import admission

M = TypeVar("M")

# A client that reads is never more than an ending, an offer and a request behind.
_MAX_BACKLOG = 8


class Socket(ServerConnection):
    """Pings are answered whether or not their sender reads, so the answers need a limit."""

    unsent_limit = 2**16

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if not self.transport.is_closing() and (
            self.transport.get_write_buffer_size() > self.unsent_limit
        ):
            wire.cut(self)


async def identify(socket: ServerConnection, binding: bytes) -> wire.Hello:
    """Return the greeting of a client that has proved its identity."""
    nonce = admission.new_challenge()
    async with asyncio.timeout(wire.HANDSHAKE_SECONDS):
        await socket.send(wire.encode(wire.Challenge(nonce)))
        hello = await wire.receive(socket, wire.from_client)
    if not isinstance(hello, wire.Hello):
        raise BadMessage("the first message is not a greeting")
    identity = PublicIdentity(hello.identity)
    if not admission.is_proof(hello.signature, identity, nonce, wire.DRIVER, binding):
        raise NotAdmitted("its signature is wrong, or it was shown another TLS certificate")
    return hello


class ConnectionToClient:
    """An admitted connection. A client that does not read holds up nobody but itself."""

    def __init__(self, socket: ServerConnection, opened_at: float) -> None:
        assert isinstance(socket, Socket)
        socket.unsent_limit = 2 * wire.MAX_MESSAGE_BYTES
        self.opened_at = opened_at
        self._socket = socket
        self.lost = socket.connection_lost_waiter
        self._outbox = asyncio.Queue[Iterable[wire.Envelope] | int]()
        self.allow(wire.MAX_MESSAGE_BYTES)
        self.post([wire.Welcome()])

    @property
    def open(self) -> bool:
        return self._socket.state is State.OPEN

    def allow(self, message_bytes: int) -> None:
        self._socket.protocol.max_message_size = message_bytes

    async def receive(self, decoder: Decoder[M]) -> M:
        return await wire.receive(self._socket, decoder)

    async def send(self, messages: Iterable[wire.Envelope], stall: float | None = None) -> None:
        """Unlike `post`, wait for a slow reader: up to `stall` seconds for each message."""
        for message in messages:
            async with asyncio.timeout(stall):
                await self._socket.send(wire.encode(message))
            await asyncio.sleep(0)  # a fast reader must not keep the loop to itself

    def post(self, messages: Iterable[wire.Envelope]) -> None:
        if self._outbox.qsize() < _MAX_BACKLOG:
            self._outbox.put_nowait(messages)
        else:
            self.cut()

    def close(self, code: int, within: float) -> None:
        """Close after what has been posted, or cut the connection if that takes too long."""
        self._outbox.put_nowait(code)
        timer = asyncio.get_running_loop().call_later(within, self.cut)
        self.lost.add_done_callback(lambda _: timer.cancel())

    def replaces(self, other: "ConnectionToClient | None", within: float) -> bool:
        """Close the same client's `other` connection, unless that is the newer one."""
        if other and other.opened_at > self.opened_at:
            return (
                False  # a greeting that was held up on a connection which its client has given up
            )
        if other:
            other.close(wire.Close.REPLACED, within)
        return True

    def cut(self) -> None:
        wire.cut(self._socket)

    async def write(self) -> None:
        with suppress(ConnectionClosed):
            while not isinstance(item := await self._outbox.get(), int):
                await self.send(item)
            await self._socket.close(item)

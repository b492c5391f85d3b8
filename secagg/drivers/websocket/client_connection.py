"""The client's end of one connection: admission, and noticing that it is dead."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from secagg.crypto.identity import Identity
from secagg.drivers.websocket import tls, wire
from secagg.errors import BadMessage
from secagg.parties import admission

M = TypeVar("M")


class ConnectionToHub:
    def __init__(self, socket: ClientConnection, silence: float) -> None:
        self._socket = socket
        self._silence = silence

    async def greet(self, identity: Identity, session: bytes, resume: bytes | None) -> None:
        async with asyncio.timeout(self._silence):
            challenge = await self.receive()
            if not isinstance(challenge, wire.Challenge):
                raise BadMessage("the server did not open with a challenge")
            binding = tls.peer_binding(self._socket.transport.get_extra_info("ssl_object"))
            signature = admission.prove(identity, challenge.nonce, wire.DRIVER, binding)
            await self.send(wire.Hello(identity.public.key, signature, session, resume))
            if not isinstance(await self.receive(), wire.Welcome):
                raise BadMessage("the server did not answer the greeting")

    async def receive(self) -> wire.FromServer:
        return await wire.receive(self._socket, wire.from_server)

    async def expect(self, kind: type[M]) -> M:
        if not isinstance(message := await self.receive(), kind):
            raise BadMessage("the server's message is out of turn")
        return message

    async def download(self, size: int, limit: int) -> bytes:
        if size > limit:
            raise BadMessage(f"the server's payload has {size:,} bytes; the limit is {limit:,}")
        payload = bytearray()
        while len(payload) < size:
            chunk = await self.receive()
            if not isinstance(chunk, wire.Chunk) or len(payload) + len(chunk.data) > size:
                raise BadMessage("the server's payload does not have the size that it declared")
            payload += chunk.data
        return bytes(payload)

    async def send(self, message: wire.Envelope) -> bool:
        """Say whether the message left. If not, the reader will find the connection dead."""
        data = wire.encode(message)
        try:
            async with asyncio.timeout(self._silence) as timeout:
                large = len(data) > wire.CHUNK_BYTES
                await self._socket.send(self._fragments(data, timeout) if large else data)
        except ConnectionClosed:
            return False
        except TimeoutError:
            self.cut()
            return False
        except asyncio.CancelledError:
            self.cut()  # nothing can follow half a message
            raise
        return True

    async def close(self, farewell: wire.Decline | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                if farewell is not None:
                    await self.send(farewell)
                await self._socket.close()

    def cut(self) -> None:
        wire.cut(self._socket)

    def _fragments(self, data: bytes, timeout: asyncio.Timeout) -> Iterator[memoryview]:
        # Pings queue behind an upload, so only its own progress tells slow from dead.
        for start in range(0, len(data), wire.CHUNK_BYTES):
            timeout.reschedule(asyncio.get_running_loop().time() + self._silence)
            yield memoryview(data)[start : start + wire.CHUNK_BYTES]

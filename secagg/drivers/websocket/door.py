"""A server's way in: it listens, ends TLS, and lets through only those who prove an identity."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from websockets.asyncio.server import Server as Listener
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.typing import Subprotocol

from secagg._checks import flag, whole_number
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http.errors import NotAdmitted
from secagg.drivers.http.limits import Limits
from secagg.drivers.websocket import tls, wire
from secagg.drivers.websocket.server_connection import ConnectionToClient, Socket, identify
from secagg.errors import BadMessage, UsageError

DEFAULT_PORT = 8765
_SPARE_HANDSHAKES = 256
_HANG_UPS_PER_COLLECTION = 16


class Role(NamedTuple):
    """Who may come in under one subprotocol, and what then attends to them."""

    admits: Callable[[PublicIdentity], bool]
    attend: Callable[[PublicIdentity, ConnectionToClient, wire.Hello], Awaitable[None]]


class _Arrival(NamedTuple):
    time: float
    accepting: asyncio.Task[Any] | None
    """The loop's task for the TLS handshake, before whose end there is no transport to cut."""


class Door:
    def __init__(
        self,
        host: str,
        port: int,
        certificate: tls.File | None,
        key: tls.File | None,
        proxy_certificate: tls.File | None,
        allow_plaintext: bool,
        limits: Limits,
    ) -> None:
        if (certificate is None) != (key is None):
            raise UsageError("TLS needs both a certificate and its key")
        allow_plaintext = flag("allow_plaintext", allow_plaintext)
        if certificate is None and not (tls.is_loopback(host) or allow_plaintext):
            raise UsageError(
                f"listening on {host!r} needs a TLS certificate and key, or allow_plaintext=True"
            )
        self._binding = tls.own_binding(proxy_certificate or certificate)
        self._tls = None
        if certificate is not None and key is not None:
            self._tls = tls.server_context(certificate, key)
        self._host, self._port = host, whole_number("port", port, 0, 65_535)
        self._limits = limits
        self._roles: Mapping[Subprotocol, Role] = {}
        self._strangers: dict[ServerConnection, _Arrival] = {}
        self._listener: Listener | None = None
        self._hang_ups = 0
        self.closed = False
        self.expected = 0
        """How many handshakes to make room for, besides the spare ones."""
        self.least_stay = 0.0
        """How long a handshake is safe from newer ones, so that a crowd does not undo them all."""

    @property
    def url(self) -> str:
        host = f"[{self._host}]" if ":" in self._host else self._host
        return f"{'wss' if self._tls else 'ws'}://{host}:{self._port}"

    def require_free(self, busy: bool) -> None:
        if self._listener is None or self.closed:
            raise UsageError("a hub runs rounds only inside its 'async with' block")
        if busy:
            raise UsageError("a hub runs one round at a time")

    async def open(self, roles: Mapping[Subprotocol, Role]) -> None:
        if self._listener is not None:
            raise UsageError("a hub listens once; make a new one")
        self._roles = roles
        self._listener = await serve(
            self._attend,
            self._host,
            self._port,
            ssl=self._tls,
            create_connection=self._arrive,  # type: ignore[arg-type]
            subprotocols=list(roles),
            origins=[None],  # no web page may reach a hub through its visitor's browser
            compression=None,
            server_header=None,
            max_size=wire.MAX_HELLO_BYTES,
            max_queue=1,
            open_timeout=wire.HANDSHAKE_SECONDS,
            close_timeout=self._limits.reconnect,
            ping_timeout=None,  # a client may block its loop to train; deadlines deal with it
            logger=wire.socket_log,
        )
        self._port = self._listener.sockets[0].getsockname()[1]
        wire.log.info("listening on %s", self.url)

    async def close(self, admitted: Iterable[ConnectionToClient], within: float) -> None:
        assert self._listener is not None
        self.closed = True
        self._listener.close(close_connections=False)
        for socket in list(self._strangers):
            self._turn_away(socket)
        for connection in admitted:
            connection.close(wire.Close.FINISHED, within)
        await self._listener.wait_closed()

    def tidy(self, hang_ups: int = _HANG_UPS_PER_COLLECTION) -> None:
        # A closed connection is a reference cycle around large buffers. The collector counts
        # objects, not bytes, and left alone lets hundreds of them pile up.
        if self._hang_ups >= hang_ups:
            self._hang_ups = 0
            gc.collect()

    def _arrive(self, *arguments: Any, **options: Any) -> Socket:
        """Count a connection from the moment that it is accepted: TLS has buffers too."""
        socket, now = Socket(*arguments, **options), time.monotonic()
        accepting = asyncio.current_task()
        self._strangers[socket] = _Arrival(now, accepting)

        def forget(_: object) -> None:
            if socket.connection_lost_waiter.done() or not hasattr(socket, "transport"):
                self._strangers.pop(socket, None)

        socket.connection_lost_waiter.add_done_callback(forget)
        if accepting:
            accepting.add_done_callback(forget)
        if len(self._strangers) > self.expected + _SPARE_HANDSHAKES:
            # The oldest goes, so that idle strangers cannot keep a member out.
            oldest, arrival = next(iter(self._strangers.items()))
            self._turn_away(oldest if now - arrival.time >= self.least_stay else socket)
        return socket

    def _turn_away(self, socket: ServerConnection) -> None:
        accepting = self._strangers.pop(socket).accepting
        if hasattr(socket, "transport"):
            wire.cut(socket)
        elif accepting:
            accepting.cancel()

    async def _attend(self, socket: ServerConnection) -> None:
        opened_at = time.monotonic()
        assert socket.subprotocol is not None
        try:
            role, hello = self._roles[socket.subprotocol], await identify(socket, self._binding)
            who = PublicIdentity(hello.identity)
            if self.closed:
                return
            if not role.admits(who):
                raise NotAdmitted(f"{who} is not on the roster")
            self._strangers.pop(socket, None)
            wire.log.debug("%s connected from %s", who, socket.remote_address)
            connection = ConnectionToClient(socket, opened_at)
            writer = asyncio.create_task(connection.write())
            try:
                await role.attend(who, connection, hello)
            finally:
                writer.cancel()
        except (NotAdmitted, BadMessage) as error:
            wire.log.warning("refused a connection from %s: %s", socket.remote_address, error)
            stranger = isinstance(error, NotAdmitted)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._limits.reconnect):
                    await socket.close(
                        wire.Close.NOT_ADMITTED if stranger else wire.Close.MALFORMED
                    )
        except (ConnectionClosed, TimeoutError):
            pass
        except Exception:
            wire.log.exception("a connection failed")
        finally:
            wire.cut(socket)
            self._hang_ups += 1

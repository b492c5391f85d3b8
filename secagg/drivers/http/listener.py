"""Serves an ASGI app with uvicorn on the caller's event loop, with or without TLS."""

import asyncio
import logging
import os
import socket
import ssl
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from secagg._checks import flag, whole_number
from secagg._files import File
from secagg.drivers.http import log, tls
from secagg.drivers.http.limits import Limits
from secagg.errors import UsageError

MAX_HEAD_BYTES = 2**16

# uvicorn warns of every stray connection, so strangers could fill the log.
_connection_log = logging.getLogger("secagg.net.uvicorn")
_connection_log.setLevel(logging.ERROR)


class Listener:
    """The address of a hub. With a `port` of None it serves nothing, for a hub that is mounted."""

    def __init__(
        self,
        host: str,
        port: int | None,
        certificate: File | None,
        key: File | None,
        allow_plaintext: bool,
        limits: Limits,
    ) -> None:
        self._host, self._port, self._tls = host, None, None
        if port is not None:
            self._tls = _tls_for(host, certificate, key, allow_plaintext)
            self._port = whole_number("port", port, 0, 65_535)
        elif certificate is not None or key is not None:
            raise UsageError("a hub with no port speaks no TLS; give it a proxy_certificate")
        self._limits = limits
        self._server: _Server | None = None
        self.expected = 0
        """How many clients keep a connection between requests, beyond `idle_connections`."""

    @property
    def url(self) -> str:
        if self._port is None:
            raise UsageError("a hub with no port has the address of the app that mounts it")
        host = f"[{self._host}]" if ":" in self._host else self._host
        return f"{'https' if self._tls else 'http'}://{host}:{self._port}"

    async def open(self, app: ASGIApp) -> None:
        """Begin to serve, or raise `OSError` if the address cannot be had."""
        if self._port is None:
            return
        sockets, context = self._bound_sockets(), self._tls
        config = uvicorn.Config(
            app,
            http=partial(_Connection, self),  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=int(self._limits.idle) + 1,
            ssl_context_factory=(lambda *_: context) if context else None,
        )
        self._server = _Server(config, self._limits)
        self._serving = asyncio.create_task(self._server.serve(sockets))
        log.info("listening on %s", self.url)

    async def close(self, within: float = 1.0) -> None:
        """Stop. Requests that are under way have `within` seconds, so end held ones first."""
        if self._server is None:
            return
        self._server.should_exit = True
        if not (await asyncio.wait([self._serving], timeout=within + 0.2))[0]:
            self._server.force_exit = True
            for connection in list(self._server.server_state.connections):
                connection.transport.abort()
        await self._serving

    def _bound_sockets(self) -> list[socket.socket]:
        # uvicorn would end the whole process if it could not bind.
        found = socket.getaddrinfo(
            self._host or None, self._port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        with ExitStack() as undo:
            sockets = []
            for family, kind, protocol, _, address in dict.fromkeys(found):
                sockets.append(bound := undo.enter_context(socket.socket(family, kind, protocol)))
                bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
                if family == socket.AF_INET6:
                    bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
                bound.bind((address[0], self._port, *address[2:]))
                bound.listen()
                self._port = bound.getsockname()[1]
            undo.pop_all()
        return sockets


def _tls_for(
    host: str, certificate: File | None, key: File | None, allow_plaintext: bool
) -> ssl.SSLContext | None:
    allow_plaintext = flag("allow_plaintext", allow_plaintext)
    if certificate is not None and key is not None:
        return tls.server_context(certificate, key)
    if certificate is not None or key is not None:
        raise UsageError("TLS needs both a certificate and its key")
    if not (tls.is_loopback(host) or allow_plaintext):
        raise UsageError(
            f"listening on {host!r} needs a TLS certificate and key, or allow_plaintext=True"
        )
    return None


class _Server(uvicorn.Server):
    """Cuts connections that send no request or read no response, which uvicorn itself does not."""

    def __init__(self, config: uvicorn.Config, limits: Limits) -> None:
        super().__init__(config)
        self.limits = limits
        # Each maps a connection to the time at which it began to wait, oldest first.
        self.idle: dict[_Connection, float] = {}
        self.unread: dict[_Connection, float] = {}

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # signals belong to the calling program

    async def on_tick(self, counter: int) -> bool:
        now = time.monotonic()
        for waiting, most in (self.idle, self.limits.idle), (self.unread, self.limits.stall):
            while waiting and now - next(iter(waiting.values())) > most:
                next(iter(waiting)).cut()
        if self.should_exit:
            for connection in list(self.idle):
                if connection not in self.unread:
                    connection.cut()  # a polite end of TLS would wait for the client
        return await super().on_tick(counter)


class _Connection(HttpToolsProtocol):
    """A connection counts as idle as soon as it is accepted, since a TLS handshake takes memory."""

    def __init__(self, listener: Listener, **options: Any) -> None:
        super().__init__(**options)
        assert listener._server is not None
        self.logger, self.access_log = _connection_log, False
        self._owner = owner = listener._server
        self._handshake = asyncio.current_task()
        if self._handshake is not None and listener._tls:
            self._handshake.add_done_callback(self._after_handshake)
        self._head_bytes: int | None = None
        self._rest()
        if len(owner.idle) > owner.limits.idle_connections + listener.expected:
            next(iter(owner.idle)).cut()  # the oldest, so that strangers cannot keep others out

    def cut(self) -> None:
        self._forget()
        if self.transport is not None:
            self.transport.abort()
        elif self._handshake is not None:
            self._handshake.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"A request's head may have {MAX_HEAD_BYTES:,} bytes.")

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()
        self._owner.idle.pop(self, None)

    def on_body(self, body: bytes) -> None:
        if self in self._owner.idle:
            self._rest()  # a refused request's client reads the refusal only once it has sent all
        super().on_body(body)

    def on_response_complete(self) -> None:
        if not self.pipeline and self in self.connections:
            self._rest()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._owner.unread[self] = time.monotonic()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._owner.unread.pop(self, None)
        super().resume_writing()

    def _after_handshake(self, _: object) -> None:
        if self.transport is None:  # it has failed, and asyncio calls no `connection_lost`
            self._forget()

    def _rest(self) -> None:
        self._owner.idle.pop(self, None)
        self._owner.idle[self] = time.monotonic()

    def _forget(self) -> None:
        self._owner.idle.pop(self, None)
        self._owner.unread.pop(self, None)

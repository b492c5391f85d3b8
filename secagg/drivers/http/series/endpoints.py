"""The requests that a hub answers. Each is signed, and can be repeated."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
from prometheus_client import CollectorRegistry, Gauge
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from secagg.crypto import entropy
from secagg.drivers.http.app import binary, hold_seconds, json, nothing_yet, service_app
from secagg.drivers.http.bodies import PIECE_BYTES, in_thread_if_large
from secagg.drivers.http.errors import ErrorResponse, finished, not_admitted
from secagg.drivers.http.series import wire
from secagg.drivers.http.series.board import Board
from secagg.drivers.http.series.presence import Presence
from secagg.drivers.http.series.round_runner import not_awaited
from secagg.drivers.http.signing import SignatureCheck, Signed
from secagg.protocol.framing import Frame, read_frames

Q = TypeVar("Q", bound=wire.Query)


class Endpoints:
    def __init__(self, board: Board, hosts: frozenset[str]) -> None:
        self._board = board
        self._check = SignatureCheck(board.limits, hosts)
        self._hub_id, self._sessions = entropy.random_bytes(16).hex(), 0

    def app(self) -> ASGIApp:
        registry, board = CollectorRegistry(), self._board
        clients = Gauge("secagg_clients", "Clients that are connected", registry=registry)
        clients.set_function(lambda: sum(map(Presence.is_here, board.clients.values())))
        rounds = Gauge("secagg_rounds_ended", "Rounds that have ended", registry=registry)
        rounds.set_function(lambda: board.ending.round if board.ending else 0)
        endpoints = [
            ("POST", wire.SESSION, self._name_session),
            ("PUT", wire.SESSION, self._open_session),
            ("DELETE", wire.SESSION, self._close_session),
            ("GET", wire.NEWS, self._news),
            ("POST", wire.REPLY, self._reply),
            ("POST", wire.DECLINE, self._decline),
        ]
        return service_app(endpoints, registry)

    async def _name_session(self, request: Request) -> Response:
        """Give out a session's name.

        The session opens only when the client signs that name, so replaying a recorded request
        cannot end anyone's session.
        """
        self._check(request, self._board.clients.__contains__)
        if self._board.finished:
            raise finished()
        self._sessions += 1
        return json({"session": f"{self._hub_id}-{self._sessions}"})

    async def _open_session(self, request: Request) -> Response:
        signed, query = self._read(request, wire.Query)
        if (number := self._number(query)) > self._board.clients[signed.who].session:
            self._board.open_session(signed.who, number)
        with self._member(signed, query).visit():
            return nothing_yet()

    async def _close_session(self, request: Request) -> Response:
        signed, query = self._read(request, wire.Query)
        presence = self._board.clients[signed.who]
        if self._number(query) == presence.session and presence.session_is_open:
            presence.close_session()
        return nothing_yet()

    async def _decline(self, request: Request) -> Response:
        """Stop waiting for a client. It gives no reason, since that could reveal its input."""
        signed, query = self._read(request, wire.InRound)
        with self._member(signed, query).visit():
            if (runner := self._board.runner) and runner.begin.round == query.round:
                runner.expel(signed.who, "declined")
        return nothing_yet()

    async def _news(self, request: Request) -> Response:
        signed, heard = self._read(request, wire.Heard)
        with self._member(signed, heard).visit():
            return await self._held(signed, heard)

    async def _reply(self, request: Request) -> Response:
        signed, part = self._read(request, wire.Part)
        with self._member(signed, part).visit():
            if (runner := self._board.runner) is None:
                raise not_awaited()
            # A body that is out of turn is never read, so it takes no memory.
            if runner.wants(signed.who, part):
                await runner.receive(signed.who, part, await _signed_frames(signed))
            del runner
            if not part.listen:
                return nothing_yet()
            return await self._held(signed, wire.Heard(part.session, part.round, part.step))

    async def _held(self, signed: Signed, heard: wire.Heard) -> Response:
        presence, loop = self._member(signed, heard), asyncio.get_running_loop()
        until = time.monotonic() + hold_seconds(signed.request)
        alarm = loop.call_later(until - time.monotonic(), presence.news.set)
        watcher = asyncio.create_task(_call_when_cut(signed.request, presence.news.set))
        try:
            while (news := self._board.news_for(signed.who, heard)) is None:
                if time.monotonic() >= until - 0.02:  # a timer may be early by the clock's tick
                    return nothing_yet()
                presence.news.clear()
                await presence.news.wait()
                if watcher.done():
                    raise ClientDisconnect
                self._member(signed, heard)
        finally:
            alarm.cancel()
            watcher.cancel()
        pieces, last = news.pieces(), news.head.finished
        if sum(map(len, pieces)) > PIECE_BYTES:
            return _Download(pieces, presence, last)
        if last:
            presence.close_session()
        return binary(b"".join(pieces))

    def _read(self, request: Request, kind: type[Q]) -> tuple[Signed, Q]:
        signed = self._check(request, self._board.clients.__contains__)
        self._board.clients[signed.who].require_room()
        try:
            return signed, msgspec.convert(dict(request.query_params), kind, strict=False)
        except msgspec.ValidationError as error:
            raise ErrorResponse(400, "bad-query", f"the query is wrong: {error!s:.200}") from None

    def _number(self, query: wire.Query) -> int:
        hub_id, _, number = query.session.partition("-")
        if hub_id != self._hub_id or int(number) > self._sessions:
            raise _unknown_session()
        return int(number)

    def _member(self, signed: Signed, query: wire.Query) -> Presence:
        presence, number = self._board.clients.get(signed.who), self._number(query)
        if presence is None:
            raise not_admitted()
        if number < presence.session:
            raise ErrorResponse(409, "replaced", "another client has connected with this identity")
        # A hub that has finished repeats its last news to a client that missed it.
        if number > presence.session or not (presence.session_is_open or self._board.finished):
            raise _unknown_session()
        return presence


class _Download(Response):
    """Large news, in pieces, so that all clients share one copy of a payload."""

    def __init__(self, pieces: list[bytes], presence: Presence, last: bool) -> None:
        super().__init__(None, headers=binary(b"").headers)
        self.headers["content-length"] = str(sum(map(len, pieces)))
        self._pieces, self._member, self._last = pieces, presence, last

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect), self._member.visit():
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            rest = deque(memoryview(piece) for piece in self._pieces)
            while piece := wire.take_bytes(rest, PIECE_BYTES):
                if await Request(scope, receive).is_disconnected():
                    raise ClientDisconnect
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                await asyncio.sleep(0)  # a fast reader must not keep the loop to itself
            await send({"type": "http.response.body"})
            if self._last:
                self._member.close_session()


async def _signed_frames(signed: Signed) -> list[Frame]:
    body = await signed.unchecked_body(wire.MAX_PART_BYTES)
    frames = await in_thread_if_large(len(body), lambda: list(read_frames(body)))
    signed.require_digest(wire.digest_of(frame.checksum for frame in frames))
    return frames


async def _call_when_cut(request: Request, call: Callable[[], None]) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    call()


def _unknown_session() -> ErrorResponse:
    return ErrorResponse(404, "unknown-session", "that session is not open; open a new one")

"""A client's requests to its hub, and what it has heard. It has one listening request at most."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from secagg.drivers.http import log
from secagg.drivers.http.client import HttpClient, printable
from secagg.drivers.http.errors import Disconnected, ErrorResponse, Finished
from secagg.drivers.http.reports import Receipt
from secagg.drivers.http.series import wire
from secagg.errors import (
    BadMessage,
    CapacityExceeded,
    CorruptRound,
    RangeTooSmall,
    RoundAborted,
    TooFewClients,
)

_ABORTS = {
    kind.__name__: kind
    for kind in (TooFewClients, CorruptRound, CapacityExceeded, RangeTooSmall, wire.Postponed)
}
# A client that answers this soon needs no request but its reply. A slower one holds a request open
# meanwhile, by which the hub sees that it lives. One that is masking gets ten times as long.
_LINGER_SECONDS = 0.1
# The hub has gone on without this reply, and the news will say how.
_PASSED_OVER = "not-awaited", "bad-reply", "unknown-session"


@dataclass
class Mailbox:
    """The newest word from the server on one round. Nothing queues here."""

    begin: wire.Begin
    payload: bytes = field(repr=False)
    session: str
    step: int = 0
    request: bytes | None = field(default=None, repr=False)
    ending: Receipt | Exception | None = None
    taken: bool = False
    posts: set[asyncio.Task[bool]] = field(default_factory=set)


class Link:
    def __init__(self, http: HttpClient, max_payload: int) -> None:
        self.mailbox: Mailbox | None = None
        """The open round's mailbox, if this client has been offered a round."""
        self.failure: Exception | None = None
        self._http, self._max_payload = http, max_payload
        self._listening: asyncio.Task[None] | None = None
        self._linger: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        try:
            await self._open_session()
        except BaseException:
            await self._http.close()
            raise
        self._rest()

    async def close(self) -> None:
        mailbox, says_farewell = self.mailbox, not isinstance(self.failure, Disconnected)
        under_way = [*filter(None, [self._listening]), *(mailbox.posts if mailbox else ())]
        self._fail(Disconnected("the session is closed"))
        try:
            await asyncio.gather(*under_way, return_exceptions=True)
            with suppress(TimeoutError, Disconnected, BadMessage):
                async with asyncio.timeout(1):
                    # An offer that was never taken stays open for this identity's next session.
                    if says_farewell and mailbox and mailbox.taken:
                        await self._http.request("POST", _decline(mailbox))
                    if says_farewell:
                        await self._http.request(
                            "DELETE", wire.Query(self._session).at(wire.SESSION)
                        )
        finally:
            await self._http.close()

    async def hear(self) -> None:
        """Wait for news, or for a failure. A caller that is cancelled loses none."""
        await asyncio.wait([self._listen()])

    async def untaken(self) -> Mailbox:
        """Wait for an open round that the session has not yet handed out as an `Offer`."""
        while (mailbox := self.mailbox) is None or mailbox.taken:
            if self.failure is not None:
                raise self.failure
            await self.hear()
        return mailbox

    def expect_reply(self) -> None:
        self._listen_in(10 * _LINGER_SECONDS)

    async def reply(self, mailbox: Mailbox, step: int, number: int, part: wire.Upload) -> bool:
        """Send a part of a reply, and say whether the hub still wants the rest."""
        if mailbox.ending is not None:
            return False
        listen = part.last and self._listening is None
        query = wire.Part(mailbox.session, mailbox.begin.round, step, number, listen)
        target = query.at(wire.REPLY)
        if listen:
            self._listen(target, part)
        return listen or await self._while_open(mailbox, self._post(target, part))

    async def decline(self, mailbox: Mailbox) -> None:
        if mailbox.ending is None:
            with suppress(TimeoutError):  # the request goes on, but must not hold up an error
                await asyncio.wait_for(self._while_open(mailbox, self._post(_decline(mailbox))), 1)

    async def _while_open(self, mailbox: Mailbox, post: Coroutine[Any, Any, bool]) -> bool:
        mailbox.posts.add(task := asyncio.create_task(post))
        task.add_done_callback(mailbox.posts.discard)
        await asyncio.wait([task])
        return not task.cancelled() and task.result()

    async def _post(self, target: str, part: wire.Upload | None = None) -> bool:
        try:
            await self._ask("POST", target, part)
        except Exception as error:
            if not _is_passed_over(error):
                self._fail(error)
            return False
        return True

    async def _open_session(self) -> None:
        self._session = (await self._http.request("POST", wire.SESSION)).json(wire.Query).session
        await self._http.request("PUT", wire.Query(self._session).at(wire.SESSION))
        self._round = 0

    def _listen(
        self, target: str | None = None, part: wire.Upload | None = None
    ) -> asyncio.Task[None]:
        if self._listening is None:
            if self._linger:
                self._linger.cancel()
            self._listening = asyncio.create_task(self._await_news(target, part))
        return self._listening

    def _rest(self) -> None:
        self._listening = None
        self._listen_in(_LINGER_SECONDS)

    def _listen_in(self, seconds: float) -> None:
        if self._linger:
            self._linger.cancel()
        if self.failure is None and self._listening is None:
            self._linger = asyncio.get_running_loop().call_later(seconds, self._listen)

    async def _await_news(self, target: str | None, part: wire.Upload | None) -> None:
        try:
            try:
                news = await self._ask("POST", target, part) if target else None
            except ErrorResponse as error:
                if not _is_passed_over(error):
                    raise
                news = None
            del part
            while news is None:
                step, ended = (self.mailbox.step, False) if self.mailbox else (0, True)
                heard = wire.Heard(self._session, self._round, step, ended)
                try:
                    news = await self._ask("GET", heard.at(wire.NEWS))
                except ErrorResponse as error:
                    if error.cause != "unknown-session":
                        raise
                    log.info("the server has restarted; opening a new session")
                    self._end(Receipt(None, 0, b""))
                    return await self._open_session()
            self._take(news)
        except Exception as error:
            self._fail(error)
        finally:
            self._rest()

    async def _ask(
        self, method: str, target: str, part: wire.Upload | None = None
    ) -> wire.News | None:
        body, digest = (part.body, part.digest) if part else (b"", None)
        most = self._max_payload + wire.MAX_OVERHEAD_BYTES
        response = await self._http.request(method, target, body, most=most, digest=digest)
        return None if response.status == 204 else wire.read_news(response.pieces)

    def _take(self, news: wire.News) -> None:
        head = news.head
        if head.end and head.end.round == self._round:
            self._end(_ending_of(head.end, self._within_limit(news.shared)))
        if head.offer:
            self._end(Receipt(None, 0, b""))
            self.mailbox = Mailbox(head.offer, self._within_limit(news.payload), self._session)
            self._round = head.offer.round
        if head.request and self.mailbox:
            self.mailbox.step, self.mailbox.request = head.request.step, news.frames
        if head.finished:
            raise Finished("the server has finished")

    def _within_limit(self, payload: bytes) -> bytes:
        if (size := len(payload)) > (limit := self._max_payload):
            raise BadMessage(f"the server's payload has {size:,} bytes; the limit is {limit:,}")
        return payload

    def _end(self, ending: Receipt | Exception) -> None:
        mailbox, self.mailbox = self.mailbox, None
        if mailbox:
            mailbox.ending = ending
            for post in mailbox.posts:
                post.cancel()

    def _fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self._end(self.failure)
        if self._linger:
            self._linger.cancel()
        if self._listening and self._listening is not asyncio.current_task():
            self._listening.cancel()


def _decline(mailbox: Mailbox) -> str:
    return wire.InRound(mailbox.session, mailbox.begin.round).at(wire.DECLINE)


def _is_passed_over(error: Exception) -> bool:
    return isinstance(error, ErrorResponse) and error.cause in _PASSED_OVER


def _ending_of(end: wire.End, shared: bytes) -> Receipt | RoundAborted:
    if not end.abort:
        return Receipt(end.included, end.contributors, shared)
    return _ABORTS.get(end.abort, RoundAborted)(printable(end.reason))

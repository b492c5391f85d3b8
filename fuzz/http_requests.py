"""Forged HTTP requests to both kinds of hub, in the middle of a round.

No response may be a server error or a redirect. Without a new signature a forgery must not change
the round at all. With one, its signer can lose its place or spoil its own body, and do no more.

An input is a byte for the scene, and then forgeries. Each has a byte for the true request that it
precedes, for its mode, for its signature and for the length of the script that follows.
"""

import asyncio
import random
from collections import defaultdict
from contextlib import suppress
from itertools import count, product
from unittest.mock import patch

import httpx

import secagg

from .edits import SEED_SCRIPTS
from .forgeries import METHODS, MODES, SAME_SIGNER, SIGNINGS, Request, forged, other_endpoint
from .http_scenes import SCENES, is_right

TURNS = 32
"""About as many requests as a round has."""

_MOST_FORGERIES = 48
_HEAD_START, _SPOILED_SECONDS, _HANG_SECONDS = 0.005, 0.25, 15


async def call(app, request):
    """Return the app's response, as an HTTP server would get it."""
    sent, unread = [], [{"type": "http.request", "body": request.body}]

    async def receive():
        return unread.pop() if unread else await asyncio.Event().wait()

    async def send(message):
        sent.append(message)

    headers = [(name.encode(), value.encode("latin-1")) for name, value in request.headers.items()]
    scope = {"type": "http", "scheme": "http", "method": request.method, "path": request.path}
    await app(scope | {"query_string": request.query.encode(), "headers": headers}, receive, send)
    body = b"".join(message.get("body", b"") for message in sent[1:])
    return httpx.Response(
        sent[0]["status"], headers=sent[0]["headers"], stream=httpx.ByteStream(body)
    )


class Forger(httpx.AsyncBaseTransport):
    """Carries every party's requests, and sends the forgeries that are due before each."""

    def __init__(self, app, forgeries):
        self.pending, self.faults = [], []
        self.spoiled = asyncio.Event()
        """Set once a party has signed a forgery that may cost it its place."""
        self.has_signed_another_body = False
        self._app, self._forgeries, self._turns = app, forgeries, count()

    async def handle_async_request(self, sent):
        url, body = sent.url, await sent.aread()
        true = Request(sent.method, url.path, url.query.decode(), dict(sent.headers), body)
        for mode, signing, script in self._forgeries.pop(next(self._turns), ()):
            request = forged(true, mode, signing, script)
            is_signed = signing % len(SIGNINGS) >= SAME_SIGNER
            self.has_signed_another_body |= is_signed and request.body != true.body
            self.pending.append(asyncio.create_task(self._send(request, true, is_signed)))
            # The hub may hold a request, and the round must go on meanwhile.
            await asyncio.wait(self.pending[-1:], timeout=_HEAD_START)
            if is_signed and not self.pending[-1].done():
                self.spoiled.set()
        return await self._checked_call(true)

    async def _send(self, request, true, is_signed):
        response = await self._checked_call(request)
        is_reading = request.method in ("GET", "HEAD")
        if (
            is_signed
            and not is_reading
            and (response.is_success or b"bad-reply" in response.read())
        ):
            self.spoiled.set()
        is_public = is_reading and any(
            part in request.path for part in ("/health", "/metrics", "/downloads/", "/payload")
        )
        is_repeat = (request.method, request.target) == (true.method, true.target)
        fits = is_signed or (is_repeat and "secagg-signature" in request.headers)
        if response.is_success and not (fits or is_public):
            self.faults.append(f"{request.method} {request.target!r:.200} needed no signature")

    async def _checked_call(self, request):
        response = await call(self._app, request)
        if not (response.is_success or response.is_client_error):
            self.faults.append(f"{request.method} {request.target!r:.200}: {response.status_code}")
        return response


async def play(scene, forgeries):
    """Return the round's result, or None if a signed forgery has spoiled the round."""
    async with scene() as (app, server, parties):
        forger = Forger(app, forgeries)
        with patch.object(httpx, "AsyncHTTPTransport", lambda *_, **__: forger):
            tasks = running, spoiled, *_ = [
                asyncio.create_task(work) for work in (server, forger.spoiled.wait(), *parties)
            ]
            await asyncio.wait(
                [running, spoiled], timeout=_HANG_SECONDS, return_when="FIRST_COMPLETED"
            )
            await asyncio.wait([running], timeout=_SPOILED_SECONDS)
            forgeries.clear()
            for task in (tasks := tasks + forger.pending):
                task.cancel()
            outcome, *others = await asyncio.gather(*tasks, return_exceptions=True)
    assert not forger.faults, forger.faults
    for error in outcome, *others:
        if isinstance(error, Exception) and not isinstance(error, secagg.SecAggError):
            raise error
    if isinstance(outcome, BaseException):
        assert forger.spoiled.is_set(), f"a refused forgery ended the round: {outcome!r}"
        return None
    assert is_right(outcome) or forger.has_signed_another_body, "the sum is wrong"
    return outcome


def check(data):
    if not data:
        return
    scene, rest, forgeries = SCENES[data[0] % len(SCENES)], data[1:], defaultdict(list)
    for _ in range(_MOST_FORGERIES):
        with suppress(ValueError):
            turn, mode, signing, size = rest[:4]
            forgeries[turn % TURNS].append((mode, signing, rest[4 : 4 + size]))
            rest = rest[4 + size :]
    asyncio.run(play(scene, forgeries))


def seeds():
    """A round costs far more than a request, so each seed forges many of its requests."""
    source = random.Random(0)
    for scene, signing, (number, mode) in product(range(len(SCENES)), SIGNINGS, enumerate(MODES)):
        seed = bytes([scene])
        for turn in range(TURNS):
            script = source.randbytes(2) + source.choice([b"", *SEED_SCRIPTS])
            if mode is other_endpoint:
                script = bytes([turn % len(METHODS)]) + script
            seed += bytes([turn, number, signing, len(script)]) + script
        yield seed

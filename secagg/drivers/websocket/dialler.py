"""How a client reaches a server, for how long it tries, and when it gives up for good."""

import asyncio
import math
import random
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI, WebSocketException
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from secagg._checks import flag, positive_number
from secagg.crypto import entropy
from secagg.crypto.identity import Identity
from secagg.drivers.http.errors import Disconnected, NotAdmitted
from secagg.drivers.websocket import tls, wire
from secagg.drivers.websocket.client_connection import ConnectionToHub
from secagg.errors import UsageError

R = TypeVar("R")

FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


class Finished(Disconnected):
    """The server has no more rounds."""


_FINAL_CLOSES: dict[int, tuple[type[Disconnected], str]] = {
    wire.Close.FINISHED: (Finished, "the server has finished"),
    wire.Close.NOT_ADMITTED: (
        NotAdmitted,
        "the server does not admit this identity: it is not on the server's roster, "
        "or a proxy on the way shows a TLS certificate that the server does not expect",
    ),
    wire.Close.REPLACED: (Disconnected, "another client has connected with this identity"),
    wire.Close.MALFORMED: (Disconnected, "the server could not read this client's message"),
}


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception | str:
        """Follow none: the server must not choose where a client connects."""
        return exc


class Dialler:
    def __init__(
        self,
        url: str,
        identity: Identity,
        role: Subprotocol,
        ca: tls.File | None,
        allow_plaintext: bool,
        patience: float | None,
        silence: float,
    ) -> None:
        allow_plaintext = flag("allow_plaintext", allow_plaintext)
        try:
            address = parse_uri(url)
        except (InvalidURI, ValueError):
            raise UsageError(f"{url!r:.80} is not an address like wss://host:8765") from None
        local = tls.is_loopback(address.host)
        if not address.secure and ca is not None:
            raise UsageError("a certificate to trust was given, so the address must start wss://")
        if not (address.secure or local or allow_plaintext):
            raise UsageError("ws:// is not encrypted: use wss://, or allow_plaintext=True")
        self.url = url
        self._tls = tls.client_context(ca) if address.secure else None
        self._direct = local or not address.secure
        self._silence = positive_number("silence", silence)
        self._patience = math.inf if patience is None else positive_number("patience", patience)
        self._identity, self._role, self._session = identity, role, entropy.random_bytes(16)

    async def connect(self, resume: bytes | None = None) -> ConnectionToHub:
        """Return a connection that has been admitted, or raise `Disconnected`."""
        give_up, waits, warned = time.monotonic() + self._patience, _pauses(), False
        while True:
            try:
                return await self._try_once(resume)
            except (OSError, EOFError, WebSocketException) as error:
                if isinstance(error, ConnectionClosed):
                    raise_if_final(error)
                cause = ascii(str(error) or type(error).__name__)[1:-1]
                problem = f"cannot reach {self.url}: {cause:.200}"
            if time.monotonic() >= give_up:
                raise Disconnected(problem)
            if not warned:
                span = "until stopped" if give_up == math.inf else f"for {self._patience:g} seconds"
                wire.log.warning("%s; trying %s", problem, span)
                warned = True
            await asyncio.sleep(next(waits))

    async def persist(
        self,
        visit: Callable[[ConnectionToHub], Awaitable[R]],
        longest_pause: float = _LONGEST_PAUSE,
    ) -> R:
        """Run `visit` on one new connection after another, until one lasts to its end."""
        waits = _pauses(longest_pause)
        while True:
            connection = await self.connect()
            try:
                outcome = await visit(connection)
                await connection.close(None)
                return outcome
            except ConnectionClosed as closed:
                raise_if_final(closed)
            finally:
                connection.cut()
            await asyncio.sleep(next(waits))

    async def _try_once(self, resume: bytes | None) -> ConnectionToHub:
        connection = await self._dial()
        try:
            await connection.greet(self._identity, self._session, resume)
        except BaseException:
            connection.cut()
            raise
        return connection

    async def _dial(self) -> ConnectionToHub:
        """Raise `Disconnected` where trying again is of no use."""
        try:
            socket = await _Connect(
                self.url,
                ssl=self._tls,
                proxy=None if self._direct else True,
                subprotocols=[self._role],
                compression=None,
                user_agent_header=None,
                max_size=wire.MAX_MESSAGE_BYTES,
                max_queue=4,
                open_timeout=self._silence,
                ping_interval=self._silence / 3,
                ping_timeout=self._silence,
                close_timeout=1,
                logger=wire.socket_log,
            )
        except ssl.SSLCertVerificationError as error:
            raise Disconnected(
                f"the certificate of {self.url} is not trusted: {error.verify_message}"
            ) from None
        except InvalidStatus as error:
            status = error.response.status_code
            if status >= 500:
                raise
            raise Disconnected(
                f"{self.url} is not a secagg server of this version, for this kind of round: "
                f"it answered HTTP {status}"
            ) from None
        return ConnectionToHub(socket, self._silence)


def raise_if_final(closed: ConnectionClosed) -> None:
    if closed.rcvd is not None and closed.rcvd.code in _FINAL_CLOSES:
        kind, message = _FINAL_CLOSES[closed.rcvd.code]
        raise kind(message) from None


def _pauses(longest: float = _LONGEST_PAUSE) -> Iterator[float]:
    """Spread out, or a restarted server would meet all its clients at once."""
    pause = FIRST_PAUSE
    while True:
        yield pause * random.SystemRandom().uniform(0.5, 1)
        pause = min(2 * pause, longest)

"""How a client reaches a server, for how long it tries, and when it gives up for good."""

import asyncio
import math
import random
import re
import ssl
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import aclosing
from typing import NamedTuple, TypeVar

import httpx
import msgspec
import socksio

from secagg._checks import flag, positive_number
from secagg._files import File
from secagg.crypto.identity import Identity
from secagg.drivers.http import log, tls
from secagg.drivers.http.bodies import PIECE_BYTES, in_pieces
from secagg.drivers.http.errors import Disconnected, ErrorResponse, Finished, NotAdmitted
from secagg.drivers.http.signing import body_digest, signed_headers
from secagg.errors import BadMessage, UsageError

M = TypeVar("M")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_SMALL_BODY = 2**16
_HEADER = re.compile(r"[A-Za-z0-9_-]+:[ -~]*")
_NEW_SCHEMES = {"ws": "http", "wss": "https"}
_NEVER_VERIFIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # httpx wants one for http:// too


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    pieces: list[bytes]
    """The body in the pieces in which it came, so that a reader need copy a large one only once."""

    @property
    def body(self) -> bytes:
        return b"".join(self.pieces)

    def json(self, kind: type[M]) -> M:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise BadMessage("the server's response is malformed") from None


class _Error(msgspec.Struct):
    cause: str
    message: str


class _TryAgain(Exception):
    """The server cannot be reached, or cannot work just now."""


class HttpClient:
    """Signs requests and repeats them until they are answered. It follows no redirect.

    It connects at the first request, and again after `close`. `headers` go with every request,
    for a proxy or an admission hook that wants a token.
    """

    def __init__(
        self,
        url: str,
        identity: Identity | None,
        ca: File | None,
        allow_plaintext: bool,
        patience: float | None,
        silence: float,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        allow_plaintext, address = flag("allow_plaintext", allow_plaintext), _parsed(url)
        secure, local = address.scheme == "https", tls.is_loopback(address.host)
        if not secure and ca is not None:
            raise UsageError("a certificate to trust was given, so the address must start https://")
        if not (secure or local or allow_plaintext):
            raise UsageError("http:// is not encrypted: use https://, or allow_plaintext=True")
        self.url = str(address).rstrip("/")
        self._host = address.raw_host.decode()
        self._tls = tls.client_context(ca) if secure else _NEVER_VERIFIES
        self._proxy = _proxy_for(address) if secure and not local else None
        self._silence = positive_number("silence", silence)
        self._patience = math.inf if patience is None else positive_number("patience", patience)
        self._identity, self._headers = identity, _checked_headers(headers or {})
        self._transport: httpx.AsyncHTTPTransport | None = None

    async def request(
        self,
        method: str,
        target: str,
        body: bytes = b"",
        *,
        most: int = _SMALL_BODY,
        signed: bool = True,
        hold: bool = True,
        digest: bytes | None = None,
        longest_pause: float = _LONGEST_PAUSE,
    ) -> Reply:
        """Return a 2xx response of at most `most` bytes, or raise `Disconnected`.

        With `hold` the server may keep the request for a third of `silence`. After a 429 the client
        asks again for as long as it takes, and after a broken connection or a 5xx for `patience`
        seconds. Any other error raises `NotAdmitted`, `Finished` or `ErrorResponse`. `digest` is
        signed in place of the body's, for an endpoint that has its own.
        """
        headers = {**self._headers, "prefer": f"wait={hold * self._silence / 3:.3f}"}
        if signed and self._identity:
            digest = digest or await body_digest(body)
            headers |= signed_headers(self._identity, self._host, method, target, digest)
        give_up, waits = None, pauses(longest_pause)
        while True:
            try:
                return self._checked(await self._try_once(method, target, headers, body, most))
            except ErrorResponse as error:
                if error.status != 429:
                    raise
                give_up = None
            except _TryAgain as cause:
                problem = f"cannot reach {self.url}: {printable(str(cause))}"
                if give_up is None:
                    give_up, forever = time.monotonic() + self._patience, self._patience == math.inf
                    span = "until stopped" if forever else f"for {self._patience:g} seconds"
                    log.warning("%s; trying %s", problem, span)
                elif time.monotonic() >= give_up:
                    raise Disconnected(problem) from None
            await asyncio.sleep(next(waits))

    async def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport is not None:
            await transport.aclose()

    async def _try_once(
        self, method: str, target: str, headers: dict[str, str], body: bytes, most: int
    ) -> Reply:
        # A bare transport has no cookies or redirects, and does not log every request.
        self._transport = self._transport or httpx.AsyncHTTPTransport(self._tls, proxy=self._proxy)
        # `silence` limits each write, so a large body goes in pieces that a slow link can manage.
        large = len(body) > PIECE_BYTES
        request = httpx.Request(
            method,
            self.url + target,
            headers={**headers, "content-length": str(len(body))} if large else headers,
            content=in_pieces(body) if large else body,
            extensions={"timeout": httpx.Timeout(self._silence).as_dict()},
        )
        try:
            async with aclosing(await self._transport.handle_async_request(request)) as response:
                limit = most if response.is_success else _SMALL_BODY
                return Reply(response.status_code, response.headers, await _read(response, limit))
        except (httpx.TransportError, OSError, socksio.SOCKSError) as error:
            if untrusted := _certificate_error(error):
                raise Disconnected(
                    f"the certificate of {self.url} is not trusted: {untrusted.verify_message}"
                ) from None
            way = f" (through the proxy {self._proxy.url})" if self._proxy else ""
            raise _TryAgain(f"{str(error) or type(error).__name__}{way}") from None

    def _checked(self, reply: Reply) -> Reply:
        if 200 <= (status := reply.status) < 300:
            return reply
        try:
            error = reply.json(_Error)
        except BadMessage:
            error = _Error("no-endpoint", f"it answered HTTP {status}")
        text = printable(error.message)
        if status >= 500 or status == 408:
            raise _TryAgain(text)
        if error.cause == "no-endpoint" and status != 429:
            limit = "; does a proxy limit the size of a request?" * (status == 413)
            raise Disconnected(
                f"{self.url} is not a secagg server of this version, for this kind of round: "
                f"it answered HTTP {status}{limit}"
            )
        if status in (401, 403):
            raise NotAdmitted(f"the server does not admit this identity: {text}")
        if error.cause == "finished":
            raise Finished("the server has finished")
        raise ErrorResponse(status, error.cause, f"the server refused a request: {text}")


def pauses(longest: float = _LONGEST_PAUSE) -> Iterator[float]:
    """Yield growing, random pauses, so that a restarted server's clients do not come at once."""
    pause = _FIRST_PAUSE
    while True:
        yield pause * random.SystemRandom().uniform(0.5, 1)
        pause = min(2 * pause, longest)


def _parsed(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except (httpx.InvalidURL, TypeError, ValueError):
        address = httpx.URL()
    if address.userinfo:
        raise UsageError("an address must not hold a user name or a password")
    if scheme := _NEW_SCHEMES.get(address.scheme):
        new = str(address.copy_with(scheme=scheme))
        raise UsageError(f"secagg now speaks HTTP: write {new:.200} in place of {url:.200}")
    usable = address.scheme in _NEW_SCHEMES.values() and 0 <= (address.port or 0) < 2**16
    if not (usable and address.host) or address.query or address.fragment:
        raise UsageError(f"{url!r:.80} is not an address like https://host:8765")
    return address


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Refuse bad headers here, because the HTTP library's error would quote the tokens in them."""
    for name, value in headers.items():
        is_text = isinstance(name, str) and isinstance(value, str)
        if not (is_text and _HEADER.fullmatch(f"{name}:{value.strip()}")):
            raise UsageError("headers must map plain names to single lines of ASCII text")
    return {name: value.strip() for name, value in headers.items()}


def _proxy_for(address: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    name = next((name for name in ("https", "all", "socks") if proxies.get(name)), None)
    if name is None or urllib.request.proxy_bypass(address.netloc.decode()):
        return None
    setting = proxies[name]
    if "://" not in setting:
        setting = f"{'socks5h' if name == 'socks' else 'http'}://{setting}"
    try:
        if (proxy := httpx.Proxy(setting)).url.host and (proxy.url.port or 0) < 2**16:
            return proxy
    except (httpx.InvalidURL, ValueError):
        pass
    # The setting may hold a password, so it is not quoted.
    raise UsageError(
        f"{name.upper()}_PROXY must be an address that starts http://, https://, socks5:// or "
        f"socks5h://; to use no proxy, add {address.host} to NO_PROXY"
    )


async def _read(response: httpx.Response, most: int) -> list[bytes]:
    stated = response.headers.get("content-length", "")
    pieces, size = [], 0
    async for piece in response.aiter_raw():
        pieces.append(piece)
        size += len(piece)
        if size > most or (stated.isdecimal() and int(stated) > most):
            if not response.is_success:
                return []
            raise BadMessage(f"the server sends more than the {most:,} bytes that are allowed")
    return pieces


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


def printable(text: str) -> str:
    """Shorten a server's words and replace control characters, since they reach a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:300])

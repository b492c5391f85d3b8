"""Signed requests: four headers say who asks what of which host.

Nothing in them depends on a connection, a certificate, a path prefix or a clock, so the same
request passes any proxy and can be sent again. For that reason every endpoint must be safe to
repeat, and its target must name the round or session that it is meant for.
"""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from starlette.requests import ClientDisconnect, Request

from secagg.crypto.identity import PUBLIC_KEY_BYTES, Identity, PublicIdentity
from secagg.drivers.http import tls
from secagg.drivers.http.bodies import in_thread_if_large
from secagg.drivers.http.errors import ErrorResponse, busy, not_admitted
from secagg.drivers.http.limits import Limits

_PURPOSE = "http-request"
_HEADERS = "secagg-identity", "secagg-host", "secagg-digest", "secagg-signature"


async def body_digest(body: bytes) -> bytes:
    return (await in_thread_if_large(len(body), hashlib.sha256, body)).digest()


def signed_headers(
    identity: Identity, host: str, method: str, target: str, digest: bytes
) -> dict[str, str]:
    """Return a request's four headers. `target` is its path below the service, with any query."""
    signature = identity.sign(_PURPOSE, host.encode(), method.encode(), target.encode(), digest)
    values = identity.public.key.hex(), host, digest.hex(), signature.hex()
    return dict(zip(_HEADERS, values, strict=True))


class Signed(NamedTuple):
    """A request whose signature holds. Its body has not been read yet."""

    who: PublicIdentity
    request: Request
    digest: bytes
    stall: float

    async def body(self, most: int) -> bytes:
        """Return the body that was signed, or refuse one of more than `most` bytes."""
        body = await self.unchecked_body(most)
        self.require_digest(await body_digest(body))
        return body

    async def unchecked_body(self, most: int) -> bytes:
        """Return the body. The caller must compute its digest and pass that to `require_digest`."""
        stated, size = self.request.headers.get("content-length", ""), 0
        if stated.isdecimal() and (len(stated) > 20 or int(stated) > most):
            raise _too_large(most)
        pieces, more = [], True
        while more:
            try:
                async with asyncio.timeout(self.stall):
                    message = await self.request.receive()
            except TimeoutError:
                text = f"the body stood still for {self.stall:g} seconds"
                raise ErrorResponse(408, "stalled", text) from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            pieces.append(message.get("body", b""))
            size, more = size + len(pieces[-1]), message.get("more_body", False)
            if size > most:
                raise _too_large(most)
        return b"".join(pieces)

    def require_digest(self, digest: bytes) -> None:
        if digest != self.digest:
            raise ErrorResponse(400, "wrong-digest", "the body is not the one that was signed")


class SignatureCheck:
    """A server's check of signed requests, and of the rate at which each identity makes them.

    With `hosts`, the names in its certificate, it refuses a request that was signed for another
    server, which could otherwise pass its own clients' requests on.
    """

    def __init__(self, limits: Limits, hosts: frozenset[str] = frozenset()) -> None:
        self._limits, self._hosts = limits, hosts
        self._second = 0
        self._requests = Counter[bytes]()

    def __call__(self, request: Request, admits: Callable[[PublicIdentity], bool]) -> Signed:
        try:
            key, host, digest, signature = (request.headers[name] for name in _HEADERS)
            raw_key, raw_digest, raw_signature = map(bytes.fromhex, (key, digest, signature))
            if len(raw_key) != PUBLIC_KEY_BYTES:
                raise ValueError
        except (KeyError, ValueError):
            text = f"the request needs the well-formed headers {', '.join(_HEADERS)}"
            raise ErrorResponse(401, "unsigned", text) from None
        who, scope = PublicIdentity(raw_key), request.scope
        target = scope["path"].removeprefix(scope.get("root_path", "")).encode()
        if query := scope["query_string"]:
            target += b"?" + query
        fields = host.encode(), request.method.encode(), target, raw_digest
        # The signature is checked first, or anyone could find out who is on the roster.
        if not who.signed(raw_signature, _PURPOSE, *fields):
            raise ErrorResponse(401, "wrong-signature", "the signature is not for this request")
        if self._hosts and not tls.is_named(host, self._hosts):
            raise not_admitted("the server's certificate does not name the host that was dialled")
        if not admits(who):
            raise not_admitted()
        self._count(raw_key)
        return Signed(who, request, raw_digest, self._limits.stall)

    def _count(self, key: bytes) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._requests = second, Counter()
        self._requests[key] += 1
        if self._requests[key] > (most := self._limits.requests_per_second):
            raise busy(f"an identity may make {most:,} requests a second", "too-fast")


def _too_large(most: int) -> ErrorResponse:
    return ErrorResponse(413, "too-large", f"this request's body may have {most:,} bytes")

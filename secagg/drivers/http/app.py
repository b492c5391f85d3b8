"""The parts of an ASGI app that both hubs share: errors that name a cause, health and metrics."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cache, partial

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, generate_latest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from secagg.drivers.http import log
from secagg.drivers.http.bodies import PIECE_BYTES, in_pieces
from secagg.drivers.http.errors import ErrorResponse, failed
from secagg.errors import BadMessage

Endpoint = Callable[[Request], Awaitable[Response]]

LONGEST_HOLD = 25.0
"""Proxies commonly cut a request that has had no response for 30 or 60 seconds."""

_BINARY = "application/octet-stream"
_NO_STORE = {"cache-control": "no-store"}
_WAIT = re.compile(r"\bwait=([0-9]{1,9}(\.[0-9]{1,9})?)")


def service_app(
    endpoints: Iterable[tuple[str, str, Endpoint]],
    registry: CollectorRegistry,
    check_health: Callable[[], Awaitable[object]] | None = None,
) -> ASGIApp:
    """Serve `endpoints`, each a method, a path and a function, beside /health and /metrics.

    An endpoint refuses by raising `ErrorResponse`, or `BadMessage` for a 400. `check_health` raises
    likewise, and runs before metrics are read too. Anyone can read `registry`, so no metric or
    label in it may come from an identity, an address or an input.
    """
    responses = Counter(
        "secagg_responses", "HTTP responses", ["endpoint", "status"], registry=registry
    )

    async def health(_: Request) -> Response:
        if check_health:
            await check_health()
        return JSONResponse({"status": "ok"}, headers=_NO_STORE)

    async def metrics(request: Request) -> Response:
        await _respond(health, request)
        return Response(generate_latest(registry), 200, _NO_STORE, CONTENT_TYPE_LATEST)

    every = [*endpoints, ("GET", "/health", health), ("GET", "/metrics", metrics)]
    routes = [
        Route(path, _Counted(endpoint, f"{method} {path}", responses), methods=[method])
        for method, path, endpoint in every
    ]
    # A router is enough, since a whole Starlette app would only handle errors a second time.
    other = _Counted(_no_endpoint, "other", responses)
    # The last route takes a wrong method, and `default` a path with a line break, which fits none.
    return Router([*routes, Route("/{rest:path}", other)], redirect_slashes=False, default=other)


class _Counted:
    def __init__(self, endpoint: Endpoint, name: str, responses: Counter) -> None:
        self._endpoint = endpoint
        self._counter = cache(partial(responses.labels, name))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await _respond(self._endpoint, Request(scope, receive))
        self._counter(response.status_code).inc()
        await response(scope, receive, send)


def binary(body: bytes, headers: Mapping[str, str] = _NO_STORE) -> Response:
    """Respond with bytes. Large ones go in pieces, so that no connection holds a copy."""
    if len(body) <= PIECE_BYTES:
        return Response(body, 200, headers, _BINARY)
    sized = {**headers, "content-length": str(len(body))}
    return StreamingResponse(in_pieces(body), 200, sized, _BINARY)


def json(message: object, headers: Mapping[str, str] = _NO_STORE) -> Response:
    return Response(msgspec.json.encode(message), 200, headers, "application/json")


def nothing_yet() -> Response:
    """End a held request that has had no news. The client asks again."""
    return Response(None, 204, _NO_STORE)


def hold_seconds(request: Request) -> float:
    """Return how long the client lets this request wait for news, by its `Prefer` header."""
    asked = _WAIT.search(request.headers.get("prefer", ""))
    return min(float(asked[1]), LONGEST_HOLD) if asked else 0.0


async def _respond(endpoint: Endpoint, request: Request) -> Response:
    try:
        return await endpoint(request)
    except ErrorResponse as error:
        return _error(error)
    except BadMessage as error:
        return _error(ErrorResponse(400, "bad-message", str(error)))
    except ClientDisconnect:
        return _error(ErrorResponse(400, "cut-short", "the body was cut short"))
    except Exception:
        log.exception("a request failed")
        return _error(failed())


async def _no_endpoint(_: Request) -> Response:
    raise ErrorResponse(404, "no-endpoint", "the server has no such path and method")


def _error(error: ErrorResponse) -> Response:
    log.debug("refused a request with %d: %s", error.status, str(error))
    return JSONResponse({"cause": error.cause, "message": str(error)}, error.status, _NO_STORE)

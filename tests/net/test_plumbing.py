"""Signed requests, errors, limits and retries, against a small app of the tests' own."""

import asyncio
import hashlib
from contextlib import asynccontextmanager

import httpx
import pytest
from prometheus_client import CollectorRegistry
from starlette.applications import Starlette
from starlette.routing import Mount

from secagg import Identity
from secagg.drivers.http.app import binary, service_app
from secagg.drivers.http.client import HttpClient
from secagg.drivers.http.errors import Disconnected, ErrorResponse, NotAdmitted
from secagg.drivers.http.limits import Limits
from secagg.drivers.http.listener import Listener
from secagg.drivers.http.signing import SignatureCheck, signed_headers
from secagg.errors import BadMessage, UsageError

ME = Identity.generate()


@asynccontextmanager
async def echo(hosts=frozenset(), prefix="", failures=(), **limits):
    limits, failures = Limits(**limits), list(failures)
    listener = Listener("127.0.0.1", 0, None, None, False, limits)
    check = SignatureCheck(limits, hosts)

    async def endpoint(request):
        body = await check(request, ME.public.__eq__).body(2**21)
        if failures:
            raise ErrorResponse(failures.pop(), "test", "not now")
        return binary(body)

    app = service_app([("POST", "/echo", endpoint)], CollectorRegistry())
    await listener.open(Starlette(routes=[Mount(prefix, app)]) if prefix else app)
    try:
        yield listener.url + prefix
    finally:
        await listener.close()


async def post(url, body=b"hello", me=ME, ca=None, most=2**21, patience=5):
    client = HttpClient(url, me, ca, False, patience, 5)
    try:
        return (await client.request("POST", "/echo?a=1", body, most=most)).body
    finally:
        await client.close()


def test_a_request_is_repeated_until_it_is_answered_also_under_a_prefix():
    async def main():
        async with echo(prefix="/team/secagg", failures=[503, 429, 408]) as url:
            large = bytes(range(256)) * 2**13
            assert await post(url, large) == large
            with pytest.raises(ErrorResponse, match="2,097,152 bytes"):
                await post(url, large + b"!")
            with pytest.raises(BadMessage, match="more than the 4 bytes"):
                await post(url, most=4)
            with pytest.raises(NotAdmitted, match="roster"):
                await post(url, me=Identity.generate())
            with pytest.raises(Disconnected, match="not a secagg server"):
                await post(url + "/elsewhere")
        with pytest.raises(Disconnected, match="cannot reach"):
            await post(url, patience=0.05)

    asyncio.run(main())


def test_a_signature_holds_for_one_host_target_and_body():
    def headers(host="hub.example", method="POST", target="/echo", body=b"x"):
        return signed_headers(ME, host, method, target, hashlib.sha256(body).digest())

    cases = [
        ({}, 401, "unsigned"),
        (headers() | {"secagg-identity": "00"}, 401, "unsigned"),
        (headers(target="/echo?a=1"), 401, "wrong-signature"),
        (headers(method="PUT"), 401, "wrong-signature"),
        (headers("other.test") | {"secagg-host": "hub.example"}, 401, "wrong-signature"),
        (headers("other.test"), 403, "not-admitted"),
        (headers(body=b"y"), 400, "wrong-digest"),
    ]

    async def main():
        async with (
            echo(frozenset(["*.example"]), requests_per_second=3) as url,
            httpx.AsyncClient(base_url=url, trust_env=False, verify=False) as raw,
        ):
            for sent, status, cause in cases:
                response = await raw.post("/echo", headers=sent, content=b"x")
                assert (response.status_code, response.json()["cause"]) == (status, cause)
            burst = [await raw.post("/echo", headers=headers(), content=b"x") for _ in range(20)]
            assert {response.status_code for response in burst} == {200, 429}
            assert (await raw.get("/health")).json() == {"status": "ok"}
            metrics = (await raw.get("/metrics")).text
            assert 'endpoint="POST /echo",status="401"} 5.0' in metrics
            assert ME.public.key.hex() not in metrics

    asyncio.run(main())


def test_idle_stalled_and_endless_requests_are_cut():
    signed = signed_headers(ME, "127.0.0.1", "POST", "/echo", bytes(32))
    head = "POST /echo HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in signed.items())

    async def response_to(url, sent):
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
        writer.write(sent.encode())
        try:
            return (await asyncio.wait_for(reader.read(100), 10))[9:12]
        finally:
            writer.close()

    async def main():
        async with echo(idle=1, stall=0.2) as url:
            sent = "", "POST /ec", head + "content-length: 9\r\n\r\nabc", head + "a: " + "b" * 2**16
            responses = await asyncio.gather(*(response_to(url, each) for each in sent))
            assert responses == [b"", b"", b"408", b"400"]
        async with echo(idle_connections=2) as url:
            port = httpx.URL(url).port
            idle = [await asyncio.open_connection("127.0.0.1", port) for _ in range(2)]
            assert await post(url) == b"hello"
            assert await asyncio.wait_for(idle[0][0].read(), 10) == b""
        for _, writer in idle:
            writer.close()

    asyncio.run(main())


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("wss://hub.example:8765", "write https://hub.example:8765 in place"),
        ("ws://127.0.0.1:1", "write http://127.0.0.1:1 in place"),
        ("hub.example:8765", "not an address like https://"),
        ("https://hub.example:99999", "not an address like https://"),
        ("https://me:secret@hub.example", "must not hold a user name"),
        ("http://hub.example", "not encrypted"),
    ],
)
def test_an_unusable_address_is_explained(url, message):
    with pytest.raises(UsageError, match=message):
        HttpClient(url, ME, None, False, 1, 1)


def test_an_unusable_proxy_is_explained_without_its_password(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks4://me:secret@127.0.0.1:1")
    with pytest.raises(UsageError, match=r"HTTPS_PROXY must be .* socks5://") as caught:
        HttpClient("https://hub.example", ME, None, False, 1, 1)
    assert "secret" not in str(caught.value)
    monkeypatch.setenv("no_proxy", "hub.example")
    HttpClient("https://hub.example", ME, None, False, 1, 1)

"""What a sender costs the HTTP service: `python -m benchmarks.service cpu|many|workers`.

Every party is a process on loopback, without TLS. Each sender has a new identity and connection,
and proves 1,000 values, and each sum is checked. Linux only.
"""

import argparse
import asyncio
import hashlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import msgspec
import numpy as np
import psutil
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import secagg
from benchmarks.figures import Figure
from secagg.codecs import ClippedSum
from secagg.drivers.http.committee.wire import CallBody
from secagg.drivers.http.signing import signed_headers
from secagg.net import CommitteeHub, serve_as_member
from secagg.parties.admission import task_context
from secagg.privacy import MemoryLedger
from secagg.protocol.committee.terms import encoding_for
from tests.net.processes import LOOPBACK, Party, Postgres, free_port, listens, nginx, wait_until
from tests.proofs.kit import Lanes, Proving

VALUES, AT_ONCE = 1_000, 200

_CLIPPED = ClippedSum(np.zeros(VALUES), 1, privacy=secagg.Privacy(2, 1e-6))
# A clipped sum's bound, and so its field and its sizes, but too little noise to hide an error.
_CODEC = Lanes(VALUES, encoding_for(_CLIPPED, bytes(32), 2, 1000).squared_norm)


class Measured(NamedTuple):
    """CPU milliseconds for each sender, and the first worker's MiB after each tenth of them."""

    workers: float
    member: float
    database: float
    memory: list[float]
    peak_memory: float


def _value(sender: int) -> Any:
    return np.random.default_rng(sender).integers(-9, 10, VALUES)


def _cpu(pid: int) -> float:
    process, total = psutil.Process(pid), 0.0
    for each in process, *process.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


def _worker(
    committee: list[secagg.PublicIdentity], database: str, port: int, senders: int, out: Path | None
) -> None:
    async def work() -> None:
        options: dict[str, Any] = {"database": database, "port": port}
        async with CommitteeHub(committee, None, admit=lambda who, _: str(who), **options) as hub:
            if out:
                result = await hub.run(_CODEC, wanted=senders, wait=1e6)
                np.save(out.with_name("part.npy"), result.value)
                out.with_name("part.npy").rename(out)
            await asyncio.Event().wait()

    asyncio.run(work())


def _member(url: str, identity: str, folder: Path) -> None:
    me = secagg.Identity.load(identity)
    asyncio.run(serve_as_member(url, me, None, state=folder / "state", ledger=folder / "ledger"))


def _bare_server(port: int) -> None:
    async def respond(request: Request) -> Response:
        await request.body()
        return Response(b"{}")

    app = Starlette(routes=[Route("/{path:path}", respond, methods=["GET", "POST"])])
    uvicorn.run(app, host=LOOPBACK, port=port, loop="asyncio", log_level="error", access_log=False)


class _Visit:
    """One sender's connection. It is far lighter than a `Courier`, to leave the cores to others."""

    def __init__(self, url: str) -> None:
        port, _, prefix = url.rsplit(":", 1)[1].partition("/")
        self.me, self._port, self._prefix = secagg.Identity.generate(), int(port), prefix
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, method: str, target: str, body: bytes = b"") -> bytes:
        headers = signed_headers(self.me, LOOPBACK, method, target, hashlib.sha256(body).digest())
        headers |= {"host": LOOPBACK, "content-length": str(len(body)), "prefer": "wait=20"}
        path = f"/{self._prefix}{target}" if self._prefix else target
        lines = [f"{method} {path} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
        while True:
            try:
                self._streams = self._streams or await asyncio.open_connection(LOOPBACK, self._port)
                reader, writer = self._streams
                writer.write("\r\n".join(lines).encode() + body)
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                size = head.partition(b"content-length: ")[2].partition(b"\r")[0]
                response, status = await reader.readexactly(int(size or 0)), int(head[9:12])
                if status == 200:
                    return response
                if status not in (204, 429, 502, 503):
                    raise RuntimeError(f"{status}: {response!r}")
            except (OSError, asyncio.IncompleteReadError):
                self.close()
            await asyncio.sleep(0.2)

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None


async def _crowd(url: str, senders: int, visit: Callable[[_Visit, int], Any]) -> None:
    numbers = iter(range(senders))

    async def one_after_another() -> None:
        for number in numbers:
            await visit(own := _Visit(url), number)
            own.close()

    await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))


def measured_round(
    senders: int, postgres: Any = None, workers: int = 1, proxy: bool = False, kill: bool = False
) -> Measured:
    """With `kill`, the last worker is killed for good when half of the senders have come."""
    members = [secagg.Identity.generate() for _ in range(2)]
    committee, ports = [me.public for me in members], [free_port() for _ in range(workers)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database, out = postgres.url if postgres else str(folder / "rounds"), folder / "sum.npy"
        parties = [
            stack.enter_context(Party(_worker, committee, database, port, senders, own))
            for port, own in zip(ports, [out] + [None] * workers, strict=False)
        ]
        wait_until(lambda: all(map(listens, ports)))
        url = stack.enter_context(nginx(ports)) if proxy else f"http://{LOOPBACK}:{ports[0]}"
        for index, me in enumerate(members):
            parties.append(
                stack.enter_context(Party(_member, url, me.export(), folder / str(index)))
            )
        asyncio.run(_crowd(url, 1, lambda own, _: own.ask("GET", "/calls/default")))
        pids = [party.process.pid for party in (*parties, *filter(None, [postgres]))]
        before, after = list(map(_cpu, pids)), dict[int, float]()
        first, memory = psutil.Process(pids[0]), list[float]()

        async def send(own: _Visit, number: int) -> None:
            if (number + 1) % (senders // 10) == 0:
                memory.append(first.memory_info().rss / 2**20)
            if kill and number == senders // 2:
                after[pids[workers - 1]] = _cpu(pids[workers - 1])
                parties[workers - 1].kill()
            call = msgspec.json.decode(await own.ask("GET", "/calls/default"), type=CallBody)
            ticket = json.loads(await own.ask("POST", f"/rounds/{call.round}/place"))["ticket"]
            sender = secagg.Sender(own.me, committee, ledger=MemoryLedger())
            context = task_context(b"", b"")
            upload = sender.respond(call.call, _CODEC, lambda: _value(number), context=context)
            receipt = await own.ask("POST", f"/rounds/{call.round}/upload?ticket={ticket}", upload)
            assert json.loads(receipt)["standing"] == "included"

        asyncio.run(_crowd(url, senders, send))
        wait_until(out.exists, 600)
        spent = [
            1000 * ((after.get(pid) or _cpu(pid)) - start) / senders
            for pid, start in zip(pids, before, strict=True)
        ]
        peak = Path(f"/proc/{pids[0]}/status").read_text().partition("VmHWM:")[2].split()[0]
        np.testing.assert_array_equal(np.load(out), sum(map(_value, range(senders))))
    return Measured(
        sum(spent[:workers]), spent[workers], sum(spent[workers + 2 :]), memory, int(peak) / 1024
    )


def _three_bare_requests(senders: int, upload: bytes) -> float:
    async def visit(own: _Visit, _: int) -> None:
        for method, body in ("GET", b""), ("POST", b""), ("POST", upload):
            await own.ask(method, "/", body)

    with Party(_bare_server, port := free_port()) as server:
        wait_until(lambda: listens(port))
        before = _cpu(server.process.pid)
        asyncio.run(_crowd(f"http://{LOOPBACK}:{port}", senders, visit))
        return 1000 * (_cpu(server.process.pid) - before) / senders


def _verification(senders: int = 256) -> tuple[float, bytes]:
    """Return the CPU ms that a `CommitteeServer` takes for each sender, and one upload."""
    round = Proving(_CODEC, senders)
    uploads = [round.honest(sender, _value(sender)) for sender in range(senders)]
    start = time.process_time()
    for upload in uploads:
        round.server.take(upload)
    batch = round.server.batch(full=False)
    spent = time.process_time() - start
    round.ask(batch)
    start = time.process_time()
    round.server.settle(batch)
    return 1000 * (spent + time.process_time() - start) / senders, uploads[0]


def cpu(senders: int = 3_000, turns: int = 3) -> Iterator[Figure]:
    rows = []
    for _ in range(turns):  # in turns, in case the machine's load changes
        verification, upload = _verification()
        bare, served = _three_bare_requests(senders, upload), measured_round(senders)
        ratio = served.workers / (bare + verification)
        rows.append((bare, verification, served.workers, served.member, ratio))
    *costs, ratio = map(median, zip(*rows, strict=True))
    names = "three bare requests", "verification alone", "the server, on SQLite", "a member"
    for name, cost in zip(names, costs, strict=True):
        yield Figure(f"service: CPU ms for each sender, {name}", cost)
    yield Figure("service: an upload, bytes", len(upload))
    yield Figure("service: server CPU / (bare requests + verification)", ratio, at_most=2)


def many(senders: int = 100_000) -> Iterator[Figure]:
    served, name = measured_round(senders), f"service, {senders:,} senders"
    yield Figure(f"{name}: CPU ms of the server, for each", served.workers)
    yield Figure(f"{name}: MiB after a tenth", served.memory[0])
    yield Figure(
        f"{name}: MiB after all / after a tenth", served.memory[-1] / served.memory[0], at_most=1.2
    )
    yield Figure(f"{name}: MiB at most, with the list and the result", served.peak_memory)


def workers(senders: int = 4_000) -> Iterator[Figure]:
    with Postgres() as postgres:
        one = measured_round(senders, postgres, proxy=True)
        two = measured_round(senders, postgres, 2, proxy=True)
        killed = measured_round(senders, postgres, 2, proxy=True, kill=True)
    name = "service behind nginx"
    yield Figure(f"{name}: CPU ms for each sender, one worker", one.workers)
    yield Figure(f"{name}: CPU ms for each sender, PostgreSQL", one.database)
    yield Figure(f"{name}: CPU of two workers / one", two.workers / one.workers, at_most=1.3)
    yield Figure(f"{name}: the same, with one killed", killed.workers / one.workers, at_most=1.3)


def main(arguments: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=(jobs := {"cpu": cpu, "many": many, "workers": workers}))
    parser.add_argument("senders", type=int, nargs="*")
    chosen = parser.parse_args(arguments)
    figures = list(jobs[chosen.what](*chosen.senders))
    print(*figures, sep="\n")
    return all(figure.met for figure in figures)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))

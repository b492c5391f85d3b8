"""Peak resident memory with BERT-sized vectors. The server and the clients get new processes."""

import multiprocessing
import re
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import secagg
from benchmarks.figures import BOUND, PRECISION, Figure, check_sum, client_input

CLIENTS = 10
VALUES = 110_000_000

_VECTOR_BYTES = 4 * VALUES
_SPAWN = multiprocessing.get_context("spawn")


def memory() -> Iterator[Figure]:
    secrets = [secagg.Identity.generate().export() for _ in range(CLIENTS)]
    server_end, client_end = _SPAWN.Pipe()
    with ProcessPoolExecutor(2, _SPAWN) as pool:
        server = pool.submit(_serve, secrets, server_end)
        client = pool.submit(_answer, secrets, client_end)
    name = "10 clients, 110M float32"
    yield Figure(f"{name}: server's peak / one vector", server.result(), at_most=3)
    yield Figure(f"{name}: client's peak above its input / one vector", client.result(), at_most=3)


def _peak_vectors() -> float:
    """The whole process, interpreter included. `ru_maxrss` would count the parent's peak too."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes) / _VECTOR_BYTES


def _codec() -> secagg.codecs.Sum:
    return secagg.codecs.Sum(np.broadcast_to(np.float32(0), VALUES), BOUND, precision=PRECISION)


def _serve(secrets: list[str], link: Connection) -> float:
    roster = [secagg.Identity.load(secret).public for secret in secrets]
    server = secagg.Server(secagg.Round(roster, _codec()))
    while not server.done:
        for index, request in server.requests():
            link.send((index, request))
            while index in server.waiting:
                server.receive(index, link.recv_bytes())
        server.advance()
    link.send(None)
    peak = _peak_vectors()
    check_sum(server.result.value, range(CLIENTS), PRECISION)
    return peak


def _answer(secrets: list[str], link: Connection) -> float:
    """Play each client in turn, so that the peak is that of the hungriest."""
    identities = [secagg.Identity.load(secret) for secret in secrets]
    policy = secagg.Policy([identity.public for identity in identities], _codec())
    clients = [
        secagg.Client(identity, policy, ledger=secagg.privacy.MemoryLedger())
        for identity in identities
    ]
    for index, request in iter(link.recv, None):
        if clients[index].phase == "input":
            clients[index].provide(client_input(index, VALUES))
        for frame in clients[index].stream(request):
            link.send_bytes(frame)
    return _peak_vectors() - 1

"""A committee round of many senders on two cores: `python -m benchmarks.million [SENDERS]`.

Two processes play the senders, and a third the server and the members. Linux only.
"""

import argparse
import multiprocessing
import os
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import secagg
from benchmarks.figures import Figure
from secagg.privacy import MemoryLedger

MEMBERS = 3
VALUES = 1_000

_CORES = 2
_BATCH = 16
_SPAWN = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu: float
    """Of all parties, from the server's first step on. Enrolment is not part of a round."""
    peak_bytes: int
    """The sum of the processes' peaks, which is no less than the peak of their sum."""
    kept_bytes: int
    """What the server's process grew by while it took the uploads."""


def measured_round(senders: int) -> Measured:
    """Run in a new process, whose memory then owes nothing to what ran before."""
    with ProcessPoolExecutor(1, _SPAWN) as pool:
        return pool.submit(_serve, senders).result()


def _memory(figure: str) -> int:
    (kilobytes,) = re.findall(rf"{figure}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def _codec() -> secagg.codecs.Sum:
    return secagg.codecs.Sum(np.zeros(VALUES, np.uint16))


def _serve(senders: int) -> Measured:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CORES])
    identities = [secagg.Identity.generate() for _ in range(MEMBERS)]
    committee, links = [identity.public for identity in identities], []
    for first in range(_CORES):
        link, theirs = _SPAWN.Pipe()
        share = range(first, senders, _CORES)
        _SPAWN.Process(target=_send, args=(share, senders, committee, theirs), daemon=True).start()
        theirs.close()
        links.append(link)
    roster = secagg.SenderRoster(public for link in links for public in link.recv())
    members = [secagg.CommitteeMember(identity, roster) for identity in identities]

    started, cpu = time.perf_counter(), time.process_time()
    server = secagg.CommitteeServer(committee, roster, _codec(), min_senders=senders)
    _ask(members, server)
    before = _memory("VmRSS")
    for link in links:
        link.send_bytes(server.call)
    for message in _messages(links):
        server.take(message)
    kept = _memory("VmRSS") - before
    server.advance()
    _ask(members, server)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu

    sums, cpus, peaks = zip(*(link.recv() for link in links), strict=True)
    if len(server.result.included) != senders or not np.array_equal(server.result.value, sum(sums)):
        raise SystemExit("a benchmark gave a wrong sum")
    return Measured(seconds, cpu + sum(cpus), _memory("VmHWM") + sum(peaks), kept)


def _ask(members: Sequence[secagg.CommitteeMember], server: secagg.CommitteeServer[Any]) -> None:
    for index, request in server.requests():
        server.receive(index, members[index].respond(request))
    server.advance()


def _messages(links: Sequence[Connection]) -> Iterator[bytes]:
    while links:
        batches = {link: link.recv() for link in links}
        links = [link for link, batch in batches.items() if batch]
        for batch in batches.values():
            yield from batch


def _send(
    share: range, senders: int, committee: Sequence[secagg.PublicIdentity], link: Connection
) -> None:
    identities = [secagg.Identity.generate() for _ in share]
    link.send([identity.public for identity in identities])
    call, cpu = link.recv_bytes(), time.process_time()
    codec, source, plain = _codec(), np.random.default_rng(share.start), np.zeros(VALUES, np.int64)

    def message(identity: secagg.Identity) -> bytes:
        value = source.integers(0, 2**16, VALUES, np.uint16)
        np.add(plain, value, out=plain)
        sender = secagg.Sender(identity, committee, min_senders=senders, ledger=MemoryLedger())
        return sender.respond(call, codec, lambda: value)

    for start in range(0, len(identities), _BATCH):
        link.send(list(map(message, identities[start : start + _BATCH])))
    link.send([])
    link.send((plain, time.process_time() - cpu, _memory("VmHWM")))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.million", description=__doc__)
    parser.add_argument("senders", type=int, nargs="?", default=1_000_000)
    senders = parser.parse_args().senders
    done, name = measured_round(senders), f"{senders:,} senders, 1,000 values, exact sum"
    figures = [
        Figure(f"{name}: s", done.seconds),
        Figure(f"{name}: CPU ms per sender", 1000 * done.cpu / senders),
        Figure(f"{name}: peak GiB", done.peak_bytes / 2**30, at_most=4),
    ]
    print(*figures, sep="\n")
    return 0 if all(figure.met for figure in figures) else 1


if __name__ == "__main__":
    raise SystemExit(main())

"""The bytes and CPU time that a simulated round took."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Usage:
    """Bytes sent and received, and seconds of CPU time on all threads."""

    sent: int = 0
    received: int = 0
    cpu: float = 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        start = time.process_time()
        try:
            yield
        finally:
            self.cpu += time.process_time() - start


class PartyCost(defaultdict[str, Usage]):
    """One party's `Usage` by phase."""

    def __init__(self, factory: type[Usage] = Usage) -> None:
        super().__init__(factory)

    @property
    def total(self) -> Usage:
        """The party's usage in all phases together."""
        return _total(self.values())


@dataclass(frozen=True, repr=False)
class Cost:
    """What each party spent: `cost.server["unmask"].cpu`, `cost.clients[0].total.sent`."""

    server: PartyCost
    clients: list[PartyCost]
    members: list[PartyCost] = field(default_factory=list)
    """The costs of the committee members, if the round had a committee."""

    @property
    def total(self) -> Usage:
        """The usage of all parties together."""
        return _total(party.total for party in (self.server, *self.clients, *self.members))

    def __repr__(self) -> str:
        return f"<Cost of {self.total.sent:,} bytes and {self.total.cpu:.3f} s of CPU>"


def carry(
    request: bytes,
    answer: Callable[[bytes], Iterator[bytes]],
    take: Callable[[bytes], object],
    server: Usage,
    client: Usage,
    tap: Callable[[bytes], object] | None,
) -> None:
    """Pass a request to a client and its frames to the server, and charge each for its part."""
    server.sent += len(request)
    client.received += len(request)
    with client.timing():
        frames = answer(request)
    while True:
        with client.timing():
            frame = next(frames, None)
        if frame is None:
            return
        if tap:
            tap(frame)
        client.sent += len(frame)
        server.received += len(frame)
        with server.timing():
            take(frame)


def _total(usages: Iterable[Usage]) -> Usage:
    total = Usage()
    for usage in usages:
        total.sent += usage.sent
        total.received += usage.received
        total.cpu += usage.cpu
    return total

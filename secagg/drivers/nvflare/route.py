"""The way to NVFlare's sites, over any means of sending them tasks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import msgspec

from secagg.drivers.nvflare import wire
from secagg.errors import PeerError
from secagg.parties.admission import task_context
from secagg.parties.messages import Request, asks_input


class SiteRoute(NamedTuple):
    """A `Route` that numbers each site by its place in `sites`."""

    sites: Sequence[str]
    send: Callable[[Mapping[str, Mapping[str, bytes]]], Iterable[tuple[str, bytes | PeerError]]]
    plain_task: bytes
    handler: str = wire.TASK
    renumbers: bool = False

    def nodes(self) -> Iterable[int]:
        return range(len(self.sites))

    def channel(self, node: int) -> tuple[str, bytes]:
        return wire.DRIVER, self.sites[node].encode()

    def name(self, node: int, owner: object = None) -> str:
        return self.sites[node]

    def context(self, run_config: bytes, spec: bytes) -> bytes:
        return task_context(self.plain_task)

    def unmasking(self) -> list[Self]:
        return [self]

    def exchange(
        self, requests: Mapping[int, Request], at_once: int | None = None
    ) -> Iterator[tuple[int, bytes | PeerError]]:
        due = {wire.PLAIN_TASK: self.plain_task} if any(map(asks_input, requests.values())) else {}
        nodes = {self.sites[node]: node for node in requests}
        tasks = {
            site: {wire.REQUEST: msgspec.msgpack.encode(requests[node]), **due}
            for site, node in nodes.items()
        }
        return ((nodes[site], reply) for site, reply in self.send(tasks))

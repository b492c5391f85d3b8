"""A `Series` and its members in this process, with what each party spends on a round."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import secagg
from secagg.codecs import Codec
from secagg.drivers.cost import Usage


class Measured(NamedTuple):
    value: Any
    server: Usage
    clients: list[Usage]
    exchanges: int = 0

    @property
    def cpu(self) -> float:
        return sum(party.cpu for party in (self.server, *self.clients))


class LocalSeries:
    def __init__(self, clients: int, threat: secagg.Threat, ledger: str) -> None:
        identities = [secagg.Identity.generate() for _ in range(clients)]
        self._series = secagg.Series([me.public for me in identities], threat=threat, threads=1)
        self._members = [secagg.Member(me, ledger=ledger, threads=1) for me in identities]
        self._rounds = 0

    def run(
        self,
        codec: Callable[[], Codec[Any]],
        value: Callable[[int], object],
        silent: Collection[int] = (),
    ) -> Measured:
        """Every party builds its own codec and policy, on its own time."""
        self._rounds += 1
        series, context = self._series, str(self._rounds).encode()
        server, clients, policies = Usage(), [Usage() for _ in self._members], []
        for usage in clients:
            with usage.timing():
                policies.append(secagg.Policy(series.roster, codec(), threat=series.threat))

        exchanges = 0

        def exchange(requests: dict[int, bytes]) -> Iterator[tuple[int, bytes]]:
            nonlocal exchanges
            exchanges += 1
            for index in sorted(requests.keys() - silent):
                with clients[index].timing():
                    reply = self._members[index].respond(
                        requests[index], policies[index], partial(value, index), context=context
                    )
                clients[index].sent += len(reply)
                yield index, reply

        before = sum(usage.cpu for usage in clients)
        with server.timing():
            result = series.run(codec(), exchange, context=context)
        server.cpu -= sum(usage.cpu for usage in clients) - before
        return Measured(result.value, server, clients, exchanges)


@contextmanager
def local_series(clients: int, dropout: float | None = None) -> Iterator[LocalSeries]:
    with tempfile.TemporaryDirectory() as ledger:
        yield LocalSeries(clients, secagg.Threat.malicious(dropout=dropout), ledger)

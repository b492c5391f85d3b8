"""Whole rounds of 50 clients that tolerate dropouts, against Flower's SecAgg+ on like inputs."""

from collections.abc import Iterator
from functools import partial
from statistics import median

import secagg
from benchmarks.figures import BOUND, PRECISION, Figure, check_sum, client_input
from benchmarks.flower_round import flower_round
from benchmarks.local_series import Measured, local_series

CLIENTS, VALUES = 50, 100_000
FLOWER_CPU: dict[int, float] = {}
"""By the number of dropouts, for later cases of the same run."""

_PLAN = secagg.plan(CLIENTS)


def versus_flower() -> Iterator[Figure]:
    for dropouts in (0, 5):
        yield from _compare(dropouts)


def _compare(dropouts: int) -> Iterator[Figure]:
    inputs = [client_input(client, VALUES) for client in range(CLIENTS)]
    survivors, dropped = range(CLIENTS - dropouts), range(CLIENTS - dropouts, CLIENTS)
    codec = partial(secagg.codecs.Sum, inputs[0], BOUND, precision=PRECISION)
    runs: dict[str, list[Measured]] = {"lone round": [], "series": []}

    def ours() -> None:
        lone = secagg.simulate(codec(), inputs, drop=dict.fromkeys(dropped, "input"))
        clients = [client.total for client in lone.cost.clients]
        runs["lone round"].append(Measured(lone.value, lone.cost.server.total, clients))
        with local_series(CLIENTS, dropout=_PLAN.dropouts / CLIENTS) as series:
            series.run(codec, inputs.__getitem__)
            runs["series"].append(series.run(codec, inputs.__getitem__, dropped))

    # Ours run between Flower's stages, so that a change in the machine's load falls on both.
    flower = flower_round(inputs, _PLAN.threshold, dropped, between_stages=ours)
    check_sum(flower.mean * len(survivors), survivors, PRECISION)
    name, flower_cpu = f"50 x 100k, {dropouts} drop", flower.server_cpu + flower.clients_cpu
    FLOWER_CPU[dropouts] = flower_cpu
    yield Figure(f"{name}, Flower: CPU s", flower_cpu)
    yield Figure(f"{name}, Flower: server CPU s", flower.server_cpu)
    for kind, rounds in runs.items():
        for done in rounds:
            check_sum(done.value, survivors, PRECISION)
        cpu, server_cpu = median(r.cpu for r in rounds), median(r.server.cpu for r in rounds)
        upload = rounds[0].clients[0].sent / flower.upload_bytes
        yield Figure(f"{name}, {kind}: CPU s", cpu)
        yield Figure(f"{name}, {kind}: times faster", flower_cpu / cpu, at_least=40)
        yield Figure(f"{name}, {kind}: server times faster", flower.server_cpu / server_cpu, 100)
        yield Figure(f"{name}, {kind}: upload / Flower's", upload, at_most=0.52)

"""What each interface adds to a proved committee round, over the bare parties in the same run."""

import asyncio
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from numpy.typing import NDArray

import secagg
from benchmarks.figures import Figure, client_input
from benchmarks.flower_round import pose_as_flower_process
from secagg import net
from secagg.codecs import ClippedMean, PrivateMean
from secagg.codecs.norm_search import FIRST_NORM
from secagg.flower import SecureGrid, SecureMod
from secagg.privacy import MemoryLedger
from tests.flower.memory import MemoryGrid
from tests.flower.test_committee import configs_with_committee

SENDERS, MEMBERS, SIZES = 10, 2, (1_000, 1_000_000)
# The noise is slight, so that a wrong mean shows.
EPSILON, DELTA = 1e4, 1e-6

Array = NDArray[Any]


@dataclass(frozen=True)
class Task:
    """Every sender holds `value`. A round that states no `max_norm` is a `PrivateMean`."""

    value: Array
    max_norm: float | None

    def codec(self) -> Any:
        if self.max_norm is None:
            return PrivateMean(self.value, EPSILON, DELTA).in_turns(1)
        return ClippedMean(self.value, self.max_norm, privacy=secagg.Privacy(EPSILON, DELTA))

    def mean_in(self, result: secagg.Result[Any]) -> Any:
        return result.value if self.max_norm else result.value[0]


Interface = Callable[[Task, Path], tuple[float, Array]]
"""It plays one round in a new folder, and returns all parties' CPU time and the mean."""


def interfaces() -> Iterator[Figure]:
    pose_as_flower_process()
    ways = {"simulate": _simulate, "HTTP": _http, "Flower": _flower, "command line": _commands}
    for kind, max_norm in ("proved round", FIRST_NORM), ("PrivateMean", None):
        for size in SIZES:
            value, name = client_input(0, size), f"{kind}, {size:,} values"
            task = Task(value * np.float32(FIRST_NORM / 2 / np.linalg.norm(value)), max_norm)
            bare = _seconds(_bare, task)
            yield Figure(f"{name}, bare parties: CPU s", bare)
            for way, play in ways.items():
                if max_norm or play is not _commands:  # the command line has no `PrivateMean`
                    yield Figure(f"{name}, {way}: CPU / bare", _seconds(play, task) / bare)


def _seconds(play: Interface, task: Task) -> float:
    """The better of two rounds counts, since the first may load modules. Commands always do."""
    times = []
    for _ in range(1 if play is _commands else 2):
        with tempfile.TemporaryDirectory() as folder:
            spent, mean = play(task, Path(folder))
        if not abs(mean @ task.value / (task.value @ task.value) - 1) < 0.1:
            raise SystemExit("a benchmark gave a wrong mean")
        times.append(spent)
    return min(times)


def _identities(count: int) -> tuple[list[secagg.Identity], list[secagg.PublicIdentity]]:
    identities = [secagg.Identity.generate() for _ in range(count)]
    return identities, [me.public for me in identities]


def _bare(task: Task, _: Path) -> tuple[float, Array]:
    """The parties call each other, and keep their ledgers and budgets in memory."""
    (seats, committee), (devices, roster) = _identities(MEMBERS), _identities(SENDERS)
    start, codec = time.process_time(), task.codec()
    server = secagg.CommitteeServer(committee, roster, codec)
    members = [secagg.CommitteeMember(me, roster) for me in seats]
    while not server.done:
        for index, request in server.requests():
            server.receive(index, members[index].respond(request))
        for me in devices if server.phase == "input" else ():
            budget = secagg.Budget(None, EPSILON, DELTA)
            sender = secagg.Sender(me, committee, ledger=MemoryLedger(), budget=budget)
            server.take(sender.respond(server.call, codec, lambda: task.value))
        server.advance()
    return time.process_time() - start, task.mean_in(server.result)


def _simulate(task: Task, _: Path) -> tuple[float, Array]:
    start = time.process_time()
    done = secagg.simulate(task.codec(), [task.value] * SENDERS, committee=MEMBERS)
    return time.process_time() - start, task.mean_in(done)


def _http(task: Task, folder: Path) -> tuple[float, Array]:
    """The hub listens on 127.0.0.1, and every party keeps its state on disk."""
    (seats, committee), (devices, roster) = _identities(MEMBERS), _identities(SENDERS)
    start, codec = time.process_time(), task.codec()

    async def play() -> secagg.Result[Any]:
        hub = net.CommitteeHub(committee, roster, port=0, database=folder / "round.sqlite")
        async with asyncio.TaskGroup() as group, hub:
            for place, me in enumerate(seats):
                state = folder / f"member-{place}"
                group.create_task(net.serve_as_member(hub.url, me, roster, state=state))
            for me in devices:
                group.create_task(net.Courier(hub.url, me, committee).send(codec, task.value))
            return await hub.run(codec)

    result = asyncio.run(play())
    return time.process_time() - start, task.mean_in(result)


def _flower(task: Task, folder: Path) -> tuple[float, Array]:
    """A run of one round, on a grid in memory that serialises every message."""
    rounds = 1 if task.max_norm else None
    mod = SecureMod(epsilon=EPSILON, delta=DELTA, max_norm=task.max_norm, rounds=rounds)
    app = ClientApp(mods=[mod])

    @app.train()
    def train(message: Message, context: Context) -> Message:
        metrics = MetricRecord({"num-examples": 1})
        reply = RecordDict({"arrays": ArrayRecord([task.value]), "metrics": metrics})
        return Message(reply, reply_to=message)

    grid = MemoryGrid(app, configs_with_committee(folder, SENDERS, MEMBERS))
    start, strategy = time.process_time(), FedAvg(fraction_evaluate=0)
    first = ArrayRecord([np.zeros_like(task.value)])
    done = strategy.start(SecureGrid(grid, strategy, num_rounds=1), first, 1)
    return time.process_time() - start, done.arrays.to_numpy_ndarrays()[0]


def _commands(task: Task, folder: Path) -> tuple[float, Array]:
    """Each party is a process of its own, whose start counts."""
    configs_with_committee(folder, SENDERS, MEMBERS)  # for the keys and the two rosters
    np.save(folder / "input.npy", task.value)
    terms = f"--committee committee.txt --max-norm {task.max_norm} --epsilon {EPSILON}"
    terms += f" --delta {DELTA}"
    start = os.times()
    with ExitStack() as stack:

        def launch(line: str) -> Popen[str]:
            command = [sys.executable, "-m", "secagg", *line.split()]
            process = Popen(command, cwd=folder, stdout=DEVNULL, stderr=PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        files = "--roster roster.txt --like input.npy --out mean.npy"
        server = launch(f"serve mean {files} --port 0 --wait 100 {terms}")
        found = (re.search(r"http://[\d.:]+", line) for line in server.stderr or ())
        url = next(filter(None, found))[0]
        for place in range(SENDERS, SENDERS + MEMBERS):
            launch(f"member --key {place}.key --roster roster.txt --server {url}")
        joining = f"join mean input.npy --server {url} {terms}"
        senders = [launch(f"{joining} --key {place}.key") for place in range(SENDERS)]
        for process in *senders, server:
            _, errors = process.communicate()
            if process.returncode:
                raise SystemExit(errors)
    end = os.times()
    spent = end.children_user + end.children_system - start.children_user - start.children_system
    return spent, np.load(folder / "mean.npy")

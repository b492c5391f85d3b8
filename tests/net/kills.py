"""Committee rounds through the real commands, while their processes are killed at random.

`python -m tests.net.kills [KILLS [sqlite] [postgres]]`; by default 100 on each. Linux only.
"""

import asyncio
import random
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, nullcontext, suppress
from itertools import count
from pathlib import Path

import numpy as np

import secagg
from secagg.codecs import ClippedSum, Sum
from secagg.drivers.http.errors import Finished
from secagg.net import Courier
from secagg.parties import keyfiles
from secagg.privacy import MemoryLedger
from tests.net.processes import LOOPBACK, Postgres, command, free_port

SENDERS, WANTED, KILLS_A_ROUND = 24, 18, 10
# Each sender has a lane of its own, and the noise is far below its input.
PROVED = ClippedSum(np.zeros(SENDERS), 1, privacy=secagg.Privacy(1e5, 1e-6))
KINDS = [
    (PROVED, np.eye(SENDERS), "--like floats.npy --max-norm 1 --epsilon 1e5 --delta 1e-6"),
    (Sum(np.zeros(SENDERS, int), 1), np.eye(SENDERS, dtype=int), "--like ints.npy --min-senders 1"),
]


def write_files(folder):
    """Return the members' and the senders' identities."""
    members, senders = ([secagg.Identity.generate() for _ in range(n)] for n in (2, SENDERS))
    for name, group in ("committee", members), ("roster", senders):
        named = {me.public: f"{name}{index}" for index, me in enumerate(group)}
        (folder / f"{name}.txt").write_text(keyfiles.roster_text(named))
    for index, me in enumerate(members):
        (folder / f"member{index}.key").write_text(me.export())
        (folder / f"member{index}.key").chmod(0o600)
    np.save(folder / "floats.npy", np.zeros(SENDERS))
    np.save(folder / "ints.npy", np.zeros(SENDERS, int))
    return members, senders


class Trial:
    """One member and half of the senders dial `serve`, and the others a `worker`."""

    def __init__(self, folder, postgres, seed):
        self.folder, self.killed = folder, Counter()
        self._failed_starts = 0
        self._postgres, self._random = postgres, random.Random(seed)
        members, self._senders = write_files(folder)
        self._committee, self._ports = [me.public for me in members], [free_port(), free_port()]
        self._urls = [f"http://{LOOPBACK}:{port}" for port in self._ports]
        database = postgres.url if postgres else "rounds.sqlite"
        self._shared = f"--committee committee.txt --roster roster.txt --database {database}"

    async def play(self, kills):
        """Return the number of rounds, every one of which has been checked."""
        with ExitStack() as stack:
            victims = {"worker": stack.enter_context(self._worker(1))}
            for index, url in enumerate(self._urls):
                line = f"member --key member{index}.key --roster roster.txt --server {url}"
                victims[f"member {index}"] = stack.enter_context(command(self.folder, line))
            if self._postgres:
                victims["database"] = self._postgres
            for number in count(1):
                await self._round(number, victims, kills)
                if self.killed.total() >= kills:
                    return number

    def _worker(self, index):
        return command(self.folder, f"worker {self._shared} --port {self._ports[index]}")

    async def _round(self, number, victims, kills):
        codec, values, terms = KINDS[number % 2 == 0]
        budgets = [secagg.Budget(None, 1e6, 1e-6) for _ in self._senders]
        out, called = self.folder / f"sum{number}.npy", set()

        async def send(place):
            async def value(_):
                called.add(place)
                await asyncio.sleep(self._random.uniform(0, 1.5))
                return values[place]

            paying = {"budget": budgets[place]} if codec.privacy else {"min_senders": 1}
            url, me = self._urls[place % 2], self._senders[place]
            courier = Courier(url, me, self._committee, ledger=MemoryLedger(), **paying)
            # A latecomer may meet a server that has finished. It must then have sent nothing.
            with suppress(Finished):
                return (
                    await courier.send(codec, value, context=b"%d" % number)
                ).included, courier.sent
            return False, courier.sent

        line = f"serve sum {self._shared} {terms} --wanted {WANTED} --label {number} --out {out}"
        sending = [asyncio.create_task(send(place)) for place in range(SENDERS)]
        with command(self.folder, f"{line} --port {self._ports[0]}") as server:
            await self._kill_until(out, {**victims, "server": server}, kills, sending)
        with self._worker(0):  # in place of the next server, for those who lack their receipts
            for place in set(range(SENDERS)) - called:
                sending[place].cancel()
            outcomes = {place: await asyncio.wait_for(sending[place], 60) for place in called}
        receipts = [outcomes.get(place, (False,))[0] for place in range(SENDERS)]
        assert sum(receipts) == WANTED
        assert all(included == sent for included, sent in outcomes.values())
        np.testing.assert_allclose(np.load(out), receipts, atol=0.05 if codec.privacy else 0)
        if codec.privacy:
            assert [budget.spent for budget in budgets] == [codec.cost * r for r in receipts]

    async def _kill_until(self, out, victims, kills, sending):
        """Each kill waits for a number of receipts, so that they fall on every phase."""
        server, moments = victims["server"], [*range(WANTED), *[0, WANTED, WANTED] * 2]
        due = sorted(
            self._random.choices(moments, k=min(KILLS_A_ROUND, kills - self.killed.total()))
        )
        async with asyncio.timeout(300):
            while True:
                await asyncio.sleep(self._random.uniform(0.01, 0.25))
                stopped = [
                    name
                    for name, party in victims.items()
                    if party is not self._postgres and not party.process.is_alive()
                ]
                if out.exists():
                    return
                for name in stopped:  # a command fails if the database is down just as it starts
                    log = (self.folder / "log").read_text()
                    self._failed_starts += 1
                    assert log.count("error: cannot use the database") >= self._failed_starts, log
                    victims[name].start()
                if due and due[0] <= sum(task.done() and task.result()[0] for task in sending):
                    del due[0]
                    name, victim = self._random.choice(list(victims.items()))
                    victim.kill()
                    self.killed[name] += 1
                    if victim is server and out.exists():
                        return
                    await asyncio.sleep(self._random.uniform(0, 0.1))
                    await asyncio.to_thread(victim.start)


def trial(kills, postgres=None, seed=None):
    with tempfile.TemporaryDirectory() as scratch:
        own = Trial(Path(scratch), postgres, seed)
        rounds = asyncio.run(own.play(kills))
        log = (own.folder / "log").read_text()
        assert "Traceback" not in log and "failed\n" not in log, log[-4000:]
    return rounds, own.killed


if __name__ == "__main__":
    each, chosen = int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:] or ["sqlite", "postgres"]
    for name in chosen:
        with Postgres() if name == "postgres" else nullcontext() as server:
            rounds, killed = trial(each, server)
        print(f"{name}: {rounds} right sums, with kills of {dict(killed)}", flush=True)

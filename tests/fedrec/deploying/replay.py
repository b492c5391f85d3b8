"""Replays Caixin through the real service: `make replay CAIXIN=FOLDER DAYS=7 READERS=0`.

The publisher and two `secagg member` commands are processes on 127.0.0.1, on a simulated clock.
Each reader is a `Device`, online in the periods in which it reads and in the one after each. The
publisher and a member are killed in mid-round, and one device in a hundred forges its proofs.
"""

import asyncio
import os
import random
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import polars as pl

import secagg
from fedrec.data.dataset import DAY
from fedrec.deployment import Clock, Device
from fedrec.deployment.downloading import Downloader, own_library
from fedrec.deployment.feed import COUNTS, Board, Question, decode
from fedrec.deployment.publisher import Publisher
from fedrec.deployment.terms import report_terms
from secagg.net import Courier, admission_hook
from secagg.testing import CHEATS, cheating_message
from tests.fedrec.deploying.replay_plan import PERIOD, RECIPE, TOP, Plan
from tests.fedrec.deploying.site import SetClock, eventually, index_of, open_question

SEEDS, AT_ONCE = 5, 16


class FileClock(Clock):
    def __init__(self, path):
        self.path = path

    def now(self):
        return int(self.path.read_text())


def serve(folder, port, readers):
    """The publisher's process. Its titles were encoded beforehand, which saves an hourly load."""
    vectors = dict(np.load(folder / "vectors.npz"))
    rows = {name: row for row, name in enumerate(vectors["ids"].tolist())}

    def encode(articles):
        return vectors["vectors"][[rows[name] for name in articles.ids]]

    arguments = folder / "service", folder / "articles.csv", RECIPE, readers, encode
    publisher = Publisher(*arguments, clock=FileClock(folder / "now"))
    committee = secagg.read_roster(folder / "committee.txt")
    asyncio.run(publisher.serve(committee, admit=admission_hook("anyone"), port=port))


class Meter(socketserver.ThreadingTCPServer):
    """Relays one device's connections, and counts their bytes."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.bytes = port, Counter()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, device, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            ways = {device: (server, "up"), server: (device, "down")}
            while data := (source := select.select(ways, [], [])[0][0]).recv(2**16):
                self.bytes[ways[source][1]] += len(data)
                ways[source][0].sendall(data)


class Replay:
    def __init__(self, plan, folder, stack):
        self.plan, self.folder, self.clock = plan, folder, SetClock(plan.start)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.meter = f"http://127.0.0.1:{port}", Meter(port)
        self.client = stack.enter_context(
            httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        )
        members = [secagg.Identity.generate() for _ in range(2)]
        self.committee = [member.public for member in members]
        (folder / "committee.txt").write_text("".join(f"{each}\n" for each in self.committee))
        self.commands = [["tests.fedrec.deploying.replay", "serve", folder, port, plan.enrolled]]
        for n, member in enumerate(members):
            secagg.write_new(key := folder / f"{n}.key", member.export().encode(), private=True)
            options = "--key", key, "--server", self.url, "--ledger", folder / f"ledger-{n}"
            self.commands.append(["secagg", "member", *options])
        self.set_time(plan.start)
        self.running = [self.spawn(n) for n in range(3)]
        stack.callback(lambda: [(each.kill(), each.wait()) for each in self.running])
        self.outcomes, self.hits, self.rates = Counter(), [], {}

    def spawn(self, n):
        words = [sys.executable, "-m", *map(str, self.commands[n])]
        return subprocess.Popen(
            words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL if n else None
        )

    def restart(self, n):
        self.running[n].kill()
        self.running[n].wait()
        self.running[n] = self.spawn(n)
        self.await_round()

    def set_time(self, now):
        articles, out = self.plan.log.articles, self.plan.arrival <= now
        if now % 3600 == 0:
            table = {"id": articles.ids, "title": articles.titles, "published": articles.published}
            rows = pl.DataFrame(table).filter(out).write_csv()
            secagg.replace_file(self.folder / "articles.csv", rows.encode())
        secagg.replace_file(self.folder / "now", str(now).encode())
        self.clock.time = now

    def await_round(self):
        due, out = self.clock.time // PERIOD - 1, (self.plan.arrival <= self.clock.time).sum()
        eventually(lambda: (asked := open_question(self.client, COUNTS)) and asked.round == due)
        eventually(lambda: index_of(self.client).entries == out)

    def device(self, name, url):
        if (home := self.folder / f"device-{name}").exists():
            return Device(home, clock=self.clock), False
        return Device.install(home, url, self.committee, clock=SetClock(self.plan.start)), True

    def visit(self, reader):
        plan, now = self.plan, self.clock.time
        log, (device, new) = plan.log, self.device(reader, self.url)
        if reader in plan.liars:
            return asyncio.run(self.lie(device))
        device, ids = Device(device.folder, clock=self.clock), log.articles.ids
        for row in plan.clicks(reader, 0, now) if new else []:
            device.record([ids[log.article[row]]], time=int(log.time[row]))
        outcome = device.sync()[COUNTS]
        for row in plan.clicks(reader, now, now + PERIOD):
            clicked = ids[log.article[row]]
            if plan.first_read[row]:
                best = device.recommend(TOP, [ids[each] for each in plan.pool(now)])
                self.hits.append(clicked in [each.id for each in best])
            device.record([clicked], time=int(log.time[row]))
        return outcome

    async def lie(self, device):
        async with Courier(self.url, device.identity, self.committee, name=COUNTS) as courier:
            library = (await Downloader.up_to_date(courier, device.folder)).library
            call = await courier.open_call()
            asked = decode(call.payload, Question, "the task")
            terms = report_terms(RECIPE, library.catalogue(asked.entries), asked.readers).reports
            cheat, codec = random.choice(CHEATS[:-4]), terms.codec(asked.round)
            forged = cheat, call.message, device.identity, codec
            await courier.deliver(call, partial(cheating_message, *forged, context=call.context))
        return "garbage rejected" if courier.rejected else "GARBAGE TAKEN"

    def note_rates(self, library):
        if (newest := library.newest("counts")) is not None:
            ids, numbers = library.catalogue().articles.ids, self.plan.log.articles.numbers()
            self.rates[self.clock.time] = rates = np.zeros(len(numbers))
            board = library.read("counts", newest, Board)
            rates[[numbers[each] for each in ids]] = board.by_article(len(ids))

    def run(self):
        times = self.plan.times
        kills = {times[len(times) // 2]: 0, times[len(times) * 3 // 4]: 1}
        metered = f"http://127.0.0.1:{self.meter.server_address[1]}"
        always = Device(self.device("always", metered)[0].folder, clock=self.clock)
        with ThreadPoolExecutor(AT_ONCE) as pool:
            for now in times:
                self.set_time(now)
                self.await_round()
                own, online = pool.submit(always.sync), self.plan.online(now)
                if now in kills:
                    self.outcomes.update(pool.map(self.visit, online[::2]))
                    own.result()
                    self.restart(kills[now])
                    online = online[1::2]
                self.outcomes.update(pool.map(self.visit, online))
                own.result()
                self.note_rates(own_library(always.folder))
                if now == times[0]:
                    print("bytes of the first sync", dict(self.meter.bytes))
                    self.meter.bytes.clear()
                if (now + PERIOD) % (DAY // 4) == 0:
                    print(np.datetime64(now + PERIOD, "s"), dict(self.outcomes), flush=True)
        daily = DAY // PERIOD / (len(times) - 1)
        print(
            "bytes a day, always online", {k: round(v * daily) for k, v in self.meter.bytes.items()}
        )


def main(source, days, readers):
    began = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plan = Plan(source, days, readers, folder)
        np.savez(folder / "vectors.npz", ids=plan.log.articles.ids, vectors=plan.vectors)
        print(f"{len(plan.readers)} readers, of whom {len(plan.liars)} send garbage")
        (replay := Replay(plan, folder, stack)).run()
    real = np.mean(replay.hits)
    print(f"HR@10 on the devices: {real:.4f}, over {len(replay.hits)} first reads")
    print(f"HR@10 simulated on the service's own counts: {plan.hit_rate(replay.rates):.4f}")
    simulated = [plan.simulated(seed) for seed in range(SEEDS)]
    mean, deviation = np.mean(simulated), np.std(simulated, ddof=1)
    print(f"HR@10 simulated: {mean:.4f}, deviation {deviation:.4f} over {SEEDS} draws of noise")
    print(f"HR@10 with no counts: {plan.hit_rate({}):.4f}")
    print(f"HR@10 with noise alone: {plan.simulated(0, signal=False):.4f}")
    cpu = sum(os.times()[:4])
    print(f"{time.monotonic() - began:.0f} s, and {cpu:.0f} s of CPU")
    return abs(real - mean) <= 0.02 and set(replay.outcomes) <= {"sent", "garbage rejected"}


if __name__ == "__main__":
    first, *rest = sys.argv[1:]
    if first == "serve":
        serve(Path(rest[0]), *map(int, rest[1:]))
    elif not main(Path(first), *map(int, rest)):
        sys.exit("the service and the simulation differ")

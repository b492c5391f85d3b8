"""A real publisher and its members on 127.0.0.1, in a thread, on a clock that a test sets."""

import asyncio
import threading
import time
import zlib
from contextlib import suppress
from functools import partial

import httpx
import numpy as np

import secagg
from fedrec.deployment import Clock, Device
from fedrec.deployment.feed import Index, Question, decode
from fedrec.deployment.publisher import Publisher
from fedrec.recipes import load_recipe
from secagg.net import serve_as_member

START, PERIOD = 1_800_000_000 // 86_400 * 86_400, 1200
SMALL = {"budget_period": 86_400, "hidden": 4, "attention": 4, "id_width": 3, "participations": 2}


class SetClock(Clock):
    """No time passes on it while a device works, so no work is late."""

    def __init__(self, time=START):
        self.time = time

    def now(self):
        return self.time

    def pass_time(self, seconds, work):
        work.start()
        work.join()


def eventually(found, seconds=120):
    end = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return value


def open_question(client, name):
    """What the round that is open under this name asks, if there is one."""
    with suppress(httpx.TransportError):
        if (call := client.get(f"/calls/{name}")).status_code == 200:
            payload = client.get(f"/rounds/{call.json()['round']}/payload")
            return payload.is_success and decode(payload.content, Question, "the payload")


def index_of(client):
    return decode(client.get("/downloads/index").content, Index, "the index")


def by_first_word(width, articles):
    seeds = (zlib.crc32(title.split()[0].encode()) for title in articles.titles)
    return np.array([np.random.default_rng(seed).normal(size=width) for seed in seeds], np.float32)


class Site:
    def __init__(self, folder, recipe="counts", readers=10, **keys):
        self.folder, self.readers, self.clock, self.port = folder, readers, SetClock(), 0
        self.recipe = load_recipe(recipe, **{"width": 8, "epsilon": 50, **keys})
        self.members = [secagg.Identity.generate() for _ in range(2)]
        self.committee = [member.public for member in self.members]
        self.admit = lambda who, headers: str(who)
        self.write({f"a{n}": f"Topic{n} news" for n in "0123456789abcdefghij"})

    def write(self, titles, **times):
        self.titles = titles
        rows = (
            f"{name},{title},{times.get(name, START - 3600)}\n" for name, title in titles.items()
        )
        secagg.replace_file(self.folder / "a.csv", f"id,title,published\n{''.join(rows)}".encode())

    def start(self):
        paths = self.folder / "service", self.folder / "a.csv"
        encode = partial(by_first_word, self.recipe.model.width)
        publisher = Publisher(*paths, self.recipe, self.readers, encode, clock=self.clock)

        async def main():
            self._stop = asyncio.get_running_loop(), asyncio.current_task()
            async with asyncio.TaskGroup() as group:
                group.create_task(publisher.serve(self.committee, admit=self.admit, port=self.port))
                while not publisher.url:
                    await asyncio.sleep(0.01)
                for n, me in enumerate(self.members):
                    files = {name: self.folder / f"{name}-{n}" for name in ("state", "ledger")}
                    group.create_task(serve_as_member(publisher.url, me, None, **files))

        def run():
            with suppress(asyncio.CancelledError):
                asyncio.run(main())

        self._thread = threading.Thread(target=run)
        self._thread.start()
        eventually(lambda: publisher.url or not self.running)
        self.url, self.port = publisher.url, int(publisher.url.rpartition(":")[2])
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=60, verify=False)
        self.advance(0)
        return self

    @property
    def running(self):
        return self._thread.is_alive()

    def stop(self):
        self.client.close()
        if self.running:
            loop, task = self._stop
            loop.call_soon_threadsafe(task.cancel)
            self._thread.join()

    def advance(self, seconds=PERIOD):
        self.clock.time += seconds
        due = self.clock.time // PERIOD - 1
        eventually(lambda: (asked := open_question(self.client, "counts")) and asked.round == due)

    def device(self, name, **promise):
        promise = {"epsilon": 50, "clock": self.clock, **promise}
        return Device.install(self.folder / name, self.url, self.committee, **promise)

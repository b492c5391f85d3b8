"""`make soak`: client processes over TLS, killed, frozen and cut off at random points. Linux only.

Each client talks through a relay, which sets off its fault at a random piece of traffic, so faults
fall all over the protocol however loaded the machine is. A client is undisturbed if no fault was
set off on it in that round. Load excuses nothing: dropping an undisturbed client is a failure.
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import numpy as np

import secagg
from secagg.drivers.http.series import wire
from secagg.net import NotAdmitted, Session
from tests.net import soak_parties
from tests.net.kit import LOOPBACK, Relay, by_hand, make_certificate

FAULTS = ("killed", "frozen", "paused", "cut", "cut off", "rude")
# An undisturbed client's round is about this many pieces of traffic.
PIECES = 14
MAX_GROWTH = {"MiB": 2, "allocations": 10_000, "files": 3, "tasks": 6}

PROCESSES = multiprocessing.get_context("forkserver")


def spawn(target, *arguments):
    near, far = PROCESSES.Pipe()
    process = PROCESSES.Process(target=target, args=(*arguments, far), daemon=True)
    process.start()
    far.close()
    return process, near


async def heard(pipe):
    if not await asyncio.to_thread(pipe.poll, 300):
        raise AssertionError("a process hangs")
    return pipe.recv()


class Victim:
    """One client process, and what is done to it."""

    def __init__(self, index, identity, roster, relay, hub_url, ca):
        self._arguments = (index, identity.export(), roster, relay.url, ca, ca.parent / "sent")
        self._identity, self._relay, self._hub_url, self._ca = identity, relay, hub_url, ca
        self.process = self.struck = self._aftermath = None

    async def start(self):
        self.process, pipe = spawn(soak_parties.client, *self._arguments)
        with pipe:
            await heard(pipe)

    def arm(self, fault, piece):
        def count(upward, size):
            nonlocal piece
            piece -= 1
            if piece == 0:
                self.struck = fault
                self._strike(fault)

        self._relay.on_data = count

    def _strike(self, fault):
        if fault == "killed":
            self.process.kill()
        elif fault in ("frozen", "paused"):
            os.kill(self.process.pid, signal.SIGSTOP)
        elif fault == "cut":
            self._relay.cut()
        elif fault == "cut off":
            self._relay.flowing.clear()
        if fault in ("paused", "rude"):
            self._aftermath = asyncio.create_task(
                self._wake() if fault == "paused" else self._rant()
            )

    async def _wake(self):
        await asyncio.sleep(0.3)
        os.kill(self.process.pid, signal.SIGCONT)

    async def _rant(self):
        size = random.choice([100, wire.MAX_PART_BYTES + 1])
        async with by_hand(self._hub_url, self._identity, ca=self._ca) as rude:
            target = wire.Heard(rude.session, 0, 0).at(wire.NEWS)
            if (response := await rude.send("GET", target)).status_code == 200:
                head = wire.read_news([response.content]).head
                step = head.request.step if head.request else 0
                status, _ = await rude.reply(head.offer.round, step, 0, b"\xc1" * size)
                assert status in (204, 400, 409, 413)

    def disarm(self):
        self._relay.on_data = lambda upward, size: None

    async def heal(self):
        fault, self.struck = self.struck, None
        if self._aftermath:
            await self._aftermath
        if fault == "frozen":
            os.kill(self.process.pid, signal.SIGCONT)
        elif fault == "cut off":
            if random.random() < 0.5:  # otherwise the stale traffic arrives after all
                self._relay.cut()
            self._relay.flowing.set()
        elif fault in ("killed", "rude"):
            self.process.kill()
            await asyncio.to_thread(self.process.join)
            await self.start()
        assert self.process.is_alive(), "a client died of its own accord"


async def intrude(url, ca):
    """Send a stranger, an unsigned request and garbage, and see each refused."""
    with suppress(NotAdmitted):
        async with Session(url, secagg.Identity.generate(), ca=ca):
            raise AssertionError("a stranger was admitted")
    async with by_hand(url, secagg.Identity.generate(), ca=ca, opens=False) as stranger:
        assert (await stranger.send("POST", wire.REPLY, bytes(100_000))).status_code == 403
        assert (await stranger.client.post(wire.REPLY, content=b"\xc1" * 50)).status_code == 401
    reader, writer = await asyncio.open_connection(LOOPBACK, int(url.rsplit(":", 1)[1]))
    writer.write(b"not TLS at all\r\n" * 30)
    with suppress(ConnectionError):
        await reader.read()
    writer.close()


def judge(number, outcome, undisturbed, threshold):
    """Return the round's class, which starts with FAILED if it broke a promise."""
    enough = len(undisturbed) >= threshold
    group = "at least t undisturbed" if enough else "fewer than t undisturbed"
    if isinstance(outcome, Exception):
        justified = not enough and isinstance(outcome, secagg.TooFewClients)
        return f"{'' if justified else 'FAILED: '}{group}: {type(outcome).__name__}"
    inputs = [soak_parties.input_of(number, client) for client in outcome.included]
    if not np.array_equal(outcome.value, np.sum(inputs, axis=0, dtype=np.int64)):
        return "FAILED: wrong sum"
    if not undisturbed <= set(outcome.included) - outcome.dropped.keys():
        return "FAILED: an undisturbed client lost its place"
    return f"{group}: exact sum"


def growth(footprints):
    """Compare the last quarter of the rounds with the second; the first is warm-up."""
    quarter = max(1, len(footprints) // 4)
    early, late = footprints[quarter : 2 * quarter] or footprints, footprints[-quarter:]
    return {
        name: [statistics.median(f[name] for f in part) for part in (early, late)]
        for name in MAX_GROWTH
    }


async def soak(options, folder, stack):
    certificate, key = make_certificate(folder)
    identities = [secagg.Identity.generate() for _ in range(options.clients)]
    roster = [identity.public for identity in identities]
    plan = secagg.plan(options.clients, soak_parties.THREAT, series=True)
    server, pipe = spawn(soak_parties.server, roster, certificate, key, options.deadline)
    stack.callback(server.kill)
    url, victims = await heard(pipe), []
    stack.callback(lambda: [victim.process.kill() for victim in victims if victim.process])
    for index, identity in enumerate(identities):
        relay = await stack.enter_async_context(Relay(url))
        victims.append(Victim(index, identity, roster, relay, url, certificate))
        await victims[-1].start()

    outcomes, faults, footprints = Counter(), Counter(), []
    for number in range(options.rounds):
        assert await heard(pipe) == options.clients, "a client did not come back"
        heavy = random.random() < 0.3
        fewest, most = (plan.dropouts + 1, options.clients) if heavy else (0, plan.dropouts)
        for victim in random.sample(victims, random.randint(fewest, most)):
            victim.arm(random.choice(FAULTS), random.randint(1, PIECES))
        pipe.send(number)
        (outcome, footprint, errors), _ = await asyncio.gather(
            heard(pipe), asyncio.wait_for(intrude(url, certificate), 300)
        )
        for victim in victims:
            victim.disarm()
        assert not errors, errors
        struck = {i: victim.struck for i, victim in enumerate(victims) if victim.struck}
        verdict = judge(number, outcome, set(range(options.clients)) - set(struck), plan.threshold)
        outcomes[verdict] += 1
        faults.update(struck.values())
        footprints.append(footprint)
        print(f"round {number}: {len(struck)} disturbed; {verdict}; {footprint['MiB']:.1f} MiB")
        if verdict.startswith("FAILED"):
            print(f"  {struck}\n  {getattr(outcome, 'dropped', outcome)}")
        await asyncio.gather(*(victim.heal() for victim in victims))
        pipe.send("healed")
    await heard(pipe)
    pipe.send(None)
    await asyncio.to_thread(server.join, 120)
    assert server.exitcode == 0, "the server did not shut down cleanly"
    return outcomes, faults, footprints


async def main(options):
    began = time.monotonic()
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        outcomes, faults, footprints = await soak(options, folder, stack)
    print(f"\n{options.rounds} rounds of {options.clients} in {time.monotonic() - began:.0f} s")
    for verdict, count in sorted(outcomes.items()):
        print(f"{count:6} {verdict}")
    print("faults:", dict(faults))
    failed = any(verdict.startswith("FAILED") for verdict in outcomes)
    for name, (early, late) in growth(footprints).items():
        peak, flat = max(f[name] for f in footprints), late - early <= MAX_GROWTH[name]
        print(f"server {name}: median {early:.1f}, then {late:.1f}; at most {peak:.1f}")
        failed |= not flat
    print("FAILED" if failed else "passed")
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--deadline", type=float, default=3.0, help="seconds for each reply")
    sys.stdout.reconfigure(line_buffering=True)
    PROCESSES.set_forkserver_preload(["__main__", "tests.net.soak_parties"])
    sys.exit(asyncio.run(main(parser.parse_args())))

"""`make test-long`: play generated rounds until there are enough, and count how they ended.

A wrong result, an unjustified abort or an untyped exception stops the run with a shrunk example.
A hang stops it with a traceback.
"""

import argparse
import faulthandler
import math
import random
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test

from secagg import testing
from tests.testing.library import aggregate
from tests.testing.long_series import with_changing_series

# Hypothesis slows down as it remembers more examples, so each batch starts afresh.
BATCH_ROUNDS = 500
HANG_SECONDS = 600

SETTINGS = hypothesis.settings(
    database=None,
    deadline=None,
    derandomize=False,
    stateful_step_count=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)


def restart_watchdog():
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)


@contextmanager
def watchdog():
    restart_watchdog()
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


class Tally:
    def __init__(self):
        self.outcomes, self.shapes, self.faults = Counter(), Counter(), Counter()
        self.events, self.seconds = Counter(), 0.0

    def note(self, scenario, rounds=1):
        restart_watchdog()
        if scenario.committee:
            threat = "committee"
        else:
            threat = scenario.threat.server if scenario.plan.complete else "sparse"
        self.shapes.update({scenario.kind: rounds, threat: rounds})

    def note_life(self, life):
        restart_watchdog()
        self.shapes.update(dict.fromkeys(["sum", life.threat.server], life.outcomes.total()))
        self.outcomes.update(life.outcomes)
        self.events.update(life.events)

    def note_network(self, network):
        self.note(network.scenario, len(network.outcomes))
        self.outcomes.update(network.outcomes)
        self.faults.update(network.injected)


def with_dropouts(tally, rounds, seed, **narrowing):
    def noted(scenario):
        tally.note(scenario)
        return aggregate(scenario)

    options = {"examples": rounds, "seed": seed, "clip": True, **narrowing}
    tally.outcomes.update(testing.check_aggregator(noted, **options))


def with_faults(tally, rounds, seed, **narrowing):
    """Several rounds on one network, so that there are old messages to replay."""
    repeats = 4

    @hypothesis.seed(seed)
    @hypothesis.settings(SETTINGS, max_examples=math.ceil(rounds / repeats))
    @hypothesis.given(testing.scenarios(aborts=False, **narrowing), st.data())
    def play(scenario, data):
        network = testing.Network(scenario)
        faults = testing.faults(scenario.plan)
        for planned in data.draw(st.tuples(*[faults.filter(bool)] * repeats)):
            network.play(planned)
        tally.note_network(network)

    play()


def with_machine(tally, rounds, seed, **narrowing):
    class Machine(testing.ProtocolMachine):
        scenarios = testing.scenarios(phases=(), **narrowing)

        def teardown(self):
            super().teardown()
            if self.network:
                tally.note_network(self.network)

    settings = hypothesis.settings(SETTINGS, max_examples=math.ceil(rounds / 12))
    run_state_machine_as_test(hypothesis.seed(seed)(Machine), settings=settings)


SPARSE = {"threats": ["sparse"], "min_clients": 6, "max_clients": 9}
CHEATING = {"committee": 2, "cheats": True, "kinds": ["histogram"], "max_size": 2**12}
SERIES = {"series": True, "min_clients": 4, "max_clients": 6}
# Each stage with its percentage of the rounds.
STAGES = {
    "dropouts, 3-5 clients": (20, partial(with_dropouts, max_clients=5)),
    "dropouts, 6-9 clients": (3, partial(with_dropouts, min_clients=6, max_clients=9)),
    "dropouts, 10-24 clients": (1, partial(with_dropouts, min_clients=10, max_clients=24)),
    "dropouts, sparse, 6-9 clients": (4, partial(with_dropouts, **SPARSE)),
    "committees, exact": (4, partial(with_dropouts, committee=2)),
    "committees, proved, with cheats": (3, partial(with_dropouts, **CHEATING)),
    "dropouts and faults, 3-5 clients": (10, partial(with_faults, max_clients=5)),
    "machine, 4-5 clients": (15, partial(with_machine, min_clients=4, max_clients=5)),
    "machine, 6-9 clients": (3, partial(with_machine, min_clients=6, max_clients=9)),
    "series, faults, 3-5 clients": (7, partial(with_faults, series=True, max_clients=5)),
    "series, machine, 4-6 clients": (10, partial(with_machine, **SERIES)),
    "series, changing clients, 4-7 clients": (20, with_changing_series),
}


def play_stage(name, rounds, seed):
    percent, stage = STAGES[name]
    tally, started = Tally(), time.process_time()
    seeds = random.Random(f"{seed} {name}")
    while (left := math.ceil(rounds * percent / 100) - tally.outcomes.total()) > 0:
        with watchdog():
            stage(tally, min(left, BATCH_ROUNDS), seeds.getrandbits(32))
    tally.seconds = time.process_time() - started
    print(f"{name}: {summary(tally.outcomes)}; {tally.seconds:.1f} CPU s", flush=True)
    return tally


def run(rounds, seed, jobs):
    with ProcessPoolExecutor(jobs) as pool:
        tallies = list(pool.map(partial(play_stage, rounds=rounds, seed=seed), STAGES))
    outcomes, shapes, faults, events = (
        sum((getattr(tally, name) for tally in tallies), Counter())
        for name in ("outcomes", "shapes", "faults", "events")
    )
    print(f"by kind and by threat: {listing(shapes)}")
    print(f"network faults: {summary(faults)}")
    print(f"events in changing series: {summary(events)}")
    print(f"PASSED, rounds: {summary(outcomes)}; {sum(t.seconds for t in tallies):.0f} CPU s")


def listing(counter):
    return ", ".join(f"{name} {count:,}" for name, count in counter.most_common())


def summary(counter):
    return f"{counter.total():,} ({listing(counter)})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="stages to play at once")
    run(**vars(parser.parse_args()))

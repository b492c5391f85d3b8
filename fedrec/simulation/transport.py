"""Carries the server's requests to a `Fleet` of simulated devices."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import secagg
from fedrec.federation.device import admitting, inputs
from fedrec.federation.directory import Group
from fedrec.federation.tasks import decode_task
from fedrec.federation.transport import Aggregate, Request
from fedrec.simulation.fleet import PHASES, Fleet

_FEWEST_INPUTS = 3  # a policy's default
_BEFORE_INPUT = PHASES[: PHASES.index("confirm")]


@dataclass(frozen=True)
class Upload:
    """One message from a device to the server."""

    request: Request
    reader: int
    phase: str
    data: bytes


def gives_sum(plan: secagg.Plan, inputs: int, finished: int) -> bool:
    """Whether a round ends in a sum. On a sparse graph it may fail, as rarely as planned."""
    return (
        inputs >= max(_FEWEST_INPUTS, plan.clients - plan.dropouts) and finished >= plan.threshold
    )


class SimulatedTransport:
    """Runs the real protocol over real bytes, or with `ideal` adds the same encoded integers.

    `tap` gets every message that reaches the server. With `ideal` there are none.
    """

    def __init__(self, fleet: Fleet, tap: Callable[[Upload], None] | None = None) -> None:
        self.fleet = fleet
        self.tap = tap

    def aggregate(self, request: Request) -> Aggregate | None:
        return self.exchange(request, self.fleet.dropouts(request.task))

    def exchange(self, request: Request, dropouts: dict[int, str]) -> Aggregate | None:
        terms = self.fleet.terms
        # A device that refuses falls silent, as one that drops out does.
        awake = (reader for reader in request.task.members if dropouts.get(reader) != "keys")
        time = request.task.time(terms)
        reached = [self.fleet.device(reader, time) for reader in awake]
        try:
            task = decode_task(request.payload, terms)
            codec, admitted = task.codec(terms), admitting(terms, task, reached)
        except secagg.Refusal:
            return None
        if codec.description != request.codec.description:
            return None
        silent = dict.fromkeys(task.members, "keys")
        for device in admitted:
            del silent[device.reader]
        silent = dropouts | silent
        sending = [device for device in admitted if silent.get(device.reader) not in _BEFORE_INPUT]
        if not sending:
            return None
        senders, values = tuple(d.reader for d in sending), inputs(terms, task, sending)
        if not request.committee:
            values = iter(list(values))  # devices learn from a round even if it then aborts
        if terms.recipe.simulation.aggregator == "ideal":
            return self._ideal(request, senders, values, silent)
        frames: dict[tuple[int, str], list[bytes]] = defaultdict(list)
        seated = senders if request.committee else task.members
        try:
            done = secagg.simulate(
                request.codec,
                clients=len(seated),
                identities=[self.fleet.identity(reader) for reader in seated],
                context=request.context,
                tap=self.tap and (lambda i, phase, data: frames[seated[i], phase].append(data)),
                **self._protocol(request, values, silent),
            )
        except secagg.RoundAborted:
            return None
        finally:
            if self.tap:
                for (reader, phase), message in frames.items():
                    self.tap(Upload(request, reader, phase, b"".join(message)))
        return Aggregate(done.value, tuple(seated[i] for i in done.included))

    def _protocol(
        self, request: Request, values: Iterator[Any], silent: dict[int, str]
    ) -> dict[str, Any]:
        if request.committee:
            return {"inputs": values, "committee": request.committee, "min_contributors": 1}
        members, threat = request.task.members, request.threat
        roster = [self.fleet.identity(reader).public for reader in members]
        policy = secagg.Policy(roster, request.codec, threat=threat, fixed_roster=True)
        return {
            # A silent device is never asked for its input.
            "inputs": (None if silent.get(r) in _BEFORE_INPUT else next(values) for r in members),
            "threat": threat,
            "policies": [policy] * len(members),
            "drop": {i: silent[reader] for i, reader in enumerate(members) if reader in silent},
        }

    def _ideal(
        self, request: Request, senders: Group, values: Iterator[Any], silent: dict[int, str]
    ) -> Aggregate | None:
        if request.committee:
            total = secagg.ideal_committee_sum(
                request.codec, values, len(senders), request.committee
            )
        elif gives_sum(request.description.plan, len(senders), len(set(senders) - silent.keys())):
            total = secagg.ideal_sum(request.description, values)
        else:
            return None
        return Aggregate(total, senders)

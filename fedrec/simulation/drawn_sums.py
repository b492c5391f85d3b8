"""Simulated trend sums for more readers and periods than one machine can take through the protocol.

A sum of Skellam draws is Skellam. So the devices' reports, added up, plus one draw of their whole
variance, have exactly the distribution of a sum that the protocol gives.
"""

import math
import secrets
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from randomgen import AESCounter

import secagg
from fedrec.data.dataset import Indices
from fedrec.errors import FedRecError
from fedrec.federation.directory import malicious_threat
from fedrec.federation.periods import Period
from fedrec.federation.reportable import Reportable
from fedrec.federation.server import Server
from fedrec.federation.totals import Reports, StoredTotals, Total
from fedrec.progress import Progress, no_progress
from fedrec.simulation.fleet import PHASES, Fleet
from fedrec.simulation.transport import SimulatedTransport, gives_sum
from fedrec.trends.carrying import Carry
from fedrec.trends.table import Trends
from secagg import Refusal

# With `trend_sums=auto`, the most pairs of devices, over all periods, that run the protocol.
_MOST_PAIRS = 100_000

# It stores drawn trends with their reports, their end and their receipt, before they are paid for.
Stage = Callable[[Trends, Reports, int, str], None]


def simulate_reports(
    server: Server,
    transport: SimulatedTransport,
    stored: StoredTotals | None = None,
    carry: Carry | None = None,
    progress: Progress = no_progress,
    stage: Stage | None = None,
) -> Reports:
    """Gives the server's model its trends, for all periods of the fleet's data."""
    terms, committee = server.terms.reports, server.terms.level.committee
    sizes = map(len, terms.groups.cohorts)
    pairs = len(terms.periods) * sum(size * (committee or size) for size in sizes)
    choice = terms.recipe.simulation.trend_sums
    if choice == "devices" or (choice == "auto" and pairs <= _MOST_PAIRS):
        count = partial(server.count, transport, stored)
        return server.update_trends(terms.periods, count, carry, progress)
    sums = DrawnSums(transport.fleet)
    reports = server.update_trends(terms.periods, sums.total, carry, progress)
    reports.drawn = True
    if stage and terms.noise:
        assert server.model.trends is not None
        stage(server.model.trends, reports, terms.end_of(terms.periods[-1]) + 1, sums.receipt)
    sums.settle()
    return reports


class DrawnSums:
    """Gives what `Server.count` would, for rising periods. Call `settle` before any sum is kept.

    Until then the ledger has no trace of the reports, so a killed run can draw them again.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._terms = fleet, fleet.reporting
        cohorts = self._terms.groups.cohorts
        self._noise = np.random.Generator(AESCounter(key=secrets.randbits(128)))
        self._committee = fleet.terms.level.committee
        sizes = [] if self._committee else map(len, cohorts)
        self._plans = [secagg.plan(size, malicious_threat(size)) for size in sizes]
        self._group = np.empty(self._terms.enrolled, np.int64)
        for number, group in enumerate(cohorts):
            self._group[list(group)] = number
        self._budget_period: Period | None = None
        # For each budget period so far, a time in it and the squares that each reader has used.
        self._used: list[tuple[int, Indices]] = []
        self._drawn: list[int] = []
        self.receipt = f"drawn as {secrets.token_hex(16)}"  # an account that `settle` marks

    def total(self, period: int, paired: Indices) -> Total:
        terms, heard = self._terms, self._fleet.phases_heard(period)
        if self._mark(period).spent:  # devices refuse to report a period twice
            return Total.empty(terms.slots(period))
        if self._fleet.period_at(time := terms.end_of(period)) != self._budget_period:
            self._begin(time)
        self._drawn.append(period)
        sent = (heard > PHASES.index("input")) & ~self._refusing
        if self._committee:
            summed = np.array([sent.any()])
            draws: float = self._committee * summed.sum()
        else:
            inputs, finished = self._by_group(sent), self._by_group(sent & (heard == len(PHASES)))
            summed = np.array(list(map(gives_sum, self._plans, inputs, finished)))
            draws = sum(inputs[g] / self._plans[g].honest for g in np.flatnonzero(summed).tolist())
        variance = terms.variance(draws)

        readers, slots, amounts = entries = self._reportable.of(period, paired)
        used = self._used[-1][1]
        left = self._allowed[readers] - used[readers]
        paid = sent[readers] & (entries.running_squares() <= left)
        np.add.at(used, readers[paid], amounts[paid] ** 2)
        counted = paid & summed[self._group[readers]]
        counts = np.zeros(terms.slots(period), np.int64)
        np.add.at(counts, slots[counted], amounts[counted])
        if terms.noise:
            counts += terms.noise.sample(self._noise, math.sqrt(variance), len(counts))
        return Total(counts, float(variance), np.flatnonzero(summed).tolist())

    def settle(self) -> None:
        """Writes what the reports have used into the ledger, or raises if that no longer fits."""
        fleet, terms, name = self._fleet, self._terms, self.receipt.encode()
        if not terms.noise:
            return
        uses = [
            (fleet.account(reader, time), int(used[reader]))
            for time, used in self._used
            for reader in np.flatnonzero(used).tolist()
        ]

        def enter() -> None:
            for account, used in uses:
                account.used_by_reports.record(name, used * terms.price)
            for period in self._drawn:
                self._mark(period).record(b"drawn", 1)
            fleet.budgets.account(self.receipt).record(b"drawn", 1)

        with fleet.budgets.transaction():
            repeated = any(self._mark(period).spent for period in self._drawn)
            if repeated or any(used > terms.squares_left(account) for account, used in uses):
                raise FedRecError(
                    "another run on the same ledger has asked the devices for reports meanwhile, "
                    "so these sums are not kept; start from that run"
                )
            try:
                enter()
            except BaseException:
                # The ledger keeps what was entered, and without the receipt that buys nothing.
                enter()  # which repeats no entry
                raise

    def _mark(self, period: int) -> secagg.Budget:
        """An account that has spent something once a run has kept this period's sum."""
        return self._fleet.budgets.account(f"drawn until {self._terms.end_of(period)}")

    def _begin(self, time: int) -> None:
        terms, fleet = self._terms, self._fleet
        self._used.append((time, np.zeros(len(self._group), np.int64)))
        self._budget_period = fleet.period_at(time)
        self._reportable = Reportable(terms, fleet.events_in(self._budget_period))
        self._refusing = np.zeros(len(self._group), np.bool_)
        self._allowed = np.full(len(self._group), np.iinfo(np.int64).max)
        with fleet.budgets.transaction():
            for reader in range(len(self._group) if terms.noise else 0):
                try:
                    terms.prepay(account := fleet.account(reader, time))
                    self._allowed[reader] = terms.squares_left(account)
                except Refusal:
                    self._refusing[reader] = True

    def _by_group(self, flagged: NDArray[np.bool_]) -> list[int]:
        return list(np.bincount(self._group[flagged], minlength=len(self._plans)).tolist())

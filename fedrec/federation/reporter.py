"""A device's part in the trends. It answers for every period, whether or not it read anything."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import secagg
from fedrec.data.dataset import Events
from fedrec.errors import Refusal
from fedrec.federation.ledger import Ledger, committing
from fedrec.federation.reporting import Reporting
from fedrec.federation.tasks import Answer, ReportTask, context_of, decode_report_task


@dataclass(frozen=True, repr=False)
class Reporter:
    reader: int
    events: Events  # its own
    terms: Reporting
    ledger: Ledger

    def report(self, task: ReportTask) -> dict[int, int]:
        """Raises `Refusal`, or spends what the report costs. An abort refunds nothing."""
        terms = self.terms
        if task.members != terms.groups.cohort_of(self.reader):
            raise Refusal("the group is not the one in which this device reports")
        if not terms.recipe.protected:
            self.ledger.forfeit(self.reader)
            return dict.fromkeys(self._slots(task.round), 1)
        with self.ledger.account(self.reader) as spent:
            terms.admit(spent, range(task.round, task.round + 1))
            slots = self._slots(task.round)[: terms.affordable(spent)]
            spent.prepaid = max(0.0, spent.prepaid - len(slots) * terms.price)
        return dict.fromkeys(slots, 1)

    def _slots(self, period: int) -> list[int]:
        events, slots = self.terms.reportable(self.events)
        now = np.flatnonzero(events.time // self.terms.recipe.report_period == period)
        return list(slots[now].tolist())


def answer_reports(reporters: Sequence[Reporter], payload: bytes) -> list[Answer | Refusal]:
    """Each device's answer to a task. A deployment passes its one device."""
    if not reporters:
        return []
    terms = reporters[0].terms
    try:
        task = decode_report_task(payload, terms)
    except Refusal as refusal:
        return [refusal] * len(reporters)
    reports: list[dict[int, int] | Refusal] = []
    with committing(reporter.ledger for reporter in reporters):
        for reporter in reporters:
            try:
                reports.append(reporter.report(task))
            except Refusal as refusal:
                reports.append(refusal)
    roster = terms.groups.roster(task.members)
    policy = secagg.Policy(roster, terms.codec(task.round), threat=terms.threat, fixed_roster=True)
    context = context_of(payload)
    return [r if isinstance(r, Refusal) else Answer(policy, r, context) for r in reports]

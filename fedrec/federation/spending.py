"""What each reader has given away: an account in a `secagg.Budget`, which is never rolled back.

The file lives apart from checkpoints, since going back to one must not refund anything.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from functools import cached_property
from pathlib import Path

import secagg
from fedrec import upgrades
from fedrec.federation.periods import Calendar

BUDGET_FILE = "budget.sqlite"
OWN = 0  # a real device's reader: it is the only one that the device knows


@dataclass(frozen=True, repr=False)
class Account:
    """One reader's budget for one budget period. `budgets` is the file of all accounts."""

    budgets: secagg.Budget
    reader: int | str  # an id, which outlasts the data's numbering
    period: int = 0

    @cached_property
    def budget(self) -> secagg.Budget:
        """An exact sum is entered in period 0, and no later period makes up for it."""
        if self.period and (first := Account(self.budgets, self.reader).budget).spent == math.inf:
            return first
        return self.budgets.account(self._name)

    def pay(self, task: str, rho: float) -> None:
        """Raises `Refusal` unless the task is new, and fits."""
        if not self.budget.charge(task.encode(), rho):
            raise secagg.Refusal("this device has answered that task")

    @property
    def used_by_reports(self) -> secagg.Budget:
        """What reports have used of their prepayment.

        It depends on clicks, so it is kept apart and never changes what else a device can afford.
        """
        return self.budgets.account(f"{self._name}/counts")

    @property
    def _name(self) -> str:
        return f"reader {self.reader}/period {self.period}"


def open_calendar(budgets: secagg.Budget, new: Calendar) -> Calendar:
    """Returns the accounts' calendar. They keep for good the first that they are given."""
    if not new.length:
        return new
    marks = [budgets.account(f"calendar/{field.name}") for field in fields(Calendar)]
    with budgets.transaction():
        if not marks[0].spent:
            for mark, value in zip(marks, astuple(new), strict=True):
                mark.record(b"calendar", float(value))
        length, opening, reaches_back = (int(mark.spent) for mark in marks)
    return Calendar(length, opening, bool(reaches_back))


def adopt_spending(budgets: secagg.Budget, old_length: int, new: Calendar) -> None:
    """Gives a calendar to accounts that have spent without one, in periods of `old_length`.

    Any click so far may have been used under each of those budgets. So all that reading makes up
    the first period, and all that was spent is entered there.
    """
    if not new.length or budgets.path is None or budgets.account("calendar/length").spent:
        return
    if not (spent := upgrades.budget_spending(budgets.path)):
        return
    last = max(period for _, period, _ in spent)
    opening = (last + 1) * old_length or new.opening
    with budgets.transaction():
        first = open_calendar(budgets, Calendar(new.length, opening, True)).at(0).number
        for reader, period, rho in spent:
            if period != first:
                Account(budgets, reader, first).budget.record(f"period {period}".encode(), rho)


def own_calendar(budgets: secagg.Budget, length: int, now: int) -> Calendar:
    """Returns a real device's calendar, whose first period begins when it is first asked for.

    Reading from before then joins that period, unless the device has spent on it already.
    """
    adopt_spending(budgets, 0, Calendar(length, now))
    return open_calendar(budgets, Calendar(length, now + length, True))


def open_budgets(
    folder: Path | None, epsilon: float, delta: float, ids: Sequence[str] = ()
) -> secagg.Budget:
    """The accounts in this folder, or in memory. `ids` are the readers of a simulation."""
    budgets = secagg.Budget(folder and folder / BUDGET_FILE, epsilon, delta)
    if folder:
        upgrades.import_ledger(budgets, folder, ids)
    return budgets

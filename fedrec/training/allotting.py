"""Which period's budget a simulated run spends, and how much of it."""

from dataclasses import replace
from pathlib import Path

from fedrec import upgrades
from fedrec.data.dataset import Dataset
from fedrec.errors import RunError
from fedrec.federation.periods import Calendar
from fedrec.federation.spending import adopt_spending, open_budgets
from fedrec.runs.manifest import Allotment, Manifest
from fedrec.simulation.fleet import Fleet, first_calendar

_LEAST_PORTION = 1e-3  # under a day of the longest useful period


def allotted_fleet(
    data: Dataset, manifest: Manifest, ledger: Path, earlier: Manifest | None = None
) -> Fleet:
    """Returns the run's devices. A run that has no allotment yet gets one in its manifest."""
    recipe = manifest.recipe
    settings, length = recipe.privacy, recipe.privacy.budget_period
    if not manifest.sealed:
        calendar = Calendar(*upgrades.resumed_calendar(length, data.last_time))
        return Fleet(data, recipe, ledger, calendar)
    if earlier:
        budgets = open_budgets(ledger, settings.epsilon, settings.delta, data.readers)
        adopt_spending(budgets, earlier.recipe.privacy.budget_period, first_calendar(data, length))
    fleet = Fleet(data, recipe, ledger)
    if fleet.calendar.length != length:
        raise RunError(
            f"the budgets in {ledger} have budget_period={fleet.calendar.length}, not {length}"
        )
    if manifest.allotment is None:
        portion = fleet.portion_due()
        if portion < _LEAST_PORTION:
            raise RunError(
                "readers have spent their budget for the day on which this data ends; it needs "
                f"clicks of a later day, and a budget_period above 0 (it is {length} s)"
            )
        manifest.allotment = Allotment(fleet.period.number, portion)
    fleet.terms = replace(fleet.terms, portion=manifest.allotment.portion)
    return fleet

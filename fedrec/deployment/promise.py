"""What a device pins when it is installed. Nothing that a server sends can change it."""

from collections.abc import Iterable
from pathlib import Path

import secagg
from fedrec.data.dataset import DAY
from fedrec.errors import RecipeError, RunError
from fedrec.federation.levels import Protected
from fedrec.federation.periods import Calendar
from fedrec.federation.spending import BUDGET_FILE, open_budgets, own_calendar
from fedrec.recipes import Recipe
from fedrec.recipes.sections import PrivacySettings
from fedrec.runs.storage import Versioned, read_json, write_json

_FILE = "promise.json"


class Promise(Versioned, forbid_unknown_fields=True):
    url: str
    committee: list[str]
    epsilon: float
    delta: float
    calendar: Calendar
    ca: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "Promise":
        if not (folder / _FILE).exists():
            raise RunError(f"{folder} holds no device yet; run `fedrec device install` on it")
        return read_json(folder / _FILE, cls)

    @property
    def members(self) -> list[secagg.PublicIdentity]:
        return [secagg.PublicIdentity.parse(member) for member in self.committee]

    @property
    def settings(self) -> PrivacySettings:
        return _settings(self.epsilon, self.delta, self.calendar.length)

    def budgets(self, folder: Path) -> secagg.Budget:
        return _budgets(folder, self.epsilon, self.delta)


def pin(
    folder: Path,
    url: str,
    committee: Iterable[secagg.PublicIdentity],
    limits: tuple[float | None, float | None, int | None],
    ca: str | None,
    now: int,
) -> None:
    """Writes the promise. `limits` are its epsilon, delta and days, and past spending stays."""
    # A limit that is left out stays, or a change of the committee could raise the budget unasked.
    was = Promise.read(folder).settings if (folder / _FILE).exists() else Recipe().privacy
    epsilon, delta, days = limits
    settings = _settings(
        was.epsilon if epsilon is None else epsilon,
        was.delta if delta is None else delta,
        was.budget_period if days is None else days * DAY,
    )
    members = checked_committee(committee)
    budgets = _budgets(folder, settings.epsilon, settings.delta)
    calendar = own_calendar(budgets, settings.budget_period, now)
    if calendar.length != settings.budget_period:
        raise RunError(
            f"the budget in {folder} has periods of {calendar.length / DAY:g} days, and another "
            "length would pay for the same reading twice"
        )
    named = list(map(str, members))
    write_json(folder / _FILE, Promise(url, named, settings.epsilon, settings.delta, calendar, ca))


def checked_committee(committee: Iterable[secagg.PublicIdentity]) -> list[secagg.PublicIdentity]:
    if len(members := list(dict.fromkeys(committee))) < Protected.committee:
        raise RunError(f"give {Protected.committee} or more different committee members")
    return members


def _budgets(folder: Path, epsilon: float, delta: float) -> secagg.Budget:
    """Only the first installation makes the file, since a new one would be a full budget."""
    if (folder / _FILE).exists() and not (folder / BUDGET_FILE).exists():
        raise RunError(
            f"the device in {folder} has lost {BUDGET_FILE}, its record of what was spent, and "
            "sends nothing more; install into a new folder, and bring none of its clicks"
        )
    return open_budgets(folder, epsilon, delta)


def _settings(epsilon: float, delta: float, period: int) -> PrivacySettings:
    if period < DAY:
        raise RecipeError("a device's period must be a day or more")
    return Recipe(epsilon=epsilon, delta=delta, budget_period=period).privacy

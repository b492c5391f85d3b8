"""What a budget promises: for a period, for a year, and for one click against another."""

import math
from statistics import NormalDist

import secagg
from fedrec.data.dataset import DAY
from fedrec.recipes.sections import PrivacySettings

# Another input can lie twice as far from the real one as a blank, and rho goes by the square.
SUBSTITUTION = 4


def epsilon_of(settings: PrivacySettings, budgets: int) -> float:
    """Returns the epsilon of so many whole budgets together."""
    total = secagg.Budget(None, settings.epsilon, settings.delta)
    total.record(b"all", budgets * total.remaining)
    return total.epsilon_spent


def highest_auc(settings: PrivacySettings, budgets: int = 1) -> float:
    """Returns the highest AUC of any attack on Gaussian noise that cost so many whole budgets."""
    rho = secagg.Privacy(settings.epsilon, settings.delta).rho
    return NormalDist().cdf(math.sqrt(budgets * rho))


def span(seconds: int) -> str:
    return f"{seconds / DAY:g} days" if seconds > DAY else f"{seconds / 3600:g} hours"


def guarantee(settings: PrivacySettings) -> str:
    text = f"Epsilon {settings.epsilon:g} covers all of a reader's reading, and never renews."
    if length := settings.budget_period:
        periods = -(-365 * DAY // length)
        text = (
            f"Epsilon {settings.epsilon:g} covers the reading of a period of {span(length)} for "
            f"good, since no later period uses it. A year's reading, in {periods:,} periods, has "
            f"epsilon {epsilon_of(settings, periods):.1f}."
        )
    return (
        f"{text} One click against another has epsilon {epsilon_of(settings, SUBSTITUTION):.1f}: "
        f"an attack can tell them apart with an AUC of {highest_auc(settings, SUBSTITUTION):.2f} "
        "at most, where 0.5 is chance."
    )

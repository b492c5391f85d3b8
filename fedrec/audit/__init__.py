"""fedrec's audit of itself: a simulated server attacks what simulated devices send it.

`adversary` and `attacks` are the server's side, `games` holds the truth, and `scoring` gives rates.
`month` holds the games that last for a whole budget period.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from fedrec.audit import games, month
from fedrec.audit.adversary import Adversary
from fedrec.audit.scoring import Cases, Rates, epsilon_shown, summarise
from fedrec.data.dataset import Dataset
from fedrec.federation.guarantee import SUBSTITUTION, highest_auc
from fedrec.federation.levels import level_of
from fedrec.model import Model, build_model, build_user_encoder
from fedrec.model.vectors import article_table
from fedrec.progress import Progress, no_progress
from fedrec.recipes import Recipe
from fedrec.recipes.streams import Stream
from fedrec.training.federated import Trainer


class Attack(NamedTuple):
    name: str
    method: str
    game: Callable[[games.Trial], Iterator[Cases]]
    victims: float = 1  # for each cohort. A game in which a victim gives one case needs more


ATTACKS = (
    Attack("linking", "parallel rows", games.linking, 0.5),
    Attack("labelling", "planted model", games.labelling),
    Attack("intersection", "unions", games.intersection, 0.5),
    Attack("differencing", "row lengths", games.differencing, 0.5),
    Attack("row-space", "planted model", games.row_space),
    Attack("row-space", "statistic of pairs", games.pair_reading),
    Attack("probing", "NaN", games.probing(math.nan), 0.25),
    Attack("probing", "overflow", games.probing(3e38), 0.25),
    Attack("probing", "gap", games.probing(None), 0.25),
    Attack("membership", "update", games.in_updates, 2),
    Attack("membership", "union", games.in_union, 2),
    Attack("membership", "trends", games.in_trends, 2),
    Attack("trend-reading", "one count or none", games.trend_reading),
    Attack("substitution", "one click", games.one_click),
    *(
        Attack(name, method, month.Game(substitution, strategy))
        for name, substitution in (("month-membership", False), ("month-substitution", True))
        for method, strategy in month.STRATEGIES.items()
    ),
)


class Finding(Rates, frozen=True, kw_only=True):
    """An attack, with the rates of its best method."""

    name: str
    methods: list[Rates]


class Epsilon(msgspec.Struct, frozen=True):
    claimed: float
    delta: float
    lower_bound: float  # the least epsilon that explains the membership attacks' success
    allowed: float  # the highest AUC that the claim allows for a reader's clicks against none
    allowed_substitution: float  # the same for one set of clicks against another


class Report(msgspec.Struct, frozen=True, omit_defaults=True):
    privacy: str
    cohorts: int
    attacks: list[Finding]
    not_sent: list[str]  # the attacks that had nothing to read
    epsilon: Epsilon | None = None


def audit(
    data: Dataset,
    recipe: Recipe,
    cohorts: int,
    progress: Progress = no_progress,
    noise: bool = True,
    daily: bool = False,
) -> Report:
    """Trains for the recipe's rounds, and then attacks one victim in each of `cohorts` groups."""
    model = _trained(data, recipe, progress)
    level, delta = level_of(recipe), recipe.privacy.delta
    if not level.committee:
        # A larger group would leave the victim with the same noise, and only be slower.
        recipe = recipe.updated({"trend_group": recipe.training.group_size})
    adversary = Adversary(data, recipe, model, noise, daily)
    rng = Stream.AUDIT.rng(recipe.training.seed)
    methods: dict[str, list[Rates]] = {}
    not_sent = []
    for done, attack in enumerate(ATTACKS, 1):
        if rates := play(adversary, attack, math.ceil(cohorts * attack.victims), rng):
            methods.setdefault(attack.name, []).append(rates)
        else:
            not_sent.append(f"{attack.name} ({attack.method})")
        progress("Attacking", done, len(ATTACKS))
    findings = []
    for name, tried in methods.items():
        best = max(tried, key=lambda each: each.success)
        findings.append(Finding(**msgspec.structs.asdict(best), name=name, methods=tried))
    epsilon = None
    if level.has_epsilon:
        lows = (r.low for name in methods if name.endswith("membership") for r in methods[name])
        shown = epsilon_shown(max(lows, default=0), delta)
        limits = highest_auc(recipe.privacy), highest_auc(recipe.privacy, SUBSTITUTION)
        epsilon = Epsilon(recipe.privacy.epsilon, delta, shown, *limits)
    return Report(recipe.privacy.level, cohorts, findings, not_sent, epsilon)


def _trained(data: Dataset, recipe: Recipe, progress: Progress) -> Model:
    if not level_of(recipe).trains(build_user_encoder(recipe)):
        # No update needs trends, which are slow to collect from everyone.
        return build_model(recipe, data.articles, table=article_table(recipe, data))
    trainer = Trainer(data, recipe, progress=progress)
    trainer.run()
    return trainer.model


def play(
    adversary: Adversary, attack: Attack, count: int, rng: np.random.Generator
) -> Rates | None:
    """Attack `count` victims from the busiest tenth of the readers, who have the most to lose."""
    readers = adversary.terms.directory.readers
    busiest = readers[np.argsort(-adversary.rows[readers], kind="stable")]
    victims = rng.choice(busiest[: max(count, len(readers) // 10)], count).tolist()
    cases = [each for v in victims for each in attack.game(games.Trial(adversary, v, rng))]
    return summarise(attack.method, cases, rng)

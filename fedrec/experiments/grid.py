"""Which runs an experiment asks for, and in which order."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fedrec.errors import RecipeError
from fedrec.recipes import CENTRAL, Recipe, built_in, layered, parse_settings

_MAX_RUNS = 10_000


@dataclass(frozen=True)
class Trial:
    name: str
    varied: dict[str, Any]  # the varied keys in which it differs from its recipe
    recipe: Recipe

    @property
    def path(self) -> Path:
        variant = [self.recipe.mode, *(f"{key}={value}" for key, value in self.varied.items())]
        parts = self.name, ",".join(variant), f"seed-{self.recipe.training.seed}"
        return Path(*(quote(part, safe="=,+") for part in parts))


def task_of(recipe: Recipe) -> dict[str, Any]:
    """The keys that decide what is ranked. Scores can be compared only where they agree."""
    keys = ["candidates"] if recipe.training.next_click else ["sampled_negatives", "data_seed"]
    if recipe.training.next_click and recipe.trends.candidates == "paper":
        # The click is inserted among the most popular, so a worse list would give a better score.
        keys += ["trend_window", "trend_period", "privacy"]
    return {key: recipe.flat()[key] for key in ["next_click", *keys]}


def require_same_task(first: Mapping[str, Any], where: str, trials: Sequence[Trial]) -> None:
    for trial in trials:
        for key, value in task_of(trial.recipe).items():
            if value != first.get(key):
                raise RecipeError(
                    f"the rows of an experiment must agree on {key}: "
                    f"{where} has {first.get(key)}, and {trial.path.parent} has {value}"
                )


def plan_trials(
    names: Sequence[str],
    changes: Mapping[str, Any],
    *,
    seeds: int,
    base: Sequence[str] = (),
    vary: Sequence[str] = (),
    with_central: bool = False,
) -> list[Trial]:
    """List the runs seed by seed, so that an experiment stopped early still has every row."""
    choices = {key: values.split(",") for key, values in sorted(parse_settings(vary).items())}
    if "seed" in {*changes, *choices}:
        raise RecipeError("an experiment sets the seed itself; use --seeds")
    rows: dict[Path, Trial] = {}
    for name in names:
        keys = {**layered([*base, name]), **changes}
        label = name.lower() if name.lower() in built_in() else Path(name).stem.strip(".") or "own"
        plain = Recipe().updated(keys)
        for values in itertools.product(*choices.values()):
            recipe = Recipe().updated(
                {**keys, **dict(zip(choices, map(str.strip, values), strict=True))}
            )
            varied = {k: v for k, v in recipe.differences(plain).items() if k in choices}
            for key in "privacy", "training":  # the mode shows these
                varied.pop(key, None)
            for each in [recipe, recipe.updated(CENTRAL)] if with_central else [recipe]:
                trial = Trial(label, varied, each)
                if rows.setdefault(trial.path, trial) != trial:
                    raise RecipeError(f"two different recipes are named {label!r}; rename one")
            if len(rows) * seeds > _MAX_RUNS:
                raise RecipeError(f"an experiment takes at most {_MAX_RUNS:,} runs")
    first, *others = rows.values()
    require_same_task(task_of(first.recipe), str(first.path.parent), others)
    return [
        Trial(row.name, row.varied, row.recipe.updated({"seed": seed}))
        for seed in range(seeds)
        for row in rows.values()
    ]

"""`fedrec train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedrec.cli.arguments import Data
from fedrec.cli.settings import (
    Aggregator,
    Central,
    Layers,
    Privacy,
    Rounds,
    Settings,
    changes_from,
    notices,
    read_for,
)
from fedrec.display import out, print_metrics, progress_bars
from fedrec.manifest import MANIFEST, Manifest, read_manifest
from fedrec.recipe import Recipe
from fedrec.recipes import layered


def train(
    data: Data,
    folder: Annotated[Path, Option("--out", help="A new folder for the run.")],
    recipes: Layers = None,
    settings: Settings = None,
    rounds: Rounds = None,
    seed: Annotated[int | None, Option(help="Never reaches keys, masks or noise.")] = None,
    privacy: Privacy = None,
    aggregator: Aggregator = None,
    central: Central = False,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
) -> None:
    """Train a recommender, and save the run."""
    changes = changes_from(
        settings, central, rounds=rounds, seed=seed, privacy=privacy, aggregator=aggregator
    )
    start = read_manifest(folder).recipe if resume and (folder / MANIFEST).exists() else Recipe()
    recipe = start.updated({**layered(recipes or []), **changes})
    dataset = read_for(recipe, data)

    from fedrec.fitting import fit

    for notice in notices(recipe):
        out.print(notice)
    with progress_bars() as progress:
        run = fit(folder, dataset, recipe, resume=resume, progress=progress)
    _print_outcome(folder, run.manifest)


def _print_outcome(folder: Path, manifest: Manifest) -> None:
    recipe, done = manifest.recipe, manifest.rounds_done
    if manifest.validation:
        print_metrics("Validation", {f"round {n}": each for n, each in manifest.validation.items()})
    if done < recipe.rounds:
        out.print(
            f"Stopped after {done} rounds, not {recipe.rounds}: every reader has reached "
            f"participations={recipe.participations}."
        )
    lost = f", {count} lost" if (count := manifest.checkpoints[-1].lost) else ""
    out.print(
        f"Saved {done} rounds ({recipe.mode}{lost}) in {folder}. "
        f"The checkpoint in use is round {manifest.best}."
    )

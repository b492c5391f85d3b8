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
    default_recipe,
    notices,
    view_for,
)
from fedrec.data import read_source
from fedrec.display import out, print_metrics, progress_bars
from fedrec.manifest import MANIFEST, Manifest, Reports, read_manifest
from fedrec.recipe import Recipe
from fedrec.recipes import layered, load_recipe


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
    resuming = resume and (folder / MANIFEST).exists()
    start = read_manifest(folder).recipe if resuming else Recipe()
    recipe = start.updated({**layered(recipes or []), **changes})
    source = read_source(data)
    if not (recipes or resuming) and (name := default_recipe(source, recipe)) != "default":
        out.print(f"The recipe is {name}, the default for this data at {recipe.mode}.")
        recipe = load_recipe(name, **changes)
    dataset = view_for(recipe, source)

    from fedrec.fitting import fit

    for notice in notices(recipe):
        out.print(notice)
    with progress_bars() as progress:
        run = fit(folder, dataset, recipe, resume=resume, progress=progress)
    _print_outcome(folder, run.manifest, trains=bool(list(run.model.user.parameters())))


def _print_outcome(folder: Path, manifest: Manifest, trains: bool) -> None:
    recipe, done = manifest.recipe, manifest.rounds_done
    if manifest.validation:
        print_metrics("Validation", {f"round {n}": each for n, each in manifest.validation.items()})
    if manifest.trends and (reports := manifest.trends.reports):
        _print_reports(reports)
    if done < recipe.rounds:
        reason = f"every reader has reached participations={recipe.participations}"
        if manifest.out_of_patience:
            reason = f"{recipe.patience} checkpoints brought no gain"
        out.print(
            f"Stopped after {done} rounds, not {recipe.rounds}: "
            f"{reason if trains else 'the model has no weights'}."
        )
    lost = f", {count} lost" if (count := manifest.checkpoints[-1].lost) else ""
    out.print(
        f"Saved {done} rounds ({recipe.mode}{lost}) in {folder}. "
        f"The checkpoint in use is round {manifest.best}."
    )


def _print_reports(reports: Reports) -> None:
    out.print(
        f"Trends: {reports.periods * reports.groups:,} sums, one for each of {reports.periods:,} "
        f"periods and each group; {reports.lost:,} lost."
    )
    if reports.drawn:
        out.print(
            "They were drawn from the distribution that the protocol gives, not run through it; "
            "--set trend_sums=devices runs it, far more slowly."
        )

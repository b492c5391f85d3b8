"""`fedrec train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Option

from fedrec.cli.arguments import Columns, Data, named
from fedrec.cli.display import out, print_metrics, progress_bars
from fedrec.cli.settings import (
    DRAWN_NOTE,
    Aggregator,
    Central,
    Layers,
    Privacy,
    Rounds,
    Settings,
    changes_from,
    notices,
    view_for,
)
from fedrec.data import read_source
from fedrec.data.dataset import DAY, Dataset, Impressions
from fedrec.data.defaults import default_recipe
from fedrec.federation.forecast import forecast
from fedrec.federation.guarantee import guarantee
from fedrec.federation.levels import level_of
from fedrec.recipes import Recipe, layered, load_recipe
from fedrec.runs.manifest import MANIFEST, Manifest, holds_out, lowest_layer, read_manifest
from fedrec.trends.building import CERTAIN
from fedrec.trends.coverage import missing_trends
from fedrec.trends.table import Trends

if TYPE_CHECKING:
    from fedrec.simulation.fleet import Fleet


def train(
    data: Data,
    folder: Annotated[Path, Option("--out", help="A new folder for the run.")],
    recipes: Layers = None,
    settings: Settings = None,
    rounds: Rounds = None,
    seed: Annotated[
        int | None, Option(help="The seed for training. It never reaches keys, masks or noise.")
    ] = None,
    privacy: Privacy = None,
    aggregator: Aggregator = None,
    central: Central = False,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    start_from: Annotated[
        Path | None, Option(metavar="EARLIER", help="Go on from this run, on later data.")
    ] = None,
    hold_out: Annotated[
        bool, Option("--hold-out", help="Keep the end of a log to evaluate on.")
    ] = False,
    columns: Columns = None,
) -> None:
    """Train a recommender, and save the run."""
    changes = changes_from(
        settings, central, rounds=rounds, seed=seed, privacy=privacy, aggregator=aggregator
    )
    stored = lowest_layer(folder, resume, start_from)
    recipe = (stored or Recipe()).updated({**layered(recipes or []), **changes})
    source = read_source(data, named(columns))
    if not (recipes or stored) and (name := default_recipe(source, recipe)) != "default":
        out.print(f"The recipe is {name}, the default for this data at {recipe.mode}.")
        recipe = load_recipe(name, **changes)
    dataset = view_for(recipe, source, hold_out or holds_out(folder, recipe, resume))

    from fedrec.runs.folder import RunFolder
    from fedrec.simulation.fleet import Fleet
    from fedrec.training.allotting import allotted_fleet
    from fedrec.training.checkpointing import fit

    for notice in notices(recipe):
        out.print(notice)
    trained_on = dataset.train
    if level_of(recipe).noised:
        out.print(*forecast((fleet := Fleet(dataset, recipe)).terms), sep="\n")
        trained_on = trained_on.take(np.flatnonzero(fleet.period.holds(trained_on.time)))
        if fleet.terms.reporting and fleet.reporting.tally:
            _note_lapsed_readers(dataset)
    released = (folder / MANIFEST).exists() and not read_manifest(folder).sealed
    if level_of(recipe).has_epsilon and not released:
        out.print(guarantee(recipe.privacy))
    with progress_bars() as progress:
        run = fit(folder, dataset, recipe, resume=resume, start_from=start_from, progress=progress)
    trains = bool(run.manifest.rounds_done or run.model.user.unfrozen)
    if trains and recipe.model.news_encoder == "auto":
        kind = getattr(run.model.inputs, "kind", "language")
        out.print(f"For this data news_encoder=auto took {kind}.")
    if run.model.trends is not None:
        _print_trends(run.model.trends, run.manifest, trained_on)
    if level_of(recipe).has_epsilon:
        ledger = RunFolder(folder).ledger(run.manifest)
        _print_budget(allotted_fleet(dataset, run.manifest, ledger), dataset.timed)
    _print_outcome(folder, run.manifest, trains)


def _print_budget(fleet: "Fleet", timed: bool) -> None:
    period, budgets, portion = fleet.period, fleet.budgets_at(), fleet.terms.portion
    left = np.median([each.remaining / (each.remaining + each.spent) for each in budgets])
    if period.start > 0:
        out.print(
            f"Devices trained on their reading since {np.datetime64(int(period.start), 's')}."
        )
    if portion < 1:
        out.print(f"This run's days gave it {portion:.1%} of the period's budget for training.")
    renewal = "It does not renew."
    if fleet.calendar.length and timed:
        renewal = f"It renews at {np.datetime64(int(period.end), 's')} on the data's clock."
    out.print(f"The median reader has {left:.0%} of its budget left. {renewal}")
    past = max(each.epsilon_spent for each in fleet.budgets_at(fleet.calendar.opening - 1))
    if past > 1.001 * fleet.budgets.epsilon:
        out.print(
            f"Earlier runs spent up to epsilon {past:.1f} on the reading before "
            f"{np.datetime64(fleet.calendar.opening, 's')}, which is not used again."
        )


def _print_outcome(folder: Path, manifest: Manifest, trains: bool) -> None:
    recipe, done = manifest.recipe, manifest.rounds_done
    if manifest.validation:
        print_metrics("Validation", {f"round {n}": each for n, each in manifest.validation.items()})
    if done < recipe.training.rounds:
        reason = "every reader has spent its budget"
        if manifest.out_of_patience:
            reason = f"{recipe.training.patience} checkpoints brought no gain"
        out.print(
            f"Stopped after {done} rounds, not {recipe.training.rounds}: "
            f"{reason if trains else 'the model has no weights that train at this level'}."
        )
    lost = f", {count} lost" if (count := manifest.checkpoints[-1].lost) else ""
    out.print(
        f"Saved {done} rounds ({recipe.mode}{lost}) in {folder}. "
        f"The checkpoint in use is round {manifest.best}."
    )


def _print_trends(trends: Trends, manifest: Manifest, rows: Impressions) -> None:
    if note := missing_trends(trends, rows, manifest.recipe):
        out.print(note)
    if not manifest.trends or not (reports := manifest.trends.reports):
        return
    out.print(
        f"Trends: {reports.periods * reports.groups:,} sums, one for each of {reports.periods:,} "
        f"periods and each group; {reports.lost:,} lost."
    )
    if reports.drawn:
        out.print(DRAWN_NOTE)
    if manifest.recipe.model.ranks_by_counts:
        out.print(
            f"Over {manifest.recipe.trends.trend_window / 3600:g} hours, an article's count has "
            f"noise of about {reports.noise:,.0f} clicks. Age and titles rank those with fewer."
        )
        return
    top = np.median(trends.top_counts()[trends.board(rows.time)])
    if top < CERTAIN * reports.noise:
        out.print(
            f"Note: these trends are mostly noise. A count's deviation is {reports.noise:,.0f}, "
            f"and the top article usually shows {top:,.0f}. Private trends need more readers."
        )


def _note_lapsed_readers(data: Dataset) -> None:
    """This count is exact, so it is only printed and changes nothing in the run."""
    events, enrolled = data.events(), len(data.readers)
    recent = len(np.unique(events.reader[events.time > data.last_time - 30 * DAY]))
    if 2 * recent < enrolled:
        out.print(
            f"Note: only {recent:,} of the log's {enrolled:,} readers read in its last 30 days. "
            "The settings for counts suit all of them, so leave out the readers who have left."
        )

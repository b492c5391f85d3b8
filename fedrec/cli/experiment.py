"""`fedrec experiment`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedrec.cli.arguments import Columns, Data, named
from fedrec.cli.display import err, out, print_table, progress_bars
from fedrec.cli.settings import (
    DRAWN_NOTE,
    RECIPE_HELP,
    Aggregator,
    Central,
    Privacy,
    Rounds,
    Settings,
    changes_from,
    notices,
    view_for,
)
from fedrec.data import read_source
from fedrec.data.defaults import plain_recipe
from fedrec.experiments.grid import Trial, plan_trials
from fedrec.experiments.records import Result
from fedrec.runs.manifest import read_manifest


def experiment(
    data: Data,
    folder: Annotated[Path, Option("--out", help="A new folder, or an experiment to continue.")],
    recipes: Annotated[
        list[str] | None,
        Option("--recipe", metavar="NAME|FILE", help=f"{RECIPE_HELP} Repeat it for more rows."),
    ] = None,
    base: Annotated[
        list[str] | None, Option(metavar="NAME|FILE", help="A recipe to put under every row.")
    ] = None,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="A row for each value of a key.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Runs for each row.")] = 3,
    settings: Settings = None,
    rounds: Rounds = None,
    privacy: Privacy = None,
    aggregator: Aggregator = None,
    central: Central = False,
    with_central: Annotated[
        bool, Option("--with-central", help="Train each row on pooled clicks as well.")
    ] = False,
    columns: Columns = None,
) -> None:
    """Train and score recipes by seeds. Repeat the command to resume it."""
    changes = changes_from(settings, central, rounds=rounds, privacy=privacy, aggregator=aggregator)
    source = read_source(data, named(columns))
    trials = plan_trials(
        recipes or [plain_recipe(source)],
        changes,
        seeds=seeds,
        base=base or [],
        vary=vary or [],
        with_central=with_central,
    )
    dataset = view_for(trials[0].recipe, source)
    for notice in dict.fromkeys(line for trial in trials for line in notices(trial.recipe)):
        err.print(notice)

    from fedrec.experiments.runner import run_experiment
    from fedrec.experiments.summary import write_summary

    def announce(trial: Trial, result: Result) -> None:
        err.print(f"Finished {trial.path} ({trials.index(trial) + 1} of {len(trials)})")

    with progress_bars() as progress:
        run_experiment(folder, dataset, data.resolve().name, trials, progress, announce)
    collected = (read_manifest(folder / trial.path).trends for trial in trials)
    if any(each and each.reports and each.reports.drawn for each in collected):
        err.print(DRAWN_NOTE)
    print_table(write_summary(folder).table(), text_columns=2)
    out.print(f"Wrote summary.md and summary.json in {folder}")

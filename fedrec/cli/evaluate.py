"""`fedrec evaluate`."""

import json
from enum import StrEnum
from typing import Annotated

from typer import Option

from fedrec.cli.arguments import Columns, Data, Json, Run, named
from fedrec.cli.display import counts, err, note_other_release, out, print_metrics, progress_bars
from fedrec.cli.settings import view_for
from fedrec.data import read_source
from fedrec.federation.levels import level_of
from fedrec.runs.manifest import read_manifest, unseen
from fedrec.trends.coverage import missing_trends, share_in_pool


class Split(StrEnum):
    test = "test"
    validation = "validation"


def evaluate(
    folder: Run,
    data: Data,
    split: Annotated[Split, Option(help="test is dev where there is no test split.")] = Split.test,
    last: Annotated[bool, Option("--last", help="The last checkpoint, not the best.")] = False,
    as_json: Json = False,
    columns: Columns = None,
) -> None:
    """Score a run's checkpoint in use."""
    manifest = read_manifest(folder)
    dataset = view_for(manifest.recipe, read_source(data, named(columns)))
    name, whole = dataset.test_name, dataset.test
    if split is Split.validation:
        name, whole = "validation", dataset.validation
    if len(impressions := unseen(manifest, dataset, whole)) < len(whole):
        err.print(f"{len(whole) - len(impressions):,} rows are left out: the run trained on them.")

    from fedrec.evaluation import splits
    from fedrec.runs.loading import load_run

    with progress_bars() as progress:
        loaded = load_run(folder, dataset, progress=progress, last=last)
    if loaded.other_release:
        note_other_release()
    recipe, trends = loaded.manifest.recipe, loaded.model.trends
    result = splits.evaluate(loaded.model, recipe, impressions, loaded.personal)
    if loaded.new_trends and level_of(recipe).noised:
        err.print("The trends are simulated anew for this data, so their noise differs each time.")
    if note := missing_trends(trends, impressions, recipe):
        err.print(note)
    if trends is not None and impressions.next_click and recipe.trends.candidates == "recent":
        err.print(f"{share_in_pool(trends, impressions):.1%} of the clicks are in the pool.")
    if as_json:
        err.print(f"{name}: {counts(result)}")
        out.print(json.dumps(result.metrics))
    else:
        print_metrics(name.capitalize(), {f"round {loaded.round}": result})

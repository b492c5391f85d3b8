"""`fedrec evaluate`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedrec.cli.arguments import Data
from fedrec.cli.settings import read_for
from fedrec.display import counts, err, note_other_release, out, print_metrics, progress_bars
from fedrec.manifest import read_manifest


class Split(StrEnum):
    test = "test"
    validation = "validation"


def evaluate(
    folder: Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")],
    data: Data,
    split: Annotated[Split, Option(help="test is dev where there is no test split.")] = Split.test,
    last: Annotated[bool, Option("--last", help="The last checkpoint, not the best.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a run's best checkpoint."""
    dataset = read_for(read_manifest(folder).recipe, data)

    from fedrec import evaluation
    from fedrec.opening import load_run

    with progress_bars() as progress:
        loaded = load_run(folder, dataset, progress=progress, last=last)
    if loaded.other_release:
        note_other_release()
    name, impressions = dataset.test_name, dataset.test
    if split is Split.validation:
        name, impressions = "validation", dataset.validation
    result = evaluation.evaluate(loaded.model, loaded.manifest.recipe, impressions, loaded.personal)
    if as_json:
        err.print(f"{name}: {counts(result)}")
        out.print(json.dumps(result.metrics))
    else:
        print_metrics(name.capitalize(), {f"round {loaded.round}": result})

"""The commands. Each imports torch only once it needs it, so that mistakes are reported fast."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import secagg
from fedrec.data import read_dataset
from fedrec.display import counts, err, out, print_metrics, progress_bars
from fedrec.errors import FedRecError
from fedrec.metrics import can_score
from fedrec.recipe import Recipe, parse_settings

app = typer.Typer(
    help="Train news recommenders while click histories stay on (simulated) devices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print locals, such as keys and clicks
)

Data = Annotated[Path, Argument(help="A folder with MIND's train/ and dev/.")]


class Split(StrEnum):
    test = "test"
    validation = "validation"


@app.command()
def train(
    data: Data,
    folder: Annotated[Path, Option("--out", help="A new folder for the run.")],
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a recipe key.")
    ] = None,
    rounds: Annotated[int | None, Option(help="0 saves the untrained model.")] = None,
    seed: Annotated[int | None, Option(help="Never reaches keys, masks or noise.")] = None,
    privacy: Annotated[str | None, Option(help="protected (the default) or paper.")] = None,
    aggregator: Annotated[
        str | None, Option(help="secure (the default), or ideal: the same sums, no cryptography.")
    ] = None,
) -> None:
    """Train FedNRM, and save the run."""
    options = {"rounds": rounds, "seed": seed, "privacy": privacy, "aggregator": aggregator}
    given = {key: value for key, value in options.items() if value is not None}
    recipe = Recipe().updated({**parse_settings(settings or []), **given})
    dataset = read_dataset(data)

    from fedrec.runs import claim_folder, save_run
    from fedrec.training import Trainer

    claim_folder(folder)
    validation = {}
    with progress_bars() as progress:
        trainer = Trainer(dataset, recipe, progress=progress)
        if trainer.server.rounds < recipe.rounds:
            err.print(
                f"Training for {trainer.server.rounds} rounds, not {recipe.rounds}: by then every "
                f"reader has reached participations={recipe.participations}."
            )
        if validated := can_score(dataset.validation):
            validation[0] = trainer.evaluate(dataset.validation)
        trainer.run()
        if validated:
            validation[trainer.rounds_done] = trainer.evaluate(dataset.validation)
    save_run(folder, trainer, dataset, validation)
    if validation:
        print_metrics("Validation", {f"round {n}": result for n, result in validation.items()})
    lost = f" ({trainer.rounds_lost} lost to dropouts)" if trainer.rounds_lost else ""
    out.print(f"Saved {trainer.rounds_done} rounds{lost} at privacy {recipe.privacy} in {folder}")


@app.command()
def evaluate(
    folder: Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")],
    data: Data,
    split: Annotated[Split, Option(help="test is dev where there is no test split.")] = Split.test,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a run."""
    dataset = read_dataset(data)

    from fedrec import evaluation
    from fedrec.runs import load_run

    with progress_bars() as progress:
        loaded = load_run(folder, dataset, progress=progress)
    name, impressions = dataset.test_name, dataset.test
    if split is Split.validation:
        name, impressions = "validation", dataset.validation
    result = evaluation.evaluate(loaded.model, loaded.manifest.recipe, impressions, loaded.personal)
    if as_json:
        err.print(f"{name}: {counts(result)}")
        out.print(json.dumps(result.metrics))
    else:
        print_metrics(name.capitalize(), {f"round {loaded.manifest.rounds_done}": result})


@app.command()
def demo(
    rounds: Annotated[int | None, Option(min=1, help="Fewer are quicker and learn less.")] = None,
) -> None:
    """Train a small FedNRM on generated data through the real protocol. Downloads nothing."""
    from fedrec.demo import run_demo

    run_demo(rounds)


def run() -> None:
    try:
        app(prog_name="fedrec")
    except (FedRecError, secagg.SecAggError, OSError) as error:
        err.print(f"error: {error}")
        sys.exit(1)

"""`fedrec train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedrec.cli.arguments import Data
from fedrec.data import read_dataset
from fedrec.display import err, out, print_metrics, progress_bars
from fedrec.metrics import can_score
from fedrec.recipe import Recipe, parse_settings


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

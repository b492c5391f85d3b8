"""Trains news recommenders through `secagg`, while click histories stay on devices."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedrec.data import ClickLog, Dataset
    from fedrec.recipes import Recipe
    from fedrec.runs.folder import Run
    from fedrec.runs.recommender import Recommender

__all__ = ["evaluate", "load", "train"]


def load(
    run: str | PathLike[str],
    articles: str | PathLike[str] | None = None,
    *,
    columns: dict[str, str] | None = None,
) -> "Recommender":
    """Opens a run to recommend with: `fedrec.load("runs/first").recommend(["N1", "N2"])`.

    `articles` is a file of today's articles, which add to the run's own, and `columns` names that
    file's headings. Raises `RunError` if the folder holds no trained run, and `DataError` if the
    file cannot be read.
    """
    from fedrec.runs.catalogue import Catalogue, read_articles, read_catalogue
    from fedrec.runs.manifest import read_trained

    read_trained(folder := Path(run))
    today = None if articles is None else read_articles(Path(articles), columns or {})[0]

    from fedrec.runs.recommender import Recommender  # brings torch

    return Recommender(folder, Catalogue(read_catalogue(folder), today))


def train(
    data: "str | PathLike[str] | Dataset",
    out: str | PathLike[str],
    *recipes: str | PathLike[str],
    resume: bool = False,
    start_from: str | PathLike[str] | None = None,
    hold_out: bool = False,
    **keys: Any,
) -> "Run":
    """Trains a recommender on simulated devices, and saves the run in the folder `out`.

    `data` is a folder of click data, or a `Dataset`. Each of `recipes` is a built-in name or a TOML
    file. They are layered in order, and the `keys` go on top. `resume` continues the run in `out`.
    `start_from` names an earlier run to go on from, whose recipe is then the lowest layer.
    `hold_out` keeps the end of a log out of training, for `evaluate`.

    Returns the run at the checkpoint that commands use. Raises `DataError`, `RecipeError` or
    `RunError` for a fault in the data, the recipe or the folder, and `FedRecError` if training
    cannot go on.
    """
    from fedrec.data import Dataset, read_source
    from fedrec.data.defaults import counting_recipe
    from fedrec.recipes import CENTRAL, Recipe, layered, load_recipe
    from fedrec.runs.manifest import holds_out, lowest_layer
    from fedrec.training.checkpointing import fit

    pooled = CENTRAL if keys.get("training") == "central" else {}
    earlier = None if start_from is None else Path(start_from)
    stored = lowest_layer(Path(out), resume, earlier)
    recipe = (stored or Recipe()).updated({**layered(map(str, recipes)), **pooled, **keys})
    source = data if isinstance(data, Dataset) else read_source(Path(data))
    if not (recipes or stored) and (name := counting_recipe(source, recipe)):
        recipe = load_recipe(name, **keys)
    dataset = _dataset(source, recipe, hold_out or holds_out(Path(out), recipe, resume))
    return fit(Path(out), dataset, recipe, resume=resume, start_from=earlier)


def evaluate(run: str | PathLike[str], data: "str | PathLike[str] | Dataset") -> dict[str, float]:
    """Scores a run on the data's test split, and returns each metric by its name.

    Clicks that the run may have trained on are left out. Raises `RunError` if none is left or the
    run cannot be opened, and `DataError` if the data cannot be read.
    """
    from fedrec.evaluation import splits
    from fedrec.runs.loading import load_run
    from fedrec.runs.manifest import read_manifest, unseen

    recipe = (manifest := read_manifest(Path(run))).recipe
    dataset = _dataset(data, recipe)
    test = unseen(manifest, dataset, dataset.test)
    loaded = load_run(Path(run), dataset)
    return splits.evaluate(loaded.model, recipe, test, loaded.personal).metrics


def _dataset(
    data: "str | PathLike[str] | Dataset | ClickLog", recipe: "Recipe", hold_out: bool = True
) -> "Dataset":
    from fedrec.data import ClickLog, Dataset, read_source, view

    source, settings = (
        data if isinstance(data, Dataset | ClickLog) else read_source(Path(data)),
        recipe.training,
    )
    return view(
        source, settings.sampled_negatives, settings.data_seed, settings.next_click, hold_out
    )

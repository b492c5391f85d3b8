"""What a run takes over from the run that it starts from."""

import os
from pathlib import Path

import msgspec
import numpy as np

from fedrec import upgrades
from fedrec.data.dataset import Dataset, Indices
from fedrec.data.formats.mind import one_release
from fedrec.errors import RunError
from fedrec.federation.forecast import least_joint_news
from fedrec.federation.levels import level_of
from fedrec.federation.spending import BUDGET_FILE
from fedrec.model.vectors import ArticleTable
from fedrec.recipes import Recipe
from fedrec.recipes.sections import MONTH
from fedrec.runs.folder import RunFolder
from fedrec.runs.loading import numbers_in, table_over
from fedrec.runs.manifest import Origin, read_trained
from fedrec.trends.carrying import Carry


class StartingRun:
    """An earlier run's checkpoint over later data. Articles and readers are matched by id."""

    def __init__(self, folder: Path, data: Dataset, recipe: Recipe) -> None:
        self.files, self.manifest, self._data = RunFolder(folder), read_trained(folder), data
        stored = self.manifest.recipe
        if recipe.privacy.budget_period == MONTH:
            stored = self.manifest.continued_recipe
        upgrades.check_trainable(stored.privacy.level)
        # Weights and trends keep their meaning, and none pass for more private than they are.
        fixed = {"training", "privacy", "next_click", *stored.added}
        fixed |= {*msgspec.to_builtins(stored.model), *msgspec.to_builtins(stored.trends)}
        if stored.privacy.budget_period:  # another length would number the same day anew
            fixed.add("budget_period")
        check_same_recipe(folder, stored, recipe, *recipe.flat().keys() - fixed)
        self._catalogue = self.files.load_catalogue()
        if not one_release(self._catalogue, data.articles):
            raise RunError(f"this data uses the ids of {folder} for other articles")
        self._numbers = numbers_in(self._catalogue, data.articles)

    def origin(self, folder: Path) -> Origin:
        """Simulated runs share the first one's ledger, so that no start refunds another."""
        files, ledger = self.files, ""
        if level_of(self.manifest.recipe).noised:
            devices = files.ledger(self.manifest)
            if not (devices / BUDGET_FILE).exists():
                raise RunError(
                    f"the ledger of {files.path} has no reader ids; --resume it once, on its data"
                    if upgrades.has_earlier_ledger(devices)
                    else f"{devices / BUDGET_FILE} is gone, and a new ledger would be a refund"
                )
            ledger = os.path.relpath(devices.resolve(), folder.resolve())
        run = os.path.relpath(files.path.resolve(), folder.resolve())
        return Origin(run, self.manifest.best, ledger, self.manifest.seen_until)

    def table(self) -> ArticleTable | None:
        return table_over(self.files, self.manifest, self._numbers, self._data)

    def joint_news(self) -> Indices:
        """The earlier run's set, in which articles that are new since take the oldest ones' places.

        They take half of the places at most. Only public facts choose them, so the set is free.
        """
        articles, own = self._data.articles, self.files.load_joint_news()
        kept = self._numbers if own is None else self._numbers[own]
        size = max(len(kept), least_joint_news(len(articles)))
        newest = np.argsort(articles.published, kind="stable")[::-1]
        new = newest[~np.isin(newest, self._numbers)][: size // 2]
        # The rest of the catalogue fills the places of articles that it no longer has.
        wanted = np.concatenate([new, newest[np.isin(newest, kept)], newest])
        return np.array(sorted([*dict.fromkeys(wanted.tolist())][:size]), np.int32)

    def carry(self) -> Carry:
        return self.files.load_carry(self.manifest, self._catalogue).renumbered(self._numbers)


def check_same_recipe(folder: Path, stored: Recipe, wanted: Recipe, *free: str) -> None:
    """Raises `RunError` if the recipes differ in any key but the `free` ones."""
    changes = [
        f"{key}={stored.flat().get(key)}, not {value}"
        for key, value in wanted.differences(stored).items()
        if key not in free
    ]
    if changes:
        raise RunError(f"{folder} was started with {'; '.join(changes)}")

"""A saved run, ready to rank. It works on the reader's side: a history goes nowhere."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedrec import runs
from fedrec.data.dataset import PADDING, Indices, Ragged
from fedrec.errors import DataError
from fedrec.gradients import Floats
from fedrec.manifest import read_manifest
from fedrec.titles import Progress, no_progress


class Recommendation(NamedTuple):
    id: str
    title: str
    score: float


class Recommender:
    """A run's best checkpoint. `model.news` and `model.user` are plain torch modules."""

    def __init__(self, folder: Path, progress: Progress = no_progress) -> None:
        manifest = read_manifest(folder)
        self._folder = folder
        self.recipe = manifest.recipe
        self.round = manifest.best
        runs.require_checkpoint(folder, manifest)
        self.articles = runs.load_catalogue(folder)
        self.model = runs.load_model(folder, manifest, self.round, self.articles, None, progress)
        self._numbers = {article: number for number, article in enumerate(self.articles.ids)}
        self._vectors = torch.empty(len(self.articles), self.recipe.width)
        self._encoded = np.zeros(len(self.articles), np.bool_)

    def recommend(
        self,
        history: Sequence[str],
        top: int = 10,
        *,
        pool: Sequence[str] | None = None,
        reader: str | None = None,
    ) -> list[Recommendation]:
        """The best unread articles of `pool`, or of the catalogue, for a history, oldest first.

        `reader` picks the ID embedding of a simulated device. One that has none gets the default.
        """
        read = self._look_up(history)
        if not len(read):
            raise DataError("the history is empty, and the model ranks only by history")
        offered = np.arange(len(self.articles)) if pool is None else self._look_up(pool)
        unread = np.setdiff1d(offered, read)
        last = Ragged.from_lengths(read, np.array([len(read)])).last(self.recipe.history)
        mask = last != PADDING
        personal = np.zeros(self.model.user.personal_width, np.float32)
        if reader is not None:
            personal = self._personal.get(reader, personal)
        clicks = self._vectors_of(np.where(mask, last, read[-1])[0]) * torch.from_numpy(mask.T)
        with torch.no_grad():
            [vector] = self.model.user(
                clicks[None], torch.from_numpy(mask), torch.tensor(personal)[None]
            )
        scores = (self._vectors_of(unread) * vector).sum(-1).numpy()
        best = np.argsort(-scores, kind="stable")[: max(0, top)]
        return [
            Recommendation(self.articles.ids[n], self.articles.titles[n], score)
            for n, score in zip(unread[best].tolist(), scores[best].tolist(), strict=True)
        ]

    @cached_property
    def _personal(self) -> dict[str, Floats]:
        return runs.personal_by_id(self._folder, self.round)

    def _look_up(self, ids: Sequence[str]) -> Indices:
        if isinstance(ids, str):
            raise DataError("give a list of article ids, not one string")
        if unknown := [article for article in ids if article not in self._numbers]:
            raise DataError(
                f"{len(unknown)} of the ids are not in the run's catalogue, first "
                f"{unknown[0]!r}; its ids look like {self.articles.ids[0]!r}"
            )
        return np.array([self._numbers[article] for article in ids], np.int64)

    def _vectors_of(self, articles: Indices) -> Tensor:
        if len(missing := np.unique(articles[~self._encoded[articles]])):
            self._vectors[missing], self._encoded[missing] = self.model.encode(missing), True
        return self._vectors[articles]

"""Runs a model that is not changing over histories and candidates."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedrec.data.dataset import PADDING, Floats, Indices, Ragged
from fedrec.model import Model
from fedrec.model.batches import unpadded, user_inputs
from fedrec.recipes.sections import ModelSettings
from fedrec.trends.ranking import likeness, public_scores, read_last

# Candidates' vectors are gathered this many values at a time, which stay in the cache.
_VALUES_PER_PASS = 2**17


class Readers(NamedTuple):
    """A batch of encoded readers, with all else that scoring their candidates needs."""

    vectors: Tensor
    histories: Indices
    boards: Indices
    times: Indices
    whole_histories: Ragged


class StillVectors:
    """The news vectors of an encoder that is not changing, each worked out when first needed."""

    def __init__(self, model: Model, settings: ModelSettings) -> None:
        self._model = model
        # The extra last row is where PADDING points.
        self._table = np.zeros((len(model.inputs.lengths) + 1, settings.width), np.float32)
        self._known = np.zeros(len(self._table), np.bool_)
        self._known[PADDING] = True

    def encode(self, articles: Indices) -> None:
        if len(missing := np.unique(articles[~self._known[articles]])):
            self._table[missing], self._known[missing] = self._model.encode(missing).numpy(), True

    def __getitem__(self, articles: Indices) -> Floats:
        self.encode(articles)
        return self._table.take(articles, axis=0)


class Scorer:
    def __init__(self, model: Model, settings: ModelSettings) -> None:
        self._model = model
        self._settings = settings
        self._around = model.surroundings
        self.vectors = StillVectors(model, settings)

    @torch.no_grad()
    def readers(self, histories: Ragged, times: Indices, personal: Floats) -> Readers:
        last, boards = histories.last(self._settings.history), self._around.boards(times)
        last = unpadded(self._model.user, last)
        if self._settings.ranking == "counts":
            return Readers(torch.zeros(len(last), 0), last, boards, times, histories)
        read = np.hstack([last, self._around.trending(boards)])
        mask = torch.from_numpy(read != PADDING)
        inputs = user_inputs(self._look_up(read), mask, torch.tensor(personal), last.shape[1])
        return Readers(self._model.user(*inputs), last, boards, times, histories)

    def scores(self, readers: Readers, candidates: Indices) -> Floats:
        """Score a row of candidates for each reader, in the way that the key `ranking` says."""
        model, kind = self._model, self._settings.ranking
        if kind == "model":
            return self._model_scores(readers, candidates)
        assert model.trends is not None
        scores = public_scores(model.trends, model.published, readers.times, candidates)
        if kind == "both":
            scores += self._model_scores(readers, candidates)
        elif model.knows_content:
            scores += likeness(self.vectors[readers.histories], self.vectors[candidates])
        return read_last(scores, readers.whole_histories, candidates)

    @torch.no_grad()
    def _model_scores(self, readers: Readers, candidates: Indices) -> Floats:
        self.vectors.encode(candidates)  # together, which is quicker than pass by pass
        signals = torch.from_numpy(
            self._around.signals(readers.boards, readers.histories, candidates)
        )
        step = max(1, _VALUES_PER_PASS // max(1, candidates.shape[1] * self._settings.width))
        passes = (slice(start, start + step) for start in range(0, len(candidates), step))
        rank, mask = self._model.user.rank, torch.from_numpy(readers.histories != PADDING)
        read = self._look_up(readers.histories)
        parts = [
            rank(readers.vectors[p], read[p], mask[p], self._look_up(candidates[p]), signals[p])
            for p in passes
        ]
        return torch.cat(parts).numpy()

    def _look_up(self, articles: Indices) -> Tensor:
        return torch.from_numpy(self.vectors[articles])

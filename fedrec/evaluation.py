"""Scores impressions. It reads every reader's clicks, so it is the experimenter's view alone."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from fedrec.data.dataset import PADDING, Impressions
from fedrec.metrics import Evaluation, mean_metrics
from fedrec.model import Model
from fedrec.recipe import Recipe

_BATCH = 256

# Personal parameters by reader number. A reader who is absent has zeros.
Personal = Mapping[int, NDArray[np.float32]]


def evaluate(model: Model, recipe: Recipe, split: Impressions, personal: Personal) -> Evaluation:
    scores = score_impressions(model, recipe, split, personal)
    return mean_metrics(zip(scores, map(split.labels, range(len(split))), strict=True))


def score_impressions(
    model: Model, recipe: Recipe, split: Impressions, personal: Personal
) -> Iterator[NDArray[np.float32]]:
    """The candidates' scores, row by row. Each article that the split needs is encoded once."""
    # The extra last row is where PADDING points.
    vectors = torch.zeros(len(model.inputs.lengths) + 1, recipe.width)
    encoded = np.zeros(len(vectors), np.bool_)
    encoded[PADDING] = True
    new_reader = np.zeros(model.user.personal_width, np.float32)
    for start in range(0, len(split), _BATCH):
        batch = split.take(np.arange(start, min(start + _BATCH, len(split))))
        history = batch.history.last(recipe.history)
        candidates = [batch.candidates[row] for row in range(len(batch))]
        needed = np.concatenate([history.ravel(), *candidates])
        if len(missing := np.unique(needed[~encoded[needed]])):
            vectors[missing], encoded[missing] = model.encode(missing), True
        own = torch.from_numpy(np.stack([personal.get(int(r), new_reader) for r in batch.reader]))
        with torch.no_grad():
            readers = model.user(vectors[history], torch.from_numpy(history != PADDING), own)
        for reader, shown in zip(readers, candidates, strict=True):
            # A matrix product may round equal rows differently, and so break a tie.
            yield (vectors[shown] * reader).sum(-1).numpy()

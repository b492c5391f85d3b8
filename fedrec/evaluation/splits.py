"""Scores a split. It reads every reader's clicks, so it is the experimenter's view alone."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedrec.data.dataset import PADDING, Floats, Impressions, Indices
from fedrec.evaluation.metrics import (
    NEXT_CLICK_NAMES,
    Evaluation,
    Measured,
    measure_impressions,
    next_click_metrics,
    require_finite,
    summarise,
)
from fedrec.evaluation.scorer import Scorer
from fedrec.model import Model
from fedrec.recipes import Recipe
from fedrec.recipes.sections import PAPER_CANDIDATES, TrendSettings
from fedrec.trends.table import Trends

_BATCH = 256
_SORTED = 32 * _BATCH

# Personal parameters by reader number. A reader who is absent has zeros.
Personal = Mapping[int, Floats]


def evaluate(model: Model, recipe: Recipe, split: Impressions, personal: Personal) -> Evaluation:
    return summarise(measure(model, recipe, split, personal), split, recipe.training.extra_metrics)


def measure(model: Model, recipe: Recipe, split: Impressions, personal: Personal) -> Measured:
    extra = recipe.training.extra_metrics
    if not split.next_click:
        return measure_impressions(score_impressions(model, recipe, split, personal), split, extra)
    parts = [
        next_click_metrics(scores, candidates == batch.targets[:, None], extra)
        for batch, candidates, scores in score_next_clicks(model, recipe, split, personal)
    ]
    return np.concatenate([np.zeros((0, len(NEXT_CLICK_NAMES) + len(extra))), *parts])


def score_impressions(
    model: Model, recipe: Recipe, split: Impressions, personal: Personal
) -> Iterator[Floats]:
    """The candidates' scores, row by row."""
    scorer = Scorer(model, recipe.model)
    for part in split.batches(_SORTED):
        scorer.vectors.encode(part.candidates.values[part.candidates.places()[1]])
        shown = part.candidates.ends - part.candidates.starts
        # Rows of like size go together, so that little of the work is padding.
        size = np.frexp(shown)[1]
        order = np.lexsort([part.history.ends - part.history.starts, size])
        cuts = {*range(_BATCH, len(order), _BATCH), *(np.flatnonzero(np.diff(size[order])) + 1)}
        found: dict[int, Floats] = {}
        for rows in np.split(order, sorted(cuts)):
            batch, most = part.take(rows), shown[rows].max()
            readers = scorer.readers(batch.history, batch.time, _own(model, batch, personal))
            scores = scorer.scores(readers, batch.candidates.last(most))
            found |= {row: own[most - shown[row] :] for row, own in zip(rows, scores, strict=True)}
        yield from (found[row] for row in range(len(part)))


def score_next_clicks(
    model: Model, recipe: Recipe, split: Impressions, personal: Personal
) -> Iterator[tuple[Impressions, Indices, Floats]]:
    """Rows, their candidates and the scores. An empty place has PADDING and -inf."""
    assert model.trends is not None
    scorer = Scorer(model, recipe.model)
    for batch in split.batches(_BATCH):
        readers = scorer.readers(batch.history, batch.time, _own(model, batch, personal))
        candidates = next_click_candidates(model.trends, batch, recipe.trends)
        scores = scorer.scores(readers, candidates)
        require_finite(scores)
        yield batch, candidates, np.where(candidates == PADDING, -np.inf, scores)


def next_click_candidates(trends: Trends, rows: Impressions, settings: TrendSettings) -> Indices:
    """Return each row's pool.

    With `candidates=paper` that is cut to its top 20, and an absent click replaces the last.
    """
    pool = trends.pool[trends.board(rows.time)]
    if settings.candidates == "paper":
        pool, clicks = pool[:, :PAPER_CANDIDATES], rows.targets
        absent = (pool != clicks[:, None]).all(1)
        pool[absent, -1] = clicks[absent]
    return pool


def _own(model: Model, batch: Impressions, personal: Personal) -> Floats:
    new_reader = np.zeros(model.user.personal_width, np.float32)
    return np.stack([personal.get(reader, new_reader) for reader in batch.reader.tolist()])

"""Rankers that need no training. They read every reader's earlier clicks, so none is private."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import DAY, PADDING, Dataset, Floats, Impressions
from fedrec.evaluation.metrics import Measured, measure_impressions, next_click_metrics
from fedrec.evaluation.splits import next_click_candidates
from fedrec.model.titles import TitleStates, load_language_model
from fedrec.model.vectors import unit
from fedrec.progress import Progress, no_progress
from fedrec.recipes import Recipe
from fedrec.trends.building import exact_trends
from fedrec.trends.table import Trends

_CLICKS = Recipe(trend_window=DAY, trend_period=300)
_RATE = Recipe(trend_window=DAY, trend_period=3600)
_COSINE_WEIGHT = 5
_CHUNK = 512

Scores = list[NDArray[np.floating]]


def measure_untrained(
    data: Dataset, recipe: Recipe, progress: Progress = no_progress
) -> dict[str, Measured]:
    """Each ranker's metrics on the test split."""
    if data.test.next_click:
        return _measure_next_clicks(exact_trends(data, recipe.trends), data.test, recipe)
    rankers = untrained_scores(data, recipe, progress)
    return {name: measure_impressions(scores, data.test) for name, scores in rankers.items()}


def untrained_scores(
    data: Dataset, recipe: Recipe, progress: Progress = no_progress
) -> dict[str, Scores]:
    """Score the test impressions by each ranker that the data has the times or titles for."""
    rankers: dict[str, Scores] = {}
    if data.timed:
        often, hourly = exact_trends(data, _CLICKS.trends), exact_trends(data, _RATE.trends)
        rankers["recent clicks"] = _look_up(often, often.clicks, data.test)
        rankers["recent click rate"] = _look_up(hourly, hourly.rate, data.test)
    if any(data.articles.titles):
        rankers["title cosine"] = list(_cosines(data, recipe, progress))
        if data.timed:
            pairs = zip(rankers["title cosine"], rankers["recent click rate"], strict=True)
            rankers["cosine and click rate"] = [_COSINE_WEIGHT * c + rate for c, rate in pairs]
    return rankers


def _look_up(trends: Trends, values: Floats, split: Impressions) -> Scores:
    return [
        trends.look_up(values, board, split.candidates[row][None])[0]
        for row, board in enumerate(trends.board(split.time)[:, None])
    ]


def _measure_next_clicks(trends: Trends, split: Impressions, recipe: Recipe) -> dict[str, Measured]:
    plain, unread = [], []
    for batch in split.batches(_CHUNK):
        candidates = next_click_candidates(trends, batch, recipe.trends)
        counts = trends.look_up(trends.clicks, trends.board(batch.time), candidates)
        scores = np.where(candidates == PADDING, -np.inf, counts)
        clicked = candidates == batch.targets[:, None]
        read = (candidates[..., None] == batch.history.last(recipe.model.history)[:, None]).any(2)
        plain.append(next_click_metrics(scores, clicked))
        unread.append(next_click_metrics(scores - read * (counts.max(initial=0) + 1), clicked))
    return {"recent clicks": np.vstack(plain), "recent clicks, unread": np.vstack(unread)}


def _cosines(data: Dataset, recipe: Recipe, progress: Progress) -> Iterator[NDArray[np.float64]]:
    tokenizer, language = load_language_model(recipe.model.language_model, 0)
    titles = data.articles.titles
    states = TitleStates(titles, tokenizer, language, recipe.model.title_tokens, None, progress)
    parts = np.split(np.arange(len(titles)), range(_CHUNK, len(titles), _CHUNK))
    sums = [(tokens * mask[..., None]).sum(1).numpy() for tokens, mask in map(states.batch, parts)]
    vectors = unit(np.concatenate(sums))
    vectors = unit(vectors - vectors.mean(0))
    for row in range(len(data.test)):
        reader = unit(vectors[data.test.history[row][-recipe.model.history :]].sum(0))
        yield (vectors[data.test.candidates[row]] * reader).sum(-1).astype(np.float64)

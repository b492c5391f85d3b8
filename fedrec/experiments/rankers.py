"""Rankers that need no training. They read every reader's earlier clicks, so none is private."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import DAY, NO_TIME, Dataset, Indices
from fedrec.recipe import Recipe
from fedrec.titles import Progress, TitleStates, load_language_model, no_progress

_HOUR = 3600
_PRIOR_VIEWS = 25
_COSINE_WEIGHT = 5
_TIME_BITS = 34
_CHUNK = 512

Scores = list[NDArray[np.float64]]


def untrained_scores(
    data: Dataset, recipe: Recipe, progress: Progress = no_progress
) -> dict[str, Scores]:
    """Each ranker's scores for the test split. Data with no times gets only the cosine."""
    cosine = list(_cosines(data, recipe, progress))
    if (data.test.time == NO_TIME).any():
        return {"title cosine": cosine}
    clicks, views = _Log(data, clicks_only=True), _Log(data, clicks_only=False)
    popularity, rate = [], []
    for row, time in enumerate(data.test.time.tolist()):
        shown, hour = data.test.candidates[row], time - time % _HOUR
        popularity.append(clicks.day_before(shown, time))
        rate.append(
            (clicks.day_before(shown, hour) + 1) / (views.day_before(shown, hour) + _PRIOR_VIEWS)
        )
    return {
        "recent clicks": popularity,
        "recent click rate": rate,
        "title cosine": cosine,
        "cosine and click rate": [
            _COSINE_WEIGHT * alike + np.log(each) for alike, each in zip(cosine, rate, strict=True)
        ],
    }


class _Log:
    """Events of all splits, sorted by article and then time."""

    def __init__(self, data: Dataset, clicks_only: bool) -> None:
        events = [
            _keys(split.candidates[row][split.labels(row) | (not clicks_only)], split.time[row])
            for split in (data.train, data.validation, data.test)
            for row in range(len(split))
        ]
        self._events = np.sort(np.concatenate(events))

    def day_before(self, articles: Indices, time: int) -> NDArray[np.float64]:
        now = _keys(articles, time)
        counts = np.searchsorted(self._events, now) - np.searchsorted(self._events, now - DAY)
        return counts.astype(np.float64)


def _keys(articles: Indices, time: int) -> Indices:
    return (articles.astype(np.int64) << _TIME_BITS) + time


def _cosines(data: Dataset, recipe: Recipe, progress: Progress) -> Iterator[NDArray[np.float64]]:
    tokenizer, language = load_language_model(recipe.language_model, 0)
    titles = data.articles.titles
    states = TitleStates(titles, tokenizer, language, recipe.title_tokens, None, progress)
    parts = np.split(np.arange(len(titles)), range(_CHUNK, len(titles), _CHUNK))
    sums = [(tokens * mask[..., None]).sum(1).numpy() for tokens, mask in map(states.batch, parts)]
    vectors = _unit(np.concatenate(sums))
    vectors = _unit(vectors - vectors.mean(0))
    for row in range(len(data.test)):
        reader = _unit(vectors[data.test.history[row][-recipe.history :]].sum(0))
        yield (vectors[data.test.candidates[row]] * reader).sum(-1).astype(np.float64)


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    unit: NDArray[np.float32] = vectors / np.maximum(lengths, 1e-12)
    return unit

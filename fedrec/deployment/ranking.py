"""A device's recommendations, from its own files alone."""

from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from fedrec.deployment.feed import Board, Weights
from fedrec.deployment.library import Library
from fedrec.deployment.reading import Reading
from fedrec.trends.ranking import freshness, likeness


class Recommendation(NamedTuple):
    id: str
    title: str
    score: float


def has_torch() -> bool:
    """Torch is an optional extra. A device without it does not train, and ranks by likeness."""
    return find_spec("torch") is not None


def best(
    library: Library, reading: Reading, now: int, top: int, pool: set[str] | None
) -> list[Recommendation]:
    """Scores unread articles by age, counts and taste, and returns the best of each title."""
    recipe, catalogue = library.recipe, library.catalogue()
    articles, numbers = catalogue.articles, catalogue.articles.numbers()
    read = np.array([numbers[each] for each in reading.history(articles) if each in numbers], int)
    wanted = [each.offered and (pool is None or each.id in pool) for each in catalogue.entries]
    if not len(offered := np.setdiff1d(np.flatnonzero(wanted), read)):
        return []
    scores = freshness(np.array(articles.published)[offered], now)
    if (counts := library.newest("counts")) is not None:
        scores += library.read("counts", counts, Board).by_article(len(articles))[offered]
    if (model := library.newest("model")) is not None and has_torch():
        from fedrec.deployment import trained

        weights, personal = library.read("model", model, Weights), reading.personal().values
        scores += trained.scores(recipe, catalogue, weights, read, offered, personal)
    else:
        last = read[-recipe.model.history :]
        scores += likeness(catalogue.vectors[last][None], catalogue.vectors[offered][None])[0]
    # One story may stand under several ids.
    chosen: list[Recommendation] = []
    titles = {articles.titles[each] for each in read}
    for place in np.argsort(-scores, kind="stable"):
        if len(chosen) >= top:
            break
        entry = catalogue.entries[offered[place]]
        if not entry.title or entry.title not in titles:
            titles.add(entry.title)
            chosen.append(Recommendation(entry.id, entry.title, float(scores[place])))
    return chosen

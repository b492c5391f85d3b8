"""A saved run, ready to rank. It works on the reader's side: a history goes nowhere."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedrec.data.dataset import DAY, NO_TIME, PADDING, Floats, Indices, Ragged
from fedrec.errors import DataError
from fedrec.evaluation.scorer import Scorer
from fedrec.model import Model, build_user_encoder
from fedrec.model.batches import category_numbers
from fedrec.model.vectors import public_table
from fedrec.progress import Progress, no_progress
from fedrec.runs.catalogue import Catalogue
from fedrec.runs.folder import RunFolder
from fedrec.runs.loading import load_model
from fedrec.runs.manifest import read_manifest
from newsmodels import NewsEncoder


class Recommendation(NamedTuple):
    """One recommended article. Scores compare only within one list, and higher is better."""

    id: str
    title: str
    score: float


class _Unchanged(NewsEncoder):
    def forward(self, vectors: Tensor) -> Tensor:
        return vectors


@dataclass(frozen=True)
class _Encoded:
    """Articles that are vectors already: the run's own, but for the new and the changed."""

    source: str
    lengths: Indices
    own: Callable[[Indices], Tensor]
    changed: Indices  # rising
    vectors: Tensor  # of those

    def batch(self, articles: Indices) -> tuple[Tensor, ...]:
        changed = np.isin(articles, self.changed)
        vectors = self.own(np.where(changed, 0, articles))
        places = np.searchsorted(self.changed, articles[changed])
        vectors[torch.from_numpy(changed)] = self.vectors[torch.from_numpy(places)]
        return (vectors,)


class Recommender:
    """A saved run that ranks articles for a history. `fedrec.load` makes one.

    It loads the news encoder only if an article has no stored vector.
    """

    def __init__(
        self, folder: Path, catalogue: Catalogue, progress: Progress = no_progress
    ) -> None:
        self.manifest = manifest = read_manifest(folder)
        self._files = files = RunFolder(folder)
        self.recipe, self.round = manifest.recipe, manifest.best
        self.catalogue, self.articles = catalogue, catalogue.articles
        self._progress = progress
        self.table = files.load_table(manifest)

        stored = files.load_encoded(self.round, (len(catalogue.own), self.recipe.model.width))
        inputs = _Encoded(
            manifest.source,
            np.broadcast_to(1, len(self.articles)),
            self.model.encode if stored is None else stored.__getitem__,
            *self._encode_changed(),
        )
        user, categories = build_user_encoder(self.recipe), category_numbers(self.articles)
        self.ranker = Model(_Unchanged(), user, inputs, categories, self.articles.published).eval()
        files.load_weights(manifest, self.round, self.ranker, "user.")
        self.ranker.trends = trends = files.load_trends(manifest, catalogue.own)
        self.now = trends.last_busy(manifest.trends.end) if trends and manifest.trends else NO_TIME
        self._scorer = Scorer(self.ranker, self.recipe.model)

    @cached_property
    def model(self) -> Model:
        """The model over the run's own articles. `news` and `user` are its two torch modules."""
        files, own = self._files, self.catalogue.own
        model = load_model(files, self.manifest, self.round, own, self.table, None, self._progress)
        model.trends = files.load_trends(self.manifest, own)
        return model

    def recommend(
        self,
        history: Sequence[str],
        top: int = 10,
        *,
        pool: Sequence[str] | None = None,
        reader: str | None = None,
        time: int | None = None,
    ) -> list[Recommendation]:
        """Returns the `top` best unread articles for a history of article ids, oldest first.

        `pool` lists the ids to choose from, by default the recent articles. `reader` picks the ID
        embedding of a simulated device. `time`, in seconds since 1970 on the data's clock, says
        what is recent and picks the trends. Each title is listed once.

        Unknown ids in `history` are skipped with a warning. Raises `DataError` for an unknown id in
        `pool`, for a `time` that the run knows nothing of, and for an empty history if the run
        knows nothing popular or new.
        """
        history, note = self.catalogue.known(history)
        if note:
            warnings.warn(note, stacklevel=2)
        read, now = self.catalogue.look_up(history), self._trends_time(time)
        offered = self.default_pool(time) if pool is None else self.catalogue.look_up(pool)
        unread = np.setdiff1d(offered, read)
        scores = self.scores(read, unread, now, reader)
        order = np.argsort(-scores, kind="stable")
        if not len(read) and self.ranker.trends is None:
            published = np.array(self.articles.published)[unread]
            order = np.lexsort([-scores, -published])
            undated = (published == NO_TIME).all() and not len(self.catalogue.today)
            if undated and len(unread) > 1 and not np.ptp(scores):
                raise DataError("the history is empty, and this run knows nothing popular or new")
        _, firsts = np.unique(self.catalogue.stories[unread[order]], return_index=True)
        best = order[np.sort(firsts)[: max(0, top)]]
        return [
            Recommendation(self.articles.ids[n], self.articles.titles[n], score)
            for n, score in zip(unread[best].tolist(), scores[best].tolist(), strict=True)
        ]

    def scores(self, read: Indices, offered: Indices, now: int, reader: str | None) -> Floats:
        """Scores the `offered` articles for a history. Both are places in `articles`, not ids."""
        personal = np.zeros(self.ranker.user.personal_width, np.float32)
        if reader is not None:
            personal = self._personal.get(reader, personal)
        histories = Ragged.from_lengths(read, np.array([len(read)]))
        readers = self._scorer.readers(histories, np.array([now]), personal[None])
        scores: Floats = self._scorer.scores(readers, offered[None])[0]
        return scores

    def default_pool(self, time: int | None = None) -> Indices:
        """Returns the places in `articles` of what `recommend` ranks if it is given no pool."""
        catalogue, trends = self.catalogue, self.ranker.trends
        offered: Indices = np.arange(len(self.articles))
        if self.recipe.model.ranks_by_counts:  # age is in the score, so old news needs no cut
            if time is not None:
                return offered[self.ranker.published <= time]
            # A stray date in the future would count as new for good. A day allows for time zones.
            return np.union1d(offered[self.ranker.published <= self.now + DAY], catalogue.today)
        if trends is not None and self.recipe.training.next_click:
            listed = trends.pool[trends.board(np.array([self._trends_time(time)]))[0]]
            offered = np.union1d(listed[listed != PADDING], catalogue.today)
        elif self.manifest.offers_recent:
            return catalogue.recent(offered, time)
        elif time is not None:
            offered = np.flatnonzero(np.array(self.articles.published) <= time)
        return catalogue.recent(offered, time) if len(catalogue.today) else offered

    def _encode_changed(self) -> tuple[Indices, Tensor]:
        changed, table = self.catalogue.changed, self.table
        if table is not None:  # whose vectors do not follow a corrected title
            changed = changed[changed >= len(self.catalogue.own)]
        if not len(changed):
            return changed, torch.zeros(0, self.recipe.model.width)
        articles = self.catalogue.take(changed)
        if table is not None:
            if table.projected:
                raise DataError(
                    f"news_encoder={table.kind} gives vectors only to the articles that it trained "
                    f"with, and {len(changed):,} are new, first {articles.ids[0]!r}"
                )
            table = public_table(table.kind, articles, self.recipe.model.width)
        files, manifest = self._files, self.manifest
        model = load_model(files, manifest, self.round, articles, table, None, self._progress)
        return changed, model.encode(np.arange(len(changed)))

    def _trends_time(self, time: int | None) -> int:
        trends = self.ranker.trends
        if time is None:
            return self.now
        if trends is None:
            if max(self.articles.published) == NO_TIME:
                raise DataError("there are no trends or dates, so a time would change nothing")
        elif self.recipe.model.ranks_by_counts and time > self.now:
            return time  # the last counts hold, and articles go on ageing
        elif not trends.counted(np.array([time]))[0]:
            if len(self.catalogue.today) and time > self.now:
                return self.now  # today's articles are later than the run, which knows no better
            starts = trends.starts[trends.counted(trends.starts)].astype("datetime64[s]")
            known = f"; it has some from {starts[0]} to {starts[-1]}" if len(starts) else ""
            raise DataError(f"the run has no trends for {np.datetime64(time, 's')}{known}")
        return time

    @cached_property
    def _personal(self) -> dict[str, Floats]:
        return self._files.personal_by_id(self.round)

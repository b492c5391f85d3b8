"""What a model is given for a click: the history, what was public at the time, and candidates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
from torch import Tensor

from fedrec.data.dataset import PADDING, Articles, Floats, Impressions, Indices
from fedrec.recipes.sections import ModelSettings
from fedrec.trends.table import Trends
from newsmodels import UserEncoder


def category_numbers(articles: Articles) -> Indices:
    """Number each article's category, with PADDING for an article that has none.

    One more PADDING comes last, so that a padded history can index the result.
    """
    numbers = {"": PADDING}
    listed = [numbers.setdefault(name, len(numbers)) for name in articles.categories]
    return np.array([*listed, PADDING], np.int32)


def needs_trends(user: UserEncoder, next_click: bool, settings: ModelSettings) -> bool:
    reads = user.reads_trending or user.signal in ("clicks", "rate", "counts")
    return reads or next_click or settings.ranks_by_counts


@dataclass(frozen=True)
class Surroundings:
    """The public facts that a user encoder reads beside a history. `user` says which."""

    user: UserEncoder
    trends: Trends | None = None
    categories: Indices | None = None

    def boards(self, times: Indices) -> Indices:
        return np.zeros(len(times), np.int64) if self.trends is None else self.trends.board(times)

    def trending(self, boards: Indices) -> Indices:
        if self.trends is None or not self.user.reads_trending:
            return np.zeros((len(boards), 0), np.int32)
        return self.trends.trending[boards]

    def signals(self, boards: Indices, histories: Indices, candidates: Indices) -> Floats:
        if self.user.signal == "category" and self.categories is not None:
            read, offered = self.categories[histories][:, None], self.categories[candidates]
            alike = ((read == offered[..., None]) & (read != PADDING)).sum(-1)
            return np.float32(alike / np.maximum(1, (histories != PADDING).sum(1, keepdims=True)))  # type: ignore[return-value]
        if self.user.signal in ("clicks", "rate") and self.trends is not None:
            return self.trends.look_up(getattr(self.trends, self.user.signal), boards, candidates)
        if self.user.signal == "counts":
            if self.trends is None:
                return np.zeros((*candidates.shape, 4), np.float32)
            return self.trends.counts(boards, histories, candidates)
        return np.zeros(candidates.shape, np.float32)


@dataclass(frozen=True, repr=False)
class Examples:
    """The clicks that follow one history, under one board of the trends."""

    history: Indices  # [length], padded on the left
    candidates: Indices  # [clicks, 1 + negatives], the click first
    trending: Indices
    signals: Floats  # parallel to `candidates`


def draw_examples(
    clicks: Impressions, settings: ModelSettings, rng: np.random.Generator, around: Surroundings
) -> list[Examples]:
    """Pairs each click with negatives: from its own impression, or else from the pool."""
    histories, boards = clicks.history.last(settings.history), around.boards(clicks.time)
    negatives = settings.negatives if around.user.needs_negatives else 0
    if clicks.next_click and around.trends is None:
        negatives = 0  # so a union is formed from the reader's own articles; the pool is public
    alike: dict[tuple[bytes, int], tuple[int, list[list[int]]]] = {}
    for row, history in enumerate(histories):
        shown, clicked = clicks.candidates[row], clicks.labels(row)
        rivals = shown[~clicked]
        if clicks.next_click and negatives and around.trends is not None:
            pool = around.trends.pool[boards[row]]
            rivals = pool[(pool != PADDING) & (pool != shown[0])]
            if around.user.signal == "counts" and shown[0] not in pool:
                continue  # it has no counts, and would teach that fewer are better
        if negatives and not len(rivals):
            continue
        for article in shown[clicked].tolist():
            # Negatives repeat only where there are too few.
            drawn = [article, *islice(cycle(rng.permutation(rivals).tolist()), negatives)]
            alike.setdefault((history.tobytes(), boards[row]), (row, []))[1].append(drawn)
    if not alike:
        return []
    rows, counts = np.array([(row, len(drawn)) for row, drawn in alike.values()]).T
    candidates = np.array([each for _, drawn in alike.values() for each in drawn])
    signals = around.signals(
        boards[rows].repeat(counts), histories[rows.repeat(counts)], candidates
    )
    return [
        Examples(histories[row], candidates[end - n : end], trending, signals[end - n : end])
        for row, trending, n, end in zip(
            rows, around.trending(boards[rows]), counts, np.cumsum(counts), strict=True
        )
    ]


def user_inputs(read: Tensor, mask: Tensor, personal: Tensor, history: int) -> tuple[Tensor, ...]:
    """A user encoder's arguments, from the vectors of a history followed by any trending ones."""
    own = read[:, :history], mask[:, :history], personal
    return (*own, read[:, history:], mask[:, history:]) if mask.shape[1] > history else own


def batches_by_length(
    examples: Sequence[Sequence[Examples]], size: int
) -> Iterator[tuple[list[int], list[Examples]]]:
    """Yields all readers' examples in batches, with the place of each one's reader.

    Most histories are short, so batches of similar length spend little time on padding.
    """
    work = [(reader, each) for reader, own in enumerate(examples) for each in own]
    work.sort(key=lambda item: np.count_nonzero(item[1].history != PADDING))
    for start in range(0, len(work), size):
        batch = work[start : start + size]
        yield [reader for reader, _ in batch], [each for _, each in batch]


def unpadded(user: UserEncoder, histories: Indices) -> Indices:
    """Drop the columns that are all padding, if that cannot change the encoder's output."""
    longest = (histories != PADDING).sum(-1).max(initial=1)
    return histories[..., -longest:] if user.ignores_padding else histories


def articles_in(examples: Sequence[Examples]) -> Indices:
    parts = [
        part.ravel() for each in examples for part in (each.history, each.candidates, each.trending)
    ]
    return np.unique(np.concatenate([[PADDING], *parts]))[1:]

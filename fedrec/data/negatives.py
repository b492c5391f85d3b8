"""Articles to rank against a click: those shown to its reader, or else drawn ones."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np

from fedrec.data.dataset import DAY, PADDING, Events, Indices, Ragged

Negatives = Literal["uniform", "recent"]
"""Where negatives are drawn from: all clicked articles, or those clicked in the last hours."""

COUNT = 20
_HOUR = 3600
_RECENT_HOURS = 6
_FEWEST_RECENT = 100  # where the hours before hold fewer articles, the pool reaches further back
_BLOCK = 16_384
_REDRAWS = 12

# Rows of the log, a pool of articles, and how much of the pool's start is open to each row.
_Pools = Iterator[tuple[Indices, Indices, Indices]]


def draw_negatives(
    reader: Indices, article: Indices, time: Indices, first: int, kind: Negatives, seed: int
) -> Indices:
    """COUNT different articles that the reader never clicked, for each click from row `first` on.

    The log is in time order. Where a pool runs out, PADDING fills the row.
    """
    rng = np.random.default_rng(seed)
    width = int(article.max()) + 1
    base = reader.astype(np.int64) * width
    clicked = np.sort(base + article)
    drawn = np.full((len(time) - first, COUNT), PADDING, np.int32)
    pools = _recent(article, time, first) if kind == "recent" else _uniform(article, first)
    for rows, pool, sizes in pools:
        # Neighbouring readers look up neighbouring keys, which keeps the search in the cache.
        order = np.argsort(reader[rows], kind="stable")
        order = order[sizes[order] > 0]
        for start in range(0, len(order), _BLOCK):
            block = order[start : start + _BLOCK]
            drawn[rows[block] - first] = _draw(
                rng, pool, sizes[block], base[rows[block]], clicked, width
            )
    return drawn


def shown_negatives(
    reader: Indices, article: Indices, time: Indices, first: int, shown: Events
) -> Indices:
    """Returns the last COUNT unclicked articles that a reader saw in the day before each click."""
    base = reader.astype(np.int64) << 34  # which leaves room for a time or an article
    passed = shown.take(~np.isin((shown.reader << 34) + shown.article, base + article))
    passed = passed.take(np.argsort(passed.reader, kind="stable"))
    keys, now = (passed.reader << 34) + passed.time, (base + time)[first:]
    rows = Ragged(passed.article, *np.searchsorted(keys, [now - DAY, now], "right")).last(COUNT)
    rows.sort(axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = PADDING
    return rows


def _uniform(article: Indices, first: int) -> _Pools:
    pool = np.flatnonzero(np.bincount(article))
    yield np.arange(first, len(article)), pool, np.full(len(article) - first, len(pool))


def _recent(article: Indices, time: Indices, first: int) -> _Pools:
    """Yields a pool for each hour. A new article joins the pool just after its first click."""
    last_click = np.zeros(int(article.max()) + 1, np.int64)
    pool = np.zeros(0, np.int64)
    edges = np.flatnonzero(np.diff(time // _HOUR)) + 1
    for start, end in pairwise([0, *edges.tolist(), len(time)]):
        pool = pool[np.argsort(-last_click[pool], kind="stable")]
        horizon = (time[start] // _HOUR - _RECENT_HOURS) * _HOUR
        pool = pool[: max(_FEWEST_RECENT, int((last_click[pool] >= horizon).sum()))]
        seen, where = np.unique(article[start:end], return_index=True)
        arrivals = start + np.sort(where[~np.isin(seen, pool)])
        rows = np.arange(max(start, first), end)
        sizes = len(pool) + np.searchsorted(time[arrivals], time[rows])
        pool = np.concatenate([pool, article[arrivals]])
        np.maximum.at(last_click, article[start:end], time[start:end])
        yield rows, pool, sizes


def _draw(
    rng: np.random.Generator,
    pool: Indices,
    sizes: Indices,
    base: Indices,
    clicked: Indices,
    width: int,
) -> Indices:
    """Draws all rows at once and redraws what is unfit. The few that stay so are drawn singly."""
    drawn = np.empty((len(sizes), COUNT), np.int32)
    pending = np.arange(len(sizes))
    unfit = np.ones(drawn.shape, np.bool_)
    for _ in range(_REDRAWS):
        trial = drawn[pending]
        trial[unfit] = pool[rng.integers(np.repeat(sizes[pending], unfit.sum(axis=1)))]
        trial.sort(axis=1)
        drawn[pending] = trial
        keys = base[pending, None] + trial
        unfit = clicked.take(np.searchsorted(clicked, keys), mode="clip") == keys
        unfit[:, 1:] |= trial[:, 1:] == trial[:, :-1]
        again = unfit.any(axis=1)
        pending, unfit = pending[again], unfit[again]
        if not len(pending):
            break
    for row in pending:
        start, end = np.searchsorted(clicked, [base[row], base[row] + width])
        allowed = np.setdiff1d(pool[: sizes[row]], clicked[start:end] - base[row])
        chosen = rng.permutation(allowed)[:COUNT]
        drawn[row] = PADDING
        drawn[row, : len(chosen)] = chosen
    return drawn

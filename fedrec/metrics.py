"""Ranking metrics as MIND's scorer defines them, except that ties get their expected value."""

from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import Impressions
from fedrec.errors import DataError, FedRecError

NAMES = ("auc", "mrr", "ndcg5", "ndcg10")


class Evaluation(msgspec.Struct, frozen=True):
    metrics: dict[str, float]
    scored: int
    skipped: int  # impressions with no click, or nothing but clicks


def _one_class(clicked: NDArray[np.bool_]) -> bool:
    return bool(clicked.all() or not clicked.any())


def can_score(split: Impressions) -> bool:
    return not all(_one_class(split.labels(row)) for row in range(len(split)))


def impression_metrics(scores: NDArray[np.floating], clicked: NDArray[np.bool_]) -> list[float]:
    """The metrics in NAMES for one impression that has both classes."""
    _, tie, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    # The chance that each rank holds a click, were ties broken at random.
    hits = np.repeat(np.bincount(tie, weights=clicked) / sizes, sizes)
    ranks = np.arange(1, len(scores) + 1)
    clicks = int(clicked.sum())
    inversions = float(hits @ ranks) - clicks * (clicks + 1) / 2
    discounts = 1 / np.log2(ranks + 1)
    return [
        1 - inversions / (clicks * (len(scores) - clicks)),
        float(hits @ (1 / ranks)) / clicks,
        *(hits[:k] @ discounts[:k] / discounts[: min(k, clicks)].sum() for k in (5, 10)),
    ]


def mean_metrics(
    impressions: Iterable[tuple[NDArray[np.floating], NDArray[np.bool_]]],
) -> Evaluation:
    totals, scored, skipped = np.zeros(len(NAMES)), 0, 0
    for scores, clicked in impressions:
        if not np.isfinite(scores).all():
            raise FedRecError(
                "the model gives scores that are not finite; lower its learning rates"
            )
        if _one_class(clicked):
            skipped += 1
        else:
            totals += impression_metrics(scores, clicked)
            scored += 1
    if not scored:
        raise DataError("no impression to score has both a click and an unclicked candidate")
    return Evaluation(dict(zip(NAMES, (totals / scored).tolist(), strict=True)), scored, skipped)

"""Ranking metrics as MIND's scorer and PGT's paper define them. Ties get their expected value."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import Impressions
from fedrec.errors import DataError, FedRecError
from fedrec.plugins import look_up

NAMES = ("auc", "mrr", "ndcg5", "ndcg10")
NEXT_CLICK_NAMES = ("hr5", "mrr20")
HEADINGS = {
    "auc": "AUC",
    "mrr": "MRR",
    "ndcg5": "nDCG@5",
    "ndcg10": "nDCG@10",
    "hr5": "HR@5",
    "mrr20": "MRR@20",
}

# A row for each impression or click that can be scored, and a column for each metric.
Measured = NDArray[np.float64]


class Evaluation(msgspec.Struct, frozen=True):
    metrics: dict[str, float]
    scored: int
    skipped: int  # impressions with no click, or nothing but clicks


def scored_rows(split: Impressions) -> NDArray[np.bool_]:
    """Mark each next click, and each impression with both a click and an unclicked article."""
    if split.next_click:
        return np.ones(len(split), np.bool_)
    before, shown = np.append(0, np.cumsum(split.clicked)), split.candidates
    clicks = before[shown.ends] - before[shown.starts]
    return np.asarray((clicks > 0) & (clicks < shown.ends - shown.starts))


def can_score(split: Impressions) -> bool:
    return bool(scored_rows(split).any())


def impression_metrics(scores: NDArray[np.floating], clicked: NDArray[np.bool_]) -> Measured:
    """Measure NAMES for one impression that can be scored, or for each row of such."""
    order, shown = np.argsort(-scores), scores.shape[-1]
    scores = np.take_along_axis(scores, order, -1)
    clicked = np.take_along_axis(clicked, order, -1)
    tie = np.cumsum(np.diff(scores, prepend=np.inf) != 0) - 1
    # The chance that each rank holds a click, were ties broken at random.
    hits = (np.bincount(tie, clicked.ravel()) / np.bincount(tie))[tie].reshape(scores.shape)
    ranks, clicks = np.arange(1, shown + 1), clicked.sum(-1)
    inversions = hits @ ranks - clicks * (clicks + 1) / 2
    discounts = 1 / np.log2(ranks + 1)
    best = np.cumsum(discounts)
    ndcg = (hits[..., :k] @ discounts[:k] / best[np.minimum(k, clicks) - 1] for k in (5, 10))
    auc = 1 - inversions / (clicks * (shown - clicks))
    return np.stack([auc, hits @ (1 / ranks) / clicks, *ndcg], -1)


def next_click_metrics(
    scores: NDArray[np.floating], clicked: NDArray[np.bool_], extra: Sequence[str] = ()
) -> Measured:
    """Measure NEXT_CLICK_NAMES for each row. A click that is not among the candidates is a miss.

    An empty place has the score -inf.
    """
    own = np.where(clicked, scores, -np.inf).max(1, keepdims=True)
    above, tied = (scores > own).sum(1), (scores == own).sum(1)
    ranks = np.arange(1, scores.shape[1] + 1)
    worth = np.column_stack([ranks <= 5, (ranks <= 20) / ranks])
    up_to = np.cumsum(np.vstack([[0, 0], worth]), axis=0)
    share = clicked.any(1) / np.maximum(tied, 1)
    return _with_extra(
        (up_to[above + tied] - up_to[above]) * share[:, None], extra, scores, clicked
    )


def _with_extra(
    measured: Measured,
    extra: Sequence[str],
    scores: NDArray[np.floating],
    clicked: NDArray[np.bool_],
) -> Measured:
    """Adds a column for each of these plug-ins, which gets one row's real candidates."""
    for name in extra:
        metric, rows = look_up("metric", name), zip(scores, clicked, scores > -np.inf, strict=True)
        measured = np.column_stack([measured, [metric(s[real], c[real]) for s, c, real in rows]])
        if not np.isfinite(measured).all():
            raise FedRecError(f"the metric {name!r} gave a value that is not finite")
    return measured


def require_finite(scores: NDArray[np.floating]) -> None:
    if not np.isfinite(scores).all():
        raise FedRecError("the model gives scores that are not finite; lower its learning rates")


def measure_impressions(
    scores: Iterable[NDArray[np.floating]], split: Impressions, extra: Sequence[str] = ()
) -> Measured:
    """Measure NAMES and the `extra` metrics for each impression that can be scored."""
    flat, shown = np.concatenate([np.zeros(0, np.float32), *scores]), split.candidates
    require_finite(flat)
    scored, lengths = scored_rows(split), shown.ends - shown.starts
    firsts, measured = np.cumsum(lengths) - lengths, np.zeros((len(split), len(NAMES) + len(extra)))
    for length in np.unique(lengths[scored]):
        rows, steps = np.flatnonzero(scored & (lengths == length)), np.arange(length)
        clicked = split.clicked[shown.starts[rows, None] + steps]
        own = flat[firsts[rows, None] + steps]
        measured[rows] = _with_extra(impression_metrics(own, clicked), extra, own, clicked)
    return measured[scored]


def summarise(measured: Measured, split: Impressions, extra: Sequence[str] = ()) -> Evaluation:
    if not len(measured):
        raise DataError(
            "there is no click to score"
            if split.next_click
            else "no impression to score has both a click and an unclicked candidate"
        )
    names = [*(NEXT_CLICK_NAMES if split.next_click else NAMES), *extra]
    if len(set(names)) < len(names):
        raise FedRecError(f"two metrics have one name: {', '.join(names)}")
    means = dict(zip(names, measured.mean(0).tolist(), strict=True))
    return Evaluation(means, len(measured), len(split) - len(measured))

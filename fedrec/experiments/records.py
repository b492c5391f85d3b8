"""What an experiment folder stores beside its runs."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import Impressions
from fedrec.metrics import Evaluation, impression_metrics, mean_metrics
from fedrec.storage import Versioned

EXPERIMENT = "experiment.json"
RESULT = "result.json"


class Scored(msgspec.Struct):
    test: Evaluation
    by_impression: bytes  # each one's AUC as a little-endian half float, for paired comparisons

    @property
    def aucs(self) -> NDArray[np.float64]:
        return np.frombuffer(self.by_impression, "<f2").astype(np.float64)


class Experiment(Versioned):
    data: str  # the name of its folder
    fingerprint: str
    split: str
    untrained: dict[str, Scored]


class Result(Versioned):
    name: str
    varied: dict[str, Any]
    round: int  # of the checkpoint that was scored
    rounds_done: int
    scored: Scored


def score(split: Impressions, scores: Iterable[NDArray[np.floating]]) -> Scored:
    pairs = list(zip(scores, map(split.labels, range(len(split))), strict=True))
    test = mean_metrics(pairs)
    aucs = [impression_metrics(s, y)[0] for s, y in pairs if y.any() and not y.all()]
    return Scored(test, np.array(aucs, "<f2").tobytes())

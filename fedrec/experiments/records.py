"""What an experiment folder stores beside its runs."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import Impressions
from fedrec.metrics import Evaluation, Measured, summarise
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


def score(measured: Measured, split: Impressions) -> Scored:
    return Scored(summarise(measured, split), measured[:, 0].astype("<f2").tobytes())

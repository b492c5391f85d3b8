"""The random streams that a recipe's seed gives. None reaches a key, a mask or privacy noise."""

from enum import IntEnum, unique

import numpy as np


@unique
class Stream(IntEnum):
    """The numbers are fixed: a stored run's cohorts and frozen weights follow from them."""

    USER_WEIGHTS = 1
    NEWS_WEIGHTS = 2
    COHORTS = 3
    NEGATIVES = 4
    DROPOUT_LAYERS = 5
    PAPER_GROUPS = 6
    SILENT_IN_TRAINING = 7
    CENTRAL_PASSES = 8
    SILENT_IN_REPORTS = 9
    AUDIT = 10
    ROWS = 20

    def rng(self, seed: int, *key: int) -> np.random.Generator:
        return np.random.default_rng([seed, self, *key])

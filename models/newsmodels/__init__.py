"""News recommenders as plain torch modules, with no files and no federation.

A recommender is a `NewsEncoder` and a `UserEncoder`, whose `scores` compares their vectors. FedNRM
is `LanguageNewsEncoder` with `FedNRMUserEncoder`; PGT is `PGTUserEncoder` over any fixed vectors.
"""

from newsmodels import baselines  # noqa: F401 (the import enters them under their names)
from newsmodels.language import SplitLanguageModel
from newsmodels.news import GivenNewsEncoder, LanguageNewsEncoder, NewsEncoder
from newsmodels.pgt import (
    OkuraUserEncoder,
    ParkUserEncoder,
    PGTUserEncoder,
    PGTWithoutAttention,
    PGTWithoutTau,
)
from newsmodels.scoring import LikenessScorer, PairScorer, Scorer, click_loss, click_scores
from newsmodels.trends import CountScorer, GlobalPreference, PopularityUserEncoder, TrendUserEncoder
from newsmodels.users import (
    FedNRMUserEncoder,
    LSTURUserEncoder,
    NAMLUserEncoder,
    NRMSUserEncoder,
    UserEncoder,
)
from newsmodels.words import WordNewsEncoder

__all__ = [
    "CountScorer",
    "FedNRMUserEncoder",
    "GivenNewsEncoder",
    "GlobalPreference",
    "LSTURUserEncoder",
    "LanguageNewsEncoder",
    "LikenessScorer",
    "NAMLUserEncoder",
    "NRMSUserEncoder",
    "NewsEncoder",
    "OkuraUserEncoder",
    "PGTUserEncoder",
    "PGTWithoutAttention",
    "PGTWithoutTau",
    "PairScorer",
    "ParkUserEncoder",
    "PopularityUserEncoder",
    "Scorer",
    "SplitLanguageModel",
    "TrendUserEncoder",
    "UserEncoder",
    "WordNewsEncoder",
    "click_loss",
    "click_scores",
]

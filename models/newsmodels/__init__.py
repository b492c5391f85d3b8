"""News recommenders as plain torch modules, with no files and no federation.

A recommender is a `NewsEncoder`, a `UserEncoder`, and the dot product of their vectors. FedNRM is
`LanguageNewsEncoder` with `FedNRMUserEncoder`.
"""

from newsmodels.language import SplitLanguageModel
from newsmodels.news import LanguageNewsEncoder, NewsEncoder
from newsmodels.scoring import click_loss, click_scores
from newsmodels.users import (
    FedNRMUserEncoder,
    LSTURUserEncoder,
    NAMLUserEncoder,
    NRMSUserEncoder,
    UserEncoder,
)
from newsmodels.words import WordNewsEncoder

__all__ = [
    "FedNRMUserEncoder",
    "LSTURUserEncoder",
    "LanguageNewsEncoder",
    "NAMLUserEncoder",
    "NRMSUserEncoder",
    "NewsEncoder",
    "SplitLanguageModel",
    "UserEncoder",
    "WordNewsEncoder",
    "click_loss",
    "click_scores",
]

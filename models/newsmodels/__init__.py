"""News recommenders as plain torch modules, with no files and no federation.

A recommender is a `NewsEncoder`, a `UserEncoder`, and the dot product of their vectors. FedNRM is
`LanguageNewsEncoder` with `FedNRMUserEncoder`.
"""

from newsmodels.language import SplitLanguageModel
from newsmodels.news import LanguageNewsEncoder, NewsEncoder
from newsmodels.scoring import click_loss, click_scores
from newsmodels.users import FedNRMUserEncoder, UserEncoder

__all__ = [
    "FedNRMUserEncoder",
    "LanguageNewsEncoder",
    "NewsEncoder",
    "SplitLanguageModel",
    "UserEncoder",
    "click_loss",
    "click_scores",
]

"""How well a model ranks readers' held-out clicks, learned through a noised sum."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fedrec.data.dataset import Floats
from fedrec.evaluation.metrics import NAMES, NEXT_CLICK_NAMES, Evaluation
from fedrec.evaluation.splits import measure
from fedrec.federation.holdings import Device, Download
from fedrec.federation.learning import among
from fedrec.federation.terms import FederationTerms
from fedrec.model import Model
from fedrec.model.vectors import ArticleTable


def scores(terms: FederationTerms, devices: Sequence[Device], download: Download) -> list[Floats]:
    """Returns two values for each device: its mean AUC or HR@5 less a half, and a half.

    The second counts the readers. A device that has nothing to score gives zeros.
    """
    assert terms.user is not None
    user, unchanged = copy.deepcopy(terms.user), torch.nn.Identity()
    if len(download.weights):
        torch.nn.utils.vector_to_parameters(torch.tensor(download.weights), user.parameters())
    table: Any = np.zeros((terms.articles, terms.recipe.model.width), np.float32)
    table[download.union] = download.vectors
    published = terms.reporting.published if terms.reporting else ()
    model = Model(unchanged, user, ArticleTable("sent", table), terms.categories, published).eval()  # type: ignore[arg-type]
    model.trends, sent = download.trends, np.isin(np.arange(terms.articles), download.union)
    given = []
    for device in devices:
        held = among(terms.split(device.holdings.clicks)[1], sent)
        personal = {device.reader: device.holdings.state.personal}
        own = measure(model, terms.recipe, held, personal)[:, 0]
        given.append(np.array([own.mean() - 0.5, 0.5] if len(own) else [0, 0], np.float32))
    return given


def estimate(total: Floats, asked: int, next_click: bool) -> Evaluation:
    """Estimates the readers' mean score. `scored` and `skipped` count readers, with noise."""
    excess, halves = total
    scored = int(np.clip(np.rint(2 * halves), 1, asked))
    name = (NEXT_CLICK_NAMES if next_click else NAMES)[0]
    return Evaluation({name: float(np.clip(0.5 + excess / scored, 0, 1))}, scored, asked - scored)

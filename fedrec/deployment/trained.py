"""The trained part of a ranking. It is the only part of a device that needs torch."""

from dataclasses import replace

import msgspec
import numpy as np
import torch

from fedrec.data.dataset import Floats, Indices, Ragged
from fedrec.deployment.feed import Weights
from fedrec.deployment.library import Catalogue
from fedrec.errors import RecipeError, RunError
from fedrec.evaluation.scorer import Scorer
from fedrec.federation.terms import FederationTerms
from fedrec.model import Model, build_user_encoder
from fedrec.model.batches import category_numbers, needs_trends
from fedrec.model.vectors import ArticleTable
from fedrec.recipes import Recipe
from newsmodels import UserEncoder


def user_encoder(recipe: Recipe) -> UserEncoder:
    user = build_user_encoder(recipe)
    if needs_trends(user, False, msgspec.structs.replace(recipe.model, ranking="model")):
        raise RecipeError(
            "a deployment adds the counts to a model's score, so it needs a user_encoder and a "
            "scorer that read no trends themselves"
        )
    return user


def training_terms(terms: FederationTerms, catalogue: Catalogue) -> FederationTerms:
    user = user_encoder(terms.recipe).train()
    return replace(terms, user=user, categories=category_numbers(catalogue.articles))


def model_over(recipe: Recipe, catalogue: Catalogue, weights: Weights | None) -> Model:
    user = user_encoder(recipe)
    if weights:
        flat = torch.tensor(np.frombuffer(weights.values, "<f4"))
        if len(flat) != sum(weight.numel() for weight in user.parameters()):
            raise RunError("the published weights do not fit the recipe's model")
        torch.nn.utils.vector_to_parameters(flat, user.parameters())
    table = ArticleTable("published", catalogue.vectors.astype(np.float16))
    return Model(torch.nn.Identity(), user, table, category_numbers(catalogue.articles)).eval()  # type: ignore[arg-type]


def scores(
    recipe: Recipe,
    catalogue: Catalogue,
    weights: Weights,
    read: Indices,
    offered: Indices,
    personal: list[float],
) -> Floats:
    model = model_over(recipe, catalogue, weights)
    own = np.zeros((1, model.user.personal_width), np.float32)
    if len(personal) == own.size:
        own[0] = personal
    scorer = Scorer(model, msgspec.structs.replace(recipe.model, ranking="model"))
    history = Ragged.from_lengths(read, np.array([len(read)]))
    return np.asarray(
        scorer.scores(scorer.readers(history, np.zeros(1, int), own), offered[None])[0]
    )

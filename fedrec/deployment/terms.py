"""The federation's terms and tasks where there is no roster, and the catalogue keeps growing."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from fedrec.data.dataset import DAY
from fedrec.deployment.feed import Question, Weights
from fedrec.deployment.library import Catalogue, Library
from fedrec.errors import RecipeError
from fedrec.federation.levels import level_of
from fedrec.federation.report_terms import ReportTerms
from fedrec.federation.spending import OWN
from fedrec.federation.tasks import Task, decode_task
from fedrec.federation.terms import FederationTerms
from fedrec.recipes import Recipe
from fedrec.trends.table import Trends


@dataclass(frozen=True)
class _OpenReportTerms(ReportTerms):
    readers: int

    @property
    def enrolled(self) -> int:
        return self.readers


def trains(recipe: Recipe) -> bool:
    return recipe.model.ranking == "both"


def check_deployable(recipe: Recipe) -> None:
    model, privacy = recipe.model, recipe.privacy
    needs = {
        "privacy=protected": recipe.mode == "protected",
        "ranking=counts or ranking=both": model.ranks_by_counts,
        "a budget_period of a day or more": privacy.budget_period >= DAY,
        "news_encoder=language": model.news_encoder in ("language", "auto"),
        "a frozen news encoder": not level_of(recipe).sends_rows,
        "validation_share=0": not privacy.validation_share,
        "next_click=false": not recipe.training.next_click,
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise RecipeError(f"a deployment needs {', and '.join(unmet)}")


def report_terms(recipe: Recipe, catalogue: Catalogue, readers: int) -> FederationTerms:
    """A device knows no other, so every group holds only the reader `OWN`. Training runs daily."""
    check_deployable(recipe)
    recipe = recipe.updated({"max_download": 1e6})  # devices hold every vector, and form no union
    alone, articles = level_of(recipe).directory(np.array([OWN]), str), catalogue.articles
    reporting = _OpenReportTerms(
        recipe, alone, articles, False, range(2**32), trains(recipe), False, readers
    )
    portion = DAY / recipe.privacy.budget_period
    return FederationTerms(recipe, alone, len(articles), reporting=reporting, portion=portion)


def task_of(
    question: Question, terms: FederationTerms, catalogue: Catalogue, library: Library
) -> Task:
    """Builds the task from the question and the downloads. An unsound one raises `Refusal`."""
    task: dict[str, Any] = {"type": question.kind, "round": question.round, "members": [OWN]}
    if question.kind != "report":
        task["union"] = np.arange(terms.articles, dtype="<i4").tobytes()
        task["vectors"] = catalogue.vectors.astype("<f4").tobytes()
    if question.weights is not None:
        task["weights"] = library.read("weights", question.weights, Weights).values
        task["trends"] = Trends.empty(terms.recipe.trends).to_bytes()
    return decode_task(msgspec.msgpack.encode(task), terms)

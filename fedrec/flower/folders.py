"""What a deployment keeps on disk: a public folder for all, and a private one for each node."""

import hashlib
import io
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import numpy as np

import secagg
from fedrec.data.dataset import Articles, Floats
from fedrec.errors import RecipeError, RunError
from fedrec.federation.directory import Directory
from fedrec.federation.levels import level_of
from fedrec.federation.report_terms import MOST_PERIODS, ReportTerms
from fedrec.federation.terms import FederationTerms
from fedrec.recipes import Recipe
from fedrec.runs.storage import Versioned, read_json, to_json

if TYPE_CHECKING:
    from newsmodels import UserEncoder

TERMS = "terms.json"
ROSTER = "roster.txt"
COMMITTEE = "committee.txt"
VECTORS = "vectors.npy"
IDENTITY = "identity.key"
CLICKS = "clicks.json"

# Seconds since 1970 on the data's clock. A recent time in milliseconds is beyond the limit.
TIME_LIMIT = 2**36
Time = Annotated[int, msgspec.Meta(ge=0, lt=TIME_LIMIT)]


class TrendTerms(msgspec.Struct, forbid_unknown_fields=True):
    start: Time  # nodes report for each period that has a second from here until before `end`
    end: Time
    training_end: Time  # devices are sent no trends from this time on
    views: bool
    trains: bool = True  # false where the model has no weights, so that reports get all the budget


class StoredTerms(Versioned, forbid_unknown_fields=True):
    recipe: Recipe
    articles: Articles
    next_click: bool = False
    trends: TrendTerms | None = None
    # The SHA-256 of that file, which puts it under the digest though nodes lack it.
    vectors: str = ""


@dataclass(frozen=True)
class Public:
    """What nodes must get from someone other than the server. Reader n is line n of the roster."""

    folder: Path
    stored: StoredTerms
    roster: list[secagg.PublicIdentity]
    committee: list[secagg.PublicIdentity]

    @classmethod
    def read(cls, folder: Path) -> "Public":
        stored = read_json(folder / TERMS, StoredTerms)
        check_deployable(stored.recipe)
        members = level_of(stored.recipe).committee
        committee = list(secagg.read_roster(folder / COMMITTEE)) if members else []
        public = cls(folder, stored, list(secagg.read_roster(folder / ROSTER)), committee)
        if len(committee) != members or not set(committee).isdisjoint(public.roster):
            raise RunError(f"{folder / COMMITTEE} must list {members} members, none on the roster")
        if len({len(column) for column in vars(stored.articles).values()}) != 1:
            raise RunError(f"the columns of the articles in {folder / TERMS} differ in length")
        if public.reporting and not 0 < len(public.reporting.periods) <= MOST_PERIODS:
            raise RunError(
                f"the trends in {folder / TERMS} must span from 1 to {MOST_PERIODS:,} periods"
            )
        return public

    @property
    def recipe(self) -> Recipe:
        return self.stored.recipe

    @property
    def articles(self) -> Articles:
        return self.stored.articles

    @cached_property
    def digest(self) -> bytes:
        return self._hash(self.stored)

    @property
    def fingerprint(self) -> str:
        """Of all but the recipe, some of whose keys a resumed run may change."""
        return self._hash({**msgspec.structs.asdict(self.stored), "recipe": None}).hex()

    @cached_property
    def directory(self) -> Directory:
        return level_of(self.recipe).directory(np.arange(len(self.roster)), self.roster.__getitem__)

    @cached_property
    def reporting(self) -> ReportTerms | None:
        if (trends := self.stored.trends) is None:
            return None
        recipe, length = self.recipe, self.recipe.trends.report_period
        return ReportTerms(
            recipe,
            level_of(recipe).report_groups(self.directory.readers, self.directory.identity),
            self.articles,
            trends.views,
            range(trends.start // length, -(-trends.end // length)),
            trends.trains,
            self.stored.next_click,
        )

    def terms(self) -> FederationTerms:
        """Enough for reports, and to know a node's peers."""
        return FederationTerms(
            self.recipe,
            self.directory,
            len(self.articles),
            next_click=self.stored.next_click,
            reporting=self.reporting,
        )

    def terms_for(self, user: "UserEncoder") -> FederationTerms:
        """All that training needs. This brings torch."""
        from fedrec.model.batches import category_numbers, needs_trends

        trends, path = self.stored.trends, self.folder / TERMS
        if needs_trends(user, self.stored.next_click, self.recipe.model) != (trends is not None):
            raise RunError(f"the recipe in {path} needs {'no ' if trends else ''}trends beside it")
        if trends and trends.trains != level_of(self.recipe).trains(user):
            raise RunError(f"the recipe in {path} needs trends.trains to be {not trends.trains}")
        categories = category_numbers(self.articles) if user.signal == "category" else None
        return replace(self.terms(), user=user, categories=categories)

    def vectors(self) -> Floats | None:
        """The publisher's own, by article. Only the server reads them."""
        if not self.stored.vectors:
            return None
        path = self.folder / VECTORS
        try:
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest() != self.stored.vectors.lower():
                raise RunError(f"{path} does not have the SHA-256 that {TERMS} gives")
            vectors = np.asarray(np.load(io.BytesIO(content)), np.float32)
        except (OSError, EOFError, ValueError) as error:
            raise RunError(f"cannot read {path}: {error}") from None
        if vectors.shape[:-1] != (len(self.articles),) or not np.isfinite(vectors).all():
            raise RunError(f"{path} needs a row of finite numbers for each article")
        return vectors

    def _hash(self, terms: object) -> bytes:
        return hashlib.sha256(
            to_json([terms, list(map(str, self.roster + self.committee))])
        ).digest()


def check_deployable(recipe: Recipe) -> None:
    if recipe.training.method != "federated" or recipe.simulation.aggregator != "secure":
        raise RecipeError("a deployment needs training=federated and aggregator=secure")
    if recipe.simulation.trend_sums == "drawn":
        raise RecipeError("trend_sums=drawn is for the simulation; a deployment's nodes report")
    if recipe.model.news_encoder == "clicks":
        raise RecipeError(
            "news_encoder=clicks needs pooled clicks, which a deployment never has; "
            "use news_encoder=ids"
        )

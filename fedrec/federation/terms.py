"""What server and devices agree on beforehand. A device trusts its own copy and no other."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import secagg
from fedrec.data.dataset import Indices
from fedrec.errors import DataError
from fedrec.federation import budget
from fedrec.recipe import Recipe
from secagg import codecs

# Nothing is clipped at `paper`, so the range has to be far wider than any healthy gradient.
PAPER_BOUND = 4096.0
PAPER_PRECISION = 1e-6
# Values round towards zero, so this is far below a clipped one. It still fits 32-bit lanes.
_PRECISION = 1e-4


class Directory:
    """Who is enrolled, under which key, and in which cohort. It is kept outside the server."""

    def __init__(
        self,
        readers: Indices,
        recipe: Recipe,
        identity: Callable[[int], secagg.PublicIdentity],
    ) -> None:
        if len(readers) < recipe.group_size:
            raise DataError(
                f"group_size is {recipe.group_size}, but only {len(readers)} readers have "
                "impressions to train on"
            )
        self.readers = readers
        self.identity = identity
        shuffled = np.random.default_rng([recipe.seed, 3]).permutation(readers)
        # Left-over readers are spread, since a smaller cohort would hide its members less.
        parts = np.array_split(shuffled, len(readers) // recipe.group_size)
        self.cohorts = [tuple(sorted(part.tolist())) for part in parts]
        self._cohort_of = {reader: cohort for cohort in self.cohorts for reader in cohort}

    def __contains__(self, reader: int) -> bool:
        return reader in self._cohort_of

    def cohort_of(self, reader: int) -> tuple[int, ...]:
        return self._cohort_of[reader]

    def roster(self, members: Sequence[int]) -> list[secagg.PublicIdentity]:
        return [self.identity(member) for member in members]


@dataclass(frozen=True)
class Terms:
    recipe: Recipe
    directory: Directory
    articles: int  # in the catalogue
    dense: int  # values in the user encoder
    period: int = 0  # of the data; a cohort forms one union in each

    @property
    def threat(self) -> secagg.Threat:
        return secagg.Threat.malicious()

    @property
    def sends_rows(self) -> bool:
        """Whether an update holds the gradient of the news vectors, which trains their encoder."""
        recipe = self.recipe
        if recipe.privacy != "protected":
            return not recipe.dp
        if recipe.send_rows == "auto":
            # Noisy rows are most of a round's cost, and add nothing to a frozen content start.
            return recipe.trained_layers > 0 or recipe.start != "content"
        return recipe.send_rows == "always"

    @cached_property
    def noise(self) -> dict[str, float]:
        """The least deviation in each part of a sum, in units of the clip."""
        if self.recipe.dp:
            return {"dense": budget.noise_for(self.recipe)}
        if not self.recipe.protected:
            return {}
        rows = {"rows": self.recipe.row_noise} if self.sends_rows else {}
        # A server that pools a reader's rounds averages the noise down to the recipe's.
        rounds = math.sqrt(self.recipe.participations)
        return {part: std * rounds for part, std in {"dense": self.recipe.noise, **rows}.items()}

    @cached_property
    def cost(self) -> float:
        """What an update spends at `dp`, worked out from the codec that encodes it."""
        return budget.cost_of(self.update_codec(0))

    def union_codec(self) -> codecs.BitmapUnion:
        return codecs.BitmapUnion(self.articles)

    def blank_update(self, union_size: int) -> dict[str, Any]:
        update: dict[str, Any] = {"dense": np.zeros(self.dense, np.float32)}
        if self.sends_rows:
            update["rows"] = np.zeros((union_size, self.recipe.width), np.float32)
        if not self.recipe.protected:
            update["clicks"] = np.zeros((), np.int32)
        return update

    def update_codec(self, union_size: int) -> codecs.Sum:
        like = self.blank_update(union_size)
        if not self.recipe.protected:
            return codecs.Sum(like, bound=PAPER_BOUND, precision=PAPER_PRECISION)
        noise = self.noise
        kind = codecs.Skellam if self.recipe.dp else codecs.Gaussian
        return codecs.Sum(
            like,
            bound=1.0,
            # Skellam noise can span only so many steps.
            precision=_PRECISION * (max(1.0, noise["dense"]) if self.recipe.dp else 1),
            max_norm=dict.fromkeys(noise, 1.0),
            noise={part: kind(std) for part, std in noise.items()},
        )

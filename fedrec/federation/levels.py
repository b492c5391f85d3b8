"""The privacy levels. Each decides who sums with whom, what is sent, and what it costs."""

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedrec import upgrades
from fedrec.data.dataset import Indices
from fedrec.errors import RecipeError
from fedrec.federation.directory import Directory, Group
from fedrec.federation.spending import Account
from fedrec.recipes import Recipe
from fedrec.recipes.sections import ModelSettings, PrivacySettings, TrainingSettings
from secagg import Privacy, codecs

if TYPE_CHECKING:
    from fedrec.model.gradients import Gradient
    from newsmodels import UserEncoder

Update = dict[str, Any]

# Nothing is clipped at `paper`, so the range has to be far wider than any healthy gradient.
PAPER_BOUND = 4096.0
PAPER_PRECISION = 1e-6


@dataclass(frozen=True)
class Level(ABC):
    settings: PrivacySettings
    model: ModelSettings
    training: TrainingSettings

    noised: ClassVar[bool] = True  # with fixed cohorts, and a budget that limits each device
    has_epsilon: ClassVar[bool] = True
    forms_unions: ClassVar[bool] = False  # an exact one in each round
    committee: ClassVar[int] = 0  # its size. Each adds all the noise; with 0, devices share it
    usual_noise_draws: ClassVar[float] = 0  # the variance of a sum, over the least that is safe
    assumption: ClassVar[str] = ""  # on which its epsilon rests

    @abstractmethod
    def rounds(self, directory: Directory) -> int: ...

    @abstractmethod
    def group(self, directory: Directory, number: int) -> Group: ...

    @abstractmethod
    def union_codec(self, articles: int, left: float) -> codecs.Codec[Any] | None:
        """Returns None where devices download the whole catalogue.

        `left` is the share of the budget that trends and validation leave.
        """

    @abstractmethod
    def update_codec(self, like: Update, share: float) -> codecs.Codec[Any]:
        """Returns a codec under which all of a reader's updates cost `share` of the budget."""

    @abstractmethod
    def pay(self, account: Account, rho: float) -> None:
        """Raises `Refusal`, or spends what the task costs."""

    @abstractmethod
    def part(self, share: float, rounds: int = 1) -> Privacy | None:
        """Returns that share of a reader's budget, or None where sums are exact."""

    def directory(
        self, readers: Indices, identity: Callable[[int], Any], size: int = 0
    ) -> Directory:
        size = max(size, self.cohort_size(len(readers)))
        # A committee's noise protects a reader in a sum of any size.
        return Directory(readers, self.training, identity, size, fewest=min(1, self.committee))

    def cohort_size(self, readers: int) -> int:
        return self.training.group_size

    def report_groups(self, readers: Indices, identity: Callable[[int], Any]) -> Directory:
        """Returns who sums trend reports with whom. With a committee, everyone is one group."""
        return self.directory(
            readers, identity, len(readers) if self.committee else self.settings.trend_group
        )

    @property
    def sends_rows(self) -> bool:
        """Whether an update holds the gradient of the news vectors, which trains their encoder."""
        return False

    def trains(self, user: "UserEncoder") -> bool:
        return self.model.ranking != "counts" and (self.sends_rows or bool(user.unfrozen))

    def blank_update(self, dense: int, union_size: int) -> Update:
        update = {"dense": np.zeros(dense, np.float32)}
        if self.sends_rows:
            update["rows"] = np.zeros((union_size, self.model.width), np.float32)
        return update

    def fill(self, update: Update, gradient: "Gradient") -> None:
        """Puts a gradient into a blank update."""
        update["dense"][:] = gradient.dense
        if "rows" in update:
            update["rows"][gradient.positions] = gradient.rows

    def weight(self, total: Update, contributors: int) -> int:
        """Returns the number that divides a sum into a mean."""
        return contributors

    def recentres_after(self, number: int) -> bool:
        return False

    @property
    def recentres(self) -> bool:
        return self.settings.recentre == "always" and self.model.content_start


class Paper(Level):
    """The published protocol, with random groups and exact sums, after which no epsilon holds."""

    noised = has_epsilon = False
    forms_unions = True

    def rounds(self, directory: Directory) -> int:
        return self.training.rounds

    def group(self, directory: Directory, number: int) -> Group:
        return directory.random_group(number)

    def union_codec(self, articles: int, left: float) -> codecs.Codec[Any]:
        return codecs.BitmapUnion(articles)

    def update_codec(self, like: Update, share: float) -> codecs.Codec[Any]:
        return codecs.Sum(like, bound=PAPER_BOUND, precision=PAPER_PRECISION)

    def pay(self, account: Account, rho: float) -> None:
        account.budget.record(b"exact sums", math.inf)

    def part(self, share: float, rounds: int = 1) -> None:
        return None

    @property
    def sends_rows(self) -> bool:
        return self.model.trains_news

    def blank_update(self, dense: int, union_size: int) -> Update:
        return {**super().blank_update(dense, union_size), "clicks": np.zeros((), np.int32)}

    def fill(self, update: Update, gradient: "Gradient") -> None:
        super().fill(update, gradient)
        update["clicks"][...] = gradient.clicks

    def weight(self, total: Update, contributors: int) -> int:
        return int(total["clicks"])

    def recentres_after(self, number: int) -> bool:
        """True only after rounds 1, 2, 4 and so on, since every vector must then be made anew."""
        return self.recentres and (number + 1).bit_count() == 1


class DifferentiallyPrivate(Level):
    """One epsilon for all that a reader sends. The devices of a fixed cohort add the noise."""

    usual_noise_draws = 2.8
    assumption = "under a third of its cohort helps the server"

    def rounds(self, directory: Directory) -> int:
        return min(self.training.rounds, len(directory.cohorts) * self.settings.participations)

    def group(self, directory: Directory, number: int) -> Group:
        return directory.cohorts[number % len(directory.cohorts)]

    def union_codec(self, articles: int, left: float) -> codecs.Codec[Any] | None:
        return None

    def update_codec(self, like: Update, share: float) -> codecs.Codec[Any]:
        privacy = self.part(share, self.settings.participations)
        return codecs.ClippedSum(like, self.settings.clip, privacy=privacy)

    def pay(self, account: Account, rho: float) -> None:
        # Every answer is paid for, whatever round the server says that it is.
        account.budget.charge(secrets.token_bytes(16), rho)

    def part(self, share: float, rounds: int = 1) -> Privacy:
        return Privacy(self.settings.epsilon, self.settings.delta).part(share, rounds)


class Protected(DifferentiallyPrivate):
    """A committee adds the noise, once for thousands. It protects a reader among any others."""

    committee = usual_noise_draws = 2
    assumption = "one of the two committee members is honest"

    def cohort_size(self, readers: int) -> int:
        return max(self.training.group_size, readers // self.settings.most_cohorts)

    def union_codec(self, articles: int, left: float) -> codecs.Codec[Any] | None:
        megabytes = 4e-6 * articles * self.model.width
        if not self.sends_rows and megabytes <= self.settings.max_download:
            return None
        return codecs.NoisyUnion(articles, self.part(left * self.settings.union_share))

    @property
    def sends_rows(self) -> bool:
        # Rows add nothing to a frozen content start, and would use up some of the clip.
        asked = self.model.trained_layers > 0 or not self.model.content_start
        return self.model.trains_news and asked


class Retired(DifferentiallyPrivate):
    """A level whose runs still open, and at which nothing more is trained."""

    has_epsilon = False

    def rounds(self, directory: Directory) -> int:
        upgrades.check_trainable(self.settings.level)
        return 0


_LEVELS: dict[str, type[Level]] = {
    "paper": Paper,
    "protected": Protected,
    "dp": DifferentiallyPrivate,
    upgrades.RETIRED: Retired,
}


def check_new(recipe: Recipe) -> None:
    """Raises `RecipeError` for a recipe that no new run may use, though a stored one opens."""
    if recipe.model.trained_layers and recipe.privacy.level == "dp":
        raise RecipeError("trained_layers has no effect at privacy=dp; set it to 0")
    chosen_exactly = recipe.training.patience and not recipe.privacy.validation_share
    if chosen_exactly and level_of(recipe).has_epsilon:
        raise RecipeError(
            "patience would stop by exact scores, which no epsilon covers; set validation_share "
            "for private ones, or patience=0"
        )


def level_of(recipe: Recipe) -> Level:
    return _LEVELS[recipe.privacy.level](recipe.privacy, recipe.model, recipe.training)

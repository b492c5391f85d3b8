"""What server and devices agree on beforehand. A device trusts its own copy and no other."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedrec.data.dataset import Impressions, Indices
from fedrec.federation.directory import Directory
from fedrec.federation.levels import Level, Update, level_of
from fedrec.federation.pairs import blank_packed
from fedrec.federation.report_terms import ReportTerms
from fedrec.federation.steps import HEAD
from fedrec.recipes import Recipe
from secagg import Refusal, codecs

if TYPE_CHECKING:
    from newsmodels import UserEncoder

# With less of a period's budget, noise would hide many of the articles that a whole one shows.
_LEAST_UNION_PORTION = 0.9


@dataclass(frozen=True)
class FederationTerms:
    recipe: Recipe
    directory: Directory
    articles: int  # in the catalogue
    user: "UserEncoder | None" = None  # only its architecture; reports need none
    next_click: bool = False
    categories: Indices | None = None
    reporting: ReportTerms | None = None  # where the model needs trends
    portion: float = 1.0  # of the period's budget for training, what this run may spend

    @cached_property
    def level(self) -> Level:
        return level_of(self.recipe)

    @cached_property
    def trains(self) -> bool:
        return self.user is not None and self.level.trains(self.user)

    @cached_property
    def dense(self) -> int:
        """How many values the user encoder has."""
        return sum(weight.numel() for weight in self.user.parameters()) if self.user else 0

    @property
    def reports(self) -> ReportTerms:
        if self.reporting is None:
            raise Refusal("this device's terms have no trends, so it reports none")
        return self.reporting

    @cached_property
    def learned_names(self) -> tuple[str, ...]:
        """The user encoder's parameters that train. Under noise, only those that can bear it."""
        assert self.user is not None
        return self.user.noise_tolerant if self.level.noised else self.user.unfrozen

    @cached_property
    def learned(self) -> Indices:
        """The places of those parameters among the user encoder's flat weights."""
        assert self.user is not None
        named = dict(self.user.named_parameters())
        flags = [name in self.learned_names for name in named]
        return np.flatnonzero(np.repeat(flags, np.array([w.numel() for w in named.values()], int)))

    @cached_property
    def pairs(self) -> bool:
        """Whether devices sum the statistic of pairs, and a head trains by Newton's steps."""
        model = self.recipe.model
        return self.trains and model.scorer_name == "pairs" and model.pairs_share > 0

    @cached_property
    def head(self) -> Indices:
        """The places of that head among the weights that train."""
        assert self.user is not None
        sizes = [self.user.get_parameter(name).numel() for name in self.learned_names]
        return np.flatnonzero(np.repeat([name == HEAD for name in self.learned_names], sizes))

    def blank_update(self, union_size: int) -> Update:
        update = self.level.blank_update(len(self.learned), union_size)
        return update | {"curvature": blank_packed(len(self.head))} if self.pairs else update

    @cached_property
    def pairs_codec(self) -> codecs.Codec[Any]:
        if not self.pairs:
            raise Refusal("this device's recipe has no statistic of pairs")
        privacy = self.level.part(self._after_union * self.recipe.model.pairs_share)
        return codecs.ClippedSum(blank_packed(self.recipe.model.width + 1), 1, privacy=privacy)

    @cached_property
    def union_codec(self) -> codecs.Codec[Any] | None:
        """None where nothing is spent on a union, since the run needs none or inherits one."""
        if not self.trains or self.inherits_joint_news:
            return None
        return self.level.union_codec(self.articles, self._left)

    @property
    def inherits_joint_news(self) -> bool:
        """Whether the run needs a joint news set, and has too little of the budget to form one."""
        partial = self.trains and self.portion < _LEAST_UNION_PORTION
        return partial and self.level.union_codec(self.articles, self._left) is not None

    def update_codec(self, union_size: int) -> codecs.Codec[Any]:
        share = self._after_union * (1 - self.pairs * self.recipe.model.pairs_share)
        return self.level.update_codec(self.blank_update(union_size), share)

    @property
    def _after_union(self) -> float:
        union = self.union_codec and self.union_codec.privacy
        return self._left - (union.share if union else 0)

    @property
    def validates(self) -> bool:
        return self.trains and self.recipe.privacy.validation_share > 0

    @cached_property
    def validation_codec(self) -> codecs.Codec[Any]:
        """The codec of the two values from -1/2 to 1/2 that a device sends at each checkpoint."""
        if not self.validates:
            raise Refusal("this device holds no clicks out, and so validates nothing")
        later = -(-self.level.rounds(self.directory) // self.recipe.training.checkpoint_every)
        share = self._after_trends * self.recipe.privacy.validation_share
        privacy = self.level.part(share, 1 + later)
        return codecs.ClippedSum(np.zeros(2, np.float32), 0.5**0.5, privacy=privacy)

    def check_codecs(self) -> None:
        """Raises `UsageError` if a share of the budget needs more noise than its sum can hold."""
        self.update_codec(1)
        _ = self.pairs and self.pairs_codec, self.validates and self.validation_codec

    def split(self, clicks: Impressions) -> tuple[Impressions, Impressions]:
        """Splits a device's rows into those to train on, and the newest fifth to validate on.

        A device with only one row trains on it.
        """
        if not self.validates or len(clicks) < 2:
            return clicks, clicks.take(np.arange(0))
        order, held = np.argsort(clicks.time, kind="stable"), max(1, len(clicks) // 5)
        return clicks.take(order[:-held]), clicks.take(order[-held:])

    @property
    def training_share(self) -> float:
        """The share of a period's budget that all its runs together may spend on training."""
        return 1 - self.reporting.share if self.reporting else 1

    @property
    def _after_trends(self) -> float:
        return self.training_share * self.portion

    @property
    def _left(self) -> float:
        """The share of the budget that this run has for the union, the pairs and the updates."""
        return self._after_trends * (1 - self.recipe.privacy.validation_share)

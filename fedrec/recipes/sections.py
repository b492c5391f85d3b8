"""A recipe's keys, by the part of fedrec that reads them. docs/recipes.md explains each."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from fedrec.upgrades import RETIRED

Positive = Annotated[float, Meta(ge=1e-6, le=1000)]
Seconds = Annotated[int, Meta(ge=1, le=366 * 86_400)]
Size = Annotated[int, Meta(ge=1, le=4096)]
SizeOrNone = Annotated[int, Meta(ge=0, le=4096)]
Count = Annotated[int, Meta(ge=0, le=2**32)]
Rate = Annotated[float, Meta(ge=0, le=100)]
Chance = Annotated[float, Meta(ge=0, lt=1)]

GIVEN_VECTORS = "file", "doc2vec", "clicks", "ids"
PAPER_CANDIDATES = 20
MONTH = 30 * 86_400


class ModelSettings(msgspec.Struct, frozen=True, kw_only=True):
    news_encoder: str = "language"
    language_model: str = "auto"
    trained_layers: Count = 0
    title_tokens: Annotated[int, Meta(ge=3, le=512)] = 30
    normalise: bool = True
    word_width: Size = 64
    train_words: bool = False
    train_news: bool = True

    user_encoder: str = "fednrm"
    width: Size = 128
    hidden: Size = 32
    heads: Size = 2
    attention: Size = 32
    id_width: SizeOrNone = 16
    history: Size = 100
    recent: SizeOrNone = 20
    dropout: Chance = 0.0
    residual: bool = True
    start: Literal["content", "random"] = "content"
    scorer: str = "auto"
    components: SizeOrNone = 32
    ranking: Literal["model", "counts", "both"] = "model"
    pairs_share: Annotated[float, Meta(ge=0, le=0.9)] = 0.0  # of the training budget

    objective: Literal["distance", "ranking"] = "distance"
    negatives: Size = 4

    def __post_init__(self) -> None:
        if self.hidden % self.heads:
            raise ValueError(f"heads={self.heads} does not divide hidden={self.hidden}")
        if self.content_start and not self.residual:
            raise ValueError("residual=false needs start=random")
        if self.trained_layers and not self.trains_news:
            raise ValueError("trained_layers needs news_encoder=language and train_news=true")

    @property
    def content_start(self) -> bool:
        return self.start == "content"

    @property
    def ranks_by_counts(self) -> bool:
        return self.ranking != "model"

    @property
    def scorer_name(self) -> str:
        if self.scorer != "auto":
            return self.scorer
        if self.user_encoder == "pgt" and self.content_start and self.objective == "ranking":
            return "counts"
        if self.user_encoder == "fednrm" and self.content_start:
            return "pairs" if self.pairs_share else "likeness"
        return "none"

    @property
    def parts(self) -> list[tuple[str, str]]:
        """The kind and the registered name of both encoders and of the scorer."""
        names = self.news_encoder, self.user_encoder, self.scorer_name
        return list(zip(("news_encoder", "user_encoder", "scorer"), names, strict=True))

    @property
    def trains_news(self) -> bool:
        return self.train_news and self.news_encoder not in ("auto", *GIVEN_VECTORS)


class TrainingSettings(msgspec.Struct, frozen=True, kw_only=True):
    method: Literal["federated", "central", "local-noise"] = msgspec.field(
        default="federated", name="training"
    )
    rounds: Count = 150
    checkpoint_every: Annotated[int, Meta(ge=1, le=2**32)] = 30
    patience: Count = 0
    group_size: Annotated[int, Meta(ge=3, le=5_000_000)] = 50
    seed: Count = 0
    metrics: str = ""

    next_click: bool = False
    sampled_negatives: Literal["uniform", "recent"] = "recent"
    data_seed: Count = 0

    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Rate = 1e-3
    news_learning_rate: Rate = 1e-3
    adam_beta1: Chance = 0.9
    adam_beta2: Chance = 0.999
    adam_tau: Annotated[float, Meta(gt=0, le=1000)] = 1e-8
    personal_learning_rate: Rate = 0.1
    local_clip: Annotated[float, Meta(gt=0, le=1000)] = 0.005
    local_noise: Rate = 0.015

    @property
    def extra_metrics(self) -> list[str]:
        return self.metrics.replace(",", " ").split()

    @property
    def adam(self) -> dict[str, Any]:
        """Adam's constants, as torch names them."""
        return {"betas": (self.adam_beta1, self.adam_beta2), "eps": self.adam_tau}


class PrivacySettings(msgspec.Struct, frozen=True, kw_only=True):
    level: Literal["protected", "dp", "paper", "protected-0.1"] = msgspec.field(
        default="protected", name="privacy"
    )
    clip: Positive = 1.0
    recentre: Literal["always", "never"] = "never"
    union_share: Annotated[float, Meta(ge=0.01, le=0.99)] = 0.2
    most_cohorts: Annotated[int, Meta(ge=1, le=2**32)] = 10
    max_download: Annotated[float, Meta(ge=0, le=1e6)] = 100.0  # megabytes
    participations: Annotated[int, Meta(ge=1, le=4096)] = 1
    epsilon: Annotated[float, Meta(ge=0.05, le=100)] = 8.0
    delta: Annotated[float, Meta(ge=1e-15, le=0.01)] = 1e-6
    budget_period: Count = 0  # seconds after which the budget renews, or 0 for never
    validation_share: Annotated[float, Meta(ge=0, le=0.9)] = 0.0

    trend_articles: Annotated[int, Meta(ge=1, le=2_000_000)] = 10_000
    trend_group: Annotated[int, Meta(ge=3, le=5_000_000)] = 1000
    trend_share: Annotated[float, Meta(ge=0.01, le=0.99)] = 0.5
    trend_total: Annotated[int, Meta(ge=1, le=100_000)] = 200


# Where a level's defaults differ from those above.
LEVEL_DEFAULTS: dict[str, dict[str, object]] = {
    "protected": {
        "optimizer": "sgd",
        "epsilon": 2.0,
        "budget_period": MONTH,
        "pairs_share": 0.3,
        "participations": 4,
        "most_cohorts": 1,
        "group_size": 1000,
        "checkpoint_every": 1,
    },
    "dp": {"optimizer": "sgd"},
}
SGD_DEFAULTS: dict[str, dict[str, object]] = {
    "protected": {"learning_rate": 1.0, "news_learning_rate": 0.01},
    "dp": {"learning_rate": 0.1},
}
_BUDGET_KEYS = "epsilon", "delta", "clip", "participations", "trend_share", "trend_total"
_LATER_BUDGET_KEYS = "budget_period", "validation_share"
_COMMITTEE_KEYS = "union_share", "max_download", "most_cohorts", "pairs_share"
# The keys that have no effect at a level.
IDLE_KEYS: dict[str, tuple[str, ...]] = {
    "protected": ("trend_group",),
    "dp": _COMMITTEE_KEYS,
    "paper": (*_BUDGET_KEYS, *_LATER_BUDGET_KEYS, *_COMMITTEE_KEYS),
    RETIRED: ("epsilon", "delta", *_LATER_BUDGET_KEYS, *_COMMITTEE_KEYS),
}


class TrendSettings(msgspec.Struct, frozen=True, kw_only=True):
    candidates: Literal["recent", "paper"] = "recent"
    pool: Annotated[int, Meta(ge=PAPER_CANDIDATES, le=4096)] = 100
    popular: Size = 5
    fresh: SizeOrNone = 3
    trend_window: Seconds = 86_400
    trend_period: Seconds = 300
    report_period: Seconds = 21_600
    online: Literal["always", "reading"] = "always"

    def periods_in_window(self, length: int) -> int:
        return -(-self.trend_window // length)


class SimulationSettings(msgspec.Struct, frozen=True, kw_only=True):
    aggregator: Literal["secure", "ideal"] = "secure"
    trend_sums: Literal["auto", "devices", "drawn"] = "auto"
    drop_rate: Chance = 0.05
    noise_only: bool = False

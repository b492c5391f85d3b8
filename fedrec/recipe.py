"""Everything that decides what a run trains and how. docs/recipes.md explains each key."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args, get_type_hints

import msgspec
from msgspec import Meta

from fedrec.errors import RecipeError
from fedrec.privacy import PrivacySettings, Seconds

Size = Annotated[int, Meta(ge=1, le=4096)]
SizeOrNone = Annotated[int, Meta(ge=0, le=4096)]
Count = Annotated[int, Meta(ge=0, le=2**32)]
Rate = Annotated[float, Meta(ge=0, le=100)]
Chance = Annotated[float, Meta(ge=0, lt=1)]

GIVEN_VECTORS = "file", "doc2vec", "clicks", "ids"
PAPER_CANDIDATES = 20


class Recipe(PrivacySettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    news_encoder: str = "language"
    language_model: str = "sentence-transformers/all-MiniLM-L6-v2"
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

    next_click: bool = False
    objective: Literal["distance", "ranking"] = "distance"
    candidates: Literal["recent", "paper"] = "recent"
    pool: Annotated[int, Meta(ge=PAPER_CANDIDATES, le=4096)] = 100
    popular: Size = 5
    fresh: SizeOrNone = 3
    trend_window: Seconds = 86_400
    trend_period: Seconds = 300

    training: Literal["federated", "central", "local-noise"] = "federated"
    rounds: Count = 150
    checkpoint_every: Annotated[int, Meta(ge=1, le=2**32)] = 30
    patience: Count = 0
    group_size: Annotated[int, Meta(ge=3, le=4096)] = 50
    negatives: Size = 4
    sampled_negatives: Literal["uniform", "recent"] = "uniform"
    data_seed: Count = 0
    learning_rate: Rate = 1e-3
    news_learning_rate: Rate = 1e-3
    personal_learning_rate: Rate = 0.1
    local_clip: Annotated[float, Meta(gt=0, le=1000)] = 0.005
    local_noise: Rate = 0.015
    seed: Count = 0

    aggregator: Literal["secure", "ideal"] = "secure"
    trend_sums: Literal["auto", "devices", "drawn"] = "auto"
    drop_rate: Chance = 0.05
    noise_only: bool = False

    def __post_init__(self) -> None:
        if self.hidden % self.heads:
            raise ValueError(f"heads={self.heads} does not divide hidden={self.hidden}")
        if self.start == "content" and not self.residual:
            raise ValueError("residual=false needs start=random")
        if self.training != "federated" and self.protected:
            raise ValueError(
                f"training={self.training} cannot give privacy={self.privacy}; "
                "it needs privacy=paper"
            )
        if self.trained_layers and not self.trains_news:
            raise ValueError("trained_layers needs news_encoder=language and train_news=true")
        if self.noise_only and not self.protected:
            raise ValueError("noise_only needs a privacy level that adds noise")

    @property
    def content_start(self) -> bool:
        return self.start == "content"

    @property
    def trains_news(self) -> bool:
        return self.train_news and self.news_encoder not in ("auto", *GIVEN_VECTORS)

    @property
    def mode(self) -> str:
        """One word for how the run treats clicks."""
        return self.privacy if self.training == "federated" else self.training

    def recentres_after(self, number: int) -> bool:
        """After rounds 1, 2, 4 and so on, since every vector must then be worked out again."""
        wanted = self.recentre == self.privacy or (self.recentre == "always" and not self.dp)
        return wanted and self.content_start and (number + 1).bit_count() == 1

    def differences(self, other: "Recipe") -> dict[str, Any]:
        """The keys in which this recipe differs from `other`, with their values here."""
        mine = msgspec.structs.asdict(self)
        return {key: value for key, value in mine.items() if value != getattr(other, key)}

    def updated(self, changes: Mapping[str, Any]) -> "Recipe":
        """A checked copy with these keys changed. Numbers and booleans may come as text."""
        types = get_type_hints(Recipe)
        for key, value in changes.items():
            if key not in self.__struct_fields__:
                raise RecipeError(f"no recipe key {key!r}{suggest(key, self.__struct_fields__)}")
            if (choices := get_args(types[key])) and value not in choices:
                raise RecipeError(f"no {key} {value!r}{suggest(str(value), choices)}")
        try:
            return msgspec.convert(
                {**msgspec.structs.asdict(self), **changes}, Recipe, strict=False
            )
        except msgspec.ValidationError as error:
            raise RecipeError(f"bad recipe: {str(error).replace('`$.', '`')}") from None


def suggest(wrong: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(wrong, names, n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; choose from {', '.join(names)}"


def parse_settings(settings: Iterable[str]) -> dict[str, str]:
    changes = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise RecipeError(f"{setting!r} is not KEY=VALUE")
        changes[key.strip()] = value.strip()
    return changes

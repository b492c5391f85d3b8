"""Everything that decides what a run trains and how. docs/fedrec.md explains each key."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args, get_type_hints

import msgspec
from msgspec import Meta

from fedrec.errors import RecipeError
from fedrec.privacy import PrivacySettings

Size = Annotated[int, Meta(ge=1, le=4096)]
Count = Annotated[int, Meta(ge=0, le=2**32)]
Rate = Annotated[float, Meta(ge=0, le=100)]
Chance = Annotated[float, Meta(ge=0, lt=1)]


class Recipe(PrivacySettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    news_encoder: str = "language"
    language_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    trained_layers: Count = 0
    title_tokens: Annotated[int, Meta(ge=3, le=512)] = 30
    normalise: bool = True

    user_encoder: str = "fednrm"
    width: Size = 64
    hidden: Size = 32
    heads: Size = 2
    attention: Size = 32
    id_width: Size = 16
    history: Size = 50
    recent: Size = 20
    dropout: Chance = 0.0
    residual: bool = True
    start: Literal["content", "random"] = "content"

    rounds: Count = 150
    group_size: Annotated[int, Meta(ge=3, le=4096)] = 50
    negatives: Size = 4
    learning_rate: Rate = 1e-3
    news_learning_rate: Rate = 1e-3
    personal_learning_rate: Rate = 0.1
    seed: Count = 0

    aggregator: Literal["secure", "ideal"] = "secure"
    drop_rate: Chance = 0.05
    noise_only: bool = False

    def __post_init__(self) -> None:
        if self.hidden % self.heads:
            raise ValueError(f"heads={self.heads} does not divide hidden={self.hidden}")
        if self.start == "content" and not self.residual:
            raise ValueError("residual=false needs start=random")
        if self.noise_only and not self.protected:
            raise ValueError("noise_only needs a privacy level that adds noise")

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

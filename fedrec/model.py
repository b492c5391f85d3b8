"""Builds the model that a recipe names, and runs its news encoder over a catalogue."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from fedrec.data.dataset import Articles, Indices
from fedrec.errors import RecipeError
from fedrec.recipe import Recipe, suggest
from fedrec.titles import Progress, TitleStates, load_language_model, no_progress
from newsmodels import FedNRMUserEncoder, LanguageNewsEncoder, NewsEncoder, UserEncoder

_CHUNK = 128
_CONTENT_SAMPLE = 8192

T = TypeVar("T")


class NewsInputs(Protocol):
    """A catalogue in the form that one kind of news encoder reads."""

    source: str  # names whatever the weights rely on and a run does not store
    lengths: Indices  # by article; those of like length are encoded together

    def batch(self, articles: Indices) -> tuple[Tensor, ...]: ...


def _language_news(
    recipe: Recipe, articles: Articles, cache: Path | None, progress: Progress
) -> tuple[NewsEncoder, NewsInputs]:
    tokenizer, language = load_language_model(recipe.language_model, recipe.trained_layers)
    return (
        LanguageNewsEncoder(language, recipe.width, recipe.attention, recipe.normalise),
        TitleStates(articles.titles, tokenizer, language, recipe.title_tokens, cache, progress),
    )


def _fednrm_user(recipe: Recipe) -> UserEncoder:
    return FedNRMUserEncoder(
        recipe.width,
        hidden=recipe.hidden,
        heads=recipe.heads,
        attention=recipe.attention,
        id_width=recipe.id_width,
        recent=recipe.recent,
        dropout=recipe.dropout,
        residual=recipe.residual,
        content_start=recipe.start == "content",
    )


NEWS_ENCODERS: dict[
    str, Callable[[Recipe, Articles, Path | None, Progress], tuple[NewsEncoder, NewsInputs]]
] = {"language": _language_news}
USER_ENCODERS: dict[str, Callable[[Recipe], UserEncoder]] = {"fednrm": _fednrm_user}


class Model(nn.Module):
    """What the server holds: both encoders and the public catalogue, and nothing of any reader."""

    def __init__(self, news: NewsEncoder, user: UserEncoder, inputs: NewsInputs) -> None:
        super().__init__()
        self.news = news
        self.user = user
        self.inputs = inputs

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    @torch.no_grad()
    def encode(self, articles: Indices) -> Tensor:
        parts = list(self._chunks(articles))
        vectors = torch.cat([self.news(*self.inputs.batch(articles[part])) for part in parts])
        return vectors[np.argsort(np.concatenate(parts))]

    def backpropagate(self, articles: Indices, rows: Tensor) -> None:
        """Adds to the news encoder's gradients, given those of these articles' vectors.

        Each chunk is encoded again, so memory does not grow with the number of articles.
        """
        for part in self._chunks(articles):
            self.news(*self.inputs.batch(articles[part])).backward(rows[part])

    def _chunks(self, articles: Indices) -> list[Indices]:
        order = np.argsort(self.inputs.lengths[articles], kind="stable")
        return list(np.split(order, range(_CHUNK, len(order), _CHUNK)))


@contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Seeds torch for a block, and leaves the caller's random state as it was."""
    with torch.random.fork_rng():
        torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
        yield


def build_user_encoder(recipe: Recipe) -> UserEncoder:
    build = _look_up(USER_ENCODERS, "user_encoder", recipe.user_encoder)
    with seeded(recipe.seed, 1):
        return build(recipe)


def build_model(
    recipe: Recipe, articles: Articles, cache: Path | None = None, progress: Progress = no_progress
) -> Model:
    """The untrained model. `cache` replaces the user's cache folder."""
    user = build_user_encoder(recipe)
    build_news = _look_up(NEWS_ENCODERS, "news_encoder", recipe.news_encoder)
    with seeded(recipe.seed, 2):
        news, inputs = build_news(recipe, articles, cache, progress)
    if recipe.start == "content":
        sample = np.random.default_rng(0).permutation(len(articles))[:_CONTENT_SAMPLE]
        parts = np.split(sample, range(_CHUNK, len(sample), _CHUNK))
        news.start_from_content(inputs.batch(part) for part in parts)
    return Model(news, user, inputs).eval()


def _look_up(builders: Mapping[str, T], key: str, name: str) -> T:
    if name not in builders:
        raise RecipeError(f"no {key} {name!r}{suggest(name, builders)}")
    return builders[name]

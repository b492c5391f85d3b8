"""Builds the model that a recipe names, and runs its news encoder over a catalogue."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedrec.data.dataset import Articles, Indices
from fedrec.data.language import with_encoder
from fedrec.errors import RecipeError
from fedrec.model.batches import Surroundings, category_numbers
from fedrec.model.hardware import accelerated, accelerator, precise
from fedrec.model.titles import TitleStates, load_language_model
from fedrec.model.vectors import ArticleTable, require_titles
from fedrec.model.words import FieldTokens, PretrainedWords, named_news
from fedrec.plugins import construct, look_up
from fedrec.progress import Progress, no_progress
from fedrec.recipes import Recipe
from fedrec.recipes.sections import GIVEN_VECTORS, ModelSettings
from fedrec.recipes.streams import Stream
from fedrec.trends.table import Trends
from newsmodels import (
    GivenNewsEncoder,
    LanguageNewsEncoder,
    NewsEncoder,
    SplitLanguageModel,
    UserEncoder,
)

_CHUNK = 128
_CONTENT_SAMPLE = 8192
_CENTRE_SAMPLE = 4096
_LANGUAGE = "language", "auto"  # `auto` reads titles if it has been given no table of vectors


class NewsInputs(Protocol):
    """A catalogue in the form that one kind of news encoder reads."""

    @property
    def source(self) -> str:
        """A name for what the weights rely on, such as the language model's fingerprint."""

    @property
    def lengths(self) -> Indices:
        """Each article's length in tokens. Articles of like length are encoded together."""

    def batch(self, articles: Indices) -> tuple[Tensor, ...]: ...


def _language_news(
    settings: ModelSettings, articles: Articles, cache: Path | None, progress: Progress
) -> tuple[NewsEncoder, NewsInputs]:
    tokenizer, language = load_language_model(settings.language_model, settings.trained_layers)
    language.to(accelerator())
    return (
        LanguageNewsEncoder(language, settings.width, settings.attention, settings.normalise),
        TitleStates(articles.titles, tokenizer, language, settings.title_tokens, cache, progress),
    )


class Model(nn.Module):
    """What the server holds: both encoders, the catalogue and the trends, and no reader's data.

    The news encoder may be on a GPU. Its vectors and the user encoder are always on the CPU.
    """

    def __init__(
        self,
        news: NewsEncoder,
        user: UserEncoder,
        inputs: NewsInputs,
        categories: Indices,
        published: Indices | Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.news = news
        self.user = user
        self.inputs = inputs
        self.categories = categories
        self.published = np.array(published, np.int64)
        self.trends: Trends | None = None

    @property
    def surroundings(self) -> Surroundings:
        return Surroundings(self.user, self.trends, self.categories)

    @property
    def knows_content(self) -> bool:
        """False where vectors are made from ids, so that their cosines are noise."""
        return not self.inputs.source.startswith("ids,")

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def stored(self) -> dict[str, Tensor]:
        """All weights and buffers, but for the frozen ones of the pretrained encoder."""
        modules = self.named_modules(remove_duplicate=False)
        given = tuple(
            f"{n}." for n, m in modules if isinstance(m, SplitLanguageModel | PretrainedWords)
        )
        own = {name: w for name, w in self.state_dict().items() if not name.startswith(given)}
        return own | {name: weight.detach() for name, weight in self.trained().items()}

    def batch(self, articles: Indices) -> tuple[Tensor, ...]:
        return tuple(part.to(self._device) for part in self.inputs.batch(articles))

    @torch.no_grad()
    def encode(self, articles: Indices) -> Tensor:
        """Computes in float32, so that a run ranks nearly alike on a GPU and on the CPU."""
        parts = list(self._chunks(articles))
        with precise():
            vectors = torch.cat([self._vectors(articles[part]) for part in parts])
        return vectors[np.argsort(np.concatenate(parts))]

    def backpropagate(self, articles: Indices, rows: Tensor) -> None:
        """Adds to the news encoder's gradients, given those of these articles' vectors.

        Each chunk is encoded again, so memory does not grow with the number of articles.
        """
        for part in self._chunks(articles):
            with accelerated(self._device):
                vectors = self._vectors(articles[part])
            torch.autograd.backward(vectors, rows[part])

    def recentre(self, articles: Indices) -> None:
        articles = articles[:: -(-len(articles) // _CENTRE_SAMPLE)]
        self.news.recentre(self.batch(articles[part]) for part in self._chunks(articles))

    @property
    def _device(self) -> torch.device:
        return next(self.news.parameters(), torch.zeros(0)).device

    def _vectors(self, articles: Indices) -> Tensor:
        vectors: Tensor = self.news(*self.batch(articles))
        return vectors.float().cpu()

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
    """Build it with its scorer. Each constructor argument gets the recipe key of its name."""
    kind = look_up("user_encoder", recipe.model.user_encoder)
    known = {**recipe.flat(), "content_start": recipe.model.content_start}
    with seeded(recipe.training.seed, Stream.USER_WEIGHTS):
        user: UserEncoder = construct(kind, known)
        if (name := recipe.model.scorer_name) != "none":
            scorer = construct(look_up("scorer", name, "auto", "none"), known)
            try:
                user.score_with(scorer)
            except ValueError as error:
                raise RecipeError(f"{error}, so it needs scorer=none") from None
    if recipe.training.method != "central" and any(
        isinstance(m, _BatchNorm) for m in user.modules()
    ):
        raise RecipeError("batch norm pools readers, so it needs --central; use nn.LayerNorm")
    return user


def build_model(
    recipe: Recipe,
    articles: Articles,
    cache: Path | None = None,
    progress: Progress = no_progress,
    table: ArticleTable | None = None,
) -> Model:
    """Build the untrained model, with its content start if the recipe has one.

    `cache` replaces the user's cache folder. With `table`, its vectors replace the titles.
    """
    model = assemble_model(recipe, articles, cache, progress, table)
    if recipe.model.trains_news and not any(w.requires_grad for w in model.news.parameters()):
        raise RecipeError("the news encoder has no weights to train, so it needs train_news=false")
    # Vectors that never train are of no use unless they start from the content.
    fixed = not recipe.model.trains_news and not isinstance(model.inputs, FieldTokens)
    if recipe.model.content_start or fixed:
        sample = np.random.default_rng(0).permutation(len(articles))[:_CONTENT_SAMPLE]
        parts = np.split(sample, range(_CHUNK, len(sample), _CHUNK))
        model.news.start_from_content(model.batch(part) for part in parts)
    return model


def assemble_model(
    recipe: Recipe,
    articles: Articles,
    cache: Path | None = None,
    progress: Progress = no_progress,
    table: ArticleTable | None = None,
) -> Model:
    """Build the architecture alone, for weights that are about to be loaded."""
    user = build_user_encoder(recipe)
    news: NewsEncoder
    inputs: NewsInputs
    with seeded(recipe.training.seed, Stream.NEWS_WEIGHTS):
        if table is not None:
            given = table.vectors.shape[1] if table.projected else None
            news, inputs = GivenNewsEncoder(recipe.model.width, given), table
        elif (name := recipe.model.news_encoder) in _LANGUAGE:
            require_titles(articles, recipe)
            settings = with_encoder(recipe, articles.titles).model
            news, inputs = _language_news(settings, articles, cache, progress)
        else:
            kind = look_up("news_encoder", name, *_LANGUAGE, *GIVEN_VECTORS)
            news, inputs = named_news(kind, with_encoder(recipe, articles.titles), articles, cache)
    categories = category_numbers(articles)
    return Model(news.to(accelerator()), user, inputs, categories, articles.published).eval()

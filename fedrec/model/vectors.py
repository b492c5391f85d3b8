"""Articles as fixed vectors: from the data's own file, Doc2Vec, earlier clicks, or ids alone."""

import hashlib
import importlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedrec.data.dataset import PADDING, Articles, Dataset, Events, Floats, Indices, Ragged
from fedrec.errors import RecipeError
from fedrec.recipes import Recipe
from fedrec.recipes.sections import GIVEN_VECTORS

# Beside an article's own code, the length given to its category and to what led to it.
_CATEGORY_WEIGHT = 0.5
_CONTEXT_WEIGHT = 0.3
_CONTEXT_CLICKS = 3
# PGT's paper lowers the rate by 0.001 every ten epochs, and does not say how many it ran.
_DOC2VEC = {"window": 10, "alpha": 0.025, "min_alpha": 0.015, "epochs": 100, "min_count": 1}


@dataclass(frozen=True)
class ArticleTable:
    kind: str
    vectors: NDArray[np.float16]  # of length 1

    @property
    def projected(self) -> bool:
        """Whether a layer centres and narrows them. For `clicks` that would leak later clicks."""
        return self.kind in ("file", "doc2vec")

    @property
    def source(self) -> str:
        return f"{self.kind}, {self.vectors.shape[1]} wide"

    @property
    def lengths(self) -> Indices:
        return np.broadcast_to(1, len(self.vectors))

    def batch(self, articles: Indices) -> tuple[Tensor, ...]:
        return (torch.from_numpy(self.vectors[articles]).float(),)


def article_table(recipe: Recipe, data: Dataset) -> ArticleTable | None:
    """Return the recipe's fixed vectors, or None if its news encoder reads the titles itself."""
    kind = (
        _chosen(recipe, data) if recipe.model.news_encoder == "auto" else recipe.model.news_encoder
    )
    if kind not in GIVEN_VECTORS:
        return None
    if kind == "file":
        if (vectors := data.vectors) is None:
            raise RecipeError("news_encoder=file needs data that brings its articles' vectors")
    elif kind == "doc2vec":
        vectors = _doc2vec(data.articles, recipe)
    else:
        vectors = _public_codes(data.articles, recipe.model.width)
    if kind == "clicks":
        if reason := _why_not_clicks(recipe, data):
            raise RecipeError(f"news_encoder=clicks {reason}; use news_encoder=ids")
        vectors = vectors + _CONTEXT_WEIGHT * _contexts(data.events(), vectors)
    return ArticleTable(kind, unit(vectors).astype(np.float16))


def public_table(kind: str, articles: Articles, width: int) -> ArticleTable:
    """The vectors of `ids`, which are also those of `clicks` for articles that no one has read."""
    return ArticleTable(kind, unit(_public_codes(articles, width)).astype(np.float16))


def require_titles(articles: Articles, recipe: Recipe) -> None:
    if not any(articles.titles):
        raise RecipeError(
            f"news_encoder={recipe.model.news_encoder} reads titles, and this data has none; "
            "use --recipe pgt with its own news_encoder=auto"
        )


def _chosen(recipe: Recipe, data: Dataset) -> str:
    if data.vectors is not None:
        return "file"
    if any(data.articles.titles):
        return "language"
    return "ids" if _why_not_clicks(recipe, data) else "clicks"


def _why_not_clicks(recipe: Recipe, data: Dataset) -> str | None:
    if recipe.training.method != "central":
        return "would show the server single clicks, so it needs --central"
    if not data.train.next_click or recipe.trends.candidates != "recent":
        return "needs next clicks and candidates=recent, where no unclicked article is ranked"
    return None


def _codes(names: Sequence[str], width: int) -> Floats:
    """Nearly orthogonal vectors. Each follows from its name, whatever else the catalogue holds."""
    digests = b"".join(hashlib.shake_128(name.encode()).digest(-(-width // 8)) for name in names)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8).reshape(len(names), -1), 1, count=width)
    return (2 * bits.astype(np.float32) - 1) / np.float32(width**0.5)


def _public_codes(articles: Articles, width: int) -> Floats:
    categories = _codes([f"category {name}" for name in articles.categories], width)
    categories[[not name for name in articles.categories]] = 0
    return _codes(articles.ids, width) + np.float32(_CATEGORY_WEIGHT) * categories


def _contexts(clicks: Events, codes: Floats) -> Floats:
    """What each article's first reader had just read. Exact trends list no article before that."""
    clicked, first = np.unique(clicks.article, return_index=True)
    own = Ragged.grouping(clicks.reader)
    place = np.empty(len(clicks), np.int64)
    place[own.values] = np.arange(len(clicks))
    before = Ragged(clicks.article[own.values], own.starts[clicks.reader[first]], place[first])
    contexts = np.zeros_like(codes)
    for read in before.last(_CONTEXT_CLICKS).T:
        contexts[clicked[read != PADDING]] += codes[read[read != PADDING]]
    return unit(contexts)


def _doc2vec(articles: Articles, recipe: Recipe) -> Floats:
    require_titles(articles, recipe)
    try:
        gensim = importlib.import_module("gensim")
    except ImportError:
        raise RecipeError(
            "news_encoder=doc2vec needs: pip install '.[doc2vec]' in secagg's source folder"
        ) from None
    texts = (f"{t} {a}" for t, a in zip(articles.titles, articles.abstracts, strict=True))
    # By default it drops words of over 15 letters, which Norwegian and German are full of.
    words = (gensim.utils.simple_preprocess(text, max_len=100) for text in texts)
    documents = [gensim.models.doc2vec.TaggedDocument(w, [n]) for n, w in enumerate(words)]
    if not any(document.words for document in documents):
        raise RecipeError("news_encoder=doc2vec finds no words in the titles")
    # More workers would make the result depend on their timing.
    model = gensim.models.Doc2Vec(
        documents,
        vector_size=recipe.model.width,
        workers=1,
        seed=recipe.training.seed % 2**31,
        **_DOC2VEC,
    )
    return np.asarray(model.dv.vectors)


def unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("...j,...j->...", vectors, vectors, dtype=np.float64))
    return np.divide(vectors, np.maximum(lengths, 1e-30)[..., None], dtype=np.float32)  # type: ignore[no-any-return]

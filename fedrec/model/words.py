"""Tokens and word vectors for the news encoders that have no language model."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedrec.data.dataset import Articles, Indices
from fedrec.errors import RecipeError, suggest
from fedrec.model.titles import cache_entry, fingerprint, load_language_model, staged
from fedrec.model.vectors import require_titles
from fedrec.plugins import construct
from fedrec.recipes import Recipe
from newsmodels import NewsEncoder

HASHED_IDS = "hashed ids"  # the source of an encoder that reads no text
_DEVIATION = 0.4  # of each coordinate; about that of GloVe, which the baselines' papers use
_CATEGORY_TOKENS = 8
_ABSTRACT_TOKENS = 50
_BLOCK = 4096


class PretrainedWords(nn.Embedding):
    """Word vectors from a language model. A run stores them only if they train."""


class FieldTokens:
    """Each article's tokens in every field, padded with -1."""

    def __init__(self, source: str, fields: list[Indices]) -> None:
        self.source = source
        self._fields = fields
        self.lengths: Indices = np.sum([(field >= 0).sum(1) for field in fields], axis=0)

    def batch(self, articles: Indices) -> tuple[Tensor, ...]:
        inputs: list[Tensor] = []
        for field in self._fields:
            tokens = torch.from_numpy(field[articles])
            tokens = tokens[:, : max(1, int((tokens >= 0).sum(1).max()))]
            inputs += tokens.clamp(min=0), tokens >= 0
        return tuple(inputs)


def named_news(
    kind: type[NewsEncoder], recipe: Recipe, articles: Articles, cache: Path | None
) -> tuple[NewsEncoder, FieldTokens]:
    """An encoder from the registry, and the fields that it reads."""
    settings, known, source = recipe.model, recipe.flat(), HASHED_IDS
    if settings.content_start and kind.start_from_content is NewsEncoder.start_from_content:
        raise RecipeError(f"news_encoder={settings.news_encoder} needs start=random")
    sections = zip(articles.categories, articles.subcategories, strict=True)
    texts = {
        "title": (articles.titles, settings.title_tokens),
        "category": ([" ".join(section).strip() for section in sections], _CATEGORY_TOKENS),
        "abstract": (articles.abstracts, _ABSTRACT_TOKENS),
    }
    for field in set(kind.reads) - {"id", *texts}:
        raise RecipeError(f"{kind.__name__} reads {field!r}{suggest(field, ['id', *texts])}")
    if texts.keys() & kind.reads:
        require_titles(articles, recipe)
        tokenizer, language = load_language_model(settings.language_model, 0)
        pretrained: Any = language.encoder
        vectors = _narrowed(pretrained.get_input_embeddings().weight, settings.word_width)
        known["words"] = PretrainedWords.from_pretrained(vectors, freeze=not settings.train_words)  # type: ignore[no-untyped-call]
        source = fingerprint(tokenizer, language)
    fields = [
        _hashes(articles.ids) if field == "id" else _tokens(tokenizer, source, *texts[field], cache)
        for field in kind.reads
    ]
    return construct(kind, known), FieldTokens(source, fields)


def _hashes(ids: list[str]) -> Indices:
    """Hash each id twice. No place in the catalogue is used, so a run can read another one."""
    digests = b"".join(hashlib.shake_128(name.encode()).digest(8) for name in ids)
    halves: Indices = (np.frombuffer(digests, "<u4").reshape(-1, 2) >> 1).astype(np.int32)
    return halves


def _narrowed(table: Tensor, width: int) -> Tensor:
    """The leading principal components of a language model's word vectors."""
    if width > table.shape[1]:
        raise RecipeError(f"word_width={width} exceeds the encoder's width, {table.shape[1]}")
    centred = table - table.mean(0)
    axes = torch.linalg.eigh((centred.T @ centred).double()).eigenvectors[:, -width:].float()
    # Frozen vectors are not stored, so their signs must not depend on the machine.
    axes *= axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    vectors: Tensor = centred @ axes
    return vectors * (_DEVIATION / vectors.std())


def _tokens(
    tokenizer: Any, source: str, texts: list[str], length: int, cache: Path | None
) -> Indices:
    path = cache_entry(cache, "tokens", [source, length, texts]).with_suffix(".npy")
    if not path.exists():
        with staged(path) as draft:
            np.save(draft, _tokenise(tokenizer, texts, length))
    tokens: Indices = np.load(path)
    return tokens


def _tokenise(tokenizer: Any, texts: list[str], length: int) -> Indices:
    distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    table = np.full((len(distinct), length), -1, np.int32)
    ordered = list(distinct)
    for start in range(0, len(ordered), _BLOCK):
        block = ordered[start : start + _BLOCK]
        encoded = tokenizer(block, truncation=True, max_length=length, add_special_tokens=False)
        for row, tokens in enumerate(encoded["input_ids"], start):
            table[row, : len(tokens)] = tokens
    return table[[distinct[text] for text in texts]]

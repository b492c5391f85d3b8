"""Refuses a pretrained encoder that cannot read the titles."""

import re
from collections.abc import Sequence
from typing import Any

from fedrec.data.dataset import Dataset
from fedrec.data.language import MOST_UNREAD, MULTILINGUAL, sample, share_not_english, with_encoder
from fedrec.errors import RecipeError
from fedrec.model.titles import quiet_transformers
from fedrec.recipes import Recipe
from fedrec.recipes.sections import GIVEN_VECTORS

_MOST_UNKNOWN = 0.3  # of the tokens of a title that counts as read
_WORDS_AT_ONCE = 20


def legible(recipe: Recipe, data: Dataset) -> Recipe:
    """The recipe with its encoder named, once that is known to read the titles."""
    return legible_titles(recipe, data.articles.titles, has_vectors=data.vectors is not None)


def legible_titles(recipe: Recipe, every_title: list[str], has_vectors: bool = False) -> Recipe:
    recipe, titles = with_encoder(recipe, every_title), sample(every_title)
    name, kind = recipe.model.language_model, recipe.model.news_encoder
    if not titles or kind in GIVEN_VECTORS or (kind == "auto" and has_vectors):
        return recipe
    try:
        tokenizer = quiet_transformers().AutoTokenizer.from_pretrained(
            name, trust_remote_code=False
        )
    except (OSError, ValueError):
        return recipe  # building the model reports it
    if (share := _share_unknown(tokenizer, titles)) > MOST_UNREAD:
        cause = f"{share:.0%} of them are largely tokens that it does not know"
    elif (share := share_not_english(titles)) > MOST_UNREAD and _is_english(tokenizer):
        cause = f"its vocabulary is English, and {share:.0%} of them are not"
    else:
        return recipe
    fix = "one for their language" if name == MULTILINGUAL else f"auto, for {MULTILINGUAL}"
    raise RecipeError(
        f"the encoder {name} cannot read these titles: {cause}; set language_model to {fix}"
    )


def _share_unknown(tokenizer: Any, titles: Sequence[str]) -> float:
    words = [re.sub(r"[!-@\[-`{-~]", " ", title) for title in titles]  # no digits or punctuation
    rows = tokenizer(words, add_special_tokens=False)["input_ids"]
    unread = [row.count(tokenizer.unk_token_id) > _MOST_UNKNOWN * len(row) for row in rows]
    return sum(unread) / len(rows)


def _is_english(tokenizer: Any) -> bool:
    """Judge a vocabulary by its longer words, since a model's files do not give its language."""
    ids = sorted(tokenizer.get_vocab().values())
    tokens = (tokenizer.decode([each]).strip() for each in ids[:: len(ids) // 4000 + 1])
    words = [token for token in tokens if token.isalpha() and (len(token) > 4 or token > "\u0370")]
    texts = (" ".join(words[n : n + _WORDS_AT_ONCE]) for n in range(0, len(words), _WORDS_AT_ONCE))
    return bool(words) and share_not_english(tuple(texts)) < 0.25

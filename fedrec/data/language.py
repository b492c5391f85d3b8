"""Chooses the pretrained encoder by the language of the titles."""

from collections.abc import Sequence
from functools import lru_cache

from fedrec.recipes import Recipe

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_UNREAD = 0.1  # of the titles: an English site has a few in other languages

_SAMPLE = 400
_MARGIN = 10  # in log odds. A short English title of names often passes for another language.


def with_encoder(recipe: Recipe, titles: Sequence[str]) -> Recipe:
    """Replaces `language_model=auto` by a name."""
    if recipe.model.language_model != "auto":
        return recipe
    foreign = share_not_english(sample(titles)) > MOST_UNREAD
    return recipe.updated({"language_model": MULTILINGUAL if foreign else ENGLISH})


def sample(texts: Sequence[str]) -> tuple[str, ...]:
    filled = list(filter(None, texts))
    return tuple(filled[:: len(filled) // _SAMPLE + 1])


@lru_cache(maxsize=8)
def share_not_english(texts: tuple[str, ...]) -> float:
    """Detects each text's language. Counting unknown tokens would miss German, for example."""
    if not texts:
        return 0.0
    import py3langid  # late, since few commands need it

    odds = (dict(py3langid.rank(text.lower())) for text in texts)
    return sum(max(each.values()) - each["en"] > _MARGIN for each in odds) / len(texts)

"""An article's title and other fields as plain text."""

import html
import re
import unicodedata
from dataclasses import replace

from fedrec.data.dataset import NO_TIME, Articles, Dataset

_TEXTS = "titles", "categories", "subcategories", "abstracts"

# By name, since some papers set a film's title in angle brackets.
_INLINE = "a|abbr|b|cite|code|em|font|i|mark|nobr|s|small|span|strong|sub|sup|u|wbr"
_TAG = re.compile(rf"(?i)</?(?:{_INLINE}|(br|div|h[1-6]|img|li|p|ul))(?:\s[^<>]*=[^<>]*)?\s*/?>")
_ENTITY = re.compile(r"&(?:amp;)*(#?\w+;)")  # feeds often escape twice


def plain_text(text: str) -> str:
    text = _ENTITY.sub(lambda entity: html.unescape(f"&{entity[1]}"), text)
    text = _TAG.sub(lambda tag: " " if tag[1] else "", text)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def as_stored(data: Dataset, catalogue: Articles) -> Dataset:
    """The data as an earlier release's run read it, with markup or no dates, to score alike."""
    numbers = catalogue.numbers()

    def restored(texts: list[str], stored: list[str]) -> list[str]:
        olds = (stored[numbers[id]] if id in numbers else "" for id in data.articles.ids)
        pairs = zip(texts, olds, strict=True)
        return [old if old != new and plain_text(old) == new else new for new, old in pairs]

    texts = {f: restored(getattr(data.articles, f), getattr(catalogue, f)) for f in _TEXTS}
    articles = replace(data.articles, **texts)  # type: ignore[arg-type]
    if articles.ids == catalogue.ids and set(catalogue.published) == {NO_TIME}:
        articles = replace(articles, published=catalogue.published)
    return replace(data, articles=articles)

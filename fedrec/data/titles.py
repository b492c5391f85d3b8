"""An article's title and other fields as plain text."""

import html
import re
import unicodedata

# By name, since some papers set a film's title in angle brackets.
_INLINE = "a|abbr|b|cite|code|em|font|i|mark|nobr|s|small|span|strong|sub|sup|u|wbr"
_TAG = re.compile(rf"(?i)</?(?:{_INLINE}|(br|div|h[1-6]|img|li|p|ul))(?:\s[^<>]*=[^<>]*)?\s*/?>")
_ENTITY = re.compile(r"&(?:amp;)*(#?\w+;)")  # feeds often escape twice


def plain_text(text: str) -> str:
    text = _ENTITY.sub(lambda entity: html.unescape(f"&{entity[1]}"), text)
    text = _TAG.sub(lambda tag: " " if tag[1] else "", text)
    return unicodedata.normalize("NFC", " ".join(text.split()))

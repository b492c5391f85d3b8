"""The registry of what a recipe can name: encoders, scorers, metrics and keys of one's own."""

import importlib
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from fedrec.errors import RecipeError, suggest

__all__ = ["register"]

T = TypeVar("T")

_PARTS = {"news_encoder": "NewsEncoder", "user_encoder": "UserEncoder", "scorer": "Scorer"}
_PLAIN: dict[str, dict[str, Any]] = {"metric": {}, "key": {}}
HOW_TO_LOAD = "import its module first, or name that in FEDREC_PLUGINS"


def register(kind: str, name: str, value: Any) -> None:
    """Makes a plug-in known, so that recipes can use it by its `name`.

    For the `kind` `"news_encoder"`, `"user_encoder"` or `"scorer"`, `value` is a class. For
    `"metric"` it is a function, and for `"key"` the default of a new recipe key. Raises
    `RecipeError` for another kind, or for a default that is no boolean, number or text.
    """
    if kind == "key" and not isinstance(value, bool | int | float | str):
        raise RecipeError(f"the default of key {name!r} must be a boolean, a number or a text")
    _table(kind)[name] = value


def registered(kind: str) -> Mapping[str, Any]:
    """Returns the plug-ins of a kind by name, after importing the modules in FEDREC_PLUGINS."""
    for module in os.environ.get("FEDREC_PLUGINS", "").replace(",", " ").split():
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise RecipeError(f"cannot import {module} of FEDREC_PLUGINS: {error}") from None
    return _table(kind)


def look_up(kind: str, name: str, *others: str) -> Any:
    """Returns a plug-in, or raises `RecipeError`. `others` are further names to suggest."""
    if name not in (known := registered(kind)):
        hint = suggest(name, [*known, *others]) if known or others else ""
        raise RecipeError(f"no {kind} {name!r} (for a plug-in, {HOW_TO_LOAD}){hint}")
    return known[name]


def construct(part: Callable[..., T], known: Mapping[str, Any]) -> T:
    """Builds a part, giving each argument of its constructor the known value of that name."""
    wanted = inspect.signature(part).parameters
    for name, each in wanted.items():
        if name not in known and each.default is each.empty and "*" not in str(each):
            raise RecipeError(f"{part.__name__} needs {name!r}, which is not a recipe key")
    try:
        return part(**{name: known[name] for name in wanted if name in known})
    except ValueError as error:
        raise RecipeError(f"{part.__name__}: {error}") from error


def foreign(named: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str, Any]]:
    """Yields the kind, name and value of those that are registered and not built in."""
    for kind, name in named:
        value = registered(kind).get(name)
        if value is not None and not getattr(value, "__module__", "").startswith("newsmodels."):
            yield kind, name, value


def _table(kind: str) -> dict[str, Any]:
    if kind in _PLAIN:
        return _PLAIN[kind]
    if kind not in _PARTS:
        raise RecipeError(f"no kind of plug-in {kind!r}{suggest(kind, [*_PARTS, *_PLAIN])}")
    # This brings torch, which a mistaken key should not wait for.
    named: dict[str, Any] = getattr(importlib.import_module("newsmodels"), _PARTS[kind]).named
    return named

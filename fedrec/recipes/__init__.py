"""Recipes as TOML files. Each holds only the keys that it changes, so that they can be layered."""

import tomllib
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from fedrec.errors import RecipeError, suggest
from fedrec.recipes.recipe import Recipe, known_keys
from fedrec.recipes.recipe import parse_settings as parse_settings
from fedrec.recipes.sections import IDLE_KEYS

__all__ = ["Recipe", "load_recipe"]

CENTRAL = {"training": "central", "privacy": "paper"}
_MAX_BYTES = 1_000_000


def built_in() -> dict[str, Path]:
    """Return the file of each recipe that comes with fedrec, by the recipe's name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def _read(name: str) -> dict[str, Any]:
    """Parse the built-in recipe of this name, or else the file at this path."""
    path = built_in().get(name.lower(), Path(name))
    if not path.is_file():
        raise RecipeError(f"no recipe or file {name!r}{suggest(name, built_in())}")
    if path.stat().st_size > _MAX_BYTES:
        raise RecipeError(f"{path} is over {_MAX_BYTES:,} bytes, too large for a recipe")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise RecipeError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RecipeError(f"{path} is not TOML: {error}") from None


def recipe_keys(name: str, applied: set[str] | None = None) -> dict[str, Any]:
    """Return the keys that a recipe changes. Its `base` names a built-in recipe to start from.

    A base in `applied` is left out, since it would undo what has been put on top of it.
    """
    keys = _read(name)
    applied = set() if applied is None else applied
    applied.add(name.lower())
    base = keys.pop("base", None)
    if base is not None and str(base).lower() not in built_in():
        raise RecipeError(f"{name}: no base {base!r}{suggest(str(base), built_in())}")
    for key in keys.keys() - known_keys() - IDLE_KEYS.keys():
        hint = suggest(key, ["base", *known_keys()])
        raise RecipeError(f"{name}: no recipe key {key!r}{hint}")
    return (
        _on_top(recipe_keys(base, applied), keys) if base and base.lower() not in applied else keys
    )


def _on_top(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """A privacy level's table is layered key by key too, so that it need list only its changes."""
    merged = lower | upper
    for level in IDLE_KEYS:
        if isinstance(lower.get(level), dict) and isinstance(upper.get(level), dict):
            merged[level] = lower[level] | upper[level]
    return merged


def layered(names: Iterable[str]) -> dict[str, Any]:
    """Return the keys that these recipes change, with each recipe on top of the one before."""
    applied: set[str] = set()
    return reduce(_on_top, (recipe_keys(name, applied) for name in names), {})


def load_recipe(*names: str, **changes: Any) -> Recipe:
    """Return the `Recipe` that these recipes give, each on top of the one before.

    A name is that of a built-in recipe, or the path of a TOML file. Keyword arguments set keys on
    top of all of them. Raises `RecipeError` for an unknown recipe or key, or a bad value.
    """
    return Recipe(**_on_top(layered(names), changes))

"""Recipes as TOML files. Each holds only the keys that it changes, so that they can be layered."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fedrec.errors import RecipeError, suggest
from fedrec.recipes.recipe import Recipe, known_keys
from fedrec.recipes.recipe import parse_settings as parse_settings
from fedrec.recipes.sections import IDLE_KEYS

__all__ = ["Recipe", "load_recipe"]

CENTRAL = {"training": "central", "privacy": "paper"}
_MAX_BYTES = 1_000_000


def built_in(folder: Path = Path(__file__).parent) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_toml(name: str, known: Mapping[str, Path], kind: str) -> dict[str, Any]:
    """The built-in file of this name, or the file at this path."""
    path = known.get(name.lower(), Path(name))
    if not path.is_file():
        raise RecipeError(f"no {kind} or file {name!r}{suggest(name, known)}")
    if path.stat().st_size > _MAX_BYTES:
        raise RecipeError(f"{path} is over {_MAX_BYTES:,} bytes, too large for a {kind}")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise RecipeError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RecipeError(f"{path} is not TOML: {error}") from None


def recipe_keys(name: str, applied: set[str] | None = None) -> dict[str, Any]:
    """What a recipe changes. Its `base` names a built-in recipe to start from.

    A base in `applied` is left out, since it would undo what has been put on top of it.
    """
    keys = read_toml(name, built_in(), "recipe")
    applied = set() if applied is None else applied
    applied.add(name.lower())
    base = keys.pop("base", None)
    if base is not None and str(base).lower() not in built_in():
        raise RecipeError(f"{name}: no base {base!r}{suggest(str(base), built_in())}")
    for key in keys.keys() - known_keys() - IDLE_KEYS.keys():
        hint = suggest(key, ["base", *known_keys()])
        raise RecipeError(f"{name}: no recipe key {key!r}{hint}")
    return {**(recipe_keys(base, applied) if base and base.lower() not in applied else {}), **keys}


def layered(names: Iterable[str]) -> dict[str, Any]:
    applied: set[str] = set()
    return {key: value for name in names for key, value in recipe_keys(name, applied).items()}


def load_recipe(*names: str, **changes: Any) -> Recipe:
    """These recipes, each on top of the one before, and then these keys."""
    return Recipe(**{**layered(names), **changes})

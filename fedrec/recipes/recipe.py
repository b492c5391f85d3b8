"""Everything that decides what a run trains and how: flat keys, parsed once into sections."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from fedrec import plugins, upgrades
from fedrec.errors import RecipeError, suggest
from fedrec.recipes.sections import (
    IDLE_KEYS,
    LEVEL_DEFAULTS,
    SGD_DEFAULTS,
    ModelSettings,
    PrivacySettings,
    SimulationSettings,
    TrainingSettings,
    TrendSettings,
)
from fedrec.upgrades import RETIRED

Section = TypeVar("Section", bound=msgspec.Struct)

_SECTIONS = ModelSettings, TrainingSettings, PrivacySettings, TrendSettings, SimulationSettings
KEYS = {f.encode_name: f.type for section in _SECTIONS for f in msgspec.structs.fields(section)}


class Recipe:
    """All the settings of a run: the defaults, with the given keys changed.

    Numbers and booleans may come as text. A keyword named after a privacy level holds a table of
    keys, which are defaults at that level alone. The parsed values are in the sections `model`,
    `training`, `privacy`, `trends` and `simulation`, and those of plug-ins' keys in `added`.
    Raises `RecipeError` for an unknown key, a bad value, or keys that contradict each other.
    """

    def __init__(self, /, **keys: Any) -> None:
        self._given = dict(keys)
        tables = {name: keys.pop(name) for name in IDLE_KEYS.keys() & keys.keys()}
        if not all(isinstance(table, dict) for table in tables.values()):
            raise RecipeError(f"bad recipe: {' and '.join(tables)} must be a table of keys")
        keys = {**tables.get(str(keys.get("privacy", PrivacySettings().level)), {}), **keys}
        for key, value in keys.items():
            if key not in (known := known_keys()):
                raise RecipeError(f"no recipe key {key!r}{suggest(key, known)}")
            if get_origin(KEYS.get(key)) is Literal and value not in (
                choices := get_args(KEYS[key])
            ):
                raise RecipeError(
                    f"no {key} {value!r}{suggest(str(value), set(choices) - {RETIRED})}"
                )
        level = keys.get("privacy", PrivacySettings().level)
        for key in keys.keys() & IDLE_KEYS[level]:
            raise RecipeError(f"bad recipe: {key} has no effect at privacy={level}")
        keys = {**LEVEL_DEFAULTS.get(level, {}), **keys}
        if keys.get("optimizer") == "sgd":
            keys = {**SGD_DEFAULTS.get(level, {}), **keys}
        self.model = _section(keys, ModelSettings)
        self.training = _section(keys, TrainingSettings)
        self.privacy = _section(keys, PrivacySettings)
        self.trends = _section(keys, TrendSettings)
        self.simulation = _section(keys, SimulationSettings)
        self.added = _added_keys(keys, self.model)
        method = self.training.method
        if method != "federated" and level != "paper":
            raise RecipeError(
                f"bad recipe: training={method} cannot give privacy={level}; it needs privacy=paper"
            )
        if self.model.ranks_by_counts and level == "paper":
            raise RecipeError(
                f"bad recipe: ranking={self.model.ranking} weighs counts by their noise, so it "
                "needs privacy=protected or dp; --recipe fednrm-trend uses exact counts"
            )
        if self.simulation.noise_only and level == "paper":
            raise RecipeError("bad recipe: noise_only needs a privacy level that adds noise")

    @classmethod
    def stored(cls, keys: Mapping[str, Any]) -> "Recipe":
        """Read the keys that a run or a deployment stored, whichever release wrote them."""
        return cls(**upgrades.recipe_keys(keys, IDLE_KEYS))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and (self._sections, self.added) == (
            other._sections,
            other.added,
        )

    def __hash__(self) -> int:
        return hash(self._sections)

    def __repr__(self) -> str:
        return f"Recipe(**{self.differences(Recipe())})"

    @property
    def mode(self) -> str:
        """The privacy level of a federated run, or else `central` or `local-noise`."""
        return self.privacy.level if self.training.method == "federated" else self.training.method

    def flat(self) -> dict[str, Any]:
        """Return every key that has an effect, as users write it and files store it."""
        sections = map(msgspec.to_builtins, self._sections)
        keys = {key: value for section in sections for key, value in section.items()}
        return _in_effect({**keys, **self.added}, self.privacy.level)

    def differences(self, other: "Recipe") -> dict[str, Any]:
        """Return the keys in which this recipe differs from `other`, with their values here."""
        theirs = other.flat()
        return {key: value for key, value in self.flat().items() if value != theirs.get(key)}

    def plugins_used(self) -> list[tuple[str, str, str]]:
        """Return the kind, name and module of each plug-in that it uses. A key has no module."""
        metrics = (("metric", name) for name in self.training.extra_metrics)
        named = [*self.model.parts, *metrics, *(("key", key) for key in self.added)]
        return [(k, name, getattr(v, "__module__", "")) for k, name, v in plugins.foreign(named)]

    def updated(self, changes: Mapping[str, Any]) -> "Recipe":
        """Return a copy with these keys changed.

        If the privacy level changes, keys that were never set take the new level's defaults.
        """
        level = changes.get("privacy", self.privacy.level)
        return Recipe(**{**_in_effect(self._given, level), **changes})

    @property
    def _sections(self) -> tuple[msgspec.Struct, ...]:
        return self.model, self.training, self.privacy, self.trends, self.simulation


def known_keys() -> set[str]:
    if taken := KEYS.keys() & (added := plugins.registered("key")):
        raise RecipeError(f"a plug-in adds {min(taken)!r}, which is a recipe key already")
    return {*KEYS, *added}


def _added_keys(keys: Mapping[str, Any], model: ModelSettings) -> dict[str, Any]:
    """The plug-ins' keys that are set or read, so that a run stores their defaults too."""
    if not (defaults := plugins.registered("key")):
        return {}
    parts = (inspect.signature(part) for *_, part in plugins.foreign(model.parts))
    used = defaults.keys() & {*keys, *(name for part in parts for name in part.parameters)}
    fields = [(key, type(defaults[key]), defaults[key]) for key in sorted(used)]
    return msgspec.structs.asdict(_section(keys, msgspec.defstruct("Added", fields)))


def _in_effect(keys: Mapping[str, Any], level: object) -> dict[str, Any]:
    idle = IDLE_KEYS.get(str(level), ())
    return {key: value for key, value in keys.items() if key not in idle}


def _section(keys: Mapping[str, Any], kind: type[Section]) -> Section:
    try:
        return msgspec.convert(keys, kind, strict=False)
    except msgspec.ValidationError as error:
        raise RecipeError(f"bad recipe: {str(error).replace('`$.', '`')}") from None


def parse_settings(settings: Iterable[str]) -> dict[str, str]:
    """Turn texts of the form `KEY=VALUE` into keys. Raises `RecipeError` for any other text."""
    changes = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise RecipeError(f"{setting!r} is not KEY=VALUE")
        changes[key.strip()] = value.strip()
    return changes

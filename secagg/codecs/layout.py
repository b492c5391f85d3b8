"""The tensors that a codec expects, each with its settings, and what parties agree on of them."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from secagg._checks import positive_number
from secagg.codecs.batches import batched
from secagg.codecs.fields import Field
from secagg.codecs.noise import Noise
from secagg.codecs.per_tensor import PerTensor, by_path
from secagg.codecs.trees import Builder, Leaf, Path, flatten, label_of, read, read_as
from secagg.errors import InputError, UsageError

_DEFAULT_PRECISION = 2**-40
_FIRST_DEFAULT_PRECISION = 2**-20


class FieldOptions(NamedTuple):
    bound: PerTensor[float]
    precision: PerTensor[float] | None
    max_norm: PerTensor[float | None]
    noise: PerTensor[Noise | None]


class Template(NamedTuple):
    """The structure of `like`, without its values."""

    leaves: dict[Path, Leaf]
    rebuild: Builder
    by_label: bool = True
    unlabelled: "Template | None" = None
    """How version 0.1.0 read it, which was by position, if it holds pandas objects."""

    @classmethod
    def of(cls, like: object, by_label: bool = True) -> "Template":
        tensors, rebuild = flatten(like, by_label=by_label)
        if not tensors:
            raise InputError("the input holds no tensors")
        # The paths are sorted, so that the order of a mapping's keys does not matter.
        leaves = {path: read(path, tensors[path])[0] for path in sorted(tensors, key=json.dumps)}
        if any(leaf.series for leaf in leaves.values()):
            with suppress(InputError):
                return cls(leaves, rebuild, unlabelled=cls.of(like, by_label=False))
        return cls(leaves, rebuild, by_label)


class Layout:
    def __init__(
        self, template: Template, settings: FieldOptions, clip: bool, first_defaults: bool = False
    ) -> None:
        self._template = template
        self._settings = FieldOptions._make(
            dict(s) if isinstance(s, Mapping) else s for s in settings
        )
        self.rebuild = template.rebuild
        self.clip = clip
        self.joint_norm = not isinstance(settings.max_norm, Mapping)
        self.fields = _fields(template.leaves, settings)
        if first_defaults:
            self.fields = list(map(_with_first_precision, self.fields))
        self.batches, self.stretches = batched(self.fields, self.joint_norm)

    def with_first_defaults(self) -> "Layout":
        template = self._template.unlabelled or self._template
        try:
            return Layout(template, self._settings, self.clip, first_defaults=True)
        except UsageError:
            return self  # version 0.1.0 refused these settings, so it saved no client of them

    @property
    def summary(self) -> dict[str, object]:
        rows = json.dumps(list(map(_row, self.fields)), separators=(",", ":"))
        return {
            "tensors": len(self.fields),
            "values": sum(batch.size for batch in self.batches),
            "layout": hashlib.sha256(rows.encode()).hexdigest(),
            "clip": self.clip,
            **{name: _summarise(choice) for name, choice in self._settings._asdict().items()},
        }

    def read(self, value: object) -> list[NDArray[Any]]:
        """Return the values of each batch, if `value` has the expected structure."""
        tensors, _ = flatten(value, by_label=self._template.by_label)
        expected = self._template.leaves.keys()
        if tensors.keys() != expected:
            missing = expected - tensors.keys()
            first = min(map(label_of, missing or tensors.keys() - expected))
            fault = "missing" if missing else "unexpected"
            raise InputError(f"{first} is {fault}: the inputs have unlike structures")
        return [
            batch.join([read_as(f.path, tensors[f.path], f.leaf) for f in batch.fields])
            for batch in self.batches
        ]


def _fields(leaves: Mapping[Path, Leaf], settings: FieldOptions) -> list[Field]:
    floats = {path for path, leaf in leaves.items() if leaf.numpy_dtype.kind == "f"}
    bounds, precisions, norms = (
        by_path(setting, _numbers(setting, getattr(settings, setting)), leaves, floats)
        for setting in ("bound", "precision", "max_norm")
    )
    # Noise reaches integers too, and is refused there, so that none goes without it by oversight.
    noises = by_path("noise", settings.noise, leaves, leaves)
    for setting, lacking in (
        ("bound", floats - bounds.keys()),
        ("max_norm", floats - norms.keys()),
        ("noise", leaves.keys() - noises.keys()),
    ):
        if lacking:
            raise UsageError(
                f"{setting} is given by tensor, and has no entry for "
                f'{min(map(label_of, lacking))}; add one, or a default under "*"'
            )
    return [
        _field(path, leaf, bounds.get(path), precisions.get(path), norms.get(path), noises[path])
        for path, leaf in leaves.items()
    ]


def _numbers(setting: str, choice: Any) -> PerTensor[float | None]:
    def number(name: str, entry: object) -> float | None:
        return None if entry is None else positive_number(name, entry)

    if isinstance(choice, Mapping):
        return {key: number(f"{setting} of {key!r}", entry) for key, entry in choice.items()}
    return number(setting, choice)


def _field(
    path: Path,
    leaf: Leaf,
    bound: float | None,
    precision: float | None,
    max_norm: float | None,
    noise: Noise | None,
) -> Field:
    if noise is not None and not isinstance(noise, Noise):
        raise UsageError(f"noise must be Gaussian(std) or Skellam(std), not {noise!r:.60}")
    if leaf.numpy_dtype.kind != "f":
        if noise is not None or max_norm is not None:
            raise UsageError(
                f"{label_of(path)} holds integers, which are summed exactly: make it float, leave "
                "it out, or give noise and max_norm by tensor, with None for this one"
            )
        return Field(path, leaf, bound)
    if bound is None:
        raise UsageError(f"{label_of(path)} needs a bound")
    by_default, precision = precision is None, precision or bound * _DEFAULT_PRECISION
    field = Field(path, leaf, bound, precision, max_norm, noise, by_default)
    # Noise is meant to drown an input, and may rightly be far coarser.
    if max_norm is not None and noise is None and max_norm <= field.step:
        raise UsageError(
            f"under a max_norm of {max_norm:g}, {label_of(path)} would always round to zero in "
            f"steps of {field.step:g}; choose a finer precision"
        )
    return field


def _with_first_precision(field: Field) -> Field:
    if not field.by_default or field.bound is None:
        return field
    return replace(field, precision=field.bound * _FIRST_DEFAULT_PRECISION, by_default=False)


def _row(f: Field) -> tuple[object, ...]:
    stated = None if f.by_default else f.precision
    row = f.path, f.leaf.shape, f.leaf.dtype, f.bound, stated, f.max_norm, repr(f.noise)
    return (*row, f.leaf.labels) if f.leaf.series else row


def _summarise(choice: Any) -> object:
    if isinstance(choice, Mapping):
        return "by tensor"
    if choice is None:
        return None
    return repr(choice) if isinstance(choice, Noise) else float(choice)

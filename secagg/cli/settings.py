"""The options that describe a codec, which all parties must give alike."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument

from secagg import codecs
from secagg._checks import whole_number
from secagg.cli import arrays
from secagg.cli import options as o
from secagg.errors import UsageError
from secagg.parties.settings import stated_privacy
from secagg.privacy import Privacy

_DEFAULT_MAX_LENGTH = 64

Union = codecs.BitmapUnion | codecs.SketchUnion | codecs.NoisyUnion


class Mark(StrEnum):
    """The decimal mark of a table."""

    point = "point"
    comma = "comma"


class Kind(StrEnum):
    sum = "sum"
    mean = "mean"
    union = "union"


def forbid(what: str, **options: object) -> None:
    """Refuse any of `options` that was given, since it would have no effect on `what`."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise UsageError(f"--{name.replace('_', '-')} does not apply to {what}")


@dataclass(frozen=True)
class CodecOptions:
    kind: Annotated[
        Kind, Argument(help="sum or mean of tables or arrays, or union of lists of ids.")
    ]
    bound: o.Bound = None
    precision: o.Precision = None
    clip: o.Clip = False
    capacity: o.Capacity = None
    max_length: o.MaxLength = None
    universe: o.Universe = None
    max_norm: o.MaxNorm = None
    epsilon: o.Epsilon = None
    delta: o.Delta = None
    rounds: o.Rounds = None
    max_weight: o.MaxWeight = None

    def __post_init__(self) -> None:
        if self.privacy is None:
            self._forbid("a round with no --epsilon", "rounds")
        if self.kind is not Kind.mean:
            self._forbid(f"a {self.kind}", "max_weight")
        if self.kind is Kind.union:
            self._check_union()
            return
        self._forbid(f"a {self.kind}", "capacity", "max_length", "universe")
        if self.max_norm is not None:
            self._forbid("a round with --max-norm", "bound", "precision", "max_weight")
            if self.epsilon is not None:
                self._forbid("a round with --epsilon, which always scales to --max-norm", "clip")
        elif self.epsilon is not None:
            raise UsageError("--epsilon needs --max-norm, the norm to which each input is clipped")

    @property
    def privacy(self) -> Privacy | None:
        return stated_privacy(self.epsilon, self.delta, self.rounds)

    @property
    def needs_floats(self) -> bool:
        return self.kind is Kind.mean or self.max_norm is not None

    def tensor_codec(self, like: arrays.Arrays) -> codecs.Codec[Any]:
        sums = self.kind is Kind.sum
        if self.max_norm is not None:
            clipped = codecs.ClippedSum if sums else codecs.ClippedMean
            return clipped(like, self.max_norm, privacy=self.privacy)
        if not any(array.dtype.kind == "f" for array in arrays.by_name(like).values()):
            self._forbid("integers, which are added exactly", "bound", "precision")
        elif self.bound is None:
            raise UsageError(f"this {self.kind} needs --bound, the largest magnitude of any value")
        bound = 1.0 if self.bound is None else self.bound
        options: dict[str, Any] = {"precision": self.precision, "clip": self.clip}
        if self.max_weight is not None:
            most = whole_number("--max-weight", self.max_weight, 1, codecs.tensors.MAX_WEIGHT)
            return codecs.WeightedMean(like, bound, max_weight=most, **options)
        return (codecs.Sum if sums else codecs.Mean)(like, bound, **options)

    def union_codec(self) -> Union:
        if self.universe is None:
            length = _DEFAULT_MAX_LENGTH if self.max_length is None else self.max_length
            return codecs.SketchUnion(self.capacity or 0, max_length=length)
        if privacy := self.privacy:
            return codecs.NoisyUnion(self.universe, privacy)
        return codecs.BitmapUnion(self.universe)

    def _check_union(self) -> None:
        self._forbid("a union", "bound", "precision", "clip", "max_norm")
        if self.universe is not None:
            self._forbid("a union with --universe", "capacity", "max_length")
        elif self.epsilon is not None:
            raise UsageError("a union with --epsilon needs --universe N, for ids that are below N")
        elif self.capacity is None:
            raise UsageError(
                "a union needs --capacity, the most ids that it may have, or for ids that are "
                "whole numbers below some N, --universe N"
            )

    def _forbid(self, what: str, *names: str) -> None:
        forbid(what, **{name: getattr(self, name) for name in names})

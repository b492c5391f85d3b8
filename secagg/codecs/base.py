"""What a codec is: a value becomes a vector of ring elements, and their sum becomes a result."""

import hashlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from secagg.crypto import entropy
from secagg.crypto.wide import WIDE_BITS, add_wide
from secagg.errors import InputError, Refusal, UsageError
from secagg.privacy import Privacy

if TYPE_CHECKING:
    from secagg.codecs.noise import NoiseRun

Lanes = NDArray[Any]
Floats = NDArray[np.float64]
T_co = TypeVar("T_co", covariant=True)

MAX_LANES = 2**34
MAX_BITS = 64
MAX_CODEC_CHARS = 1024

_FILL_WORDS = 2**16


@dataclass(frozen=True)
class Segment:
    """A run of `length` lanes, which are integers that the protocol adds modulo 2^`bits`.

    `bits` is from 1 to 64, or 128. An array holds a lane in one word of `dtype`, or a lane of 128
    bits in two, with the low word first.

    >>> Segment(length=3, bits=26).zeros()
    array([0, 0, 0], dtype=uint32)
    """

    length: int
    bits: int

    def __post_init__(self) -> None:
        if not (0 <= self.length <= MAX_LANES and (1 <= self.bits <= MAX_BITS or self.wide)):
            raise UsageError(
                f"a segment has at most {MAX_LANES:,} lanes, of 1 to {MAX_BITS} bits or {WIDE_BITS}"
            )

    @property
    def wide(self) -> bool:
        """Whether its lanes have 128 bits."""
        return self.bits == WIDE_BITS

    @property
    def words(self) -> int:
        """The length of an array that holds its lanes."""
        return self.length * (2 if self.wide else 1)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The unsigned dtype of such an array."""
        return np.dtype("<u4" if self.bits <= 32 else "<u8")

    def zeros(self) -> Lanes:
        """Return a new array of its lanes, all zero."""
        return np.zeros(self.words, self.dtype)

    def add(self, total: Lanes, lanes: Lanes) -> None:
        """Add `lanes` to `total` in place."""
        if self.wide:
            add_wide(total, lanes)
        else:
            total += lanes

    def reduce(self, lanes: Lanes) -> None:
        """Reduce `lanes` modulo 2^`bits`, in place."""
        if self.bits < 8 * lanes.itemsize:
            lanes &= 2**self.bits - 1

    def filled(self, *, random: bool) -> Iterator[Lanes]:
        """Yield its words in pieces: zeros, or `random` ones, which hide any sum that they join."""
        for start in range(0, self.words, _FILL_WORDS):
            size = min(_FILL_WORDS, self.words - start) * self.dtype.itemsize
            yield np.frombuffer(entropy.random_bytes(size) if random else bytes(size), self.dtype)


class Setting(NamedTuple):
    """What a codec may know of its round, when it chooses its lanes and noise.

    >>> import secagg
    >>> secagg.codecs.Histogram(9, bound=5).encoding(Setting(10, honest=4, salt=b"")).segments
    [Segment(length=9, bits=6)]
    """

    clients: int
    """The most inputs that the sum can hold."""
    honest: int
    """The fewest honest inputs in a sum, who must supply all of any noise."""
    salt: bytes
    """Public bytes that are the same for all parties, and different in each round."""
    committee: int = 0
    """The number of committee members, or 0. Each adds all of any noise, and senders add none."""


class Encoded(NamedTuple):
    """An input that has been checked in full, and is turned into lanes as `pieces` is read.

    >>> encoded = Encoded(iter([np.array([1, -2]), np.array([3])]))
    """

    pieces: Iterator[Lanes]
    """Flat integer arrays of any lengths that add up to the segments'. Negative values wrap."""
    clipped: int = 0
    """How many of the input's values were clipped."""


class Unusable(InputError):
    """An input that has failed, and that names the lanes to send in place of the usual blank."""

    def __init__(self, reason: str, stand_in: Iterator[Lanes]) -> None:
        super().__init__(reason)
        self.stand_in = stand_in


class Encoding(ABC, Generic[T_co]):
    """A codec fitted to one round: it turns an input into lanes, and their sum into a result.

    `Codec` shows how to write one.

    >>> import secagg
    >>> encoding = secagg.codecs.Histogram(3, bound=5).encoding(Setting(10, honest=4, salt=b""))
    >>> list(encoding.encode({1: 2}).pieces)
    [array([0, 2, 0])]
    >>> encoding.decode([np.array([0, 7, 1], np.uint32)], contributors=10)
    {1: 7, 2: 1}
    """

    segments: Sequence[Segment]
    """The lanes of one input, in order."""
    noise: Sequence["NoiseRun"] = ()
    """The noise that the sum must hold, from the first lane on. A committee reads it here."""
    squared_norm: int | None = None
    """The most that the squares of an input's lanes add up to, which a committee's senders prove.

    Such an encoding has one noise on all its lanes. In a committee round they are one segment of 64
    bits, read as signed, since a dishonest sender can put its whole norm on any lane.
    """

    @property
    def has_exact_runs(self) -> bool:
        """Whether `noise` leaves some lanes out, so that they must be treated as an exact sum."""
        noised = sum(run.lanes for run in self.noise if run.noise)
        return bool(self.noise) and noised < sum(segment.words for segment in self.segments)

    @abstractmethod
    def encode(self, value: object) -> Encoded:
        """Turn a value into lanes. If it does not fit, raise `InputError` now and not later."""

    @abstractmethod
    def decode(self, sums: Sequence[Lanes], contributors: int) -> T_co:
        """Turn the sum of so many `contributors` into the result. `sums` holds each segment."""

    def blank(self) -> Encoded:
        """Return an input that changes no sum. A codec with noise must add this client's part."""
        return Encoded(piece for s in self.segments for piece in s.filled(random=False))


class Codec(ABC, Generic[T_co]):
    """Says how one kind of value is added up. The server and every client need the same one.

    To aggregate a new kind of value, subclass both this and `Encoding`:

    >>> import secagg
    >>> class Parity(Codec, Encoding):
    ...     description, segments = "parity", [Segment(length=1, bits=1)]
    ...
    ...     def check(self, value):
    ...         if value not in (0, 1):
    ...             raise secagg.InputError("expected a bit")
    ...
    ...     def encoding(self, setting):
    ...         return self
    ...
    ...     def encode(self, value):
    ...         self.check(value)
    ...         return Encoded(iter([np.array([value])]))
    ...
    ...     def decode(self, sums, contributors):
    ...         return int(sums[0][0])
    >>> secagg.simulate(Parity(), [1, 0, 1]).value
    0
    """

    description: str
    """Every setting that parties must agree on. A client refuses a round with another."""
    noised: bool = False
    """Whether clients add noise. If so, a round carries no exact count beside the sum."""
    privacy: Privacy | None = None
    """The target from which the codec derived its noise."""
    cost: float = math.inf
    """The rho that one input costs, in every `Setting` in which the codec runs."""
    tuning: bytes = b""
    """The few public choices that a codec leaves to the server of a series."""
    repeatable: bool = False
    """Whether a series that needs everyone may ask for an input again, after `RangeTooSmall`."""

    @abstractmethod
    def check(self, value: object) -> None:
        """Raise `InputError` if the value does not fit."""

    @abstractmethod
    def encoding(self, setting: Setting) -> Encoding[T_co]:
        """Fit the codec to a round. Raise `UsageError` if a sum could overflow its lanes."""

    def tuned_by(self, memory: dict[str, Any], clients: int, can_repeat: bool) -> Self:
        """Return the codec with the `tuning` that a server chooses from earlier sums.

        `memory` is where the codec keeps what it has learned. `can_repeat` says whether the server
        could ask for the inputs again.
        """
        return self

    def tuned(self, tuning: bytes) -> Self:
        """Return the codec with the server's `tuning`, for a client, or raise `Refusal`."""
        if tuning:
            raise Refusal("the round tunes a codec that has nothing to tune")
        return self

    def with_first_defaults(self) -> "Codec[T_co]":
        """Return the codec that version 0.1.0 built, so that a client that it saved can finish."""
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.description}>"


def describe(codec: str, **settings: object) -> str:
    """Write the settings as JSON. If that is too long for a round, digests stand for its lists."""
    chosen = {name: value for name, value in settings.items() if value is not None}
    if len(text := _compact({"codec": codec, **chosen})) <= MAX_CODEC_CHARS:
        return text
    digests = {
        name: {"count": len(value), "sha256": hashlib.sha256(_compact(value).encode()).hexdigest()}
        for name, value in chosen.items()
        if isinstance(value, list)
    }
    return _compact({"codec": codec, **chosen, **digests})


def _compact(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def ring_bits(low: int, high: int, what: str, advice: str) -> int:
    """Return the narrowest ring that tells apart all sums from `low` to `high`."""
    bits = max(1, (high - low).bit_length())
    if bits > MAX_BITS or high >= 2**63:
        raise UsageError(
            f"the sum of {what} could wrap: it spans {high - low + 1:,} steps, which takes "
            f"{max(bits, high.bit_length() + 1)} bits of the {MAX_BITS} available; {advice}"
        )
    return bits


def signed_ring(setting: Setting, least: int, bits: int) -> tuple[int, int]:
    """Return the least sum and the bits of an encoding with a `squared_norm`."""
    return (-(2**63), MAX_BITS) if setting.committee else (least, bits)


def lift(lanes: Lanes, low: int, bits: int) -> NDArray[np.int64]:
    """Map ring elements to the integers from `low` upwards."""
    offsets = (lanes - lanes.dtype.type(low % 2**bits)) & (2**bits - 1)
    lifted: NDArray[np.int64] = offsets.astype(np.int64)
    lifted += low
    return lifted


def blockwise(pieces: Iterator[Lanes], blocks: Iterable[Segment]) -> Iterator[Lanes]:
    """Copy a codec's pieces into one new array for each block."""
    piece: Lanes = np.empty(0, np.uint32)

    def filled(lanes: Lanes) -> Lanes:
        nonlocal piece
        rest = lanes
        while len(rest):
            if not len(piece):
                following = next(pieces, None)
                if following is None:
                    raise UsageError("the codec gave fewer lanes than its segments have")
                piece = following
            taken = min(len(piece), len(rest))
            rest[:taken] = piece[:taken]
            piece, rest = piece[taken:], rest[taken:]
        return lanes

    for block in blocks:
        yield filled(np.empty(block.words, block.dtype))
    if len(piece) or any(len(extra) for extra in pieces):
        raise UsageError("the codec gave more lanes than its segments have")

"""A private mean for which a client states only its epsilon, and the server chooses the rest.

Noise scales with the norm, so every norm is equally private, and a budget stops a client however
its rho is split. The server can therefore be left to choose both.
"""

import copy
import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from secagg._checks import positive_number
from secagg.codecs.base import Lanes, Setting, describe
from secagg.codecs.clipped import ClippedEncoding, ClippedMean, clip_to_norm
from secagg.codecs.norm_search import FIRST_NORM, LEAST_NORM, MOST_NORM, NormSearch
from secagg.errors import Refusal, UsageError
from secagg.privacy.target import MAX_ROUNDS, Privacy

_TUNING = struct.Struct("<dI")
_VOTE_COST = 0.1
_MEMORY = "private mean"


class Clipping(NamedTuple):
    """How the inputs of a `PrivateMean` round were clipped.

    >>> print(Clipping(max_norm=0.25, share=0.5))
    the norm was 0.25, and clipped about 50% of the changes
    """

    max_norm: float
    """The norm to which longer inputs were scaled down."""
    share: float | None
    """The noised share of inputs that were longer. It is None if the clients state the norm."""

    def __str__(self) -> str:
        text = f"the norm was {self.max_norm:.3g}"
        if self.share is None:
            return text
        return f"{text}, and clipped about {self.share:.0%} of the changes"


class PrivateMean(ClippedMean):
    """Like a `ClippedMean` with an epsilon, but the server chooses the norm and each round's cost.

    The result is a pair of the mean and its `Clipping`. The codec runs only in a series or in
    committee rounds, whose server first calls `in_turns` to say how many rounds share a client's
    `epsilon`. A client that states `max_norm` or `rounds` accepts no other value.

    The norm follows the median size of the inputs. To find it, each client adds a noised vote to
    its input, which takes a tenth of the round's cost. The norm starts far too small, and triples
    each round until it is near.

    >>> import secagg
    >>> codec, memory = PrivateMean(np.zeros(2), epsilon=50, delta=1e-6).in_turns(12), {}
    >>> for _ in range(12):
    ...     tuned = codec.tuned_by(memory, 100, False)  # as a series or a committee's server does
    ...     mean, clipping = secagg.ideal_committee_sum(tuned, [np.full(2, 0.1)] * 100, 100, 2)
    >>> 0.07 < clipping.max_norm < 0.28
    True
    """

    def __init__(
        self,
        like: object,
        epsilon: float,
        delta: float,
        *,
        max_norm: float | None = None,
        rounds: int | None = None,
        bits: int = 16,
    ) -> None:
        self._stated_norm = None if max_norm is None else positive_number("max_norm", max_norm)
        self._target = Privacy(epsilon, delta, 1 if rounds is None else rounds)
        self._stated_rounds = self._turns = None if rounds is None else self._target.rounds
        self._spare_values = int(max_norm is None)
        self._memory: dict[str, Any] = {}
        self._search = NormSearch()
        super().__init__(like, self._stated_norm or FIRST_NORM, bits=bits, privacy=self._target)
        self.description = describe(
            "private mean",
            epsilon=self._target.epsilon,
            delta=self._target.delta,
            max_norm=self._stated_norm,
            rounds=self._stated_rounds,
            bits=self.bits,
            **self._shape,
        )

    def in_turns(self, turns: int) -> Self:
        """Return the server's codec for a run in which each client gives up to `turns` inputs.

        Each input then costs an equal share of the epsilon. A stated `rounds` overrides `turns`.
        """
        own = copy.copy(self)
        own._turns = self._stated_rounds or replace(self._target, rounds=turns).rounds
        return own

    def tuned_by(self, memory: dict[str, Any], clients: int, can_repeat: bool) -> Self:
        if self._turns is None:
            raise UsageError(
                "the server must say how many rounds share a client's epsilon: use in_turns"
            )
        search = NormSearch(*memory.get(_MEMORY, ()))
        own = self.tuned(_TUNING.pack(self._stated_norm or search.norm, self._turns))
        own._memory, own._search = memory, search
        return own

    def tuned(self, tuning: bytes) -> Self:
        if not tuning and self._stated_norm and self._stated_rounds:
            return self
        if len(tuning) != _TUNING.size:
            raise Refusal("the round does not state a norm and a number of turns")
        norm, turns = _TUNING.unpack(tuning)
        if not (
            norm == self._stated_norm if self._stated_norm else LEAST_NORM <= norm <= MOST_NORM
        ):
            raise Refusal(f"this client does not accept the round's norm of {norm:g}")
        if not (turns == self._stated_rounds if self._stated_rounds else 1 <= turns <= MAX_ROUNDS):
            raise Refusal(f"this client does not accept {turns} turns for its epsilon")
        own = copy.copy(self)
        own.tuning, own.max_norm = tuning, norm
        own._aim_at(replace(self._target, rounds=turns))
        return own

    def encoding(self, setting: Setting) -> ClippedEncoding:
        if not (self.tuning or (self._stated_norm and self._stated_rounds)):
            raise UsageError(
                "only the server of a series or of committee rounds can choose a norm and turns; "
                "for a lone round, use ClippedMean"
            )
        if self._stated_norm:
            return _StatedEncoding(self, setting, self.max_norm)
        return _VotingEncoding(self, setting)


class _StatedEncoding(ClippedEncoding):
    def decode(self, sums: Sequence[Lanes], contributors: int) -> tuple[Any, Clipping]:
        return super().decode(sums, contributors), Clipping(self._codec.max_norm, None)


class _VotingEncoding(ClippedEncoding):
    """The last value votes for a smaller or a larger norm, inside the norm that the noise hides."""

    _codec: PrivateMean

    def __init__(self, codec: PrivateMean, setting: Setting) -> None:
        whole = codec.max_norm / math.sqrt(1 - _VOTE_COST)
        super().__init__(codec, setting, whole)
        self._vote = whole * math.sqrt(_VOTE_COST)

    def _clip(self, values: NDArray[np.float64]) -> None:
        # Zeros do not vote, since the promise compares an input with zeros, which must add nothing.
        if values.any():
            values[-1] = -self._vote if clip_to_norm(values, self._codec.max_norm) else self._vote

    def decode(self, sums: Sequence[Lanes], contributors: int) -> tuple[Any, Clipping]:
        codec, setting, values = self._codec, self._setting, self._values(sums, contributors)
        below = 0.5 + float(values[-1]) / (2 * self._vote)
        noises = setting.committee or contributors / setting.honest
        deviation = self.noise_std * math.sqrt(noises) / (2 * self._vote * contributors)
        # A server that has restarted may finish a round whose norm it no longer remembers.
        search = codec._search._replace(norm=codec.max_norm)
        codec._memory[_MEMORY] = search.after(below, deviation)
        return self._rebuilt(values), Clipping(codec.max_norm, min(max(1 - below, 0.0), 1.0))

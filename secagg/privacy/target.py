"""The guarantee that a user asks for."""

from dataclasses import dataclass, field, replace
from typing import Self

from secagg._checks import positive_number, whole_number
from secagg.errors import UsageError
from secagg.privacy.renyi import allowance, checked_delta, checked_epsilon

MAX_ROUNDS = 10**6
# Each round costs a little less than its share, so that rounding cannot push the last one over the
# budget. The margin is more than rounding can add over `MAX_ROUNDS`, and far less than one round.
_ROOM_FOR_ROUNDING = 1 - 1e-9


@dataclass(frozen=True)
class Privacy:
    """The target of `epsilon` at `delta` for all that one client gives over `rounds` rounds.

    Give it to a codec as `privacy=`, and the codec derives its noise from it. A `Budget` of the
    same epsilon and delta enforces it. A smaller epsilon means more privacy and more noise. A
    number that is out of range raises `UsageError`.

    >>> round(Privacy(epsilon=2, delta=1e-6, rounds=10).rho, 5)
    0.00881
    """

    epsilon: float
    delta: float
    rounds: int = 1
    share: float = field(default=1.0, kw_only=True)
    """How much of the target these rounds may use. See `part`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "epsilon", checked_epsilon(self.epsilon))
        object.__setattr__(self, "delta", checked_delta(self.delta))
        object.__setattr__(self, "rounds", whole_number("rounds", self.rounds, 1, MAX_ROUNDS))
        object.__setattr__(self, "share", _checked_share(self.share))

    @property
    def rho(self) -> float:
        """What one round may cost, in the unit that a `Budget` counts in."""
        return allowance(self.epsilon, self.delta) * self.share / self.rounds * _ROOM_FOR_ROUNDING

    def part(self, share: float, rounds: int = 1) -> Self:
        """Return a share of this target, for `rounds` rounds of one kind.

        Parts whose shares add up to 1 meet the whole target together.

        >>> Privacy(2, 1e-6).part(0.75, rounds=30)
        Privacy(epsilon=2.0, delta=1e-06, rounds=30, share=0.75)
        """
        return replace(self, rounds=rounds, share=self.share * _checked_share(share))


def checked_privacy(privacy: object) -> Privacy:
    if not isinstance(privacy, Privacy):
        raise UsageError(f"privacy must be Privacy(epsilon, delta, rounds), not {privacy!r:.60}")
    return privacy


def _checked_share(share: object) -> float:
    if (number := positive_number("a share", share)) > 1:
        raise UsageError(f"a share must be at most 1, not {number:g}")
    return number

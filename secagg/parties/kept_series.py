"""The `Series` that a server carries from one round to the next.

It does no I/O and never waits, so a server may drive the rounds that it starts from a loop of
exchanges or from asynchronous handlers.
"""

from collections.abc import Collection
from typing import Any, NamedTuple, TypeVar

from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.protocol.series import Series, SeriesRound
from secagg.protocol.threat import Threat

T = TypeVar("T")


class Lineup(NamedTuple):
    """The clients and terms of a series. Keys prepared for one lineup are useless for another."""

    roster: tuple[PublicIdentity, ...]
    threat: Threat
    min_contributors: int
    anonymous: int = 0
    """The number of clients, where there is no roster."""


class KeptSeries:
    def __init__(self) -> None:
        self.memory: dict[str, Any] = {}
        """What codecs have learned from the sums so far. It outlasts a change of lineup."""
        self._lineup: Lineup | None = None

    @property
    def dropouts(self) -> int:
        """How many may be missing from the round that was last started."""
        return self._series.plan.dropouts

    def continues(self, lineup: Lineup) -> bool:
        return lineup == self._lineup

    def start(
        self,
        lineup: Lineup,
        codec: Codec[T],
        context: bytes,
        *,
        restarted: bool,
        absent: Collection[int] = (),
    ) -> SeriesRound[T]:
        """Start the next round, in a new series if the lineup has changed.

        Pass `restarted` if a client may have lost its prepared keys. The round then begins with new
        keys, and does not waste an exchange on finding that out.
        """
        if restarted or not self.continues(lineup):
            roster, threat, fewest, anonymous = lineup
            self._series = Series(anonymous or roster, threat=threat, min_contributors=fewest)
            self._series.memory, self._lineup = self.memory, lineup
        return self._series.start(codec, context=context, absent=absent)

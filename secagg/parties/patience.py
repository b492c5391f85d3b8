"""When a server may wait for absent clients and try a round again, and for how long.

No client's privacy rests on these rules, since a server can break them. They keep an honest server
from asking for what clients would refuse, or would pay for twice.
"""

import logging
from collections.abc import Callable, Iterable
from typing import Any

from secagg.codecs.base import Codec
from secagg.errors import RoundAborted, Silence, TooFewClients, UsageError
from secagg.protocol.threat import Threat

DEFAULT_PATIENCE = 3600.0
MOST_INPUTS = 10
"""How often a server asks for one round's input, and so how often a node goes back to its start."""

_LOG = logging.getLogger("secagg")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_SHOWN = 10


def is_silence(why: str) -> bool:
    """Tell a client that is away from one that has answered, and would answer the same again."""
    return isinstance(why, Silence)


def inputs_can_repeat(threat: Threat, codec: Codec[Any]) -> bool:
    """Say whether a server may ask for the same inputs again.

    Two exact sums of everyone tell no more than one does. But sums with a dropout can differ by one
    client, and a second noised input costs privacy again.
    """
    return not (threat.dropout or codec.noised)


def await_the_silent(error: RoundAborted, name: Callable[[int], str]) -> None:
    """Set `error.awaited` if the round failed only because clients were away."""
    if isinstance(error, TooFewClients) and all(map(is_silence, error.dropped.values())):
        error.awaited = tuple(map(name, sorted(error.dropped)))


def checked_patience(seconds: object) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise UsageError(f"patience must be a number of seconds from 0, not {seconds!r}")
    return seconds


class Patience:
    """Times one round's waiting from its first failure, on a clock that the driver supplies."""

    def __init__(self, seconds: float, clock: Callable[[], float]) -> None:
        self._seconds, self._clock = checked_patience(seconds), clock
        self._began: float | None = None
        self._said: tuple[str, ...] = ()

    def allows(self, error: RoundAborted) -> bool:
        """Say whether the round will be tried again after `error`."""
        return bool(error.awaited) and not error.exhausted and self._waited() < self._seconds

    def pause(self, error: RoundAborted) -> float:
        """Return the seconds to sleep before the next attempt, or raise `error`."""
        if not self.allows(error):
            if error.exhausted:
                error.args = (f"{error}\nThe round was repeated as often as the nodes allow.",)
            elif error.awaited and self._seconds:
                error.args = (f"{error}\nWaited {self._seconds:g} s for {_listed(error.awaited)}.",)
            try:
                raise error
            finally:
                del error  # or it would hold its own traceback, and so the round's memory
        left = self._seconds - (waited := self._waited())
        if error.awaited != self._said:
            self._said = error.awaited
            _LOG.warning("secagg: the round waits up to %.0f s for %s", left, _listed(self._said))
        return max(0, min(max(waited / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE, left))

    def _waited(self) -> float:
        now = self._clock()
        if self._began is None:
            self._began = now
        return now - self._began


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _SHOWN:,} more" if len(every) > _SHOWN else ""
    return "; ".join(every[:_SHOWN]) + more

"""Waits for absent clients by sleeping, for servers that need no event loop."""

import time
from collections.abc import Callable
from typing import TypeVar

from secagg.codecs.base import Codec
from secagg.errors import RoundAborted
from secagg.parties.patience import DEFAULT_PATIENCE, Patience, await_the_silent, inputs_can_repeat
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.series import Exchange, Replies, Series

T = TypeVar("T")


def patiently(
    attempt: Callable[[], T], seconds: float, sleep: Callable[[float], object] | None = None
) -> T:
    """Call `attempt` again, for up to `seconds`, while it fails because someone is away."""
    patience = Patience(seconds, time.monotonic)
    while True:
        try:
            return attempt()
        except RoundAborted as error:
            pause = patience.pause(error)
        (sleep or time.sleep)(pause)


def run_patiently(
    series: Series,
    codec: Codec[T],
    exchange: Exchange,
    *,
    context: bytes = b"",
    patience: float = DEFAULT_PATIENCE,
) -> Result[T]:
    """Run a round like `Series.run`, but try again while clients give no reply.

    After `patience` seconds it raises `TooFewClients`, whose `awaited` names those clients.

    Once the server has asked for inputs, it tries again only for an exact sum of everyone. Each
    client's `value` is then called a second time, and should return what it has computed already.

    >>> import secagg
    >>> series = Series(3, threat=secagg.Threat.curious())
    >>> try:
    ...     run_patiently(series, secagg.codecs.Sum(0.0), lambda requests: {}, patience=0)
    ... except secagg.TooFewClients as error:
    ...     print(error.awaited)
    ('client 0', 'client 1', 'client 2')
    """

    def attempt() -> Result[T]:
        round, phases = series.start(codec, context=context), set[Phase]()

        def noted(requests: dict[int, bytes]) -> Replies:
            phases.add(round.phase)
            return exchange(requests)

        try:
            return round.run(noted)
        except RoundAborted as error:
            if Phase.INPUT not in phases or inputs_can_repeat(series.threat, codec):
                await_the_silent(error, "client {}".format)
            raise

    return patiently(attempt, patience)

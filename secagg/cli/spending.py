"""What `secagg join` says of a privacy budget."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from secagg.cli.parties import say
from secagg.codecs import Codec
from secagg.codecs.noise import secret_generator
from secagg.errors import UsageError
from secagg.privacy import Budget


@contextmanager
def reported(budget: Budget, codec: Codec[Any], *, adds_noise: bool) -> Iterator[None]:
    """Print the budget's balance however the round ends.

    A client that adds its own noise fails early if it cannot pay. A sender does not, because
    sending again in a round that it has paid for is free.
    """
    if adds_noise:
        secret_generator()  # a missing extra must show before the round is paid for
        if not budget.fits(codec.cost):
            raise UsageError(f"the round does not fit the budget: {_balance(budget, codec)}")
    try:
        yield
    finally:
        say(_balance(budget, codec))


def _balance(budget: Budget, codec: Codec[Any]) -> str:
    left = math.floor(budget.remaining / codec.cost)
    return (
        f"spent epsilon {budget.epsilon_spent:.3g} of {budget.epsilon:g} at delta "
        f"{budget.delta:g}; rounds like this one left: {left:,}"
    )

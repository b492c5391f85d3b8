"""What a round gives its server, under every driver."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from secagg.crypto.identity import PublicIdentity

T = TypeVar("T")


@dataclass(frozen=True)
class Result(Generic[T]):
    """What a round gives its server: the aggregate, and whose inputs it holds.

    >>> import secagg
    >>> result = secagg.secure_sum([1.0, 2.0, 4.0, 8.0], drop={1: "input"})
    >>> result.value, result.included, result.left_out
    (13.0, [0, 2, 3], {1: "no reply in phase 'input'"})
    """

    value: T
    """The aggregate, in the form that the codec gives it."""
    included: list[int]
    """The sorted indices of the clients, or the senders, whose inputs are in the aggregate."""
    roster: tuple[PublicIdentity, ...] = field(default=(), repr=False)
    """The identity at each index, where the round had identities."""
    dropped: Mapping[int, str] = field(default_factory=dict, repr=False)
    """Why each client lost its place, by its index. Its input counts if it had arrived whole."""
    unusable: int = field(default=0, repr=False)
    """How many of the included failed or diverged, and sent a blank input.

    It is counted only in a series or a committee round, and not if the whole sum is noised.
    """
    altered: int = field(default=0, repr=False)
    """How many of the included clipped their input. It is 0 in a lone round or a noised sum."""

    @property
    def left_out(self) -> dict[int, str]:
        """Why each client is missing from the aggregate, by its index."""
        included = set(self.included)
        return {client: why for client, why in self.dropped.items() if client not in included}

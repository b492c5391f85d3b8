"""What a round gives its server, under every driver."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from secagg.crypto.identity import PublicIdentity

T = TypeVar("T")


@dataclass(frozen=True)
class Result(Generic[T]):
    """The aggregate, and the sorted indices of the clients whose inputs it holds.

    >>> import secagg
    >>> result = secagg.secure_sum([1.0, 2.0, 4.0, 8.0], drop={1: "input"})
    >>> result.value, result.included, result.left_out
    (13.0, [0, 2, 3], {1: "no reply in phase 'input'"})
    """

    value: T
    included: list[int]
    roster: tuple[PublicIdentity, ...] = field(default=(), repr=False)
    """The identity at each index, where the round had identities."""
    dropped: Mapping[int, str] = field(default_factory=dict, repr=False)
    """Why each client that lost its place did. Its input counts if it had arrived whole."""
    unusable: int = field(default=0, repr=False)
    """In a series: how many of the included failed or diverged, and sent a blank input."""
    altered: int = field(default=0, repr=False)
    """In a series: how many of the included clipped their input."""

    @property
    def left_out(self) -> dict[int, str]:
        """Why each client that is not included is not."""
        included = set(self.included)
        return {client: why for client, why in self.dropped.items() if client not in included}

"""A series client with its policy and input, so that it answers one round as a `Client` does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from secagg import Identity, Member, Policy


@dataclass(frozen=True, eq=False, repr=False)
class Seat:
    """A `Member` with all that it needs to answer in one round.

    >>> from secagg.testing import Scenario
    >>> scenario = Scenario("bitmap union", [{1}, {2}, {3}], universe=9, series=True)
    >>> scenario.parties().clients[0].member
    <Member with 0 rounds under way>
    """

    member: Member
    identity: Identity
    policy: Policy
    value: Any
    context: bytes

    def respond(self, request: bytes) -> bytes:
        """Return the `Member`'s reply to `request`."""
        return b"".join(self.stream(request))

    def stream(self, request: bytes) -> Iterator[bytes]:
        """Return the `Member`'s reply in frames."""
        return self.member.stream(request, self.policy, lambda: self.value, context=self.context)

    def save(self) -> bytes:
        """Return the `Member`'s state."""
        return self.member.save()

    def restored(self, saved: bytes) -> Self:
        """Return this seat with the `Member` that `saved` holds."""
        return replace(self, member=Member.restore(saved, self.identity))

"""Who masks with whom, as the server draws it once the keys are in."""

from collections.abc import Collection

import numpy as np

from secagg.crypto import entropy
from secagg.protocol.threat import Plan


class Graph:
    """The clients that advertised keys, on the complete graph or on a shuffled ring."""

    def __init__(self, plan: Plan, members: Collection[int]) -> None:
        self._complete = plan.complete
        if plan.complete:
            self._circles = dict.fromkeys(members, tuple(sorted(members)))
            return
        # Absent clients keep their seats: the planner's bounds count them as dropouts.
        lots = np.frombuffer(entropy.random_bytes(8 * plan.clients), "<u8")
        ring: list[int] = np.argsort(lots, kind="stable").tolist()
        reach = plan.degree // 2
        wrapped = ring[-reach:] + ring + ring[:reach]
        self._circles = {
            client: tuple(sorted(c for c in wrapped[seat : seat + 2 * reach + 1] if c in members))
            for seat, client in enumerate(ring)
            if client in members
        }

    def circle(self, client: int) -> tuple[int, ...]:
        """The client and its neighbours, in ascending order."""
        return self._circles[client]

    def neighbours(self, client: int) -> tuple[int, ...]:
        return tuple(peer for peer in self._circles[client] if peer != client)

    def holders(self, dealer: int) -> tuple[int, ...]:
        """Who gets a share of the dealer's secrets, in the order of their x coordinates."""
        return self.circle(dealer) if self._complete else self.neighbours(dealer)

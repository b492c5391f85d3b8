"""Whose turn it is, in a run whose nodes each have one epsilon to spend."""

import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Hashable
from fractions import Fraction
from typing import TypeVar

from secagg._checks import whole_number
from secagg.errors import UsageError
from secagg.privacy import allowance, epsilon_of
from secagg.privacy.target import MAX_ROUNDS

N = TypeVar("N", bound=Hashable)

_NOTHING = Fraction(0)


class Turns:
    """Invites nodes in rotation, so that their budgets last for exactly `num_rounds` rounds.

    This is only the server's plan, and it protects no one: each node keeps its own budget. After
    each `invite`, pass the attribute `each` to `PrivateMean.in_turns` to get the round's codec.

    >>> turns = Turns(num_rounds=100)
    >>> invited = turns.invite(1, range(2000), 100)
    >>> len(invited), turns.each, round(turns.epsilon_spent(2, 1e-5), 1)
    (100, 5, 0.8)
    """

    def __init__(self, num_rounds: int) -> None:
        self.num_rounds = whole_number("num_rounds", num_rounds, 1, MAX_ROUNDS)
        self.each = self.num_rounds
        """Into how many equal shares a budget is split. The round last planned costs one."""
        self._spent: dict[Hashable, Fraction] = {}
        self._number = 0
        self._before: dict[Hashable, Fraction] = {}

    def invite(
        self, number: int, nodes: Collection[N], count: int, *, each: int | None = None
    ) -> list[N]:
        """Return the `count` of `nodes` that have spent least, for round `number`, counted from 1.

        They count as having paid, whatever becomes of the round. Asking again with the same number
        replaces that round's plan. If the nodes state their own `rounds`, give that as `each`. It
        raises `UsageError` if there are no nodes.
        """
        number = whole_number("the round's number", number, 1, 2**63)
        order = list(dict.fromkeys(nodes))
        if not order:
            raise UsageError("there are no nodes to invite")
        count = min(whole_number("count", count, 1, 2**63), len(order))
        stated = None if each is None else whole_number("each", each, 1, MAX_ROUNDS)
        if number == self._number:
            self._spent |= self._before
        random.SystemRandom().shuffle(order)
        groups: dict[Fraction, list[N]] = {}
        for node in order:
            groups.setdefault(self._spent.get(node, _NOTHING), []).append(node)
        sizes = Counter({spent: len(group) for spent, group in groups.items()})
        self.each = stated or self._lasting(sizes, count, self.num_rounds - number + 1)
        invited = [node for spent in sorted(groups) for node in groups[spent]][:count]
        self._number = number
        self._before = {node: self._spent.get(node, _NOTHING) for node in invited}
        for node in invited:
            if (total := self._before[node] + Fraction(1, self.each)) <= 1:  # or the node refuses
                self._spent[node] = total
        return invited

    def epsilon_spent(self, epsilon: float, delta: float) -> float:
        """Return the most that this run has cost any node whose budget is `epsilon` at `delta`."""
        most = max(self._spent.values(), default=_NOTHING)
        return epsilon_of(allowance(epsilon, delta) * most, delta)

    def _lasting(self, sizes: Counter[Fraction], count: int, rounds_left: int) -> int:
        """Return the even split, or if nodes have left a finer one that still fills each round."""

        def lasts(each: int) -> bool:
            seats = (n * min(rounds_left, int((1 - spent) * each)) for spent, n in sizes.items())
            return sum(seats) >= count * rounds_left

        even = -(-self.num_rounds * count // sizes.total())
        # The split is at most twice as fine, since smaller rounds then harm less than noisier ones.
        splits = range(even, min(2 * even, MAX_ROUNDS) + 1)
        place = bisect_left(splits, True, key=lasts)
        return splits[place] if place < len(splits) else even

"""Every strategy of a lying server on the symbolic model: `make search`.

For each honest client apart, the server picks the kind of round, a key list in which each peer is
absent, fresh or stale, the dealers, the task, and the survivor list. Left out are only:

- strategies that differ from another by the clients' names;
- those that tell the server less than another does: a colluder kept off a list, junk in place of a
  share that would open, a request that is refused, or one that is not made;
- the later steps in a view with too few holders for any secret, whose uploads stay self-masked.
"""

import sys
from itertools import combinations, permutations, product
from typing import NamedTuple

from secagg import Threat, plan
from tests.protocol import committee_search
from tests.protocol.symbolic import (
    ABSENT,
    EVERYONE,
    FIVE_PHASE,
    FRESH,
    KINDS,
    PREPARED,
    STALE,
    Rules,
    Seat,
    accepted,
    exposed,
    is_attack,
)


class Space(NamedTuple):
    clients: int
    colluders: int
    dropouts: int
    quorum: int
    kinds: tuple = KINDS
    tasks: int = 2

    @property
    def threat(self):
        return Threat.malicious(colluders=self.colluders, dropout=self.dropouts / self.clients)

    @property
    def rules(self):
        threshold = plan(self.clients, self.threat).threshold
        return Rules(self.clients, self.colluders, threshold, self.quorum)


# The first plan of each size is the default one.
QUICK = [Space(4, 1, 1, 3), Space(4, 1, 1, 4), Space(5, 1, 1, 4), Space(5, 2, 1, 4)]
LONG = [
    Space(4, 0, 1, 3),
    Space(5, 1, 1, 5),
    Space(5, 2, 1, 5),
    Space(5, 0, 2, 4, (FIVE_PHASE, PREPARED)),
    Space(5, 0, 2, 3, (FIVE_PHASE, PREPARED), tasks=1),
]


def strategies(space):
    rules = space.rules
    for viewed in _up_to_names(_views(rules, space.kinds)):
        deliveries = product(*(_deliveries(rules, *seated) for seated in enumerate(viewed)))
        for seats in _up_to_names(deliveries):
            yield from product(*(_endings(rules, space.tasks, *s) for s in enumerate(seats)))


def attacks(space, **guards):
    rules = space.rules._replace(**guards)
    return (s for s in strategies(space) if is_attack(rules, s, exposed(rules, s)))


def _views(rules, kinds):
    # In order, since any other order of the kinds only renames the clients.
    for invited in filter(lambda k: list(k) == sorted(k), product(kinds, repeat=len(rules.honest))):
        for seats in _seatings(rules, invited, list(rules.honest)):
            yield tuple(seats[client] for client in rules.honest)


def _seatings(rules, invited, unseated):
    """Split the clients into groups in every way, and show each group every key list."""
    if not unseated:
        yield {}
        return
    first, *rest = unseated
    kind = invited[first]
    for others in _seatings(rules, invited, rest):
        yield {first: Seat(kind)} | others
    alike = [client for client in rest if invited[client] == kind]
    fewest = 1 if kind == EVERYONE else rules.threshold - rules.colluders
    for mates in (
        m for size in range(fewest - 1, len(alike) + 1) for m in combinations(alike, size)
    ):
        group = {first, *mates}
        # A fresh key from another kind of round is signed for that round, and refused.
        keys = [
            [FRESH] if c in group else [ABSENT, STALE] + [FRESH] * (invited[c] == kind)
            for c in rules.honest
        ]
        seats = [Seat(kind, listed) for listed in product(*keys)]
        seats = [seat for seat in seats if len(seat.listed) >= rules.least(kind)]
        for others in _seatings(rules, invited, [c for c in rest if c not in group]):
            yield from (dict.fromkeys(group, seat) | others for seat in seats)


def _deliveries(rules, me, seat):
    lists = accepted(me, seat.listed, rules.least(seat.kind))
    return [seat._replace(delivered=dealers) for dealers in lists] or [seat]


def _endings(rules, tasks, me, seat):
    lists = accepted(me, seat.delivered, rules.least(seat.kind))
    # A five-phase round with another task is another round, which the other kinds stand for.
    chosen = product(range(1 if seat.kind == FIVE_PHASE else tasks), lists)
    return [seat._replace(task=task, survivors=survivors) for task, survivors in chosen] or [seat]


def _up_to_names(seatings):
    seen = set()
    for seats in seatings:
        if seats not in seen:
            seen.update(_renamed(seats, order) for order in permutations(range(len(seats))))
            yield seats


def _renamed(seats, order):
    return tuple(
        Seat(kind, keys and tuple(keys[c] for c in order), frozenset(map(order.index, delivered)))
        for kind, keys, delivered, _, _ in (seats[client] for client in order)
    )


def main():
    failed = False
    for space in QUICK + LONG:
        rules, tried, sums, found = space.rules, 0, 0, 0
        for seats in strategies(space):
            learned = exposed(rules, seats)
            tried, sums = tried + 1, sums + bool(learned)
            found += is_attack(rules, seats, learned)
        print(f"{space}: {tried:,} strategies, {sums:,} give a sum, {found:,} attacks", flush=True)
        failed |= found > 0
    for rules in committee_search.QUICK + committee_search.LONG:
        failed |= committee_search.report(rules) > 0
    return failed


if __name__ == "__main__":
    sys.exit(main())

"""Every strategy of a lying server in a committee round, on the symbolic model.

The server picks a call for each honest sender, and for each honest member and summons a call and a
list. Left out are only:

- strategies that differ from another by the senders' names;
- those that tell the server less than another does: a request that is refused, a second upload
  that is not asked for, or a query that is not made. A query spends nothing, so all come first.
"""

from functools import cache
from itertools import combinations, combinations_with_replacement, product

from tests.protocol.committee_symbolic import (
    CALLS,
    SUMMONS_OF,
    TRIES,
    Listing,
    Rules,
    Strategy,
    Upload,
    breaks_a_sum,
    exposed,
    is_overread,
    member_answers,
    opened_queries,
    sender_accepts,
)


def _exact_and_proved(*sizes):
    return [Rules(*size, proved) for size in sizes for proved in (False, True)]


# Honest members, honest senders and dishonest senders.
QUICK = _exact_and_proved((1, 4, 1), (2, 3, 0), (2, 3, 1))
LONG = _exact_and_proved((1, 6, 0), (1, 5, 2), (2, 4, 0), (2, 4, 1), (3, 3, 0))


def strategies(rules):
    accepted = [call for call in CALLS if sender_accepts(rules, call)]
    for calls in combinations_with_replacement(accepted, rules.senders):
        uploads = tuple(Upload(call, me, n) for me, call in enumerate(calls) for n in TRIES)
        keys = product(range(rules.members), set(SUMMONS_OF))
        for chosen in product(*(_uses_of_key(rules, uploads, *key) for key in keys)):
            yield Strategy(uploads, sum(chosen, ()))


def listings(rules, uploads, member, calls):
    """Yield every request that a member could be sent, whether or not it would answer."""
    for call, size in product(calls, range(1, len(uploads) + 1)):
        for listed, colluders in product(combinations(uploads, size), range(rules.colluders + 1)):
            yield Listing(member, call, listed, colluders)


def is_attack(rules, strategy, sums):
    return breaks_a_sum(rules, sums) or any(_overread(rules, one) for one in strategy.uploads)


def attacks(rules):
    return (s for s in strategies(rules) if is_attack(rules, s, exposed(rules, s.listings)))


def report(rules):
    """Print what the search finds, and return the number of attacks."""
    tried = sums = found = 0
    for strategy in strategies(rules):
        learned = exposed(rules, strategy.listings)
        tried, sums = tried + 1, sums + bool(learned)
        found += is_attack(rules, strategy, learned)
    size = f"committee {rules[:3]}, {'proved' if rules.proved else 'exact'}"
    print(f"{size}: {tried:,} strategies, {sums:,} give a sum, {found:,} attacks", flush=True)
    return found


def _uses_of_key(rules, uploads, member, summons):
    calls = [call for call in CALLS if SUMMONS_OF[call] == summons]
    answered = [
        one for one in listings(rules, uploads, member, calls) if member_answers(rules, one)
    ]
    answers = range(2 if rules.guards.answers_once else 3)
    return [chosen for count in answers for chosen in combinations(answered, count)]


@cache
def _overread(rules, upload):
    return is_overread(opened_queries(rules, upload))

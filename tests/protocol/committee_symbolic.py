"""What a committee's honest members and senders accept, and what a server then reads, in symbols.

Dishonest members are left implicit: there is always one, and the server holds its keys. A dishonest
sender is only a row that fills a list. Noise is left out, as if the server could remove it.
"""

from collections import Counter
from itertools import product
from typing import NamedTuple

import numpy as np

from tests.protocol.reconstruction import Combination, mask_free

LEAST, POINTS = 3, 3
# Calls 0 and 1 share a summons, and differ in a dishonest member's key. Call 2 has another summons,
# with another seed. It also stands for a member that is summoned again, and so has a new key.
SUMMONS_OF = (0, 0, 1, 2)
CALLS = range(len(SUMMONS_OF))
# The last summons asks for a single sender.
LEAST_OF, SEED_OF = (LEAST, LEAST, 1), (0, 1, 0)
TRIES = SEEDS = range(2)


class Guards(NamedTuple):
    answers_once: bool = True
    sender_checks_least: bool = True
    member_checks_least: bool = True
    checks_distinct: bool = True
    checks_seed: bool = True
    signs_challenge: bool = True
    binds_challenge: bool = True
    """The second masks are derived from the first challenge."""


class Rules(NamedTuple):
    members: int
    senders: int
    """Both count the honest ones."""
    colluders: int
    proved: bool
    guards: Guards = Guards()


class Upload(NamedTuple):
    """A sender answers one call, and answers it again if it is told that its message was lost."""

    call: int
    sender: int
    attempt: int


class Listing(NamedTuple):
    """A request for a member's answer."""

    member: int
    call: int
    uploads: tuple
    colluders: int


class Query(NamedTuple):
    """A request to verify one upload. A reply to a batch is only the replies for its uploads."""

    call: int
    upload: Upload
    seed: int
    altered: bool
    """Whether the header's first challenge is one of the server's choice."""


class Strategy(NamedTuple):
    uploads: tuple
    listings: tuple


def sender_accepts(rules, call):
    return LEAST_OF[SUMMONS_OF[call]] >= LEAST or not rules.guards.sender_checks_least


def member_answers(rules, listing):
    guards, uploads = rules.guards, listing.uploads
    least = LEAST_OF[SUMMONS_OF[listing.call]] if guards.member_checks_least else 1
    return (
        all(upload.call == listing.call for upload in uploads)
        and len(uploads) + listing.colluders >= least
        and (
            len({upload.sender for upload in uploads}) == len(uploads) or not guards.checks_distinct
        )
    )


def member_verifies(rules, query):
    return (
        rules.proved
        and query.upload.call == query.call
        and (query.seed == SEED_OF[SUMMONS_OF[query.call]] or not rules.guards.checks_seed)
        and not (query.altered and rules.guards.signs_challenge)
    )


def queries_about(upload):
    return [Query(call, upload, *lie) for call in CALLS for lie in product(SEEDS, (False, True))]


def opened_queries(rules, upload):
    """Return the queries whose replies take off the upload's own masks."""
    return {
        query
        for query in queries_about(upload)
        if member_verifies(rules, query) and not (query.altered and rules.guards.binds_challenge)
    }


def is_overread(queries):
    """The blinds hide an input at three points, and the digits' masks under one challenge."""
    points = POINTS * len({query.seed for query in queries})
    return points > POINTS or len({query.altered for query in queries}) > 1


def exposed(rules, listings):
    """Return a basis of the sums in which all masks cancel, each as its uploads' multiples."""
    members, nothing, heard = range(rules.members), np.zeros(0), []
    for listing in listings:
        me = listing.member
        masks = Counter({(me, upload): -1 for upload in listing.uploads})
        for other in () if rules.proved else set(members) - {me}:
            masks[frozenset((me, other)), listing[1:]] = 1 if me < other else -1
        heard.append(Combination(Counter(), masks, nothing))
    for upload in sorted({upload for listing in listings for upload in listing.uploads}):
        masks = Counter((member, upload) for member in members)
        heard.append(Combination(Counter([upload]), masks, nothing))
    return [row.weights for row in mask_free(heard) if row.weights]


def breaks_a_sum(rules, sums):
    """Say whether a sum has too few honest senders, or one summons has given two."""
    summonses = [SUMMONS_OF[call] for total in sums for call in {upload.call for upload in total}]
    sizes = (len({upload.sender for upload in total}) for total in sums)
    fewest = LEAST - rules.colluders
    return len(set(summonses)) < len(summonses) or any(size < fewest for size in sizes)

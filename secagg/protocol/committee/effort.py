"""What a round could cost a committee member, known before any sender spends an input on it."""

from secagg.codecs.noise import Noise, Skellam, skellam_draws
from secagg.errors import Refusal
from secagg.protocol.committee.terms import CommitteeTerms

MAX_VALUES, MAX_WORK = 2**28, 2**40

# Work is counted in masked lanes. These are the rough prices of all else, in that unit.
_HEADER, _BLOCK, _DRAW = 2**17, 2**13, 2**7


def check_effort(terms: CommitteeTerms, enrolled: int, max_values: int, max_work: int) -> None:
    vector = terms.vector
    if vector.words > max_values:
        raise Refusal(
            f"the round has {vector.words:,} lanes, and this committee member's max_values is "
            f"{max_values:,}"
        )
    masks = min(terms.summons.most, enrolled) + terms.parties
    draws = sum(lanes * _draws(noise) for lanes, noise in terms.noise if noise)
    work = masks * _mask_work(terms) + _DRAW * draws
    if work > max_work:
        raise Refusal(
            f"the round's work could reach {work:,}, and this committee member's max_work is "
            f"{max_work:,}; the server can lower max_senders"
        )


def most_verified(terms: CommitteeTerms, max_work: int) -> int:
    """Return how many uploads may be verified, with room for rejections and repeated queries."""
    return 2 * (max_work // _mask_work(terms))


def most_senders(max_work: int) -> int:
    """Return a number of senders that no round within `max_work` can pass."""
    return max_work // _HEADER


def _mask_work(terms: CommitteeTerms) -> int:
    return terms.vector.words + _HEADER + _BLOCK * len(terms.vector.blocks)


def _draws(noise: Noise) -> int:
    return skellam_draws(noise.std) if isinstance(noise, Skellam) else 1

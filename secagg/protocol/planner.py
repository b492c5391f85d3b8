"""The smallest ring graph that withstands a curious server (Bell et al. 2020).

Clients are shuffled onto a ring, each joined to degree / 2 on either side. Privacy fails with
chance below 2^-40 and recovery with chance below 2^-20.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_LOG_PRIVACY_FAILURE = -41 * math.log(2)  # spent twice: on connectivity and on the threshold
_LOG_RECOVERY_FAILURE = -20 * math.log(2)


class SparseParameters(NamedTuple):
    degree: int
    threshold: int


def sparse_parameters(
    clients: int, colluding: int, dropouts: int, max_degree: int
) -> SparseParameters | None:
    """Return None where no graph smaller than the complete one will do."""
    for degree in range(2, min(clients - 2, max_degree) + 1, 2):
        if _log_disconnection(clients, colluding + dropouts, degree) >= _LOG_PRIVACY_FAILURE:
            continue
        corrupt = _log_hypergeometric(clients, colluding, degree)
        at_least = np.logaddexp.accumulate(corrupt[::-1])[::-1]
        too_likely = at_least >= _LOG_PRIVACY_FAILURE - math.log(clients)
        threshold = max(2, int(too_likely.sum()))
        too_few_alive = _log_hypergeometric(clients, clients - dropouts, degree)[:threshold]
        if np.logaddexp.reduce(too_few_alive) < _LOG_RECOVERY_FAILURE - math.log(clients):
            return SparseParameters(degree, threshold)
    return None


def _log_disconnection(clients: int, faulty: int, degree: int) -> float:
    """Bound the chance that two runs of faulty clients cut the ring in two."""
    if degree > faulty:
        return -math.inf
    pairs_of_runs = clients * (clients - degree - 1) / 2
    return math.log(pairs_of_runs) + _log_binomial(faulty, degree) - _log_binomial(clients, degree)


def _log_hypergeometric(population: int, marked: int, draws: int) -> NDArray[np.float64]:
    """Return log P[j of the draws are marked] for j from 0 to `draws`."""
    unmarked = population - marked
    low, high = max(0, draws - unmarked), min(draws, marked)
    first = (
        _log_binomial(marked, low)
        + _log_binomial(unmarked, draws - low)
        - _log_binomial(population, draws)
    )
    j = np.arange(low, high, dtype=np.float64)
    ratios = (marked - j) * (draws - j) / ((j + 1) * (unmarked - draws + j + 1))
    chances = np.full(draws + 1, -np.inf)
    chances[low] = first
    chances[low + 1 : high + 1] = first + np.cumsum(np.log(ratios))
    return chances


def _log_binomial(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

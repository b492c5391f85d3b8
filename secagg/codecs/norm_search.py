"""How a server finds the median size of its clients' inputs from noised counts.

It tracks the median as Andrew et al. (2021) do, after a quick search from below. A norm that is too
small only slows training down, while one that is too large drowns the model in noise.
"""

import math
from typing import NamedTuple, Self

LEAST_NORM, MOST_NORM = 1e-12, 1e12
FIRST_NORM = 3e-4

_STRIDE = 3.0
_FOUND_BELOW = 0.3
_RATE = 0.3
# Noise can end the search early. Shares that stay under this one add up to evidence of that.
_SUSPECT_BELOW = 0.2
_LEAST_EVIDENCE = 0.3
# So many variances of evidence favour a true share of 0 over one of 0.4 by e^4 to 1.
_EVIDENCE_VARIANCES = 10


class NormSearch(NamedTuple):
    norm: float = FIRST_NORM
    searching: bool = True
    evidence: float = 0.0

    def after(self, below: float, deviation: float) -> Self:
        """Return the next state, from the noised share of inputs `below` the norm."""
        excess = min(max(below, 0.0), 1.0) - 0.5
        if self.searching:
            if below < _FOUND_BELOW:
                return self._scaled(_STRIDE, True)
            # The last stride may have passed the median, so take up to half of it back.
            return self._scaled(_STRIDE**-excess, False)
        evidence = max(0.0, self.evidence + _SUSPECT_BELOW - below)
        if evidence > max(_LEAST_EVIDENCE, _EVIDENCE_VARIANCES * deviation**2):
            return self._scaled(_STRIDE, True)
        return self._scaled(math.exp(-_RATE * excess), False, evidence)

    def _scaled(self, factor: float, searching: bool, evidence: float = 0.0) -> Self:
        return type(self)(min(max(self.norm * factor, LEAST_NORM), MOST_NORM), searching, evidence)

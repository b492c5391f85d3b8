"""How much of each click a device puts into each report, so that a month's budget lasts a month.

Under noise a report costs its squared length. So clicks share one sum of squares, `SQUARES`.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedrec.data.dataset import Indices
from fedrec.recipes.sections import TrendSettings

SQUARES = 2**20  # large enough that little is lost by rounding amounts down to whole numbers
_SPENT_ON_A_CLICK = 1 / 8  # each click gets this share of the squares that are left
# A device that goes offline after reading would never send most of a long tally.
_LONGEST_HALF_LIFE = {"always": 2 * 3600, "reading": 900}
# With more readers an article stands out of the noise sooner, and a long tally only delays that.
_HALF_LIFE_TIMES_READERS = 40_000 * 3600


@dataclass(frozen=True)
class Tally:
    """A click is sent again in later reports, each time `fading` times as strongly.

    Its squares add up to those of one report, and the server sees it through more draws of noise.
    """

    fading: float

    @classmethod
    def of(cls, enrolled: int, settings: TrendSettings) -> Self:
        half_life = min(_LONGEST_HALF_LIFE[settings.online], _HALF_LIFE_TIMES_READERS / enrolled)
        return cls(0.5 ** (settings.report_period / half_life))

    def amounts(self, earlier_clicks: Indices, periods_since: Indices) -> Indices:
        """What to report for each click, given how many came before it in its budget period."""
        weights = (1 - _SPENT_ON_A_CLICK) ** (earlier_clicks / 2)
        return (self._first * weights * self.fading**periods_since).astype(np.int64)

    @property
    def largest(self) -> int:
        """A bound on any one amount."""
        return math.ceil(self._first)

    @property
    def largest_report(self) -> int:
        """A bound on the sum of one report's amounts."""
        return math.ceil(self._first / (1 - math.sqrt(1 - _SPENT_ON_A_CLICK)))

    @property
    def reach(self) -> int:
        """After more periods than this, every click's amount is zero."""
        return math.ceil(math.log(self.largest) / -math.log(max(self.fading, 1e-9)))

    @property
    def whole_click(self) -> float:
        """What the amounts of a reader's first click add up to."""
        return self._first / (1 - self.fading)

    @property
    def _first(self) -> float:
        return math.sqrt(SQUARES * _SPENT_ON_A_CLICK * (1 - self.fading**2))

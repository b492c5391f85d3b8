"""Lets trends go on from earlier ones, so that no period is counted, or paid for, twice."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import safetensors.numpy

from fedrec.data.dataset import PADDING, Indices
from fedrec.errors import DataError
from fedrec.recipes.sections import TrendSettings
from fedrec.trends.building import PeriodCounts, build_trends
from fedrec.trends.pairs import places_in
from fedrec.trends.table import Trends

_KEPT_WINDOWS = 12  # by when a click has a sixteenth of its weight in the lasting count
_PARTS = "paired", "articles", "counts", "pairs", "variance"


@dataclass(repr=False)
class Carry:
    """Trends up to `end`, and their last periods' counts, each with the articles that it paired."""

    trends: Trends | None = None
    end: int = 0
    kept: dict[int, tuple[Indices, PeriodCounts]] = field(default_factory=dict)

    def build(
        self,
        periods: Indices,
        length: int,
        tally: Callable[[int, Indices], PeriodCounts],
        published: Indices,
        settings: TrendSettings,
        *more: Any,
        build: Callable[..., Trends] = build_trends,
    ) -> Trends:
        """Call `build`, but ask `tally` only for the periods from `end` on, and update `kept`."""
        if not len(new := periods[periods * length >= self.end]):
            raise DataError(
                f"the earlier trends reach {np.datetime64(self.end, 's')}, and no period is later"
            )
        earlier = {p: each for p, each in self.kept.items() if p * length < self.end}
        first, self.kept = new[-1] - _KEPT_WINDOWS * settings.periods_in_window(length), {}

        def counted(period: int, paired: Indices) -> PeriodCounts:
            old = earlier.get(period)
            counts = _paired_anew(*old, paired) if old else tally(period, paired)
            if period > first:
                self.kept[period] = paired.copy(), counts
            return counts

        replayed = np.array([*sorted(earlier), *new])
        built = build(replayed, length, counted, published, settings, *more)
        if self.trends is None:
            return built
        return self.trends.followed_by(built, min(self.end, int(periods[0]) * length), self.end)

    def renumbered(self, numbers: Indices) -> Self:
        """Give the articles new numbers, as `Trends.renumbered` does."""
        padded, kept = np.append(numbers, PADDING), {}
        for period, (paired, each) in self.kept.items():
            known = (articles := padded[each.articles]) != PADDING
            counts = replace(each, articles=articles[known], counts=each.counts[:, known])
            kept[period] = padded[paired], counts
        return replace(self, trends=self.trends and self.trends.renumbered(numbers), kept=kept)

    def kept_bytes(self) -> bytes:
        arrays: dict[str, Any] = {}
        for period, (paired, each) in self.kept.items():
            whole = (paired, each.articles, each.counts, each.pairs)
            parts = *(part.astype(np.int32, "C") for part in whole), np.array([each.variance])
            arrays |= {f"{period} {n}": part for n, part in zip(_PARTS, parts, strict=True)}
        return safetensors.numpy.save(arrays)

    def read_kept(self, content: bytes) -> None:
        arrays = safetensors.numpy.load(content)
        for period in {int(name.split()[0]) for name in arrays}:
            paired, articles, counts, pairs, variance = (arrays[f"{period} {n}"] for n in _PARTS)
            self.kept[period] = paired, PeriodCounts(articles, counts, pairs, variance.item())


def _paired_anew(then: Indices, counts: PeriodCounts, now: Indices) -> PeriodCounts:
    """A replay starts later than the run did, so its list of paired articles may differ."""
    places = places_in(then, now)
    square = np.pad(counts.pairs.reshape(len(then), len(then)), (0, 1))  # where PADDING points
    return replace(counts, pairs=square[np.ix_(places, places)].ravel())

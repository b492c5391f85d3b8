"""Who is enrolled, under which key, and in which cohort. It is kept outside the server."""

from collections.abc import Callable, Sequence

import numpy as np

import secagg
from fedrec.data.dataset import Indices
from fedrec.errors import DataError
from fedrec.recipes.sections import TrainingSettings
from fedrec.recipes.streams import Stream

Group = tuple[int, ...]  # of reader numbers


def malicious_threat(size: int) -> secagg.Threat:
    """Lets just under a third of a group collude, and as many drop out.

    Both are stated, so that a group may be drawn from a larger roster.
    """
    third = (size - 1) // 3
    # Above 0 even where nobody can be spared, so that three may be picked from a larger roster.
    return secagg.Threat.malicious(colluders=third, dropout=(third + 0.5) / size)


class Directory:
    """The enrolled readers, in cohorts of at least `size` and `group_size` if there are so many.

    Devices refuse a group of fewer than `fewest` readers, which by default is `group_size`.
    """

    def __init__(
        self,
        readers: Indices,
        settings: TrainingSettings,
        identity: Callable[[int], secagg.PublicIdentity],
        size: int = 0,
        fewest: int = 0,
    ) -> None:
        self.fewest = fewest or settings.group_size
        if len(readers) < self.fewest:
            raise DataError(
                f"group_size is {settings.group_size}, but only {len(readers)} readers have "
                "impressions to train on"
            )
        self.readers = readers
        self.identity = identity
        self._seed = settings.seed
        shuffled = Stream.COHORTS.rng(settings.seed).permutation(readers)
        # Left-over readers are spread, since a smaller cohort would hide its members less.
        parts = np.array_split(shuffled, max(1, len(readers) // max(size, settings.group_size)))
        self.cohorts = [tuple(sorted(part.tolist())) for part in parts]
        self._cohort_of = {reader: cohort for cohort in self.cohorts for reader in cohort}

    def __contains__(self, reader: int) -> bool:
        return reader in self._cohort_of

    def cohort_of(self, reader: int) -> Group:
        return self._cohort_of[reader]

    def random_group(self, number: int) -> Group:
        rng = Stream.PAPER_GROUPS.rng(self._seed, number)
        return tuple(sorted(rng.choice(self.readers, self.fewest, False).tolist()))

    def roster(self, members: Sequence[int]) -> list[secagg.PublicIdentity]:
        return [self.identity(member) for member in members]

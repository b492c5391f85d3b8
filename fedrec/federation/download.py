"""What a device is sent to train or validate on."""

from dataclasses import dataclass

from fedrec.data.dataset import Floats, Indices
from fedrec.trends.table import Trends


@dataclass(frozen=True)
class Download:
    """The checked arrays of an `UpdateTask`."""

    union: Indices
    vectors: Floats
    weights: Floats
    trends: Trends | None

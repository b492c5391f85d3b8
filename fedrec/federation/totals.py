"""Each period's running total, on disk until the trends are. Devices report a period only once."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

import secagg
from fedrec.data.dataset import Indices
from fedrec.errors import RunError


class Reports(msgspec.Struct):
    """How devices' reports became a run's trends."""

    periods: int
    groups: int
    lost: int  # sums that never came, of one for each period and group
    drawn: bool  # from the distribution of the protocol's sums, without running it
    upload: int  # bytes of one device's last report, without the protocol's keys
    noise: float  # the usual deviation of a count in the window


@dataclass
class Total:
    counts: Indices  # by slot
    variance: float
    groups: list[int]  # whose sums are in it

    @classmethod
    def empty(cls, slots: int) -> "Total":
        return cls(np.zeros(slots, np.int64), 0.0, [])


class StoredTotals:
    """A folder with a total for each period. `data` is a fingerprint of what they count."""

    def __init__(self, folder: Path, data: str) -> None:
        self._folder = folder
        self.data = data

    def exist(self) -> bool:
        return self._folder.exists()

    def load(self, period: int, slots: int) -> Total:
        if not (path := self._path(period)).exists():
            return Total.empty(slots)
        try:
            stored = safetensors.numpy.load(path.read_bytes())
            total = Total(stored["counts"].copy(), stored["variance"].item(), [*stored["groups"]])
            same = stored["data"].tobytes() == self.data.encode() and total.counts.shape == (slots,)
        except (OSError, KeyError, ValueError, SafetensorError) as error:
            raise RunError(f"{path} is damaged: {error}") from None
        if not same:
            raise RunError(f"the sums in {self._folder} were started on other data")
        return total

    def save(self, period: int, total: Total) -> None:
        arrays: dict[str, Any] = {
            "counts": total.counts,
            "variance": np.array([total.variance], np.float64),
            "groups": np.array(total.groups, np.int64),
            "data": np.frombuffer(self.data.encode(), np.uint8),
        }
        secagg.replace_file(self._path(period), safetensors.numpy.save(arrays))

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, period: int) -> Path:
        return self._folder / f"{period}.safetensors"

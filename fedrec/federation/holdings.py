"""What a device works with: its reader's data, which never leaves, and what it downloads."""

from dataclasses import dataclass
from typing import Protocol

from fedrec.data.dataset import Events, Floats, Impressions, Indices
from fedrec.federation.spending import Account
from fedrec.trends.table import Trends


@dataclass(repr=False)
class DeviceState:
    """What a device learns between rounds. A checkpoint may restore it."""

    personal: Floats  # the ID embedding, as an offset from the shared default
    blank_updates: int = 0


class Holdings(Protocol):
    """Each part is read when first needed, and so only once a task has been admitted."""

    @property
    def clicks(self) -> Impressions: ...

    @property
    def events(self) -> Events: ...

    @property
    def state(self) -> DeviceState: ...


@dataclass(frozen=True, repr=False)
class Device:
    reader: int
    holdings: Holdings
    account: Account


@dataclass(frozen=True)
class Download:
    """The arrays of an `UpdateTask` once they are checked: what a device trains or validates on."""

    union: Indices
    vectors: Floats
    weights: Floats
    trends: Trends | None

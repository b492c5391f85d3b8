"""The recipe keys that decide what a device gives away."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Positive = Annotated[float, Meta(ge=1e-6, le=1000)]


class PrivacySettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    privacy: Literal["protected", "paper"] = "protected"
    clip: Positive = 0.1
    noise: Positive = 3.0
    row_noise: Positive = 10.0
    participations: Annotated[int, Meta(ge=1, le=4096)] = 1

    @property
    def protected(self) -> bool:
        return self.privacy != "paper"

"""The recipe keys that decide what a device gives away."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Positive = Annotated[float, Meta(ge=1e-6, le=1000)]


class PrivacySettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    privacy: Literal["protected", "dp", "paper"] = "protected"
    clip: Positive = 0.1
    noise: Positive = 8.0
    row_noise: Positive = 30.0
    focus: Annotated[float, Meta(ge=1, le=1000)] = 5.0
    recentre: bool = True
    send_rows: Literal["auto", "always", "never"] = "auto"
    participations: Annotated[int, Meta(ge=1, le=4096)] = 1
    epsilon: Annotated[float, Meta(ge=0.05, le=100)] = 8.0
    delta: Annotated[float, Meta(ge=1e-15, le=0.01)] = 1e-6

    @property
    def protected(self) -> bool:
        """Whether cohorts are fixed and updates are clipped and noised, as they are at `dp` too."""
        return self.privacy != "paper"

    @property
    def dp(self) -> bool:
        return self.privacy == "dp"

"""The recipe keys that decide what a device gives away."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Positive = Annotated[float, Meta(ge=1e-6, le=1000)]
Seconds = Annotated[int, Meta(ge=1, le=366 * 86_400)]


class PrivacySettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    privacy: Literal["protected", "dp", "paper"] = "protected"
    clip: Positive = 0.1
    noise: Positive = 8.0
    row_noise: Positive = 30.0
    focus: Annotated[float, Meta(ge=1, le=1000)] = 5.0
    recentre: Literal["protected", "always", "never"] = "protected"
    send_rows: Literal["auto", "always", "never"] = "auto"
    participations: Annotated[int, Meta(ge=1, le=4096)] = 1
    epsilon: Annotated[float, Meta(ge=0.05, le=100)] = 8.0
    delta: Annotated[float, Meta(ge=1e-15, le=0.01)] = 1e-6

    report_period: Seconds = 21_600
    trend_noise: Positive = 10.0
    trend_bound: Annotated[int, Meta(ge=1, le=100_000)] = 100
    trend_articles: Annotated[int, Meta(ge=1, le=2_000_000)] = 10_000
    trend_group: Annotated[int, Meta(ge=3, le=5_000_000)] = 1000
    trend_threat: Literal["malicious", "curious"] = "malicious"
    trend_share: Annotated[float, Meta(ge=0.01, le=0.99)] = 0.5
    trend_total: Annotated[int, Meta(ge=1, le=100_000)] = 200

    @property
    def protected(self) -> bool:
        """Whether cohorts are fixed and updates are clipped and noised, as they are at `dp` too."""
        return self.privacy != "paper"

    @property
    def dp(self) -> bool:
        return self.privacy == "dp"

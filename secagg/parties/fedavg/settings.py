"""A client's settings for the mean, and the codec and threat that follow from them."""

from collections.abc import Collection
from typing import Any

import msgspec

from secagg._checks import positive_number, whole_number
from secagg.codecs.base import Codec
from secagg.errors import UsageError
from secagg.parties.fedavg.clipping import ClippedUpdateMean
from secagg.parties.fedavg.update import Arrays, Update, UpdateMean
from secagg.privacy import Privacy
from secagg.protocol.threat import Threat, for_noised_sums

DEFAULT_BITS = 16


class NormLimit(msgspec.Struct, frozen=True):
    max_norm: float
    bits: int
    privacy: Privacy | None

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "NormLimit | None":
        """Read a client's settings. One that would have no effect must not pass for protection."""
        target = {key: settings[key] for key in ("epsilon", "delta", "rounds")}
        stated = [key for key, value in target.items() if value is not None]
        if stated and (len(stated) < len(target) or settings["max_norm"] is None):
            raise UsageError(f"{stated[0]} needs all of max_norm, epsilon, delta and rounds")
        if settings["max_norm"] is None:
            return None
        privacy = Privacy(**target) if stated else None
        bits = whole_number("bits", settings["bits"], 8, 32)
        return cls(positive_number("max_norm", settings["max_norm"]), bits, privacy)


def threat_under(limit: NormLimit | None, threat: Threat) -> Threat:
    return for_noised_sums(threat) if limit and limit.privacy else threat


def training_mean(
    task: str, received: Arrays, fixed: Collection[str], limit: NormLimit | None
) -> Codec[Update]:
    if limit:
        return ClippedUpdateMean(received, fixed, limit.max_norm, limit.bits, limit.privacy)
    return UpdateMean(task, received)

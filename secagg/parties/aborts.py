"""What a server's operator is told when a round of a series ends with no result."""

from collections.abc import Mapping
from itertools import islice
from typing import TypeVar

from secagg.errors import RoundAborted, TooFewClients
from secagg.protocol.threat import Threat

E = TypeVar("E", bound=RoundAborted)

_SHOWN = 10


def explained(error: E, missing: Mapping[str, str], threat: Threat, setting: str | None) -> E:
    """Add to `error` who was `missing`, and what the operator can do about it.

    `setting` is the name under which this driver's clients state a dropout, if they can.
    """
    lines = [str(error), *(f"  {who}: {why}" for who, why in islice(missing.items(), _SHOWN))]
    if len(missing) > _SHOWN:
        lines.append(f"  and {len(missing) - _SHOWN:,} more")
    if setting and missing and isinstance(error, TooFewClients) and not threat.dropout:
        lines.append(
            "An exact sum needs everyone, since two sums over different clients give single inputs "
            "away. Bring them back, or take them off every party's roster, or accept that risk and "
            f"have every client state {setting}, the share that may be missing."
        )
    error.args = ("\n".join(lines),)
    return error

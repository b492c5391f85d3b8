"""Turns what a user states, as options, arguments or a node config, into the library's terms."""

from dataclasses import replace
from typing import Any

from secagg.errors import UsageError
from secagg.privacy import Privacy
from secagg.protocol.threat import MALICIOUS, Threat


def stated_privacy(
    epsilon: float | None, delta: float | None, rounds: int | None = None
) -> Privacy | None:
    if epsilon is None and delta is None:
        return None
    if epsilon is None or delta is None:
        raise UsageError("epsilon and delta go together, as in epsilon=2, delta=1e-6")
    return Privacy(epsilon, delta, 1 if rounds is None else rounds)


def stated_threat(default: Threat, threat: str | None = None, **shares: Any) -> Threat:
    """Return `default` with the shares that the user stated.

    If `threat` names a kind of server, the defaults of that kind take the place of `default`.
    """
    if threat not in (None, "malicious", "curious"):
        raise UsageError(f"secagg-threat must be 'malicious' or 'curious', not {threat!r}")
    shares = {name: share for name, share in shares.items() if share is not None}
    if shares.keys() & {"colluding", "colluders"}:
        shares = {"colluding": None, "colluders": None} | shares
    kinds = {None: default, "malicious": MALICIOUS, "curious": Threat.curious()}
    return replace(kinds[threat], **shares)

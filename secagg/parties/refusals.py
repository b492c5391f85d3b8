"""How a client that cannot answer says so: a `Reason` to the server, the rest to its own log."""

import logging

from secagg.errors import PeerError, Reason, SecAggError

_PREFIX = "secagg: "


def refusal_for(error: Exception, log: logging.Logger) -> str:
    """Log `error`, and return a text that depends on nothing but its reason.

    The sentence is for a server that does not run this library, and prints what it gets.
    """
    if isinstance(error, SecAggError):
        reason = error.reason
        log.warning("secagg: %s (the server is told: %s)", error, reason.sentence)
    else:
        log.error("secagg: this client cannot answer", exc_info=error)
        reason = Reason.FAILED
    return f"{_PREFIX}{reason}: {reason.sentence}"


def error_from(refusal: object) -> PeerError:
    """Read a client's refusal, or whatever its framework sent in the place of one."""
    try:
        reason = Reason(str(refusal).removeprefix(_PREFIX).partition(":")[0])
    except ValueError:
        # It goes into the server's log, so it is cut and its control codes escaped.
        return PeerError(f"it answered {refusal!a:.1000}")
    return PeerError(reason.sentence).because(reason)

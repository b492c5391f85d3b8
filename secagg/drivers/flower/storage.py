"""A node's state between two of Flower's messages, each of which runs in a new process.

Flower sends a reply before it stores `context.state`, so a crash or a fast server can bring an old
state back, and a client that answers twice from one state reveals its input. Each stored state
therefore names an empty file, and only the process that deletes that file may use the state.
"""

import os
import tempfile
from collections.abc import Mapping
from typing import cast

from flwr.app import ConfigRecord, Context

STATE_KEY = "secagg-state-2"


def store(context: Context, saved: Mapping[str, bytes]) -> None:
    """Put `saved`, the state of each of a node's roles, into `context.state` for one later use."""
    if saved:
        descriptor, ticket = tempfile.mkstemp(prefix="secagg-ticket-")
        os.close(descriptor)
        context.state[STATE_KEY] = ConfigRecord({**saved, "ticket": ticket})


def take(context: Context) -> dict[str, bytes]:
    """Remove the stored states, and return them unless they have been taken before."""
    if STATE_KEY not in context.state:
        return {}
    record = dict(context.state.pop(STATE_KEY))
    try:
        os.unlink(cast(str, record.pop("ticket")))
    except FileNotFoundError:
        return {}
    return cast(dict[str, bytes], record)

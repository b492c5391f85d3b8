"""Hides how long a node works on its clicks. A server can choose a task so that one click shows."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fedrec.errors import FedRecError

_LOG = logging.getLogger(__name__)
_KEY = "fedrec-pace"
_DEFAULT_SECONDS = 10


def pace_of(node_config: Mapping[str, object]) -> float:
    seconds = node_config.get(_KEY, _DEFAULT_SECONDS)
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not 0 < seconds < math.inf
    ):
        raise FedRecError(f"{_KEY} in the node config must be a number of seconds above 0")
    return seconds


@contextmanager
def paced(seconds: float) -> Iterator[None]:
    """The block takes a whole multiple of `seconds`, also when it fails."""
    began = time.monotonic()
    try:
        yield
    finally:
        if (took := time.monotonic() - began) > seconds:
            _LOG.warning("the work took %.1f s, which the server can tell; raise %s", took, _KEY)
        time.sleep(seconds - (time.monotonic() - began) % seconds)

"""Whether a client is there, as far as its requests show."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from starlette.requests import ClientDisconnect

from secagg.drivers.http.errors import busy
from secagg.drivers.http.limits import Limits
from secagg.protocol.messages import Phase

MOST_REQUESTS = 8
"""A client needs two at once. The rest allows for some that hang on dead connections."""


class Presence:
    """Tracks one client on the roster. It is away once a request is cut, or it says that it leaves.

    Silence alone proves little, since a client may block its event loop while it trains.
    """

    def __init__(self, limits: Limits, changed: Callable[[], None]) -> None:
        self.session = 0
        self.session_is_open = False
        self.requests = 0
        self.seen_at = time.monotonic()
        self.news = asyncio.Event()
        """Set to make its held requests look again."""
        longest_reply = limits.deadline_of(Phase.KEYS) + limits.deadline_of(Phase.INPUT)
        self._longest_silence = max(limits.idle, longest_reply)
        self._was_cut = False
        self._changed = changed

    @property
    def away_from(self) -> float:
        """When it went away, or will count as away unless it makes a request."""
        if self.session_is_open and self.requests:
            return time.monotonic() + self._longest_silence
        silent = self.session_is_open and not self._was_cut
        return self.seen_at + silent * self._longest_silence

    def is_here(self) -> bool:
        return self.away_from > time.monotonic()

    def close_session(self) -> None:
        self.session_is_open, self.seen_at = False, time.monotonic()
        self.news.set()
        self._changed()

    def require_room(self) -> None:
        if self.requests >= MOST_REQUESTS:
            raise busy(f"an identity may have {MOST_REQUESTS} requests under way")

    @contextmanager
    def visit(self) -> Iterator[None]:
        """Count the client as present for as long as a request or a download lasts."""
        self.requests, self._was_cut = self.requests + 1, False
        self._changed()
        try:
            yield
        except ClientDisconnect:
            self._was_cut = True
            raise
        finally:
            self.requests, self.seen_at = self.requests - 1, time.monotonic()
            self._changed()

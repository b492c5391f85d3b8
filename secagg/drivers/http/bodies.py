"""How a large body is handled, so that it neither blocks the event loop nor is copied whole."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

R = TypeVar("R")

PIECE_BYTES = 2**18
_SMALL_BYTES = 2**20


async def in_pieces(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), PIECE_BYTES):
        yield body[start : start + PIECE_BYTES]


async def in_thread_if_large(size: int, work: Callable[..., R], *arguments: object) -> R:
    """Do `work` on `size` bytes. Handing a small job to a thread would cost more than doing it."""
    return work(*arguments) if size <= _SMALL_BYTES else await asyncio.to_thread(work, *arguments)

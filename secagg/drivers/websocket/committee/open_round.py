"""A committee round as the server's connections see it."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Generic, TypeVar, TypeVarTuple

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.websocket import wire
from secagg.protocol.committee.batch import Batch
from secagg.protocol.committee.intake import Upload
from secagg.protocol.committee.server import CommitteeServer
from secagg.protocol.messages import Phase

T = TypeVar("T")
R = TypeVar("R")
Arguments = TypeVarTuple("Arguments")


class OpenRound(Generic[T]):
    """Every call on `server` runs in one thread, and so in order."""

    def __init__(self, server: CommitteeServer[T], begin: wire.Begin, payload: bytes) -> None:
        self.id = begin.round
        self.server = server
        self.begin = begin
        self.payload = payload
        self.call = b""
        self.included: set[PublicIdentity] = set()
        self.list_closed = asyncio.Event()
        self.abandoned = False
        self.steps = count()
        self.verify: Callable[[Batch], Awaitable[object]] | None = None
        self._adding = asyncio.Lock()
        # Never shut down, since a late frame may still come. Its thread ends when it is collected.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="secagg")

    async def work(self, call: Callable[[*Arguments], R], *arguments: *Arguments) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._worker, call, *arguments)

    async def add(self, who: PublicIdentity, upload: Upload, frame: bytes) -> bool:
        """Take a sender's frame, and say whether more are wanted."""
        async with self._adding:  # so that uploads wait while a batch is verified
            if self.list_closed.is_set():
                return False
            wanted = await self.work(self._add, who, upload, frame)
            if self.verify and (batch := await self.work(self.server.batch)):
                await self.verify(batch)
                await self._settle(batch)
            if self._full:
                self.list_closed.set()
            return wanted

    async def close_list(self) -> None:
        self.list_closed.set()
        async with self._adding:
            pass

    async def _settle(self, batch: Batch) -> None:
        if batch.waiting:
            self.list_closed.set()  # the round's own phase asks once more, and names who is missing
            return
        await self.work(self.server.settle, batch)

    @property
    def _full(self) -> bool:
        return self.server.senders == self.server.terms.summons.most

    def _add(self, who: PublicIdentity, upload: Upload, frame: bytes) -> bool:
        if self.server.phase is not Phase.INPUT or self._full:
            return False
        if upload.add(frame):
            self.included.add(who)
        return who not in self.included

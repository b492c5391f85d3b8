"""What every kind of client needs to answer: its context, its input, and its reply's frames."""

import asyncio
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from secagg.codecs.base import Codec
from secagg.drivers.http.inputs import Input as Input
from secagg.drivers.http.inputs import task_of as task_of
from secagg.drivers.websocket import wire
from secagg.drivers.websocket.client_connection import ConnectionToHub
from secagg.parties.admission import task_context
from secagg.protocol.client_turns import check_task
from secagg.protocol.terms import context_digest


def bound_context(begin: wire.Begin, payload: bytes, codec: Codec[Any], context: bytes) -> bytes:
    """Refuse other terms at once. The protocol would too, but only as the others upload."""
    bound = task_context(payload, wire.checked_bytes("context", context))
    check_task(begin.codec, begin.context, codec.description, context_digest(bound))
    return bound


class Answer:
    """A reply's frames. Each is made once and kept, because masking twice would leak."""

    def __init__(self, step: int, source: Iterator[bytes]) -> None:
        self.step = step
        self._source = source
        self._frames: list[bytes] = []

    async def send(
        self,
        connection: ConnectionToHub,
        round: bytes,
        first: int = 0,
        wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        for number in count(first):
            frame = await asyncio.to_thread(self._frame, number)
            if frame is None or not wanted():
                return
            if not await connection.send(wire.Reply(round, self.step, number, frame)):
                return

    def _frame(self, number: int) -> bytes | None:
        while len(self._frames) <= number:
            frame = next(self._source, None)
            if frame is None:
                return None
            self._frames.append(frame)
        return self._frames[number]

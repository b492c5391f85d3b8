"""What every kind of client needs to answer: its context, its task and its input."""

import asyncio
import inspect
from typing import Any

from secagg.codecs.base import Codec
from secagg.errors import Refusal, UsageError
from secagg.parties.admission import task_context


def checked_bytes(name: str, value: object) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise UsageError(f"{name} must be bytes, not {type(value).__name__}")
    return bytes(value)


def task_of(codec: Codec[Any], payload: bytes | None, context: bytes) -> bytes:
    """Hash a task for the ledger.

    `payload` is None if the client's code did not read it. Such a payload cannot change the input,
    so it must not make the task a new one.
    """
    return task_context(codec.description.encode(), payload or b"", context)


class Input:
    """Holds a client's value, or the error that making it raised, until the round asks for it."""

    def __init__(self, repeatable: bool) -> None:
        self.times_given = 0
        self._repeatable = repeatable
        self._value: object = None
        self.error: Exception | None = None

    async def make(self, value: object) -> None:
        try:
            self._value = await asyncio.to_thread(value) if callable(value) else value
            if inspect.isawaitable(self._value):
                self._value = await self._value
        except Refusal:
            raise
        except Exception as error:
            self.error = error

    def __call__(self) -> object:
        if self.times_given and not self._repeatable:
            raise Refusal("the server asks for this input a second time")
        self.times_given += 1
        if self.error is not None:
            raise self.error
        return self._value

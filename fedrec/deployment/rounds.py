"""Runs one of the publisher's rounds until a time of day, through restarts and outages."""

import asyncio
import logging
import shlex
from pathlib import Path
from typing import Any

import msgspec

import secagg
from fedrec.deployment.clock import Clock
from fedrec.deployment.feed import MOST_READERS, Question, encode
from fedrec.errors import RunError
from secagg.net import CommitteeHub

POLL = 0.1  # seconds between looks at the clock, which may jump

_LOG = logging.getLogger(__name__)
_ROOM = 4  # places for each reader that was expected
_FOREVER, _NO_TIME = 1e9, 1e-6


class Opened(msgspec.Struct):
    """The publisher stores this before it opens the round, so that a restart resumes that round."""

    question: Question
    closes: int


class Rounds:
    def __init__(self, hub: CommitteeHub, database: Path, clock: Clock, members: int) -> None:
        self._hub, self._database, self.clock, self.members = hub, database, clock, members

    async def until(self, time: float) -> None:
        while self.clock.now() < time:
            await asyncio.sleep(POLL)

    async def sum(
        self, name: str, opened: Opened, codec: secagg.codecs.Codec[Any]
    ) -> secagg.Result[Any] | None:
        """Returns None if nobody sent, or a committee member still fails after the round's end.

        The hub keeps a sum until the next round of that name begins. So a caller that is killed
        before it has saved the sum gets the same one again.
        """
        question, payload = opened.question, encode(opened.question)

        async def run(wait: float) -> secagg.Result[Any]:
            wanted = min(MOST_READERS, _ROOM * question.readers)
            try:
                return await self._hub.run(
                    codec, min_senders=1, wanted=wanted, wait=wait, payload=payload, name=name
                )
            except secagg.UsageError as error:
                raise RunError(
                    f"{name}: {error}\nIf the committee has changed, start with the old one to "
                    "finish this round, or give up its inputs with `secagg abandon --database "
                    f"{shlex.quote(str(self._database))} --name {name}`"
                ) from None

        # A hub's own `wait` stands still during an outage, and would shift the whole schedule.
        while self.clock.now() < opened.closes:
            running = asyncio.create_task(run(_FOREVER))
            closing = asyncio.create_task(self.until(opened.closes))
            try:
                await asyncio.wait([running, closing], return_when=asyncio.FIRST_COMPLETED)
            finally:
                running.cancel()  # the round stays stored
                closing.cancel()
                await asyncio.gather(running, closing, return_exceptions=True)
            if running.cancelled():
                break
            try:
                return _logged(name, running.result())
            except secagg.RoundAborted as error:
                _LOG.warning("%s: %s", name, error)
                await asyncio.sleep(1)
        try:
            return _logged(name, await run(_NO_TIME))
        except secagg.RoundAborted as error:
            _LOG.warning("%s: the round gave no sum: %s", name, str(error).partition("\n")[0])
            await self._hub.abandon(name)
            return None


def _logged(name: str, result: secagg.Result[Any]) -> secagg.Result[Any]:
    _LOG.info("%s: %d sent, %d rejected", name, len(result.included), len(result.left_out))
    return result

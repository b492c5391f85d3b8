"""What committee members ask of a worker: their next duty, and to take their reply to one."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Row
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from secagg.codecs.base import Segment
from secagg.drivers.http import app, log
from secagg.drivers.http.bodies import in_pieces
from secagg.drivers.http.committee import stored_duties, stored_rounds
from secagg.drivers.http.committee.database import Unavailable
from secagg.drivers.http.committee.schema import State
from secagg.drivers.http.committee.served_round import ServedRound, ServedRounds
from secagg.drivers.http.committee.wire import DUTIES_AT_ONCE, DUTY_HEADER, wire_bytes
from secagg.drivers.http.committee.worker import Worker
from secagg.drivers.http.errors import ErrorResponse
from secagg.drivers.http.signing import SignatureCheck, Signed
from secagg.errors import BadMessage
from secagg.protocol.committee.batch import reply_lanes
from secagg.protocol.committee.proposal import key_row
from secagg.protocol.committee.totals import answer_blocks
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import InputBlock, MaskKey, SenderList
from secagg.protocol.vector import StagedInput


class MemberEndpoints:
    def __init__(self, worker: Worker, rounds: ServedRounds, check: SignatureCheck) -> None:
        self._worker, self._rounds, self._check = worker, rounds, check
        self._told: set[bytes] = set()
        self._serves: dict[int, bool] = {}
        self.routes: list[tuple[str, str, app.Endpoint]] = [
            ("GET", "/duties", self._next),
            ("PUT", "/duties/{duty}", self._reply),
            ("DELETE", "/duties/{duty}", self._decline),
        ]

    async def wait_until_told(self, seconds: float) -> None:
        """Give members that are between two polls the time to hear that the worker has stopped."""
        now, give_up = time.time(), time.monotonic() + seconds
        present = {who for who, until in self._worker.present_until.items() if until > now}
        while present - self._told and time.monotonic() < give_up:
            await asyncio.sleep(0.01)

    async def _next(self, request: Request) -> Response:
        worker, who = self._worker, self._signed(request).who
        index, busy = worker.committee.index(who), request.query_params.get("busy", "").split(",")

        def due() -> Row[Any] | None:
            own = (duty for duty in worker.view.duties.values() if duty.member == index)
            owed = [duty for duty in own if not (duty.replied or duty.declined)]
            owed = [duty for duty in owed if self._serves.get(duty.round, True)]
            new = [duty for duty in owed if duty.id not in busy]
            return new[0] if new and len(owed) - len(new) < DUTIES_AT_ONCE else None

        try:
            worker.require_open()
            await worker.note_presence(who)
            hold = min(app.hold_seconds(request), worker.limits.reconnect / 3)
            duty = await worker.wait_for(due, hold)
        except ErrorResponse:
            if worker.stopped:
                self._told.add(who.key)
            raise
        return await self._request_of(duty) if duty else app.nothing_yet()

    async def _request_of(self, duty: Row[Any]) -> Response:
        worker, headers = self._worker, {DUTY_HEADER: duty.id, "cache-control": "no-store"}
        round_id = self._round_id(duty)
        if not await self._is_served(duty):
            return app.nothing_yet()
        if (query := await worker.database.read(stored_duties.request_of, duty.id)) is None:
            await worker.refresh()  # another worker has had the reply
            return app.nothing_yet()
        if duty.state == State.KEYS:
            return app.binary((await self._stored(round_id)).summons, headers)
        if duty.state == State.INPUT:
            return app.binary(query, headers)
        listed = self._list(await self._rounds.get(round_id))
        return StreamingResponse(listed, 200, headers, "application/octet-stream")

    async def _list(self, round: ServedRound) -> AsyncIterator[bytes]:
        """Read the list a frame at a time, since it may have millions of rows."""
        yield round.call.call
        after = b""
        while rows := await self._headers_after(round, after):
            frame = write_frame(SenderList(memoryview(b"".join(rows))), 0, round.terms.digest)
            after, rows = rows[-1], ()
            async for piece in in_pieces(frame):
                yield piece

    async def _headers_after(self, round: ServedRound, after: bytes) -> Sequence[bytes]:
        """Wait out a fault of the database, since the response has begun and can name no error."""
        worker = self._worker
        while True:
            with suppress(Unavailable):
                return await worker.database.read(stored_rounds.headers_after, round.number, after)
            worker.require_open()
            await worker.news(0.25)

    async def _reply(self, request: Request) -> Response:
        worker, signed = self._worker, self._signed(request)
        if duty := await self._own_duty(signed):
            round_id = self._round_id(duty)
            if duty.state == State.KEYS:
                terms = stored_rounds.terms_of(await self._stored(round_id))
                frame, *more = read_frames(await signed.body(wire_bytes(())))
                if more or not isinstance(key := frame.message(), MaskKey):
                    raise BadMessage("these bytes are not a member's key")
                row = key_row(terms, duty.member, key)
                await worker.write(stored_duties.store_reply, duty.id, row, time.time())
            else:
                await self._take_lanes(signed, duty, await self._rounds.get(round_id))
        return app.nothing_yet()

    async def _take_lanes(self, signed: Signed, duty: Row[Any], round: ServedRound) -> None:
        worker, terms, claim = self._worker, round.terms, round.terms.claim
        if claim and duty.state == State.INPUT:
            # Only the worker that holds the batch can unseal this.
            reply = await signed.body(2 * wire_bytes([reply_lanes(claim, terms.batch_size)]))
            await worker.write(stored_duties.store_reply, duty.id, reply, time.time())
        else:
            blocks = answer_blocks(claim) if claim else terms.vector.blocks
            answer = await asyncio.to_thread(_staged, await signed.body(wire_bytes(blocks)), blocks)
            await worker.write(stored_duties.add_answer, round.number, duty.id, terms, answer)

    async def _decline(self, request: Request) -> Response:
        if duty := await self._own_duty(self._signed(request)):
            await self._worker.write(stored_duties.decline, duty.id)
        return app.nothing_yet()

    async def _own_duty(self, signed: Signed) -> Row[Any] | None:
        """Return None for a duty that has been done, so that a repeat changes nothing."""
        worker, duty_id = self._worker, signed.request.path_params["duty"]
        worker.require_open()
        if duty_id not in worker.view.duties:
            await worker.refresh()
        duty = worker.view.duties.get(duty_id)
        if duty and not await self._is_served(duty):
            raise ErrorResponse(503, "other-keys", "this worker has another committee or roster")
        duty = worker.view.duties.get(duty_id)
        if duty and duty.member != worker.committee.index(signed.who):
            raise ErrorResponse(403, "not-admitted", "this duty is another member's")
        return duty if duty and not duty.replied else None

    async def _is_served(self, duty: Row[Any]) -> bool:
        """Say whether the duty's round has this worker's committee, in its order, and its roster.

        If it has not, the worker would give the duty to the wrong member, who would decline it.
        """
        if duty.round not in self._serves:
            stored = await self._stored(self._round_id(duty))
            if not (serves := self._worker.has_keys_of(stored_rounds.terms_of(stored))):
                log.warning(
                    "round '%s' has another committee or roster than this worker", stored.name
                )
            kept = {round.number for round in self._worker.view.rounds.values()}
            self._serves = {n: own for n, own in self._serves.items() if n in kept}
            self._serves[duty.round] = serves
        return self._serves[duty.round]

    def _round_id(self, duty: Row[Any]) -> str:
        return next(id for id, own in self._worker.view.rounds.items() if own.number == duty.round)

    async def _stored(self, round_id: str) -> Row[Any]:
        if not (stored := await self._worker.database.read(stored_rounds.whole_row, round_id)):
            raise ErrorResponse(503, "no-round", "the round has just been removed")
        return stored

    def _signed(self, request: Request) -> Signed:
        return self._check(request, lambda who: who in self._worker.committee)


def _staged(answer: bytes, blocks: Sequence[Segment]) -> StagedInput:
    staged, whole = StagedInput(blocks), False
    for frame in read_frames(answer):
        if not isinstance(block := frame.message(), InputBlock):
            raise BadMessage("these bytes are not a member's answer")
        whole = staged.add(block.number, block.lanes)
    if not whole:
        raise BadMessage("a member's answer is cut short")
    return staged

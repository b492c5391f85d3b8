"""One round on one worker: it gives places, has uploads verified, and stores their verdicts."""

import asyncio
import hmac
import time
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Row

from secagg.drivers.http import log
from secagg.drivers.http.committee import stored_duties, stored_rounds, stored_senders
from secagg.drivers.http.committee.batching import Batcher, Pace
from secagg.drivers.http.committee.schema import State
from secagg.drivers.http.committee.stored_senders import Standing, Standings
from secagg.drivers.http.committee.wire import CallBody, wire_bytes
from secagg.drivers.http.committee.worker import Worker
from secagg.drivers.http.errors import ErrorResponse, busy
from secagg.errors import BadMessage
from secagg.protocol.committee.batch import Batch, ProvedUpload
from secagg.protocol.committee.intake import UploadCheck, WholeUpload
from secagg.protocol.committee.terms import Opening
from secagg.protocol.framing import write_frame

_PLACES = Pace(size=512, gap=0.01, longest=0.5)
_UPLOAD_GAP, _LONGEST_UPLOAD_WAIT = 0.025, 2.0
_SLOWEST_BYTES_A_SECOND = 100_000


class ServedRound:
    """A round whose call has been made."""

    def __init__(self, worker: Worker, stored: Row[Any]) -> None:
        self.terms = terms = stored_rounds.terms_of(stored)
        if not worker.has_keys_of(terms):
            raise ErrorResponse(503, "other-keys", "this worker has another committee or roster")
        self.id: str = stored.id
        self.number: int = stored.number
        self.check = UploadCheck(Opening(terms, stored.key_table), worker.senders)
        call = write_frame(self.check.opening.call, 0, terms.digest)
        self.call = CallBody(self.id, call, stored.payload_bytes)
        self.upload_bytes = wire_bytes(terms.upload_blocks)
        self.place_seconds = worker.limits.place + self.upload_bytes / _SLOWEST_BYTES_A_SECOND
        self.places = Batcher(_PLACES, self._give_places)
        pace = Pace(min(terms.batch_size, worker.limits.senders), _UPLOAD_GAP, _LONGEST_UPLOAD_WAIT)
        self.uploads = Batcher(pace, self._take)
        self._worker, self._seed, self._ticket_key = worker, stored.seed, stored.ticket_key
        self._payload: bytes | None = None
        self._loading = asyncio.Lock()

    async def payload(self) -> bytes:
        async with self._loading:
            if self._payload is None:
                read = self._worker.database.read
                self._payload = b"".join(
                    await read(stored_rounds.read_parts, self.number, "payload")
                )
        return self._payload

    def ticket(self, identity: bytes) -> str:
        """Return the token by which any worker can tell, without the database, who has a place."""
        return hmac.digest(self._ticket_key, identity, "sha256")[:16].hex()

    @property
    def declined(self) -> bool:
        return bool(self._worker.view.declining(self.number))

    def require_committee(self) -> None:
        """Stop a sender from waiting for a committee member that only an operator can mend."""
        if self.declined:
            text = "a committee member has declined this round; send again later"
            raise ErrorResponse(409, "declined", text)

    async def _give_places(self, accounts: Mapping[bytes, bytes | None]) -> Standings:
        worker = self._worker
        worker.require_open()
        present = self.id in worker.view.rounds and not worker.away(worker.view.rounds[self.id])
        serving = present and not self.declined
        return await worker.database.write(
            stored_senders.give_places, self.number, accounts, self.place_seconds, serving
        )

    async def _take(self, uploads: Mapping[bytes, WholeUpload]) -> Standings:
        worker = self._worker
        worker.require_open()
        verdicts: Sequence[tuple[WholeUpload, str | None]] = [(u, None) for u in uploads.values()]
        known, queries = Standings({}, 0), list[str]()
        if self.terms.claim:
            # Only new uploads are verified, or a sender's repeats could use up the members' work.
            known = await worker.database.write(stored_senders.standings_of, self.number, uploads)
            new = [
                upload
                for who, upload in uploads.items()
                if known.of[who] is Standing.PLACED and isinstance(upload, ProvedUpload)
            ]
            if not new:
                return known
            self.require_committee()
            queries, verdicts = await self._verify(Batch(self.check.opening, self._seed, new))
        stored = await worker.write(
            stored_senders.store_verdicts, self.number, self.terms, verdicts, queries
        )
        return Standings(known.of | stored.of, stored.contributors)

    async def _verify(
        self, batch: Batch
    ) -> tuple[list[str], list[tuple[ProvedUpload, str | None]]]:
        worker, requests = self._worker, [request for _, request in batch.requests()]
        queries = await worker.write(
            stored_rounds.add_duties, self.number, State.INPUT, requests, time.time()
        )

        def settled() -> bool | None:
            duties = [worker.view.duties.get(query) for query in queries]
            return not all(duties) or all(duty and duty.replied for duty in duties) or None

        while not await worker.wait_for(lambda: self.declined or settled(), 60):
            pass
        replies = await worker.database.read(stored_duties.replies_to, queries)
        for member, reply in replies.items():
            try:
                batch.receive(member, reply)
            except BadMessage as error:
                log.warning("member %d sent a false reply: %s", member, error)
            if member in batch.waiting:
                await worker.write(stored_duties.fault, queries[member])
        if batch.waiting:
            self.require_committee()
            raise busy("the committee has not verified the upload", "not-verified")
        return queries, await asyncio.to_thread(lambda: list(batch.verdicts()))


class ServedRounds:
    """Loads each round once, and forgets it when the database does."""

    def __init__(self, worker: Worker) -> None:
        self.loaded: dict[str, ServedRound] = {}
        self._worker = worker
        self._loading = asyncio.Lock()

    async def get(self, round_id: str) -> ServedRound:
        worker = self._worker
        worker.require_open()
        if round_id in self.loaded:
            return self.loaded[round_id]
        if not self._has_call(round_id):
            await worker.wait_for(lambda: self._has_call(round_id) or None, 0.5)  # views lag
        async with self._loading:
            if round_id not in self.loaded and self._has_call(round_id):
                stored = await worker.database.read(stored_rounds.whole_row, round_id)
                if stored and stored.key_table:
                    kept = {id: own for id, own in self.loaded.items() if id in worker.view.rounds}
                    self.loaded = {**kept, round_id: ServedRound(worker, stored)}
        if round_id not in self.loaded:
            raise ErrorResponse(404, "no-round", "the server knows no such round")
        return self.loaded[round_id]

    async def finish(self) -> None:
        for round in list(self.loaded.values()):
            await round.places.finish()
            await round.uploads.finish()

    def _has_call(self, round_id: str) -> bool:
        round = self._worker.view.rounds.get(round_id)
        return round is not None and round.state != State.KEYS

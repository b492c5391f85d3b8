"""What senders ask of a worker: the call, the payload, a place, and a verdict on their upload."""

import asyncio
import hmac
import inspect
from typing import Any, cast

from sqlalchemy import Row
from starlette.requests import Request
from starlette.responses import Response

from secagg.crypto.hashing import digest
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.http import app
from secagg.drivers.http.bodies import in_thread_if_large
from secagg.drivers.http.committee import stored_senders
from secagg.drivers.http.committee.admission import Admit
from secagg.drivers.http.committee.batching import Outcome
from secagg.drivers.http.committee.schema import State
from secagg.drivers.http.committee.served_round import ServedRound, ServedRounds
from secagg.drivers.http.committee.stored_senders import Standing
from secagg.drivers.http.committee.wire import StandingBody
from secagg.drivers.http.committee.worker import Worker
from secagg.drivers.http.errors import ErrorResponse, busy, not_admitted
from secagg.drivers.http.signing import SignatureCheck, Signed
from secagg.errors import BadMessage
from secagg.protocol.committee.intake import WholeUpload


class SenderEndpoints:
    def __init__(
        self, worker: Worker, rounds: ServedRounds, check: SignatureCheck, admit: Admit | None
    ) -> None:
        self._worker, self._rounds, self._check, self._admit = worker, rounds, check, admit
        self._early = self._arriving = self._arriving_bytes = 0
        self._newest: dict[tuple[int, bytes], asyncio.Timeout] = {}
        self.routes: list[tuple[str, str, app.Endpoint]] = [
            ("GET", "/calls/{name}", self._call),
            ("POST", "/rounds/{round}/place", self._place),
            ("POST", "/rounds/{round}/upload", self._upload),
            ("GET", "/rounds/{round}/payload", self._payload),
            ("DELETE", "/rounds/{round}/place", self._give_up),
        ]

    async def _call(self, request: Request) -> Response:
        worker, after = self._worker, request.query_params.get("after")
        if worker.senders:
            self._signed(request)

        def open_round() -> Row[Any] | None:
            for round in worker.view.rounds.values():
                named = round.name == request.path_params["name"]
                is_open = named and round.state == State.INPUT and round.id != after
                if is_open and not worker.view.declining(round.number):
                    return round
            return None

        if (found := open_round()) is None:
            if self._early > worker.limits.senders // 2:
                raise busy("no round is open, and many senders are waiting for one")
            self._early += 1
            try:
                found = await worker.wait_for(open_round, app.hold_seconds(request))
            finally:
                self._early -= 1
        if found is None:
            return app.nothing_yet()
        caching = "no-store" if worker.senders else "public, max-age=1"
        return app.json((await self._rounds.get(found.id)).call, {"cache-control": caching})

    async def _payload(self, request: Request) -> Response:
        """Serve the payload unsigned. With a roster, only those on it are told the round's id."""
        round = await self._rounds.get(request.path_params["round"])
        caching = "public, max-age=86400, immutable"
        return app.binary(await round.payload(), {"cache-control": caching})

    async def _place(self, request: Request) -> Response:
        who = self._signed(request).who
        round = await self._rounds.get(request.path_params["round"])
        if len(round.places.outcomes) >= 4 * self._worker.limits.senders:
            raise busy("many senders are asking for places")
        account = await self._account(who, request, round)
        self._worker.require_open()
        return await self._respond(request, round, who, round.places.submit(who.key, account))

    async def _give_up(self, request: Request) -> Response:
        who = self._signed(request).who
        round = await self._rounds.get(request.path_params["round"])
        self._require_ticket(request, round, who)
        await self._worker.database.write(stored_senders.give_up_place, round.number, who.key)
        return app.nothing_yet()

    async def _upload(self, request: Request) -> Response:
        signed = self._signed(request)
        who, round = signed.who, await self._rounds.get(request.path_params["round"])
        self._require_ticket(request, round, who)
        outcome = round.uploads.outcomes.get(who.key)
        outcome = outcome or round.uploads.submit(who.key, await self._read(signed, round))
        return await self._respond(request, round, who, outcome)

    async def _read(self, signed: Signed, round: ServedRound) -> WholeUpload:
        # One sender must not fill the room, and its older request may hang on a dead connection.
        older = self._newest.pop(own := (round.number, signed.who.key), None)
        if older is None:
            self._require_room(round)
        elif not older.expired():
            older.reschedule(0)
        self._arriving += 1
        self._arriving_bytes += round.upload_bytes
        try:
            body = await self._newest_body(signed, round, own)
            upload = await in_thread_if_large(len(body), round.check.read, body)
        finally:
            self._arriving -= 1
            self._arriving_bytes -= round.upload_bytes
        # In an exact round only the header is signed, so nobody else may put lanes behind it.
        if upload.header.identity != signed.who.key:
            raise BadMessage("an upload does not open with its sender's own header")
        self._worker.require_open()
        return upload

    async def _newest_body(
        self, signed: Signed, round: ServedRound, own: tuple[int, bytes]
    ) -> bytes:
        limit = self._newest[own] = asyncio.timeout(round.place_seconds)
        try:
            async with limit:
                return await signed.body(round.upload_bytes)
        except TimeoutError:
            text = f"an upload may take {round.place_seconds:.0f} seconds, and ends at a newer one"
            raise ErrorResponse(408, "stalled", text) from None
        finally:
            if self._newest.get(own) is limit:
                del self._newest[own]

    def _require_room(self, round: ServedRound) -> None:
        held, size, limits = self._arriving, self._arriving_bytes, self._worker.limits
        for each in self._rounds.loaded.values():
            held += len(each.uploads.outcomes)
            size += len(each.uploads.outcomes) * each.upload_bytes
        if held and (held >= limits.senders or size + round.upload_bytes > limits.staging_bytes):
            raise busy("the server holds as many uploads as it has room for")

    async def _respond(
        self,
        request: Request,
        round: ServedRound,
        who: PublicIdentity,
        pending: asyncio.Future[Outcome],
    ) -> Response:
        await asyncio.wait([pending], timeout=app.hold_seconds(request) or app.LONGEST_HOLD)
        if not pending.done():
            raise busy("the server has no verdict yet", "not-verified")
        if isinstance(outcome := pending.result(), ErrorResponse):
            raise outcome.copy()
        standing, contributors = outcome
        if standing is Standing.NO_ROOM:
            round.require_committee()
            raise busy("every place is taken for now, or a member is away", "no-room")
        if standing is Standing.ACCOUNT_USED:
            text = "another identity of this account has had a place in the round"
            raise ErrorResponse(403, "account-used", text)
        ticket = round.ticket(who.key) if standing is Standing.PLACED else ""
        body = StandingBody(cast(Any, standing), contributors, ticket)
        if standing is Standing.REJECTED:
            read = self._worker.database.read
            body.reason = await read(stored_senders.fault_of, round.number, who.key)
        return app.json(body)

    async def _account(
        self, who: PublicIdentity, request: Request, round: ServedRound
    ) -> bytes | None:
        if self._admit is None:
            return None
        account = self._admit(who, request.headers)
        if inspect.isawaitable(account):
            account = await account
        if not account:
            raise not_admitted("the server knows no account of this sender")
        if not isinstance(account, str):
            raise TypeError(f"admit must return a string or None, not {type(account).__name__}")
        return digest("account", round.id.encode(), account.encode(errors="surrogatepass"))

    def _signed(self, request: Request) -> Signed:
        roster = self._worker.senders
        return self._check(request, lambda who: roster is None or who.key in roster.places)

    def _require_ticket(self, request: Request, round: ServedRound, who: PublicIdentity) -> None:
        ticket = request.query_params.get("ticket", "").encode()
        if not hmac.compare_digest(ticket, round.ticket(who.key).encode()):
            raise ErrorResponse(409, "no-place", "this request needs the ticket of a place")

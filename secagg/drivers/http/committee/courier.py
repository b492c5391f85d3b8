"""A sender's requests: the call, the payload, a place, and its upload."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from secagg._checks import whole_number
from secagg._files import File
from secagg.codecs.base import Codec
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.drivers.http.client import HttpClient
from secagg.drivers.http.committee.wire import DEFAULT_NAME, CallBody, StandingBody, checked_name
from secagg.drivers.http.errors import Disconnected, ErrorResponse
from secagg.drivers.http.inputs import Input, checked_bytes, task_of
from secagg.drivers.http.reports import Receipt
from secagg.errors import BadMessage, PeerError
from secagg.parties.admission import task_context
from secagg.parties.sender import Sender
from secagg.parties.task_ledger import TaskLedger
from secagg.privacy import Budget
from secagg.privacy.ledger import Ledger
from secagg.protocol.client_turns import check_task
from secagg.protocol.committee.sending import read_call
from secagg.protocol.framing import MAX_FRAME_BYTES
from secagg.protocol.round import checked_codec
from secagg.protocol.terms import context_digest

# Thousands may be waiting for a round or for a place.
_LONGEST_PAUSE = 15.0
_GIVE_UP_SECONDS = 2.0


class Courier:
    """Takes a sender's inputs to a `CommitteeHub`. It is connected only while it sends or waits.

    `committee`, `min_senders`, `ledger` and `budget` are those of a `Sender`. It sends in the
    rounds that the hub runs under `name`, and shows `headers` to the hub's `admit`. The other
    arguments are those of a `Session`.

    >>> async def main(identity, committee, codec, train):
    ...     courier = Courier("https://hub.example:8765", identity, committee, min_senders=100)
    ...     return await courier.send(codec, lambda payload: train(payload))
    """

    def __init__(
        self,
        url: str,
        identity: Identity,
        committee: Iterable[PublicIdentity],
        *,
        min_senders: int | None = None,
        ledger: File | Ledger | None = None,
        budget: Budget | None = None,
        name: str = DEFAULT_NAME,
        headers: Mapping[str, str] | None = None,
        ca: File | None = None,
        allow_plaintext: bool = False,
        patience: float = 60.0,
        silence: float = 30.0,
        max_payload: int = 2**31,
    ) -> None:
        self._ledger = TaskLedger(ledger, identity)
        self._sender = Sender(
            identity, committee, min_senders=min_senders, ledger=self._ledger, budget=budget
        )
        self._client = HttpClient(url, identity, ca, allow_plaintext, patience, silence, headers)
        self._name = checked_name(name)
        self._max_payload = whole_number("max_payload", max_payload, 0, 2**60)
        self._last_round: str | None = None
        self.sent = False
        """Whether any of the last input may have left this client."""
        self.rejected: str | None = None
        """The server's reason, if it says that the proof of the last input failed."""

    @property
    def clipped(self) -> int:
        """How many values of the last input were clipped. The count never leaves this client."""
        return self._sender.clipped if self.sent else 0

    async def send(
        self,
        codec: Codec[Any] | Callable[[bytes], Codec[Any]],
        value: object,
        *,
        context: bytes = b"",
    ) -> Receipt:
        """Send `value` in the next round that is open, and return once the server has stored it.

        `codec` and `value` may be functions of the round's payload, and `value` an async one.
        If it fails, or does not fit, a blank input goes out all the same and the error is raised
        afterwards. The receipt's `contributors` are those so far: the round may yet fail.
        """
        context, own = checked_bytes("context", context), Input(repeatable=False)
        self.sent, self.rejected, before = False, None, self._last_round
        try:
            call, payload = await self._fetch()
            self._last_round = call.round
            chosen = checked_codec(codec(payload) if callable(codec) else codec)
            bound = await asyncio.to_thread(task_context, payload, context)
            summons = read_call(call.call).summons  # other terms are refused before any training
            check_task(summons.codec, summons.context, chosen.description, context_digest(bound))
            if callable(value):
                await self._client.close()
            await own.make(partial(value, payload) if callable(value) else value)

            def pay_and_mask() -> bytes:
                used = payload if callable(value) else None
                self._ledger.task = lambda: task_of(chosen, used, context)
                return self._sender.respond(call.call, chosen, own, context=bound)

            receipt = await self._deliver(call.round, pay_and_mask)
        except (Disconnected, asyncio.CancelledError):
            self._last_round = before  # so that the next call may finish this round
            raise
        finally:
            await self._client.close()
        if (failure := (self._sender.failure if self.sent else None) or own.error) is not None:
            raise failure
        return receipt

    async def _fetch(self) -> tuple[CallBody, bytes]:
        request = partial(self._client.request, "GET", longest_pause=_LONGEST_PAUSE)
        target = f"/calls/{self._name}" + f"?after={self._last_round}" * bool(self._last_round)
        while (reply := await request(target, most=2 * MAX_FRAME_BYTES)).status == 204:
            pass
        call = reply.json(CallBody)
        if (size := call.payload_bytes) > self._max_payload:
            raise BadMessage(
                f"the payload has {size:,} bytes, and max_payload is {self._max_payload:,}"
            )
        if not size:
            return call, b""
        return call, (await request(f"/rounds/{call.round}/payload", most=size, signed=False)).body

    async def _deliver(self, round_id: str, make_upload: Callable[[], bytes]) -> Receipt:
        """The upload is made, and so paid for, only once there is a place for it."""
        request, round = self._client.request, f"/rounds/{round_id}"
        try:
            reply = await request("POST", f"{round}/place", longest_pause=_LONGEST_PAUSE)
            if (answer := reply.json(StandingBody)).standing == "placed":
                ticket = f"?ticket={answer.ticket}"
                try:
                    upload = await asyncio.to_thread(make_upload)
                except Exception:
                    with suppress(PeerError, TimeoutError):
                        giving_up = request("DELETE", f"{round}/place{ticket}")
                        await asyncio.wait_for(giving_up, _GIVE_UP_SECONDS)
                    raise
                self.sent = True
                reply = await request("POST", f"{round}/upload{ticket}", upload)
                answer = reply.json(StandingBody)
        except ErrorResponse as error:
            if error.cause != "no-round":
                raise
            return Receipt(None, 0, b"")
        if answer.standing == "rejected":
            self.rejected = answer.reason or "it gave no reason"
        return Receipt(answer.standing == "included", answer.contributors, b"")

"""A sender's requests: the call, the payload, a place, and its upload."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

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


@dataclass(frozen=True)
class Call:
    """A round that is open to senders, as `Courier.open_call` returns it.

    To take part, pass its `message` and `context` to `Sender.respond`, inside `Courier.deliver`.

    >>> Call("0" * 64, b"", b"a model").context == task_context(b"a model", b"")
    True
    """

    round: str
    """The round's random id, in hexadecimal."""
    message: bytes = field(repr=False)
    """The server's call, which states the round's terms and the committee members' keys."""
    payload: bytes = field(repr=False)
    """What the server gives every sender, such as a model. It may be empty."""

    @property
    def context(self) -> bytes:
        """The context under which a sender answers, if the server's `run` was given none.

        It is a hash of the payload, so that senders with different payloads are never summed.
        """
        return task_context(self.payload, b"")


class Courier:
    """Takes a sender's inputs to the `CommitteeHub` at `url`, and connects only when it must.

    `send` does all that a sender must. A program that makes its own messages, to store them or to
    send them at a fixed time, calls `open_call` and `deliver` inside `async with` instead.

    - `committee`, `min_senders`, `ledger` and `budget` are those of a `Sender`.
    - `name` picks the rounds that the hub runs under that name.
    - `headers` go with every request, and the hub's `admit` function sees them.
    - `ca`, `allow_plaintext`, `patience`, `silence` and `max_payload` are those of a `Session`.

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

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def send(
        self,
        codec: Codec[Any] | Callable[[bytes], Codec[Any]],
        value: object,
        *,
        context: bytes = b"",
    ) -> Receipt:
        """Send `value` in the next round that is open, and return once the server has stored it.

        `codec` and `value` may be functions of the round's payload, and `value` may be an async
        one. If `value` fails or does not fit the codec, a blank input goes out all the same, since
        leaving would show the server who had failed. The error is raised afterwards. Unless the
        whole sum is noised, the server learns how many senders failed.

        The receipt says whether the input is in the stored sum; the round itself may still fail. It
        raises `Refusal` if the call has other terms, repeats a task or does not fit the budget, and
        `Disconnected` if the hub cannot be reached or does not admit this sender, or if a committee
        member declines the round meanwhile.
        """
        context, own = checked_bytes("context", context), Input(repeatable=False)
        self.sent, self.rejected, before = False, None, self._last_round
        try:
            while (call := await self._fetch(self._last_round, hold=True)) is None:
                pass
            self._last_round, payload = call.round, call.payload
            chosen = checked_codec(codec(payload) if callable(codec) else codec)
            bound = await asyncio.to_thread(task_context, payload, context)
            summons = read_call(call.message).summons  # other terms are refused before training
            check_task(summons.codec, summons.context, chosen.description, context_digest(bound))
            if callable(value):
                await self._client.close()
            await own.make(partial(value, payload) if callable(value) else value)

            def pay_and_mask() -> bytes:
                used = payload if callable(value) else None
                self._ledger.task = lambda: task_of(chosen, used, context)
                return self._sender.respond(call.message, chosen, own, context=bound)

            receipt = await self.deliver(call, pay_and_mask)
        except (Disconnected, asyncio.CancelledError):
            self._last_round = before  # so that the next call may finish this round
            raise
        finally:
            await self._client.close()
        if (failure := (self._sender.failure if self.sent else None) or own.error) is not None:
            raise failure
        return receipt

    async def download(self, name: str, most: int) -> bytes:
        """Return what the hub's `downloads` function gives for `name`.

        The request is not signed, so it names no sender unless `headers` do. It raises `BadMessage`
        if the download has more than `most` bytes, and `Disconnected` if the hub cannot be reached
        or has no such download.
        """
        target = f"/downloads/{checked_name(name)}"
        return (await self._client.request("GET", target, most=most, signed=False)).body

    async def open_call(self) -> Call | None:
        """Return the round that is open now, or None. It does not wait for one to open.

        It raises `Disconnected` if the hub cannot be reached or does not admit this sender.
        """
        return await self._fetch(None, hold=False)

    async def _fetch(self, after: str | None, hold: bool) -> Call | None:
        request = partial(self._client.request, "GET", longest_pause=_LONGEST_PAUSE)
        target = f"/calls/{self._name}" + f"?after={after}" * bool(after)
        if (reply := await request(target, most=2 * MAX_FRAME_BYTES, hold=hold)).status == 204:
            return None
        call = reply.json(CallBody)
        if (size := call.payload_bytes) > self._max_payload:
            raise BadMessage(
                f"the payload has {size:,} bytes, and max_payload is {self._max_payload:,}"
            )
        if not size:
            return Call(call.round, call.call, b"")
        reply = await request(f"/rounds/{call.round}/payload", most=size, signed=False)
        return Call(call.round, call.call, reply.body)

    async def deliver(self, call: Call, make_upload: Callable[[], bytes]) -> Receipt:
        """Wait for a place in the round of `call`, and upload what `make_upload` returns.

        `make_upload` runs in a thread, and only once the sender has a place, so that is where the
        sender should pay. If it raises, the place is given back and the error is passed on. It
        raises `Disconnected` as `send` does.
        """
        request, round = self._client.request, f"/rounds/{call.round}"
        self.sent, self.rejected = False, None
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

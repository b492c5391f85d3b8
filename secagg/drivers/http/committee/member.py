"""A committee member's requests: it polls for duties, and works on a few at a time.

A duty is one request of the protocol that the hub has stored for this member to answer.
"""

import asyncio
import re
from collections.abc import Iterable

from secagg._files import File
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.drivers.http import log
from secagg.drivers.http.client import HttpClient, pauses
from secagg.drivers.http.committee.member_state import StoredMember
from secagg.drivers.http.committee.wire import DUTIES_AT_ONCE, DUTY_HEADER
from secagg.drivers.http.errors import ErrorResponse, Finished
from secagg.errors import BadMessage, MissingExtra, PeerError, UsageError
from secagg.privacy.ledger import Ledger
from secagg.protocol.committee.effort import MAX_VALUES, MAX_WORK, most_senders
from secagg.protocol.committee.headers import PROVED_ROW
from secagg.protocol.committee.terms import SenderRoster, roster_or_none
from secagg.protocol.framing import MAX_FRAME_BYTES

_DUTY = re.compile(r"[0-9a-f]{32}")


async def serve_as_member(
    url: str,
    identity: Identity,
    senders: SenderRoster | Iterable[PublicIdentity] | None,
    *,
    state: File | None = None,
    ledger: File | Ledger | None = None,
    max_values: int = MAX_VALUES,
    max_work: int = MAX_WORK,
    ca: File | None = None,
    allow_plaintext: bool = False,
    patience: float | None = None,
    silence: float = 30.0,
) -> None:
    """Be a committee member in every round of the hub at `url`, and return when it has finished.

    - `senders` is the roster of senders, which must come from someone other than the server. With
      None, the member serves only rounds that have an epsilon and no roster.
    - `state` is the folder in which the member keeps its keys and answers, so that it can go on
      after a restart. With None they end with this call.
    - `ledger`, `max_values` and `max_work` are those of a `CommitteeMember`. The ledger must be
      outside `state`, and must never be restored from a backup.
    - `ca`, `allow_plaintext`, `patience` and `silence` are those of a `Session`, but by default a
      member keeps trying to reach the hub for ever.

    The member declines a round whose terms it cannot accept, logs why, and goes on. It raises
    `Disconnected` if the hub does not admit it, cannot be trusted, or outlasts its `patience`.

    >>> async def main(identity, senders):
    ...     await serve_as_member("https://hub.example:8765", identity, senders, state="member")
    """
    roster = roster_or_none(senders)
    member = StoredMember(identity, roster, state, ledger, max_values=max_values, max_work=max_work)
    client = HttpClient(url, identity, ca, allow_plaintext, patience, silence)
    rows = len(roster.identities) if roster else most_senders(int(max_work))
    try:
        async with asyncio.TaskGroup() as group:
            await _poll(client, member, group, PROVED_ROW.size * rows + 2 * MAX_FRAME_BYTES)
    except ExceptionGroup as errors:
        if not isinstance(error := errors.exceptions[0], Finished):
            raise error from None
    finally:
        await client.close()


async def _poll(
    client: HttpClient, member: StoredMember, group: asyncio.TaskGroup, largest_request: int
) -> None:
    busy: dict[str, asyncio.Task[None]] = {}
    log.info("serving %s", client.url)
    while True:
        if len(busy) >= 2 * DUTIES_AT_ONCE:
            await asyncio.wait(busy.values(), return_when=asyncio.FIRST_COMPLETED)
        busy = {duty: task for duty, task in busy.items() if not task.done()}
        target = "/duties" + f"?busy={','.join(busy)}" * bool(busy)
        reply = await client.request("GET", target, most=largest_request)
        if reply.status == 204:
            continue
        if not _DUTY.fullmatch(duty := reply.headers.get(DUTY_HEADER, "")):
            raise BadMessage("the server's response is malformed")
        if duty not in busy:
            busy[duty] = group.create_task(_do(client, member, f"/duties/{duty}", reply.body))
        del reply


async def _do(client: HttpClient, member: StoredMember, target: str, request: bytes) -> None:
    if (reply := await _reply_to(member, request)) is not None:
        try:
            await client.request("PUT", target, reply)
            return
        except ErrorResponse as error:
            log.warning("%s", error)
    await client.request("DELETE", target)


async def _reply_to(member: StoredMember, request: bytes) -> bytes | None:
    waits = pauses(longest=30)
    while True:
        try:
            return await asyncio.to_thread(member.respond, request)
        except (PeerError, MissingExtra) as error:
            log.warning("declined a round: %s", error)
            return None
        except (UsageError, OSError) as error:
            # Senders may have paid, so a full disk must only delay their round.
            log.warning("cannot use this member's state: %s; trying again", error)
            await asyncio.sleep(next(waits))

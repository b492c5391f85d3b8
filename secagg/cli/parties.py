"""What `secagg serve` and `secagg join` do once their options have been checked."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from secagg import net
from secagg._files import Reservation
from secagg.cli.status import JoinStatus, ServeStatus
from secagg.cli.tasks import FileTask
from secagg.crypto.identity import PublicIdentity
from secagg.errors import Reason, Refusal, RoundAborted, SecAggError, UsageError
from secagg.net import Courier, Disconnected, Progress, Receipt, Session
from secagg.parties import keyfiles
from secagg.parties.trust import Trust
from secagg.protocol.messages import Phase
from secagg.protocol.policy import Policy
from secagg.protocol.result import Result


def say(text: str) -> None:
    """Write one line to standard error, whatever a peer or a file put in it."""
    print("".join(c if c.isprintable() else " " for c in text), file=sys.stderr, flush=True)


def introduce(what: str, keys: Mapping[PublicIdentity, str]) -> None:
    say(f"{what} of {len(keys)}, fingerprint {keyfiles.fingerprint(keys)}")


@contextmanager
def told_if_interrupted(status: ServeStatus | JoinStatus) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(f"interrupted: {status}")
        raise


async def serve(
    hub: "net.Hub",
    roster: Mapping[PublicIdentity, str],
    task: FileTask,
    out: Reservation,
    status: ServeStatus,
    *,
    trust: Trust,
    context: bytes,
    share: bool,
    wait: float,
    patience: float,
) -> Result[Any]:
    names, told = list(roster.values()), set[object]()
    unsaved: list[UsageError] = []

    def show(progress: Progress) -> None:
        status.inputs_asked_for |= progress.phase is Phase.INPUT
        if progress.phase not in told:
            say(f"phase {progress.phase}: waiting for {progress.waiting} clients")
        for index in sorted(progress.dropped.keys() - told):
            say(f"{names[index]} dropped out: {progress.dropped[index]}")
        told.update([progress.phase, *progress.dropped])

    def save(result: Result[Any]) -> bytes:
        data = task.saved(result)
        try:
            out.fill(data)
        except UsageError as error:
            # The inputs are spent, so the parties' copies must not be lost with this one.
            unsaved.append(error)
        return data if share else b""

    async with hub:
        say(f"listening on {hub.url}; waiting up to {wait:g} s for {len(roster)} clients")
        await _gather(hub, roster, wait)
        result = await hub.run(
            task.codec,
            share=save,
            threat=trust.threat,
            context=context,
            min_contributors=trust.min_contributors,
            on_progress=show,
            patience=patience,
        )
    if unsaved:
        raise unsaved[0]
    return result


async def _gather(hub: "net.Hub", roster: Mapping[PublicIdentity, str], wait: float) -> None:
    clock = asyncio.get_running_loop().time
    start_by, seen = clock() + wait, set[PublicIdentity]()
    while len(hub.connected) < len(roster) and clock() < start_by:
        present = await hub.wait_for_clients(len(hub.connected) + 1, timeout=start_by - clock())
        for who in present:
            if who not in seen:
                say(f"{roster[who]} is here")
        seen.update(present)


async def join(
    session: Session,
    policy: Callable[[Mapping[PublicIdentity, str]], Policy],
    task: FileTask,
    status: JoinStatus,
    *,
    context: bytes,
    timeout: float,
) -> Receipt:
    """Take up the first offer and no other, whatever the server says of how it went.

    `policy` makes the policy for the roster of that moment.
    """

    def on_phase(phase: Phase) -> None:
        say(f"phase {phase}")

    async def contribute() -> Receipt:
        async with session:
            say("connected; waiting for the round to begin")
            offer = status.offer = await session.next_offer()
            return await offer.contribute(
                policy(offer.roster), task.value, context=context, on_phase=on_phase
            )

    return await _included(contribute(), status, timeout)


async def send(
    courier: Courier, task: FileTask, status: JoinStatus, *, context: bytes, timeout: float
) -> Receipt:
    status.offer = courier
    return await _included(courier.send(task.codec, task.value, context=context), status, timeout)


async def _included(sending: Awaitable[Receipt], status: JoinStatus, timeout: float) -> Receipt:
    try:
        receipt = await asyncio.wait_for(sending, timeout)
        if receipt.included is None:
            raise Disconnected("the round ended while this client was cut off")
        if isinstance(status.offer, Courier) and (why := status.offer.rejected):
            raise RoundAborted(f"the server rejected the input's proof of its norm: {why}")
        if not receipt.included:
            raise RoundAborted("the round went on without this client")
    except (SecAggError, TimeoutError) as error:
        cause = str(error) or f"the round did not end within --timeout, {timeout:g} s"
        if isinstance(error, Refusal) and error.reason is Reason.REFUSED:
            cause += "; all parties need the same keys, options, labels, shapes and dtypes"
        raise SecAggError(f"{cause} ({status})") from None
    return receipt

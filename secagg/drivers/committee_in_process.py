"""A committee round over real bytes, with every party in this process. It protects no one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from secagg.codecs.base import MAX_LANES, Codec
from secagg.crypto.identity import Identity
from secagg.drivers.cost import Cost, PartyCost, Usage, carry
from secagg.errors import InputError
from secagg.protocol.committee.member import CommitteeMember
from secagg.protocol.committee.sending import CheckedCall
from secagg.protocol.committee.server import CommitteeServer
from secagg.protocol.committee.terms import SenderRoster
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.terms import context_digest
from secagg.protocol.vector import Tally

T = TypeVar("T")


def run_committee(
    codec: Codec[T],
    inputs: Iterable[tuple[int, Any]],
    senders: Sequence[Identity],
    members: int,
    *,
    min_senders: int,
    context: bytes,
    threads: int | None,
    tap: Callable[[int, Phase, bytes], object] | None,
) -> tuple[Result[T], Cost, int]:
    """Run a round, and return its result, its cost and the number of values that were clipped.

    `inputs` pairs each value with its sender's place in `senders`.
    """
    identities = [Identity.generate() for _ in range(members)]
    committee, hashed = [identity.public for identity in identities], context_digest(context)
    cost = Cost(PartyCost(), [PartyCost() for _ in senders], [PartyCost() for _ in identities])
    with cost.server[Phase.KEYS.value].timing():
        roster = SenderRoster(sender.public for sender in senders)
        server = CommitteeServer(committee, roster, codec, min_senders=min_senders, context=context)
    parties = [
        CommitteeMember(me, roster, max_values=MAX_LANES, max_work=2**63, threads=threads)
        for me in identities
    ]
    trusted, clipped = frozenset(committee), 0

    def send(index: int, value: object, call: bytes) -> Iterator[bytes]:
        nonlocal clipped
        checked = CheckedCall(call, senders[index], trusted, min_senders, codec, hashed)
        try:
            pieces, count = checked.encoding.encode(value)
        except InputError as error:
            raise InputError(f"client {index}: {error}") from None
        clipped += count
        return checked.message(pieces, Tally(), threads)

    while not server.done:
        phase = server.phase
        usage: Usage = cost.server[phase.value]
        for index in sorted(server.waiting):
            with usage.timing():
                request = server.request(index)
            own, take = cost.members[index][phase.value], partial(server.receive, index)
            carry(request, parties[index].stream, take, usage, own, None)
        for index, value in inputs if phase is Phase.INPUT else ():
            own, heard = cost.clients[index][phase.value], tap and partial(tap, index, phase)
            carry(server.call, partial(send, index, value), server.upload().add, usage, own, heard)
            del value
            _verify_full_batch(server, parties, cost)
        with usage.timing():
            server.advance()
    return server.result, cost, clipped


def _verify_full_batch(
    server: CommitteeServer[Any], members: Sequence[CommitteeMember], cost: Cost
) -> None:
    if server.terms.claim is None:
        return
    usage = cost.server[Phase.VERIFY.value]
    with usage.timing():
        batch = server.batch()
    if batch is None:
        return
    for index, request in batch.requests():
        own, take = cost.members[index][Phase.VERIFY.value], partial(batch.receive, index)
        carry(request, members[index].stream, take, usage, own, None)
    with usage.timing():
        server.settle(batch)

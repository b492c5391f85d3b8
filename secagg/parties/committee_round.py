"""The server's side of a committee round whose senders and committee members are nodes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.errors import PeerError, RoundAborted, Silence, TooFewClients
from secagg.parties.introductions import Attendance
from secagg.parties.messages import MemberRequest, Route, Step
from secagg.protocol.committee.batch import Batch
from secagg.protocol.committee.server import CommitteeServer
from secagg.protocol.committee.terms import least_senders
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result

T = TypeVar("T")


def run_committee(
    codec: Codec[T],
    present: Attendance,
    route: Route,
    spec: bytes,
    memory: dict[str, Any],
) -> Result[T]:
    """Run one round, or raise `RoundAborted`. The result and the error hold node numbers."""
    terms, left_out = present.terms, dict(present.left_out)
    assert terms is not None
    try:
        if absent := [str(who) for who in terms.committee if who not in present.serving]:
            raise TooFewClients(f"no node serves as committee member {', '.join(absent)}")
        members = [present.serving[who] for who in terms.committee]
        roster = members[0].senders
        assert roster is not None
        senders = {
            node: who for node, who in present.clients.items() if who and who.key in roster.places
        }
        left_out |= dict.fromkeys(
            present.clients.keys() - senders, "it is not on the committee's roster"
        )
        if len(senders) < (least := least_senders(codec, terms.min_senders)):
            raise TooFewClients(f"only {len(senders)} nodes can send; {least} are needed")
        server = CommitteeServer(
            terms.committee,
            roster,
            codec,
            min_senders=least,
            max_senders=len(senders),
            context=route.context(terms.run_config, spec),
            memory=memory,
        )
        member_nodes = [member.node for member in members]
        while not server.done:
            if server.phase is Phase.INPUT:
                left_out |= _collect(server, senders, member_nodes, route, spec)
            else:
                left_out |= _ask_members(server, member_nodes, route)
            server.advance()
    except RoundAborted as error:
        error.dropped = left_out
        raise
    included = {server.result.roster[place] for place in server.result.included}
    nodes = sorted(node for node, who in senders.items() if who in included)
    rejected = {server.result.roster[place]: why for place, why in server.result.left_out.items()}
    left_out |= {node: rejected[who] for node, who in senders.items() if who in rejected}
    return replace(server.result, included=nodes, roster=(), dropped=left_out)


def _ask_members(server: CommitteeServer[T], nodes: list[int], route: Route) -> dict[int, str]:
    steps = {nodes[index]: MemberRequest(request) for index, request in server.requests()}
    for node, reply in route.exchange(steps):
        try:
            if isinstance(reply, PeerError):
                raise reply
            server.receive(nodes.index(node), reply)
        except PeerError as error:
            server.drop(nodes.index(node), str(error))
    faults = dict.fromkeys(server.waiting, "this committee member did not reply") | dict(
        server.dropped
    )
    return {nodes[index]: why for index, why in faults.items()}


def _collect(
    server: CommitteeServer[T],
    senders: Mapping[int, PublicIdentity | None],
    member_nodes: list[int],
    route: Route,
    spec: bytes,
) -> dict[int, str]:
    faults: dict[int, str] = dict.fromkeys(senders, Silence("no reply"))
    verifying = True
    steps, terms = dict.fromkeys(senders, Step(server.call, spec)), server.terms
    for node, reply in route.exchange(steps, terms.batch_size if terms.claim else None):
        try:
            if isinstance(reply, PeerError):
                raise reply
            server.take(reply)
            faults.pop(node, None)
        except PeerError as error:
            faults[node] = str(error)
        if verifying and (batch := server.batch()):
            verifying = _verified(server, batch, member_nodes, route)
    return faults


def _verified(
    server: CommitteeServer[T], batch: Batch, member_nodes: list[int], route: Route
) -> bool:
    """Have the committee verify a batch of uploads, and say whether every member replied.

    If one did not, the uploads wait for phase "verify", which asks once more and names that member.
    """
    requests = {member_nodes[index]: MemberRequest(request) for index, request in batch.requests()}
    for node, reply in route.exchange(requests):
        if not isinstance(reply, PeerError):
            with suppress(PeerError):
                batch.receive(member_nodes.index(node), reply)
    if not batch.waiting:
        server.settle(batch)
    return not batch.waiting

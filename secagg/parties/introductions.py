"""How a coordinator learns who its nodes are, and on which terms they take part."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec

from secagg.crypto.identity import PublicIdentity
from secagg.errors import BadMessage, PeerError, Silence
from secagg.parties import admission
from secagg.parties.messages import Hello, Introduction, NodeTerms, Route, decode
from secagg.parties.rosters import ServerRoster
from secagg.protocol.committee.terms import SenderRoster

_INTRODUCTION = msgspec.msgpack.Decoder(Introduction)


class Introduced(NamedTuple):
    """What one node has said of itself, once its proof of identity has been checked."""

    identity: PublicIdentity | None
    terms: NodeTerms
    node: int
    senders: SenderRoster | None
    """The node's roster of senders, if it is a committee member."""

    @property
    def sends(self) -> bool:
        return not (self.senders and self.identity) or self.identity.key in self.senders.places


class Attendance(NamedTuple):
    """The terms that most nodes have, the identities of those nodes, and why any other is out."""

    terms: NodeTerms | None
    clients: dict[int, PublicIdentity | None]
    left_out: dict[int, str]
    serving: dict[PublicIdentity, Introduced]
    """The nodes that are committee members."""

    @property
    def has_committee(self) -> bool:
        """Whether every member of the nodes' committee, if they have one, is there."""
        return self.terms is None or self.serving.keys() >= set(self.terms.committee)

    def among(self, nodes: Collection[int]) -> "Attendance":
        clients = {node: who for node, who in self.clients.items() if node in nodes}
        left_out = {node: why for node, why in self.left_out.items() if node in nodes}
        return self._replace(clients=clients, left_out=left_out)


class Introductions:
    """Asks each node for its identity and terms once, and remembers them until told to forget."""

    def __init__(self, roster: ServerRoster | None) -> None:
        self._roster = roster
        # Each of a node's handlers may have terms of its own, so they are kept by handler.
        self._known: dict[str, dict[int, Introduced]] = {}

    def meet(
        self, nodes: Iterable[int], route: Route
    ) -> tuple[dict[int, Introduced], dict[int, str]]:
        """Return the nodes that have introduced themselves, latest last, and the others' faults."""
        if self._roster and self._roster.refresh():
            self.forget_all()
        wanted, known = set(nodes), self._known.setdefault(route.handler, {})
        hello = Hello(admission.new_challenge(), self._roster.relayed if self._roster else "")
        faults: dict[int, str] = dict.fromkeys(sorted(wanted - known.keys()), Silence("no reply"))
        for node, reply in route.exchange(dict.fromkeys(faults, hello)):
            if isinstance(reply, PeerError):
                faults[node] = str(reply)
                continue
            try:
                known[node] = self._checked(node, hello, reply, route)
            except BadMessage as error:
                faults[node] = str(error)
        met = {node: said for node, said in known.items() if node in wanted}
        return met, {node: why for node, why in faults.items() if node not in met}

    def attendance(
        self, nodes: Iterable[int], route: Route, group: Collection[PublicIdentity] = ()
    ) -> Attendance:
        met, left_out = self.meet(nodes, route)
        serving = {said.identity: said for said in met.values() if said.identity and said.senders}
        met = {node: said for node, said in met.items() if said.sends}
        # If two nodes have one identity, the newer counts where it may be the older one restarted.
        order = list(met) if route.renumbers else reversed(met)
        holders = {met[node].identity or node: node for node in order}
        for node, said in met.items():
            if group and said.identity not in group:
                left_out[node] = "it is not in the group"
            elif (holder := holders[said.identity or node]) != node:
                left_out[node] = f"it has the same identity as {route.name(holder)}"
        votes = Counter(said.terms for node, said in met.items() if node not in left_out)
        terms = max(votes, key=votes.__getitem__, default=None)
        keys = set(terms.roster_keys if terms else ())
        for node in met.keys() - left_out.keys():
            who = met[node].identity
            if met[node].terms != terms or (keys and who and who.key not in keys):
                left_out[node] = "its roster, settings or run config differ from most nodes'"
                self.forget([node])
        clients = {node: met[node].identity for node in sorted(met) if node not in left_out}
        return Attendance(terms, clients, left_out, serving)

    def forget(self, nodes: Iterable[int]) -> None:
        """Ask these nodes anew next time, since they may come back with other settings."""
        for node in nodes:
            for known in self._known.values():
                known.pop(node, None)

    def forget_all(self) -> None:
        self._known.clear()

    def _checked(self, node: int, hello: Hello, reply: bytes, route: Route) -> Introduced:
        said = decode(_INTRODUCTION, reply)
        identity = None if said.identity is None else PublicIdentity(said.identity)
        if identity is None:
            if said.terms.threat.server == "malicious":
                raise BadMessage("it has no identity")
        elif not admission.is_proof(
            said.signature, identity, hello.challenge, *route.channel(node)
        ):
            raise BadMessage("it did not prove its identity")
        if self._roster and identity not in self._roster.identities and not _only_serves(said):
            raise BadMessage("its identity is not on the server's roster")
        listed = [PublicIdentity(key) for key in dict.fromkeys(said.senders)]
        return Introduced(identity, said.terms, node, SenderRoster(listed) if listed else None)


def _only_serves(said: Introduction) -> bool:
    """Say whether a node is a committee member and no sender, and so needs no place on a roster.

    Any node can claim to be a committee member, so that claim must never let it send.
    """
    is_member = bool(said.senders) and said.identity in said.terms.committee_keys
    return is_member and said.identity not in said.senders

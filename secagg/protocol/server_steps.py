"""What the server asks, checks and keeps in each phase."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from secagg.crypto import shamir
from secagg.crypto.agreement import KEY_BYTES, require_usable
from secagg.crypto.identity import PublicIdentity
from secagg.errors import BadMessage, TooFewClients
from secagg.protocol.graph import Graph
from secagg.protocol.messages import (
    Call,
    Confirmation,
    Delivery,
    EarlyReveal,
    InputBlock,
    KeyList,
    Keys,
    MaskKey,
    Message,
    Phase,
    Reveal,
    Shares,
    Survivors,
    Unmask,
    read_table,
    write_indices,
    write_table,
)
from secagg.protocol.recovery import Dealings
from secagg.protocol.result import Result
from secagg.protocol.terms import Terms
from secagg.protocol.vector import RunningSum, StagedInput, checked_threads


class ServerSteps:
    # Both are set when the keys phase closes.
    _graph: Graph
    _dealings: Dealings

    def __init__(
        self, terms: Terms, roster: tuple[PublicIdentity, ...], threads: int | None
    ) -> None:
        self.survivors: set[int] = set()
        self._terms = terms
        self._roster = roster
        self._threads = checked_threads(threads)
        self._plan = terms.plan
        self._keys: dict[int, Keys | MaskKey] = {}
        self._seen_keys: set[bytes] = set()
        self._key_list = b""
        self._staged: dict[int, StagedInput] = {}
        self._names = b""
        self._signatures: dict[int, bytes] = {}

    def request(self, phase: Phase, client: int) -> list[Message]:
        return [self._request(phase, client)]

    def _request(self, phase: Phase, client: int) -> Message:
        match phase:
            case Phase.KEYS:
                return self._terms.invite
            case Phase.SHARES:
                return KeyList(self._keys_for(client))
            case Phase.INPUT:
                return self._input_request(client)
            case Phase.CONFIRM:
                return Survivors(self._names)
        names = write_indices(self.survivors.intersection(self._graph.circle(client)))
        return Unmask(names, write_table(self._signatures))

    def accept(self, client: int, reply: Message) -> bool:
        """Check and keep a reply, and say whether the client has now answered in full."""
        match reply:
            case Keys() | MaskKey():
                self._accept_keys(client, reply)
            case Shares():
                self._dealings.record(client, reply)
            case InputBlock():
                return self._accept_block(client, reply)
            case Confirmation():
                self._accept_confirmation(client, reply)
            case EarlyReveal():
                self._accept_confirmation(client, reply)
                self._accept_shares(client, reply)
            case Reveal():
                self._accept_shares(client, reply)
        return True

    def can_unmask(self) -> bool:
        return self._dealings.suffice(self.survivors)

    def discard_upload(self, client: int) -> None:
        self._staged.pop(client, None)

    def close(self, phase: Phase, remaining: Collection[int]) -> None:
        """End a phase with the clients that answered and still have their place."""
        match phase:
            case Phase.KEYS:
                _require(len(remaining), self._terms.quorum, "advertised keys")
                self._graph = Graph(self._plan, remaining)
                self._dealings = Dealings(self._terms, self._graph)
                self._key_list = self._key_table(remaining)
            case Phase.SHARES:
                _require(len(remaining), self._terms.quorum, "dealt shares")
                self._dealings.close(remaining)
            case Phase.INPUT:
                _require(len(self.survivors), self._terms.quorum, "sent an input")
                self._names = write_indices(self.survivors)
            case Phase.CONFIRM if not self.can_unmask():
                _require(len(self._signatures), self._terms.quorum, "signed the survivor list")
                # Each further signature would cost every client a verification.
                self._signatures = dict(sorted(self._signatures.items())[: self._terms.quorum])

    def result(self, dropped: Mapping[int, str]) -> Result[Any]:
        terms, included = self._terms, sorted(self.survivors)
        if not terms.everyone:
            threads = terms.vector.threads(self._threads)
            self._sum.apply(self._dealings.masks(self._keys, self._view, self.survivors, threads))
        sums, tally = self._sum.opened(len(included), terms.quorum)
        value = terms.encoding.decode(sums, len(included) - tally.unusable)
        return Result(value, included, self._roster, dropped, *tally)

    # These two are made late, since a prepared round has its task only from the input phase on.
    @cached_property
    def _sum(self) -> RunningSum:
        return RunningSum(self._terms.vector)

    @cached_property
    def _view(self) -> bytes:
        return self._terms.input_view(self._terms.view(self._key_list))

    def _input_request(self, client: int) -> Call | Delivery:
        terms = self._terms
        if terms.everyone:
            table = self._keys_for(client)
        else:
            table = write_table(self._dealings.sealed_for(client))
        if terms.prepared:
            return Call(terms.codec.description, terms.codec.tuning, terms.context, table)
        return Delivery(table)

    def _keys_for(self, client: int) -> bytes:
        return (
            self._key_list if self._plan.complete else self._key_table(self._graph.circle(client))
        )

    def _key_table(self, clients: Collection[int]) -> bytes:
        return write_table({c: self._keys[c].public + self._keys[c].signature for c in clients})

    def _accept_keys(self, client: int, keys: Keys | MaskKey) -> None:
        # Peers would refuse a list that held any of these faults, and the round would be lost.
        if len(keys.signature) != self._terms.signature_bytes:
            raise BadMessage("the signature on the keys has the wrong length")
        public = keys.public
        if self._plan.malicious and not self._terms.keys_are_signed(client, public, keys.signature):
            raise BadMessage("the keys are not signed by the identity on the roster")
        advertised = {public[:KEY_BYTES], public[-KEY_BYTES:]}
        if len(advertised - self._seen_keys) * KEY_BYTES < len(public):
            raise BadMessage("a key has been advertised already")
        for key in advertised:
            require_usable(key)
        self._seen_keys |= advertised
        self._keys[client] = keys

    def _accept_block(self, client: int, block: InputBlock) -> bool:
        staged = self._staged.setdefault(client, StagedInput(self._terms.vector.blocks))
        if not staged.add(block.number, block.lanes):
            return False
        self._sum.add(staged)
        self.survivors.add(client)
        self.discard_upload(client)
        return True

    def _accept_confirmation(self, client: int, reply: Confirmation | EarlyReveal) -> None:
        if not self._terms.survivors_are_signed(client, self._view, self._names, reply.signature):
            raise BadMessage("the signature on the survivor list is wrong")
        self._signatures[client] = reply.signature

    def _accept_shares(self, client: int, reply: Reveal | EarlyReveal) -> None:
        shares = read_table(reply.shares, shamir.ELEMENT_BYTES, self._plan.clients)
        self._dealings.reveal(client, shares, self.survivors)


def _require(count: int, needed: int, did_what: str) -> None:
    if count < needed:
        raise TooFewClients(f"only {count} clients {did_what}; {needed} are needed")

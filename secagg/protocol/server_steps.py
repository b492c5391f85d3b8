"""What the server asks, checks and keeps in each phase."""

from collections.abc import Collection

from secagg.codecs.base import Lanes
from secagg.crypto import entropy, shamir
from secagg.crypto.agreement import KEY_BYTES, KeyPair
from secagg.errors import BadMessage, TooFewClients
from secagg.protocol.graph import Graph
from secagg.protocol.messages import (
    Confirmation,
    Delivery,
    InputBlock,
    KeyList,
    Keys,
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
from secagg.protocol.packing import packed_size
from secagg.protocol.recovery import Dealings
from secagg.protocol.terms import Terms
from secagg.protocol.vector import RunningSum


class ServerSteps:
    # Both are set when the keys phase closes.
    _graph: Graph
    _dealings: Dealings

    def __init__(self, terms: Terms) -> None:
        self.survivors: set[int] = set()
        self._terms = terms
        self._plan = terms.plan
        self._keys: dict[int, Keys] = {}
        self._seen_keys: set[bytes] = set()
        self._probe = KeyPair(entropy.random_bytes(KEY_BYTES))
        self._view = b""
        self._staged: dict[int, dict[int, memoryview]] = {}
        self._sum = RunningSum(terms.vector)
        self._names = b""
        self._signatures: dict[int, bytes] = {}

    def request(self, phase: Phase, client: int) -> Message:
        match phase:
            case Phase.KEYS:
                return self._terms.invite
            case Phase.SHARES:
                return KeyList(self._key_table(self._graph.circle(client)))
            case Phase.INPUT:
                return Delivery(write_table(self._dealings.sealed_for(client)))
            case Phase.CONFIRM:
                return Survivors(self._names)
        names = write_indices(self.survivors.intersection(self._graph.circle(client)))
        return Unmask(names, write_table(self._signatures))

    def accept(self, client: int, reply: Message) -> bool:
        """Check and keep a reply, and say whether the client has now answered in full."""
        match reply:
            case Keys():
                self._accept_keys(client, reply)
            case Shares():
                self._dealings.record(client, reply)
            case InputBlock():
                return self._accept_block(client, reply)
            case Confirmation():
                self._accept_confirmation(client, reply)
            case Reveal():
                shares = read_table(reply.shares, shamir.ELEMENT_BYTES, self._plan.clients)
                self._dealings.reveal(client, shares, self.survivors)
        return True

    def discard_upload(self, client: int) -> None:
        self._staged.pop(client, None)

    def close(self, phase: Phase, remaining: Collection[int]) -> None:
        """End a phase with the clients that answered and still have their place."""
        match phase:
            case Phase.KEYS:
                _require(len(remaining), self._terms.quorum, "advertised keys")
                self._graph = Graph(self._plan, remaining)
                self._dealings = Dealings(self._terms, self._graph)
                self._view = self._terms.view(self._key_table(remaining))
            case Phase.SHARES:
                _require(len(remaining), self._terms.quorum, "dealt shares")
                self._dealings.close(remaining)
            case Phase.INPUT:
                _require(len(self.survivors), self._terms.quorum, "sent an input")
                self._names = write_indices(self.survivors)
            case Phase.CONFIRM:
                _require(len(self._signatures), self._terms.quorum, "signed the survivor list")
                # Each further signature would cost every client a verification.
                self._signatures = dict(sorted(self._signatures.items())[: self._terms.quorum])

    def unmasked_sum(self, threads: int | None) -> list[Lanes]:
        threads = self._terms.vector.threads(threads)
        return self._sum.unmask(self._dealings.masks(self._keys, self.survivors, threads))

    def _key_table(self, clients: Collection[int]) -> bytes:
        listed = ((client, self._keys[client]) for client in clients)
        return write_table({c: k.seal_key + k.mask_key + k.signature for c, k in listed})

    def _accept_keys(self, client: int, keys: Keys) -> None:
        # Peers would refuse a list that held any of these faults, and the round would be lost.
        if len(keys.signature) != self._terms.signature_bytes:
            raise BadMessage("the signature on the keys has the wrong length")
        pair = keys.seal_key + keys.mask_key
        if self._plan.malicious and not self._terms.keys_are_signed(client, pair, keys.signature):
            raise BadMessage("the keys are not signed by the identity on the roster")
        advertised = {keys.seal_key, keys.mask_key}
        if len(advertised - self._seen_keys) < 2:
            raise BadMessage("a key has been advertised already")
        for key in advertised:
            self._probe.agree(key)
        self._seen_keys |= advertised
        self._keys[client] = keys

    def _accept_block(self, client: int, block: InputBlock) -> bool:
        blocks = self._terms.vector.blocks
        staged = self._staged.setdefault(client, {})
        if block.number >= len(blocks) or block.number in staged:
            raise BadMessage("the input repeats a block or has too many")
        if len(block.lanes) != packed_size(blocks[block.number]):
            raise BadMessage("the input has the wrong length")
        staged[block.number] = block.lanes
        if len(staged) < len(blocks):
            return False
        # Only now: part of an upload could never be taken out of the sum again.
        self._sum.add([staged[number] for number in range(len(blocks))])
        self.survivors.add(client)
        self.discard_upload(client)
        return True

    def _accept_confirmation(self, client: int, reply: Confirmation) -> None:
        if not self._terms.survivors_are_signed(client, self._view, self._names, reply.signature):
            raise BadMessage("the signature on the survivor list is wrong")
        self._signatures[client] = reply.signature


def _require(count: int, needed: int, did_what: str) -> None:
    if count < needed:
        raise TooFewClients(f"only {count} clients {did_what}; {needed} are needed")

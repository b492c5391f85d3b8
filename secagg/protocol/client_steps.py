"""What a client checks and sends in each phase.

The rules that keep an input private:

- It sends one input only, masked with every dealer delivered to it, and only with a quorum of them.
- It accepts one survivor list only: a quorum, itself included, all of them peers it masked with.
- Against a malicious server it unmasks only once a quorum of that list has signed the same one.
- It reveals one share of each dealer, never both.
"""

from collections.abc import Iterator

from secagg.codecs.base import Lanes
from secagg.crypto import entropy, shamir
from secagg.crypto.agreement import KEY_BYTES, KeyPair
from secagg.crypto.identity import Identity
from secagg.crypto.masks import Masks
from secagg.crypto.sealing import seal, unseal
from secagg.errors import Refusal, UsageError
from secagg.protocol.client_state import ClientState, Peer, Secrets
from secagg.protocol.messages import (
    KEY_PAIR_BYTES,
    SEALED_BYTES,
    Confirmation,
    Delivery,
    InputBlock,
    KeyList,
    Keys,
    Reveal,
    Shares,
    Survivors,
    Unmask,
    read_indices,
    read_table,
    write_table,
)
from secagg.protocol.terms import Terms


class ClientSteps:
    def __init__(self, state: ClientState, terms: Terms, identity: Identity | None) -> None:
        self.terms = terms
        self._state = state
        self._plan = terms.plan
        self._me = state.index
        self._identity = identity

    def advertise_keys(self) -> Keys:
        secrets = Secrets(
            seal_key=entropy.random_bytes(KEY_BYTES),
            mask_key=shamir.random_secret(),
            seed=shamir.random_secret(),
        )
        self._state.secrets = secrets
        seal_key, mask_key = KeyPair(secrets.seal_key).public, KeyPair(secrets.mask_key).public
        signature = b""
        if self._plan.malicious:
            signature = self.terms.sign_keys(self._signer, self._me, seal_key + mask_key)
        return Keys(seal_key, mask_key, signature)

    def deal_shares(self, request: KeyList) -> Shares:
        terms, state, me, secrets = self.terms, self._state, self._me, self._secrets
        sealer = KeyPair(secrets.seal_key)
        keys = self._checked_keys(request, sealer.public + KeyPair(secrets.mask_key).public)
        state.view = terms.view(request.keys)
        holders = [client for client in keys if client != me or self._plan.complete]
        seed_shares = shamir.split(secrets.seed, self._plan.threshold, len(holders))
        key_shares = shamir.split(secrets.mask_key, self._plan.threshold, len(holders))
        commitments, sealed = [], []
        for holder, seed_share, key_share in zip(holders, seed_shares, key_shares, strict=True):
            commitments.append(terms.share_commitment("seed", me, holder, seed_share))
            commitments.append(terms.share_commitment("key", me, holder, key_share))
            if holder == me:
                state.held[me] = seed_share + key_share
                continue
            agreed = sealer.agree(keys[holder][:KEY_BYTES])
            sealing_key = terms.seal_key(agreed, state.view, me, holder)
            sealed.append(seal(sealing_key, seed_share + key_share))
            opening_key = terms.seal_key(agreed, state.view, holder, me)
            state.peers[holder] = Peer(opening_key, mask_key=keys[holder][KEY_BYTES:])
        return Shares(
            terms.secret_commitment("seed", me, secrets.seed),
            terms.secret_commitment("key", me, secrets.mask_key),
            b"".join(commitments),
            b"".join(sealed),
        )

    def mask_input(
        self, request: Delivery, pieces: Iterator[Lanes], threads: int | None
    ) -> Iterator[InputBlock]:
        """Change the state now; mask each block as it is asked for."""
        terms, state, me, secrets = self.terms, self._state, self._me, self._secrets
        delivered = read_table(request.sealed, SEALED_BYTES, self._plan.clients)
        if not delivered.keys() <= state.peers.keys():
            raise Refusal("shares were delivered from a client that is not a peer")
        self._require_quorum(len(delivered) + 1, "dealt shares")
        masker = KeyPair(secrets.mask_key)
        added, subtracted = [terms.self_mask_key(secrets.seed, me)], list[bytes]()
        for dealer, sealed in delivered.items():
            peer = state.peers[dealer]
            # Mask even if the share does not open: the dealer masks with us all the same.
            state.held[dealer] = unseal(peer.opening_key, sealed)
            agreed = masker.agree(peer.mask_key)
            key = terms.pair_mask_key(agreed, {me: masker.public, dealer: peer.mask_key})
            (added if me < dealer else subtracted).append(key)
        state.secrets, state.peers = None, {}
        masks = Masks(added, subtracted, terms.vector.threads(threads))
        blocks = enumerate(terms.vector.masked_blocks(pieces, masks))
        return (InputBlock(number, lanes) for number, lanes in blocks)

    def confirm(self, request: Survivors) -> Confirmation:
        names = request.survivors
        self._checked_survivors(names)
        self._state.signed_survivors = names
        signature = self.terms.sign_survivors(self._signer, self._me, self._state.view, names)
        return Confirmation(signature)

    def unmask(self, request: Unmask) -> Reveal:
        survivors = self._checked_survivors(request.survivors)
        if self._plan.malicious:
            self._check_agreement(request, survivors)
        size = shamir.ELEMENT_BYTES
        shares = {
            dealer: pair[:size] if dealer in survivors else pair[size:]
            for dealer, pair in self._state.held.items()
            if pair is not None
        }
        self._state.forget_secrets()
        return Reveal(write_table(shares))

    def _checked_keys(self, request: KeyList, own_keys: bytes) -> dict[int, bytes]:
        rows = read_table(request.keys, self.terms.key_row_bytes, self._plan.clients)
        keys = {client: row[:KEY_PAIR_BYTES] for client, row in rows.items()}
        if keys.get(self._me) != own_keys:
            raise Refusal("the key list does not hold this client's own keys")
        if len(keys) > self._plan.degree + 1:
            raise Refusal("the key list names more neighbours than the plan has")
        self._require_quorum(len(keys), "advertised keys")
        distinct = {key for pair in keys.values() for key in (pair[:KEY_BYTES], pair[KEY_BYTES:])}
        if len(distinct) < 2 * len(keys):
            raise Refusal("the key list holds a key twice")
        if self._plan.malicious:
            for client, row in rows.items():
                if not self.terms.keys_are_signed(client, keys[client], row[KEY_PAIR_BYTES:]):
                    raise Refusal(f"the keys listed for client {client} lack its signature")
        return keys

    def _checked_survivors(self, names: bytes) -> set[int]:
        survivors = read_indices(names, self._plan.clients)
        if self._me not in survivors:
            raise Refusal("the survivor list leaves out this client")
        if not survivors - {self._me} <= self._state.held.keys():
            raise Refusal("the survivor list names a client that this one never masked with")
        self._require_quorum(len(survivors), "are listed as survivors")
        return survivors

    def _check_agreement(self, request: Unmask, survivors: set[int]) -> None:
        names = self._state.signed_survivors
        if request.survivors != names:
            raise Refusal("the survivor list differs from the one that this client signed")
        signatures = read_table(request.signatures, self.terms.signature_bytes, self._plan.clients)
        if not signatures.keys() <= survivors:
            raise Refusal("the survivor list is signed by a client that is not on it")
        # A quorum, not just a threshold: a name alone may be a replay from an earlier round.
        self._require_quorum(len(signatures), "signed the survivor list")
        for client, signature in signatures.items():
            if not self.terms.survivors_are_signed(client, self._state.view, names, signature):
                raise Refusal(f"client {client} did not sign these keys and survivors")

    def _require_quorum(self, count: int, did_what: str) -> None:
        if count < self.terms.circle_quorum:
            raise Refusal(f"only {count} clients {did_what}; {self.terms.circle_quorum} are needed")

    @property
    def _secrets(self) -> Secrets:
        if self._state.secrets is None:
            raise UsageError("the saved client lacks the secrets of its phase")
        return self._state.secrets

    @property
    def _signer(self) -> Identity:
        if self._identity is None:
            raise UsageError("against a malicious server a client needs its identity")
        return self._identity

"""What a client checks and sends in each phase.

These rules keep a client's input private:

- It sends one input only. It masks that input with every dealer whose shares were delivered to it,
  and only if those dealers make a quorum.
- It accepts one list of survivors only. The list must be a quorum, must include this client, and
  must hold only peers that this client masked with.
- Against a malicious server, it unmasks only once a quorum of that list has signed the same list.
- It reveals one share of each dealer, never both.
- Without those signatures it reveals only seed shares. It does so only if the list is its whole key
  list and every share from that list opened, which shows that none of the keys is stale.
- In a round that needs everyone, it deals no shares, and masks with every key of a full list.
"""

from collections.abc import Callable, Iterator

from secagg.codecs.base import Lanes
from secagg.crypto import entropy, shamir
from secagg.crypto.agreement import KEY_BYTES, KeyPair
from secagg.crypto.identity import Identity
from secagg.crypto.masks import Masks
from secagg.crypto.sealing import seal, unseal
from secagg.errors import Refusal, UsageError
from secagg.protocol.client_state import ClientState, Peer, Secrets
from secagg.protocol.messages import (
    SEALED_BYTES,
    Confirmation,
    EarlyReveal,
    InputBlock,
    KeyList,
    Keys,
    MaskKey,
    Reveal,
    Shares,
    Survivors,
    Unmask,
    read_indices,
    read_table,
    write_table,
)
from secagg.protocol.terms import Terms
from secagg.protocol.vector import Tally


class ClientSteps:
    def __init__(self, state: ClientState, terms: Terms, identity: Identity | None) -> None:
        self.terms = terms
        self._state = state
        self._plan = terms.plan
        self._me = state.index
        self._identity = identity

    def advertise_keys(self) -> Keys | MaskKey:
        secrets = Secrets(
            seal_key=entropy.random_bytes(KEY_BYTES),
            mask_key=shamir.random_secret(),
            seed=shamir.random_secret(),
        )
        self._state.secrets = secrets
        seal_key = b"" if self.terms.everyone else KeyPair(secrets.seal_key).public
        mask_key, signature = KeyPair(secrets.mask_key).public, b""
        if self._plan.malicious:
            signature = self.terms.sign_keys(self._signer, self._me, seal_key + mask_key)
        return Keys(seal_key, mask_key, signature) if seal_key else MaskKey(mask_key, signature)

    def deal_shares(self, request: KeyList) -> Shares:
        terms, state, me, secrets = self.terms, self._state, self._me, self._secrets
        sealer = KeyPair(secrets.seal_key)
        keys = self._checked_keys(request.keys, sealer.public + KeyPair(secrets.mask_key).public)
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
        self,
        table: bytes,
        encode: Callable[[bytes], tuple[Iterator[Lanes], Tally]],
        threads: int | None,
    ) -> Iterator[InputBlock]:
        """Change the state now; mask each block as it is asked for.

        The input is touched last, so that no refusal can depend on it.
        """
        terms, state, me, secrets = self.terms, self._state, self._me, self._secrets
        masker = KeyPair(secrets.mask_key)
        peers = self._listed(table, masker.public) if terms.everyone else self._dealers(table)
        view = state.view = terms.input_view(state.view)
        added = [] if terms.everyone else [terms.self_mask_key(secrets.seed, view, me)]
        subtracted: list[bytes] = []
        for peer, public in peers.items():
            key = terms.pair_mask_key(masker.agree(public), view, {me: masker.public, peer: public})
            (added if me < peer else subtracted).append(key)
        state.secrets, state.peers = None, {}
        masks = Masks(added, subtracted, terms.vector.threads(threads))
        blocks = enumerate(terms.vector.masked_blocks(*encode(masker.public), masks))
        return (InputBlock(number, lanes) for number, lanes in blocks)

    def confirm(self, request: Survivors) -> Confirmation | EarlyReveal:
        state, names = self._state, request.survivors
        survivors = self._checked_survivors(names)
        state.signed_survivors = names
        signature = self.terms.sign_survivors(self._signer, self._me, state.view, names)
        if not self.terms.prepared:
            return Confirmation(signature)
        nobody_missing = state.all_dealt and survivors == state.held.keys()
        return EarlyReveal(signature, self._one_share_each(survivors) if nobody_missing else b"")

    def unmask(self, request: Unmask) -> Reveal:
        survivors = self._checked_survivors(request.survivors)
        if self._plan.malicious:
            self._check_agreement(request, survivors)
        shares = self._one_share_each(survivors)
        self._state.forget_secrets()
        return Reveal(shares)

    def _one_share_each(self, survivors: set[int]) -> bytes:
        size = shamir.ELEMENT_BYTES
        held = ((dealer, pair) for dealer, pair in self._state.held.items() if pair is not None)
        return write_table({d: pair[:size] if d in survivors else pair[size:] for d, pair in held})

    def _listed(self, table: bytes, own_key: bytes) -> dict[int, bytes]:
        """Return the mask keys of the others on a key list."""
        keys = self._checked_keys(table, own_key)
        self._state.view = self.terms.view(table)
        return {client: key for client, key in keys.items() if client != self._me}

    def _dealers(self, table: bytes) -> dict[int, bytes]:
        """Open the delivered shares, and return their dealers' mask keys."""
        state = self._state
        delivered = read_table(table, SEALED_BYTES, self._plan.clients)
        if not delivered.keys() <= state.peers.keys():
            raise Refusal("shares were delivered from a client that is not a peer")
        self._require_quorum(len(delivered) + 1, "dealt shares")
        for dealer, sealed in delivered.items():
            state.held[dealer] = unseal(state.peers[dealer].opening_key, sealed)
        state.all_dealt = len(delivered) == len(state.peers) and all(state.held.values())
        # The client masks even with a dealer whose share did not open, since that one masks too.
        return {dealer: state.peers[dealer].mask_key for dealer in delivered}

    def _checked_keys(self, table: bytes, own_keys: bytes) -> dict[int, bytes]:
        size = self.terms.key_bytes
        rows = read_table(table, self.terms.key_row_bytes, self._plan.clients)
        keys = {client: row[:size] for client, row in rows.items()}
        if keys.get(self._me) != own_keys:
            raise Refusal("the key list does not hold this client's own keys")
        if len(keys) > self._plan.degree + 1:
            raise Refusal("the key list names more neighbours than the plan has")
        self._require_quorum(len(keys), "advertised keys")
        distinct = {key for pair in keys.values() for key in (pair[:KEY_BYTES], pair[-KEY_BYTES:])}
        if len(distinct) * KEY_BYTES < len(keys) * size:
            raise Refusal("the key list holds a key twice")
        if self._plan.malicious:
            for client, row in rows.items():
                if not self.terms.keys_are_signed(client, keys[client], row[size:]):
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
        # A whole quorum must sign, because a name alone may be a replay from an earlier round.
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

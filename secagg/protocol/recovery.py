"""The server's record of who dealt what, and the masks that it recovers from revealed shares."""

from bisect import bisect_left
from collections.abc import Collection, Mapping

from secagg.crypto import shamir
from secagg.crypto.agreement import KeyPair
from secagg.crypto.hashing import DIGEST_BYTES
from secagg.crypto.masks import Masks
from secagg.errors import BadMessage, CorruptRound, TooFewClients
from secagg.protocol.graph import Graph
from secagg.protocol.messages import SEALED_BYTES, Keys, MaskKey, Shares
from secagg.protocol.terms import Terms


class Dealings:
    def __init__(self, terms: Terms, graph: Graph) -> None:
        self._terms = terms
        self._graph = graph
        self._dealt: dict[int, Shares] = {}
        self._revealed: dict[int, dict[int, bytes]] = {}

    def record(self, dealer: int, shares: Shares) -> None:
        holders, neighbours = self._graph.holders(dealer), self._graph.neighbours(dealer)
        if len(shares.share_commitments) != 2 * DIGEST_BYTES * len(holders):
            raise BadMessage("the share commitments do not match the holders")
        if len(shares.sealed) != SEALED_BYTES * len(neighbours):
            raise BadMessage("the sealed shares do not match the neighbours")
        self._dealt[dealer] = shares

    def close(self, dealers: Collection[int]) -> None:
        """Fix whose shares are delivered, and so whose masks the inputs hold."""
        self._revealed = {dealer: {} for dealer in sorted(dealers)}

    def sealed_for(self, holder: int) -> dict[int, bytes]:
        delivery = {}
        for dealer in self._graph.neighbours(holder):
            if dealer in self._revealed:
                row = bisect_left(self._graph.circle(dealer), holder) - (dealer < holder)
                start = row * SEALED_BYTES
                delivery[dealer] = self._dealt[dealer].sealed[start : start + SEALED_BYTES]
        return delivery

    def reveal(self, holder: int, shares: Mapping[int, bytes], survivors: Collection[int]) -> None:
        # The graph is symmetric: a client's holders are also the dealers whose shares it holds.
        if not shares.keys() <= {d for d in self._graph.holders(holder) if d in self._revealed}:
            raise BadMessage("a share is revealed that was never dealt to its sender")
        for dealer, share in shares.items():
            row = bisect_left(self._graph.circle(dealer), holder)
            if not self._terms.plan.complete:
                row -= dealer < holder
            name, column = ("seed", 0) if dealer in survivors else ("key", 1)
            start = (2 * row + column) * DIGEST_BYTES
            promised = self._dealt[dealer].share_commitments[start : start + DIGEST_BYTES]
            # A mismatch may be the dealer's doing or the holder's, so it costs only the share.
            if promised == self._terms.share_commitment(name, dealer, holder, share):
                self._revealed[dealer][row + 1] = share

    def suffice(self, survivors: Collection[int]) -> bool:
        """Say whether there are enough good shares of every secret that the sum needs."""
        threshold = self._terms.plan.threshold
        return all(
            len(shares) >= threshold or not self._is_needed(dealer, survivors)
            for dealer, shares in self._revealed.items()
        )

    def masks(
        self,
        keys: Mapping[int, Keys | MaskKey],
        view: bytes,
        survivors: Collection[int],
        threads: int,
    ) -> Masks:
        """Return the masks that cancel what is left in the sum of the survivors' inputs."""
        if not self.suffice(survivors):
            # No dealer is named, since its holders may be the ones that are silent or lying.
            raise TooFewClients(
                f"fewer than {self._terms.plan.threshold} good shares of a secret were revealed"
            )
        added: list[bytes] = []
        subtracted: list[bytes] = []
        for dealer in self._revealed:
            if dealer in survivors:
                seed = self._recover("seed", dealer, self._dealt[dealer].seed_commitment)
                subtracted.append(self._terms.self_mask_key(seed, view, dealer))
                continue
            if not self._is_needed(dealer, survivors):
                continue
            masker = KeyPair(self._recover("key", dealer, self._dealt[dealer].key_commitment))
            if masker.public != keys[dealer].mask_key:
                raise CorruptRound(
                    f"client {dealer} shared a key other than the one it advertised"
                ).blaming(dealer)
            for peer in filter(survivors.__contains__, self._graph.neighbours(dealer)):
                pair = {dealer: masker.public, peer: keys[peer].mask_key}
                key = self._terms.pair_mask_key(masker.agree(pair[peer]), view, pair)
                (added if dealer < peer else subtracted).append(key)
        return Masks(added, subtracted, threads)

    def _is_needed(self, dealer: int, survivors: Collection[int]) -> bool:
        return any(client in survivors for client in self._graph.circle(dealer))

    def _recover(self, name: str, dealer: int, commitment: bytes) -> bytes:
        shares = self._revealed[dealer]
        secret = shamir.combine(
            {x: shares[x] for x in sorted(shares)[: self._terms.plan.threshold]}
        )
        if self._terms.secret_commitment(name, dealer, secret) != commitment:
            # Each share matches the dealer's own commitment, so no holder can have caused this.
            raise CorruptRound(f"client {dealer} dealt shares that do not give its {name}").blaming(
                dealer
            )
        return secret

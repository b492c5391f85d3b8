"""All that can be computed from a pooled transcript and some clients' secrets.

It knows nothing of the scenario. It gathers every share, recovers every secret that they give and
strips every mask whose key it can derive. Each remaining mask is an unknown in a linear system, and
a combination of uploads in which all unknowns cancel is exposed.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from secagg.crypto import shamir
from secagg.crypto.agreement import KeyPair
from secagg.crypto.masks import Masks
from secagg.crypto.sealing import unseal
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import (
    SEALED_BYTES,
    Call,
    Delivery,
    EarlyReveal,
    KeyList,
    Reveal,
    Setup,
    read_table,
)
from secagg.protocol.terms import Terms


class Combination(NamedTuple):
    weights: Counter
    """The multiple of each upload, named by its transcript and its place in that transcript."""
    unknown_masks: Counter
    lanes: np.ndarray

    def minus(self, other, times):
        def difference(ours, theirs):
            terms = {key: ours[key] - times * theirs[key] for key in (*ours, *theirs)}
            return Counter({key: count for key, count in terms.items() if count})

        return Combination(
            difference(self.weights, other.weights),
            difference(self.unknown_masks, other.unknown_masks),
            self.lanes - other.lanes * np.int64(times).astype(other.lanes.dtype),
        )


def mask_free(rows):
    """Return a basis of the mask-free combinations, by Gaussian elimination."""
    free = []
    while rows:
        pivot = rows.pop()
        if not pivot.unknown_masks:
            free.append(pivot)
            continue
        mask, sign = next(iter(pivot.unknown_masks.items()))
        assert abs(sign) == 1
        rows = [row.minus(pivot, row.unknown_masks[mask] * sign) for row in rows]
    return free


class Overheard:
    """One client's requests and replies, parsed."""

    def __init__(self, exchanges, codec):
        self.keys = self.dealt = None
        self.uploads, self.revealed = {}, []
        for place, (request, reply) in enumerate(exchanges):
            (frame,) = read_frames(request)
            asked, answer = frame.message(), next(read_frames(reply)).message()
            match asked:
                case Setup():
                    self.index, self.terms, self.keys = frame.client, Terms(asked), answer
                case KeyList():
                    self.listed = self._table(asked.keys, self.terms.key_row_bytes)
                    self.view, self.dealt = self.terms.view(asked.keys), answer
                case Delivery(sealed=table) | Call(table=table):
                    peers = self._peers(table)
                    if isinstance(asked, Call):
                        self.terms.take_task(codec, asked.context)
                    view = self.terms.input_view(self.view)
                    self.uploads[place] = peers, view, np.frombuffer(answer.lanes, "<u4")
            if isinstance(answer, Reveal | EarlyReveal):
                self.revealed += self._table(answer.shares, 32).items()

    def _peers(self, table):
        """Return the mask key of each client that this one masks with."""
        if not self.terms.everyone:
            return {d: self.listed[d][32:64] for d in self._table(table, SEALED_BYTES)}
        self.view, listed = self.terms.view(table), self._table(table, self.terms.key_row_bytes)
        return {peer: row[:32] for peer, row in listed.items() if peer != self.index}

    def _table(self, table, width):
        return read_table(table, width, self.terms.plan.clients)


class Knowledge:
    """`transcripts` has a list of (request, reply) for each client object, from any rounds."""

    def __init__(self, transcripts, stolen_secrets, codec):
        heard = {name: Overheard(exchanges, codec) for name, exchanges in transcripts.items()}
        self._heard = {name: c for name, c in heard.items() if c.dealt or c.uploads}
        self._sealers = {KeyPair(s.seal_key).public: KeyPair(s.seal_key) for s in stolen_secrets}
        self._maskers = {KeyPair(s.mask_key).public: KeyPair(s.mask_key) for s in stolen_secrets}
        self._stolen_seeds = [secrets.seed for secrets in stolen_secrets]
        self._revealed = defaultdict(list)
        for holder in self._heard.values():
            for dealer, share in holder.revealed:
                self._revealed[dealer, holder.index].append(share)
        self.seeds, self.mask_keys = {}, {}
        for name, dealer in self._heard.items():
            if not dealer.dealt:
                continue
            if seed := self._recover(dealer, "seed", dealer.dealt.seed_commitment):
                self.seeds[name] = seed
            if key := self._recover(dealer, "key", dealer.dealt.key_commitment):
                self.mask_keys[name] = key
                self._maskers[KeyPair(key).public] = KeyPair(key)

    def stripped_uploads(self):
        return [
            self._strip(name, place)
            for name, heard in self._heard.items()
            for place in heard.uploads
        ]

    def exposed(self):
        return mask_free(self.stripped_uploads())

    def _recover(self, dealer, secret_name, commitment):
        terms, me = dealer.terms, dealer.index
        holders = [holder for holder in dealer.listed if holder != me or terms.plan.complete]
        shares = {}
        for x, holder in enumerate(holders, start=1):
            for share in self._revealed[me, holder] + self._opened(dealer, holder):
                promise = terms.share_commitment(secret_name, me, holder, share)
                if promise in dealer.dealt.share_commitments:
                    shares[x] = share
        # It tries however few shares there are, so that too low a degree would show.
        for secret in (shamir.combine(shares), *self._stolen_seeds):
            if terms.secret_commitment(secret_name, me, secret) == commitment:
                return secret
        return None

    def _opened(self, dealer, holder):
        sealer = self._sealers.get(dealer.listed[holder][:32])
        if sealer is None or holder == dealer.index:
            return []
        row = [client for client in dealer.listed if client != dealer.index].index(holder)
        agreed = sealer.agree(dealer.keys.seal_key)
        key = dealer.terms.seal_key(agreed, dealer.view, dealer.index, holder)
        pair = unseal(key, dealer.dealt.sealed[row * SEALED_BYTES :][:SEALED_BYTES])
        return [pair[:32], pair[32:]]

    def _strip(self, name, place):
        client = self._heard[name]
        terms, me, own = client.terms, client.index, client.keys.mask_key
        peers, view, masked = client.uploads[place]
        unknown, to_undo = Counter(), {1: [], -1: []}
        if name in self.seeds:
            to_undo[1].append(terms.self_mask_key(self.seeds[name], view, me))
        elif client.dealt:
            unknown[client.dealt.seed_commitment] = 1
        for dealer, theirs in peers.items():
            sign = 1 if me < dealer else -1
            pair = {me: own, dealer: theirs}
            if own in self._maskers:
                to_undo[sign].append(
                    terms.pair_mask_key(self._maskers[own].agree(theirs), view, pair)
                )
            elif theirs in self._maskers:
                to_undo[sign].append(
                    terms.pair_mask_key(self._maskers[theirs].agree(own), view, pair)
                )
            else:
                # Two masks are the same if the library derives them alike from one secret.
                unknown[terms.pair_mask_key(bytes(32), view, pair)] = sign
        lanes = masked.copy()
        Masks(added=to_undo[-1], subtracted=to_undo[1], threads=1).apply(0, lanes)
        return Combination(Counter({(name, place): 1}), unknown, lanes)

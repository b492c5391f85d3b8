"""Senders that cheat in a proved committee round. A server must take none of them into its sum."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg import Identity, codecs
from secagg.crypto import entropy
from secagg.crypto.field import Elements
from secagg.crypto.masks import Keystream
from secagg.errors import UsageError
from secagg.protocol.committee.proofs.claim import SUBSETS, Claim
from secagg.protocol.committee.proofs.prover import Proved, Prover
from secagg.protocol.committee.sending import CheckedCall, read_call
from secagg.protocol.committee.terms import CommitteeTerms
from secagg.protocol.terms import context_digest

LEAST_LANES = 16


class Forcer(Prover):
    """Proves any lanes as truly as it can, and writes the nearest digits where none are true."""

    def within_window(self, distances: Elements) -> bool:
        return True

    def input_gram(self, lanes: Elements, blinds: Elements) -> Elements:
        matrix = np.concatenate([blinds, self.claim.matrix(lanes, np.int64)])
        return self.field.matmul(matrix, matrix.T)

    def digits(self, distances: Elements, squares: int) -> Elements:
        window, bound = self.claim.window, self.claim.bound
        return super().digits(
            distances.clip(-window, window), min(squares % self.field.prime, bound)
        )


class _FalseDigits(Forcer):
    """Makes every linear check hold, with a first digit that is neither +1 nor -1."""

    def digits(self, distances: Elements, squares: int) -> Elements:
        claim, digits = self.claim, super().digits(distances, squares)
        flat, width = digits.reshape(-1), claim.subset_digits // SUBSETS
        beyond = distances - distances.clip(-claim.window, claim.window)
        flat[: claim.subset_digits : width] += 2 * beyond
        flat[claim.subset_digits] += 2 * max(0, squares % self.field.prime - claim.bound)
        return self.field.reduce(digits)


class _FalseSquares(Forcer):
    def input_proof(self, gram: Elements) -> Elements:
        proof = super().input_proof(gram)
        proof[len(gram) - 1] -= 1
        return proof


class _ChosenFirstChallenge(Forcer):
    def first_challenge(self, part: Sequence[memoryview]) -> bytes:
        return bytes(32)


class _ChosenSecondChallenge(Forcer):
    def second_challenge(self, first: bytes, part: memoryview) -> bytes:
        return bytes(32)


class _OmittedMask(Forcer):
    def first_masks(self) -> Iterable[NDArray[Any]]:
        return islice(super().first_masks(), 1, None)


class _RandomProofs(Forcer):
    def input_proof(self, gram: Elements) -> Elements:
        return self._random_like(super().input_proof(gram))

    def digit_proofs(self, matrix: Elements, weights: Elements) -> Elements:
        return self._random_like(super().digit_proofs(matrix, weights))

    def _random_like(self, proof: Elements) -> Elements:
        return self.field.draw(Keystream(entropy.random_bytes(32)), proof.size).astype(np.int64)


class _WrongLength(Forcer):
    def prove(self, lanes: Elements) -> Proved | None:
        proved = super().prove(lanes)
        return proved and proved._replace(blocks=[*proved.blocks[:-1], proved.blocks[-1][:-1]])


class _OutsideField(Forcer):
    def packed(self, values: Elements) -> memoryview:
        return memoryview(b"\xff" * len(super().packed(values)))


def lanes_totalling(squares: int) -> list[int]:
    """Return a few lanes whose squares add up to `squares`."""
    root = math.isqrt(squares)
    return [root, *lanes_totalling(squares - root**2)] if squares else []


def _at_bound(claim: Claim, over: int = 0) -> list[int]:
    return lanes_totalling(claim.bound + over)


def _wrapping(claim: Claim) -> list[int]:
    # If there are enough lanes, each stays inside the window, so that only their sums show it.
    total = claim.field.prime + 5
    small = min(total // claim.window**2, claim.lanes - LEAST_LANES)
    return [claim.window] * small + lanes_totalling(total - small * claim.window**2)


def _large_lane(claim: Claim) -> list[int]:
    return [math.isqrt(claim.field.prime) + 1]


def _halves(claim: Claim) -> list[int]:
    return [(claim.field.prime + 1) // 2] * 4


_one_over = partial(_at_bound, over=1)
_CHEATS: dict[str, tuple[Callable[[Claim], list[int]], type[Prover]]] = {
    "one over": (_one_over, Forcer),
    "one over, false squares": (_one_over, _FalseSquares),
    "one over, false digits": (_one_over, _FalseDigits),
    "wrapping": (_wrapping, Forcer),
    "wrapping, false digits": (_wrapping, _FalseDigits),
    "large lane": (_large_lane, Forcer),
    "large lane, false digits": (_large_lane, _FalseDigits),
    "halves": (_halves, Forcer),
    "halves, false digits": (_halves, _FalseDigits),
    "omitted mask": (_at_bound, _OmittedMask),
    "random proofs": (_at_bound, _RandomProofs),
    "chosen first challenge": (_at_bound, _ChosenFirstChallenge),
    "chosen second challenge": (_at_bound, _ChosenSecondChallenge),
    "wrong length": (_at_bound, _WrongLength),
    "outside the field": (_at_bound, _OutsideField),
}
CHEATS = tuple(_CHEATS)
"""The names that `cheating_message` takes. The last four are refused as `BadMessage`."""


def cheating_message(
    cheat: str, call: bytes, identity: Identity, codec: codecs.Codec[Any], *, context: bytes = b""
) -> bytes:
    """Return the false answer to `call` with which a sender tries one of the `CHEATS`.

    `identity` must be on the round's roster. Raises `UsageError` unless the round is a proved one
    of at least 16 values.

    >>> from secagg import Privacy
    >>> from secagg.testing import CommitteeParties
    >>> codec = codecs.Histogram(100, bound=1, privacy=Privacy(2, 1e-6))
    >>> parties = CommitteeParties(codec, 2, enrolled=2, min_senders=1, values={0: {7: 1}})
    >>> server, liar = parties.server, parties.identities[1]
    >>> while not server.done:
    ...     for index, request in server.requests():
    ...         server.receive(index, parties.members[index].respond(request))
    ...     if server.phase == "input":
    ...         _ = server.take(parties.message(0, server.call))
    ...         _ = server.take(cheating_message("one over", server.call, liar, codec))
    ...     server.advance()
    >>> server.result.left_out
    {1: 'its norm is over the bound'}
    """
    if cheat not in _CHEATS:
        raise UsageError(f"{cheat!r:.60} is not one of the cheats: {'; '.join(CHEATS)}")
    lanes, prover = _CHEATS[cheat]
    return forced_message(call, identity, codec, context, lanes, prover)


def forced_message(
    call: bytes,
    identity: Identity,
    codec: codecs.Codec[Any],
    context: bytes,
    first_lanes: Callable[[Claim], Sequence[int] | Elements],
    prover: type[Prover] = Forcer,
) -> bytes:
    """Return a message whose input is any `first_lanes`, and then zeros."""
    committee = frozenset(CommitteeTerms(read_call(call).summons).members)
    checked = CheckedCall(call, identity, committee, 1, codec, context_digest(context))
    claim = checked.terms.claim
    if claim is None or claim.lanes < LEAST_LANES:
        raise UsageError(f"a cheat needs a proved round of {LEAST_LANES} lanes or more")
    own = np.asarray(first_lanes(claim), np.int64)
    return b"".join(checked.proved_message(np.pad(own, (0, claim.lanes - len(own))), prover))

"""Senders whose lanes are over the bound. Each passes every check but the one that it is for."""

from math import isqrt

from tests.reference.proofs import BLINDS, Prover, dot, weights


class OverTheBound(Prover):
    """Cuts each value to its range, and so has true proofs about the wrong digits."""

    def admitted(self, claim, lanes):
        return [isqrt(claim.B) + 1] + [0] * (claim.D - 1)

    def digits(self, values):
        pairs = zip(values, self.claim.tops, strict=True)
        return super().digits([min(max(value, 0), top) for value, top in pairs])


class FalseSquares(OverTheBound):
    """Takes the excess out of one row's d."""

    def proofs(self, X, Y, rs):
        proofs = super().proofs(X, Y, rs)
        proofs[BLINDS] -= dot(self.x, self.x) - self.claim.B
        return proofs


class FalseDigit(OverTheBound):
    """Puts the excess into the norm's digit of weight 1."""

    def digits(self, values):
        signs = super().digits(values)
        signs[-len(weights(self.claim.B))] += 2 * (values[-1] - self.claim.B)
        return signs


class WrapsAround(OverTheBound):
    """Has squares that total just over p, and so a small number in the field."""

    def admitted(self, claim, lanes):
        lanes, left = [], claim.p
        while len(lanes) < claim.D:
            lanes.append(isqrt(left) + (len(lanes) == claim.D - 1 and isqrt(left) ** 2 < left))
            left -= lanes[-1] ** 2
        assert 0 <= -left <= claim.B
        return lanes

    def digits(self, values):
        return super().digits([*values[:-1], values[-1] % self.claim.p])


CHEATS = {
    "the proof of its squares is false": FalseSquares,
    "the proof of its digits is false": FalseDigit,
    "its lanes are far over the bound": WrapsAround,
    "its norm is over the bound": OverTheBound,
}


def forged_upload(parties, index, cheat):
    """Return what a sender of the reference sends if it cheats."""
    call, sender = parties.play(until=("input", 0)), parties.senders[index]
    sender.party.prover = cheat
    return sender.respond(call)

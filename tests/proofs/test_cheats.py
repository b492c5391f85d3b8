"""Cheating senders. In each control the check is switched off, and the same cheat then passes."""

import numpy as np
import pytest

from secagg import BadMessage, TooFewClients
from secagg.crypto.field import Field
from secagg.protocol.committee import batch
from secagg.protocol.committee.proofs import challenges
from secagg.protocol.committee.proofs.subsets import subset_sums
from secagg.protocol.committee.proofs.verifier import CHECKS, fault_in
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import InputBlock
from secagg.testing import CHEATS, cheating_message
from secagg.testing.cheats import Forcer, lanes_totalling
from tests.proofs.kit import BOUND, Lanes, Proving, without_checks

SQUARES, DIGITS, WINDOW, NORM = CHECKS
CAUGHT_BY = {
    "one over": [NORM],
    "one over, false squares": [SQUARES],
    "one over, false digits": [DIGITS],
    "wrapping": [WINDOW],
    "wrapping, false digits": [DIGITS],
    "large lane": [WINDOW],
    "large lane, false digits": [DIGITS],
    "halves": [WINDOW],
    "halves, false digits": [DIGITS],
    "omitted mask": [SQUARES, WINDOW],
    "random proofs": [SQUARES, DIGITS, NORM],
}
MALFORMED = {
    "chosen first challenge": "not the one that its header was signed for",
    "chosen second challenge": "not the one that its header was signed for",
    "wrong length": "wrong length",
    "outside the field": "not in the field",
}
# The smallest field, a bound too large for float32, and the largest field.
BOUNDS = [BOUND, 2**25 + 1, 2**30]


def among_honest(bound=BOUND):
    round = Proving(Lanes(bound=bound))
    round.server.take(round.honest(0, [1, -2]))
    round.server.take(round.honest(2, [3, -4]))
    return round


def cheat(round, name, sender=1):
    return cheating_message(name, round.server.call, round.senders[sender], round.codec)


def is_honest_sum(result):
    return result.included == [0, 2] and result.value.tolist() == [4, -6] + [0] * 198


def test_every_cheat_of_the_kit_is_tested():
    assert (*CAUGHT_BY, *MALFORMED) == CHEATS


@pytest.mark.parametrize("bound", BOUNDS)
@pytest.mark.parametrize("name", CAUGHT_BY)
def test_a_cheat_is_left_out_and_passes_without_its_check(name, bound):
    round = among_honest(bound)
    round.server.take(cheat(round, name))
    result = round.finish()
    assert is_honest_sum(result) and result.left_out == {1: CAUGHT_BY[name][0]}

    round = among_honest(bound)
    round.server.take(cheat(round, name))
    with without_checks(*CAUGHT_BY[name]):
        result = round.finish()
    assert result.included == [0, 1, 2] and abs(result.value).max() > 1000


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_upload_changes_nothing(name):
    round = among_honest()
    with pytest.raises(BadMessage, match=MALFORMED[name]):
        round.server.take(cheat(round, name))
    assert round.server.senders == 2
    round.server.take(round.honest(1, []))
    assert round.finish().included == [0, 1, 2]


def test_a_number_outside_the_field_reaches_the_verifiers_without_its_check(monkeypatch):
    round = among_honest()
    message = cheat(round, "outside the field")
    with monkeypatch.context() as patched:
        patched.setattr(round.claim, "field", Field(32, 2**32))
        round.server.take(message)
    assert round.server.senders == 3


def kernel_vector(rows, p):
    """Return a solution of rows . x = 0 modulo p whose last value is 1."""
    rows = np.array(rows, object)
    for i in range(len(rows)):
        pivot = i + next(k for k, value in enumerate(rows[i:, i]) if value)
        rows[[i, pivot]] = rows[[pivot, i]]
        own = rows[i] * pow(rows[i, i], -1, p) % p
        rows = (rows - np.outer(rows[:, i], own)) % p
        rows[i] = own
    return [*(-rows[:, -1] % p), 1]


@pytest.mark.parametrize("checked", [True, False])
def test_who_could_choose_the_subsets_would_hide_huge_lanes_from_them(checked, monkeypatch):
    class Chooser(Forcer):
        def first_challenge(self, part):
            return bytes(32)

    round = among_honest()
    field, p = round.claim.field, round.claim.field.prime
    members = [subset_sums(field, unit, bytes(32)).tolist() for unit in np.eye(200)[:114]]
    hidden = np.array(kernel_vector([*zip(*members, strict=True), [1] * 114], p), object)
    squares = hidden @ hidden
    lanes = hidden * next(k for k in range(1, p) if k * k * squares % p <= BOUND) % p
    lanes[-1] -= p * (lanes.sum() // p % 2)  # so that the offset, half their sum, is 0 modulo p
    message = round.forced(1, lanes.astype(np.int64), Chooser)
    if checked:
        with pytest.raises(BadMessage, match="signed for"):
            round.server.take(message)
        return
    monkeypatch.setattr(challenges, "first_challenge", lambda *_: bytes(32))
    round.server.take(message)
    assert abs(round.finish().value).max() > 2**30


@pytest.mark.parametrize("checked", [True, False])
def test_who_could_choose_the_weights_would_cancel_a_false_digit(checked, monkeypatch):
    round = among_honest()
    claim, p = round.claim, round.claim.field.prime
    first = claim.subset_digits % claim.digit_columns  # the norm's first digit, in the last row
    for attempt in range(1_000):
        second = attempt.to_bytes(32)
        weights = claim.column_weights(second)[:, [-4, -3, -2, -1, first]]
        wanted = [8 * x + 1 for x in kernel_vector(weights.tolist(), p)[:4]]  # as 3^2 - 1 is 8
        padding = [pow(square, (p + 1) // 4, p) for square in wanted]
        if all((root**2 - square) % p == 0 for root, square in zip(padding, wanted, strict=True)):
            break

    class Chooser(Forcer):
        def digits(self, distances, squares):
            digits = super().digits(distances, squares)
            digits[-1, first], digits[-1, -4:] = 3, padding
            return digits

        def second_challenge(self, first, part):
            return second

    message = round.forced(1, lanes_totalling(BOUND + 1), Chooser)
    if checked:
        with pytest.raises(BadMessage, match="signed for"):
            round.server.take(message)
        return
    monkeypatch.setattr(batch.challenges, "second_challenge", lambda *_: second)
    round.server.take(message)
    assert round.finish().included == [0, 1, 2]


def test_every_opened_value_is_checked(monkeypatch):
    round, seen = among_honest(), []
    monkeypatch.setattr(batch, "fault_in", lambda *opened: seen.append(opened))
    round.verify()
    queries, opened, challenge = seen[0]
    assert fault_in(queries, opened, challenge) is None
    for change in np.eye(len(opened), dtype=np.int64):
        assert fault_in(queries, (opened + change) % round.claim.field.prime, challenge)


def test_the_points_depend_on_the_seed_the_call_the_identity_and_the_key():
    claim, usual = Proving().claim, [b"seed", b"call", b"identity", b"key"]
    others = [[*usual[:place], b"other", *usual[place + 1 :]] for place in range(4)]
    assert len({point for own in (usual, *others) for point in claim.points(*own)}) == 15


@pytest.mark.parametrize("known", [0, 2, 3])
def test_only_a_sender_that_knows_all_its_points_can_forge(known):
    round = among_honest()
    intake, p = round.server._intake, round.claim.field.prime

    class Forger(Forcer):
        """Takes one from its squares, and mends P(t) at three points with the blinds' d."""

        def input_proof(self, gram):
            proof, keys = super().input_proof(gram), self._keys
            points = self.claim.points(intake._seed, self._call, keys.identity, keys.key)
            points = [*points[:known], 600, 601, 602][:3]
            change = kernel_vector([[pow(t - i, -2, p) for i in range(4)] for t in points], p)
            proof[:4] -= change
            return proof

    round.server.take(round.forced(1, lanes_totalling(BOUND + 1), Forger))
    assert round.finish().left_out == ({} if known == 3 else {1: SQUARES})


def test_junk_under_a_copied_header_harms_nobody():
    round = among_honest()
    message = round.honest(1, [10])
    header, *blocks = (frame.message() for frame in read_frames(message))
    for number, block in enumerate(blocks):
        junk = [*blocks]
        junk[number] = InputBlock(number, memoryview(bytes(len(block.lanes))))
        frames = (write_frame(part, 0, round.server.terms.digest) for part in (header, *junk))
        with pytest.raises(BadMessage, match="signed for"):
            round.server.take(b"".join(frames))
    round.server.take(message)
    assert round.finish().value[0] == 14


def test_an_identity_gets_one_verdict():
    round = among_honest()
    round.server.take(cheat(round, "one over"))
    round.server.take(round.honest(1, [10]))
    assert round.verify() == {0: None, 1: NORM, 2: None}
    round.server.take(round.honest(1, [10]))
    round.server.take(cheat(round, "one over", sender=0))
    assert round.verify() == {}
    assert is_honest_sum(round.finish())


def test_rejected_senders_do_not_count_towards_the_least():
    round = Proving()
    round.server.take(cheat(round, "halves"))
    with pytest.raises(TooFewClients, match="only 0 sent, besides 1 whose proofs failed"):
        round.finish()


def test_a_rejected_sender_gives_up_its_place():
    round = Proving(most=1)
    round.server.take(cheat(round, "halves"))
    assert round.verify(full=True) == {1: WINDOW}
    round.server.take(round.honest(0, [5]))
    assert round.finish().value[0] == 5


def test_exactly_the_tenth_that_corrupts_its_upload_is_left_out():
    round, generator = Proving(Lanes(20), senders=600), np.random.default_rng(0)
    liars, total = sorted(generator.choice(600, 60, replace=False).tolist()), 0
    for sender in range(600):  # two full batches, and a part of one
        value = generator.integers(-400, 400, 20)
        if sender not in liars:
            message, total = round.honest(sender, value), total + value
        elif kind := liars.index(sender) % 3:
            message = cheat(round, ("omitted mask", "random proofs")[kind - 1], sender)
        else:
            message = round.forced(sender, generator.integers(0, round.claim.field.prime, 20))
        round.server.take(message)
        round.verify(full=True)
        assert len(round.server._intake.pending) < round.server.terms.batch_size
    result = round.finish()
    assert sorted(result.left_out) == liars and len(result.included) == 540
    assert (result.value == total).all()

"""What only proved rounds have. test_committee_vectors.py replays them and their failures."""

import pytest

from tests.reference import proofs, proved, wire
from tests.vectors import library_side, load, primitives, proof_parts, reference_side
from tests.vectors.cheats import CHEATS, forged_upload
from tests.vectors.play_committee import CommitteeParties
from tests.vectors.proved_failures import Recorded

ROUNDS = {case["name"]: case for case in load("proved")}
SIDES = {"library": library_side, "reference": reference_side}

each_side = pytest.mark.parametrize("side", SIDES.values(), ids=SIDES)


@pytest.mark.parametrize("implementation", [proof_parts.Library, proof_parts.Reference])
def test_parameters_and_draws(implementation):
    for vector in load("proof-parts"):
        result = primitives.compute(implementation(), vector["function"], vector["arguments"])
        assert result == vector["result"], vector


def test_the_rounds_end_as_their_names_say():
    for name, case in ROUNDS.items():
        assert case["outcome"].get("error") == ("TooFewClients" if "too few" in name else None)
    noise = [-3 - 1, -2 + 0, -1 + 1, 0 - 3, 1 - 2]
    sums = [count + added for count, added in zip([3, 0, 0, 1, 1], noise, strict=True)]
    assert ROUNDS["histogram"]["outcome"]["value"] == [
        [*pair] for pair in enumerate(sums) if pair[1]
    ]
    outcome = ROUNDS["every rejection"]["outcome"]
    assert outcome["included"] == [0, 5]
    assert outcome["rejected"] == [[*pair] for pair in enumerate(CHEATS, 1)]
    assert ROUNDS["a rejection makes room"]["outcome"]["included"] == [0, 2]
    assert len(ROUNDS["verified while open"]["transcript"]["verify"]) == 3 * 2
    wide = CommitteeParties(ROUNDS["a field of 40 bits"], *[library_side] * 3).server.request(0)
    assert proved.summons_of(wire.parse(wide)[3]).claimed.w == 40


@each_side
@pytest.mark.parametrize("reason", CHEATS)
def test_a_cheat_is_rejected_for_the_same_reason_in_the_largest_field(side, reason):
    case = ROUNDS["a field of 40 bits"]
    forged = forged_upload(CommitteeParties(case, *[reference_side] * 3), 2, CHEATS[reason])
    cheat = case["clients"][2] | {"forges": {"input": forged.hex()}}
    parties = CommitteeParties(case | {"clients": [*case["clients"][:2], cheat]}, side, side, side)
    assert parties.outcome()["rejected"] == [[2, reason]]


@pytest.mark.parametrize("reason", CHEATS)
def test_a_cheat_passes_once_its_own_check_is_removed(monkeypatch, reason):
    faults = proofs.Claim.faults
    monkeypatch.setattr(proofs.Claim, "faults", lambda *a: [f for f in faults(*a) if f != reason])
    outcome = CommitteeParties(ROUNDS["every rejection"], *[reference_side] * 3).outcome()
    assert [why for _, why in outcome["rejected"]] == [why for why in CHEATS if why != reason]


@each_side
def test_a_rejected_sender_gets_no_second_verdict(side):
    case = ROUNDS["a rejection makes room"]
    parties = CommitteeParties(case, side, side, side)
    call = parties.play(until=("input", 2))
    parties.entropy["clients"][1].recorded += bytes(range(32))
    parties.server.take(parties.senders[1].respond(call))
    assert parties.outcome() == case["outcome"]


@each_side
def test_the_failures_are_built_from_messages_that_pass(side):
    case = ROUNDS["histogram"]
    true, parties = Recorded(case), CommitteeParties(case, side, side, side)
    parties.play(until=("verify", 1))
    assert parties.members[1].respond(true.query(true.listed[:1]))
    assert true.upload(true.blocks("input")) == b"".join(true.true["input"][1])

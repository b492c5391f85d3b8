"""The library and the reference agree on committee rounds, with the vectors and with each other."""

import struct
from itertools import product

import numpy as np
import pytest

import secagg
from tests.reference import wire
from tests.reference.committee import Summons
from tests.vectors import library_side, load, reference_side
from tests.vectors.play import Failure
from tests.vectors.play_committee import CommitteeParties

ROUNDS = {case["name"].removeprefix("committee: "): case for case in load("committee")}
ROUNDS |= {f"proved {case['name']}": case for case in load("proved")}
FAILURES = [
    (vector, ROUNDS[name])
    for file, name in {"committee-failures": "sum", "proved-failures": "proved histogram"}.items()
    for vector in load(file)
]
SIDES = {"library": library_side, "reference": reference_side}

each_side = pytest.mark.parametrize("side", SIDES.values(), ids=SIDES)


def each_failure(side):
    chosen = [
        pytest.param(vector, case, id=f"{case['name']}, {vector['phase']}: {vector['name']}")
        for vector, case in FAILURES
        if vector["side"] == side
    ]
    return pytest.mark.parametrize(("vector", "case"), chosen)


@each_side
@pytest.mark.parametrize("name", ROUNDS)
def test_a_round_is_reproduced_byte_for_byte(side, name):
    parties = CommitteeParties(ROUNDS[name], side, side, side)
    assert parties.outcome() == ROUNDS[name]["outcome"]
    assert parties.written_transcript() == ROUNDS[name]["transcript"]


@pytest.mark.parametrize("sides", list(product(SIDES, repeat=3))[1:-1], ids="-".join)
@pytest.mark.parametrize("name", ["weighted mean", "proved verified while open"])
def test_any_server_members_and_senders_work_together(sides, name):
    case = ROUNDS[name] | {"server_entropy": bytes(range(256)).hex()}
    assert CommitteeParties(case, *map(SIDES.get, sides)).outcome() == case["outcome"]


def test_the_rounds_end_as_their_names_say():
    for name, case in ROUNDS.items():
        assert case["outcome"].get("error") == ("TooFewClients" if "too few" in name else None)
    value = [[0.5 + 1.5 + 2.5 + 4.5, -32.0, (0 + 2 + 2 + 4) * 2.0**-16]]
    assert ROUNDS["sum"]["outcome"] == {"included": [0, 1, 2, 4], "value": value}
    assert ROUNDS["clipped and unusable"]["outcome"]["tally"] == [1, 4]


@each_side
@each_failure("request")
def test_a_bad_request_is_ignored_or_refused(side, vector, case):
    phase, index = vector["phase"], vector["client"]
    parties = CommitteeParties(case, side, side, side)
    request = parties.play(until=(phase, index))
    party = parties.party(index)
    if vector.get("after"):
        party.respond(request)
    if phase == "input":  # a sender may draw its key before it refuses
        parties.entropy["clients"][index].recorded *= 2
    with pytest.raises(Failure, match=vector["error"]):
        party.respond(bytes.fromhex(vector["message"]))
    key_is_spent = (phase, vector["error"]) == ("unmask", "Refusal")
    assert parties.outcome() == ({"error": "Refusal"} if key_is_spent else case["outcome"])


@each_side
@each_failure("reply")
def test_a_bad_reply_costs_a_member_its_place_and_a_sender_nothing(side, vector, case):
    phase, index = vector["phase"], vector["client"]
    parties = CommitteeParties(case, side, side, side)
    parties.play(until=(phase, index))
    with pytest.raises(Failure, match=vector["error"]):
        parties.deliver(index, bytes.fromhex(vector["message"]))
    if phase == "input":
        assert parties.outcome() == case["outcome"]
    else:
        assert parties.server.has_dropped(index)


@each_side
def test_a_sender_answers_one_call_for_a_task_and_counts_once(side):
    case = ROUNDS["sum"]
    parties = CommitteeParties(case, side, side, side)
    call = parties.play(until=("input", 1))
    parties.entropy["clients"][0].recorded += bytes(range(64))
    parties.server.take(parties.senders[0].respond(call))
    assert parties.outcome() == case["outcome"]
    again = CommitteeParties(case | {"server_entropy": "07" * 64}, side, side, side)
    with pytest.raises(Failure, match="Refusal"):
        parties.senders[0].respond(again.play(until=("input", 0)))


def test_a_summons_states_noise_in_runs_of_steps():
    like = {name: np.zeros(size) for name, size in {"a": 2, "b": 3, "c": 4}.items()}
    noise = {"a": secagg.codecs.Skellam(0.5), "b": secagg.codecs.Skellam(0.5), "c": None}
    codec = secagg.codecs.Sum(like, 1000.0, precision=2.0**-5, noise=noise)
    roster = [secagg.Identity.generate().public for _ in range(3)]
    server = secagg.CommitteeServer(roster, roster, codec, min_senders=3)
    summons = Summons(*wire.parse(server.request(0))[3]).check()
    assert list(struct.iter_unpack("<QBd", summons.noise)) == [(5, 2, 8.0), (4, 0, 0.0)]

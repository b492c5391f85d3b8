"""The library and the reference agree with the committed vectors, and with each other."""

import ast
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import reference
from tests.vectors import FOLDER, generate, library_side, load, primitives, reference_side, rounds
from tests.vectors.play import Entropy, Failure, Parties

ROUNDS = {case["name"]: case for case in load("rounds")}
SIDES = {"library": library_side, "reference": reference_side}

each_side = pytest.mark.parametrize("side", SIDES.values(), ids=SIDES)
each_mix = pytest.mark.parametrize(
    "sides",
    [(library_side, reference_side), (reference_side, library_side)],
    ids=["library server", "reference server"],
)


def each_failure(side):
    chosen = [vector for vector in load("failures") if vector["side"] == side]
    return pytest.mark.parametrize("vector", chosen, ids=lambda v: f"{v['phase']}: {v['name']}")


def test_the_generator_writes_the_committed_files():
    files = generate.files()
    stale = [name for name, text in files.items() if (FOLDER / name).read_text() != text]
    assert not stale, "the bytes on the wire have changed, which takes a new protocol version"


def test_the_reference_imports_neither_the_library_nor_numpy():
    imported = set()
    for path in Path(reference.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    assert "cryptography" in imported
    assert imported.isdisjoint({"secagg", "tests", "numpy", "msgspec", "nacl"})


@pytest.mark.parametrize("implementation", [primitives.Library, primitives.Reference])
def test_primitives(implementation):
    for vector in load("primitives"):
        result = primitives.compute(implementation(), vector["function"], vector["arguments"])
        assert result == vector["result"], vector


@each_side
@pytest.mark.parametrize("name", ROUNDS)
def test_a_round_is_reproduced_byte_for_byte(side, name):
    case = ROUNDS[name]
    if name == "two blocks":
        # Python integers take seconds for a million lanes, so only one client is the side's own.
        parties = Parties(case, library_side, library_side)
        parties.clients[1] = side.Client(case, 1, parties.entropy[2])
    else:
        parties = Parties(case, side, side)
    outcome = parties.outcome()
    assert parties.written_transcript() == case["transcript"]
    assert outcome == case["outcome"]
    assert all(source.used == len(source.recorded) for source in parties.entropy[1:])


def test_the_rounds_end_as_their_names_say():
    errors = {name: case["outcome"].get("error") for name, case in ROUNDS.items()}
    assert {name: error for name, error in errors.items() if error} == {
        **{name: "TooFewClients" for name in ROUNDS if name.startswith("too few")},
        "union over capacity": "CapacityExceeded",
        "false seed commitment": "CorruptRound",
        "wrong check lane": "CorruptRound",
    }
    assert ROUNDS["malicious"]["outcome"] == {
        "included": [0, 1, 2],
        "value": [[0.5 + 1.5 + 2.5, -24.0, (0 + 2 + 2) * 2.0**-16]],
    }
    assert ROUNDS["a dropout in each phase"]["outcome"]["included"] == [0, 3, 5, 6, 7, 8, 9, 10]


@each_side
@each_failure("request")
def test_a_bad_request_is_ignored_or_ends_the_clients_part(side, vector):
    case, phase, index = ROUNDS[vector["round"]], vector["phase"], vector["client"]
    client = side.Client(case, index, Entropy(bytes.fromhex(case["clients"][index]["entropy"])))
    for current, rows in case["transcript"].items():
        ((request, reply),) = (map(bytes.fromhex, row[1:]) for row in rows if row[0] == index)
        if current == phase:
            break
        client.respond(request)
    with pytest.raises(Failure, match=vector["error"]):
        client.respond(bytes.fromhex(vector["message"]))
    if vector["error"] == "BadMessage":
        assert client.respond(request) == reply
    else:
        with pytest.raises(Failure):
            client.respond(request)


@each_side
@each_failure("reply")
def test_a_bad_reply_costs_its_senders_place(side, vector):
    case, index = ROUNDS[vector["round"]], vector["client"]
    parties = Parties(case, side, side)
    parties.play(until=(vector["phase"], index))
    with pytest.raises(Failure, match=vector["error"]):
        parties.server.receive(index, bytes.fromhex(vector["message"]))
    assert parties.server.has_dropped(index)
    assert not parties.server.has_dropped(0)


@each_mix
@settings(max_examples=8)
@given(
    threat=st.sampled_from([rounds.MALICIOUS, rounds.SPARSE, rounds.COMPLETE]),
    sets=st.lists(st.sets(st.integers(0, 4)), min_size=10, max_size=12),
    dropout=st.integers(0, 9),
    phase=st.sampled_from(["keys", "shares", "input", "unmask"]),
    data=st.data(),
)
def test_each_server_works_with_the_others_clients(sides, threat, sets, dropout, phase, data):
    def counts(index):
        return [[item, 1] for item in sets[index]]

    case = rounds.set_up("mixed", len(sets), threat, rounds.COUNTS, counts, {dropout: phase})
    case |= {"round_id": "00" * 32, "ring": data.draw(st.permutations(range(len(sets))))}
    included = [index for index in range(len(sets)) if index != dropout or phase == "unmask"]
    totals = [[item, sum(item in sets[index] for index in included)] for item in range(5)]
    expected = {"included": included, "value": [pair for pair in totals if pair[1]]}
    assert Parties(case, *sides).outcome() == expected

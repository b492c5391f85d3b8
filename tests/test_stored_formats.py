"""What users stored in format version 1 still opens. Never regenerate the fixture to pass."""

import pytest

import secagg
from tests.vectors import library_side, load
from tests.vectors.play import Entropy

STORED = load("stored-1")
ROUNDS = {case["name"]: case for case in load("rounds")}


def test_the_fixture_has_a_client_in_every_phase():
    assert {stored["phase"] for stored in STORED["clients"]} == set(secagg.Phase)


@pytest.mark.parametrize("stored", STORED["clients"], ids=lambda s: f"{s['round']} {s['phase']}")
def test_a_saved_client_opens_and_finishes_its_round(stored):
    case, index = ROUNDS[stored["round"]], stored["client"]
    entropy = Entropy(bytes.fromhex(case["clients"][index]["entropy"])[stored["entropy_used"] :])
    client = library_side.Client(case, index, entropy)
    client.restore(bytes.fromhex(stored["saved"]))
    assert client.party.phase == stored["phase"]
    for phase, rows in case["transcript"].items():
        ((request, reply),) = (map(bytes.fromhex, row[1:]) for row in rows if row[0] == index)
        if stored["phase"] == "aborted":
            with pytest.raises(secagg.BadMessage):
                client.party.respond(request)
        elif client.party.phase == phase or phase == "unmask":
            assert client.respond(request) == reply
    assert client.party.done


@pytest.mark.parametrize("saved_as", ["{}", "{}\n", "  {}\r\n", "\ufeff{}\r\n"], ids=ascii)
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_an_identity_text_opens(saved_as, case):
    for stored in STORED["identities"]:
        secret, public = (saved_as.format(case(stored[half])) for half in ("secret", "public"))
        assert secagg.Identity.load(secret).public.key.hex() == stored["key"]
        assert secagg.PublicIdentity.parse(public).key.hex() == stored["key"]

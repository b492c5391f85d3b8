"""What users stored with any release still opens. Never regenerate a fixture to pass."""

import zlib

import pytest

import secagg
from secagg.privacy.ledger import Ledger
from tests.vectors import library_side, load
from tests.vectors.play import Entropy, Failure
from tests.vectors.play_committee import CommitteeParties
from tests.vectors.play_series import SeriesParties

STORED, FIRST_DEFAULTS, STORED_2 = map(load, ["stored-1", "stored-1-defaults", "stored-2"])
STORED_3 = load("stored-3")
ROUNDS = {case["name"]: case for case in load("rounds")}
FIRST_ROUNDS = {case["name"]: case for case in FIRST_DEFAULTS["rounds"]}
SERIES = {series["name"]: series for series in load("series")}

FIXTURES = {
    "1": (STORED, ROUNDS),
    "1 by default": (FIRST_DEFAULTS, FIRST_ROUNDS),
    "2": (STORED_2, ROUNDS),
}
UNINVITED = ("part of a roster", "keys")
CLIENTS = [
    pytest.param(stored, rounds[stored["round"]], id=f"{name}: {stored['round']} {stored['phase']}")
    for name, (fixture, rounds) in FIXTURES.items()
    for stored in fixture["clients"]
    if (stored["round"], stored["phase"]) != UNINVITED
]


def restored(stored, case):
    index = stored["client"]
    entropy = Entropy(bytes.fromhex(case["clients"][index]["entropy"])[stored["entropy_used"] :])
    client = library_side.Client(case, index, entropy)
    client.restore(bytes.fromhex(stored["saved"]))
    return client


def exchanges(case, index):
    for phase, rows in case["transcript"].items():
        ((request, reply),) = (map(bytes.fromhex, row[1:]) for row in rows if row[0] == index)
        yield phase, request, reply


@pytest.mark.parametrize("name", FIXTURES)
def test_the_fixture_has_a_client_of_its_format_in_every_phase(name):
    clients = FIXTURES[name][0]["clients"]
    assert {stored["phase"] for stored in clients} == set(secagg.Phase) - {secagg.Phase.VERIFY}
    prefix = b"secagg-client-" + bytes([int(name[0])])
    assert all(stored["saved"].startswith(prefix.hex()) for stored in clients)


@pytest.mark.parametrize("saves_again", [False, True], ids=["once", "saved again"])
@pytest.mark.parametrize(("stored", "case"), CLIENTS)
def test_a_saved_client_opens_and_finishes_its_round(stored, case, saves_again):
    client = restored(stored, case)
    assert client.party.phase == stored["phase"]
    for phase, request, reply in exchanges(case, stored["client"]):
        if saves_again:
            client.restore(client.party.save())
        if stored["phase"] == "aborted":
            with pytest.raises(secagg.BadMessage):
                client.party.respond(request)
        elif client.party.phase == phase or phase == "unmask":
            assert client.respond(request) == reply
    assert client.party.done


@pytest.mark.parametrize("case", FIRST_ROUNDS.values(), ids=FIRST_ROUNDS)
def test_a_new_client_refuses_the_rounds_of_the_first_defaults(case):
    _, invitation, _ = next(exchanges(case, 1))
    with pytest.raises(Failure, match="Refusal"):
        library_side.Client(case, 1, Entropy(b"")).respond(invitation)


def test_a_client_saved_before_its_invitation_pins_its_roster():
    (stored,) = (s for s in FIRST_DEFAULTS["clients"] if (s["round"], s["phase"]) == UNINVITED)
    case = FIRST_ROUNDS[stored["round"]]
    _, invitation, _ = next(exchanges(case, stored["client"]))
    with pytest.raises(secagg.Refusal, match="part of a roster"):
        restored(stored, case).party.respond(invitation)


@pytest.mark.parametrize(
    "stored", STORED_2["members"], ids=lambda s: f"{s['series']} {s['exchange']}"
)
def test_a_saved_member_opens_and_goes_on_with_its_series(stored):
    series = SERIES[stored["series"]]
    parties = SeriesParties(series, library_side, library_side)
    for turn in parties.turns():
        if turn == (stored["exchange"], stored["client"]):
            parties.members[stored["client"]].restore(bytes.fromhex(stored["saved"]))
    assert parties.written_transcript() == series["transcript"]


def test_a_ledger_entry_still_bars_its_task(tmp_path):
    stored = STORED_2["ledger"]
    for name, text in stored["files"].items():
        (tmp_path / name).write_text(text)
    parties = SeriesParties(SERIES[stored["series"]], library_side, library_side)
    member = parties.members[stored["client"]]
    member.party = secagg.Member(member.identity, ledger=tmp_path)
    parties.play(until=(2, stored["client"]))
    with pytest.raises(Failure, match="Refusal") as caught:
        member.respond(parties.server.party.request(stored["client"]), parties.case)
    assert "same task" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("owner", "names"),
    [
        pytest.param(
            secagg.Identity._from_seed(bytes(32)),
            "86e1aaf9395381a512e4da44d62e0cfed3ae47fef1ed04f7f76284f1ac31818c "
            "adf086726e55e36136e35092060018ef96b495017687d73ca016e117c8620833",
            id="identity",
        ),
        pytest.param(
            b"7",
            "5b2b81ab61d0cf77edf5f2da0a3f00c06fa50e87dcb0a7dee6db74ec1b23f02f "
            "dfb4c90b727e27e24fc5d4a5078f29ad01f2212cb05d0a70b70f755aad33289b",
            id="no identity",
        ),
    ],
)
def test_a_senders_entries_in_the_default_folder_allow_only_their_own_call(
    tmp_path, monkeypatch, owner, names
):
    """Version 0.2.0 wrote these files for one answer to this task and call."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    (folder := tmp_path / ".local/state/secagg").mkdir(parents=True)
    for name in names.split():
        (folder / name).write_text("secagg-ledger-1\n")
    ledger = Ledger(None, owner)
    with pytest.raises(secagg.Refusal, match="same task"):
        ledger.enter("codec", b"context", b"another call", members_can_differ=True)
    ledger.enter("codec", b"context", b"call", members_can_differ=True)


def test_a_saved_committee_member_opens_and_answers_once():
    stored = STORED_3["committee_member"]
    (case,) = (case for case in load("committee") if case["name"] == stored["round"])
    parties = CommitteeParties(case, library_side, library_side, library_side)
    member = library_side.CommitteeMember(case, stored["member"], Entropy(b""))
    member.restore(bytes.fromhex(stored["saved"]))
    request = parties.play(until=("unmask", stored["member"]))
    parties.members[stored["member"]] = member
    assert parties.outcome() == case["outcome"]
    with pytest.raises(Failure, match="Refusal"):
        member.respond(request)


@pytest.mark.parametrize("has_identity", [True, False], ids=["identity", "no identity"])
def test_a_budget_file_is_found_and_keeps_what_was_spent(tmp_path, has_identity):
    stored = STORED_3["budget"]
    name = stored["name"] if has_identity else "client.budget"
    (tmp_path / name).write_bytes(zlib.decompress(bytes.fromhex(stored["zlib"])))
    ledger = Ledger(tmp_path, secagg.Identity.load(stored["identity"]) if has_identity else None)
    budget = ledger.budget(secagg.Privacy(stored["epsilon"], stored["delta"]))
    for account, round_id, rho in stored["charges"]:
        assert not budget.account(account).charge(round_id.encode(), rho)
    assert (budget.spent, budget.account("other").spent) == (0.046875, 0.0625)
    with pytest.raises(secagg.BudgetSpent):
        budget.charge(b"third", 0.0625)


@pytest.mark.parametrize("saved_as", ["{}", "{}\n", "  {}\r\n", "\ufeff{}\r\n"], ids=ascii)
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_an_identity_text_opens(saved_as, case):
    for stored in STORED["identities"]:
        secret, public = (saved_as.format(case(stored[half])) for half in ("secret", "public"))
        assert secagg.Identity.load(secret).public.key.hex() == stored["key"]
        assert secagg.PublicIdentity.parse(public).key.hex() == stored["key"]

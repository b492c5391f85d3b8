"""A client follows its authority forwards only, and a server follows its file."""

import pytest

from secagg import Identity, Refusal, UsageError
from secagg.errors import Reason
from secagg.parties.keyfiles import roster_text
from secagg.parties.rosters import OwnRoster, ServerRoster
from secagg.parties.signed_roster import SignedRoster

AUTHORITY = Identity.generate()
ANN, BO, CY = (Identity.generate().public for _ in range(3))
FIRST = SignedRoster.sign({ANN: "Ann", BO: "Bo"}, AUTHORITY)
SECOND = SignedRoster.sign({**FIRST, CY: "Cy"}, AUTHORITY, after=FIRST.seal)
RIVAL = SignedRoster.sign({ANN: "Ann", CY: "Cy"}, AUTHORITY, after=FIRST.seal)
THIRD = SignedRoster.sign({BO: "Bo", CY: "Cy"}, AUTHORITY, after=SECOND.seal)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "roster.txt").write_text(roster_text(FIRST))
    return tmp_path / "roster.txt"


@pytest.fixture
def client(file, tmp_path):
    """Each call is a restart of the same client."""
    return lambda: OwnRoster(file, tmp_path / "ledger")


def test_each_accepted_roster_is_stored_under_its_specified_name(client, tmp_path):
    (tmp_path / "ledger").mkdir()
    assert client().current() == FIRST
    assert client().current(roster_text(SECOND)) == SECOND
    assert client().current() == SECOND
    stem = f"roster-{FIRST.lineage.hex()[:32]}"
    assert {path.name: path.read_text() for path in (tmp_path / "ledger").iterdir()} == {
        f"{stem}.1": roster_text(FIRST),
        f"{stem}.2": roster_text(SECOND),
    }


@pytest.mark.parametrize(
    ("relayed", "cause"),
    [
        (roster_text(FIRST), "has number 1"),
        (roster_text(RIVAL), "two rosters of number 2"),
        (roster_text(SignedRoster.sign(SECOND, AUTHORITY)), "another authority or consortium"),
        (roster_text(dict(THIRD)), "another authority or consortium"),
        (roster_text(THIRD).replace(" Bo", " Eve"), "changed after it was signed"),
    ],
    ids=["older", "rival", "other group", "unsigned", "forged"],
)
def test_a_restarted_client_refuses_what_does_not_follow_its_newest(client, relayed, cause):
    client().current(roster_text(SECOND))
    with pytest.raises(Refusal, match=cause) as caught:
        client().current(relayed)
    assert caught.value.reason is Reason.OTHER_ROSTER
    assert client().current(roster_text(SECOND)) == SECOND


def test_the_clients_own_file_may_advance_but_not_contradict_its_record(client, file):
    client().current(roster_text(SECOND))
    file.write_text(roster_text(RIVAL))
    with pytest.raises(Refusal, match="two rosters of number 2"):
        client().current()
    file.write_text(roster_text(THIRD))
    assert client().current() == THIRD


@pytest.mark.parametrize("other", [SECOND, RIVAL], ids=["same", "rival"])
def test_of_two_processes_the_first_to_store_a_number_decides_its_text(client, monkeypatch, other):
    slow = client()
    slow.current()
    monkeypatch.setattr(slow._ledger, "require_room", lambda: client().current(roster_text(other)))
    if other is SECOND:
        assert slow.current(roster_text(SECOND)) == SECOND
    else:
        with pytest.raises(Refusal, match="two rosters"):
            slow.current(roster_text(SECOND))
    assert client().current() == other


def test_a_roster_that_is_stored_already_needs_no_room_on_the_disk(client, monkeypatch):
    client().current(roster_text(SECOND))
    monkeypatch.setattr("secagg.privacy.ledger.Ledger.require_room", pytest.fail)
    assert client().current(roster_text(SECOND)) == SECOND


def test_a_client_with_a_plain_file_ignores_what_is_relayed(client, file):
    file.write_text(roster_text(dict(FIRST)))
    assert client().current(roster_text(SECOND)) == FIRST


def test_a_server_follows_its_file_from_any_working_directory(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    server = ServerRoster(file.name)
    monkeypatch.chdir(file.parent.parent)
    assert not server.refresh()
    assert (list(server.identities), server.relayed) == ([ANN, BO], roster_text(FIRST))
    file.write_text(roster_text(dict(THIRD)))
    assert server.refresh() and not server.refresh()
    assert (list(server.identities), server.names, server.relayed) == ([BO, CY], THIRD, "")


@pytest.mark.parametrize("copied", [0, 40, -20])
def test_a_half_copied_file_starts_no_server_and_changes_no_running_one(file, caplog, copied):
    server = ServerRoster(file)
    file.write_text(roster_text(SECOND)[:copied])
    assert not server.refresh()
    assert server.names == FIRST and str(file) in caplog.text
    with pytest.raises(UsageError, match=r"roster\.txt"):
        ServerRoster(file)


def test_a_server_without_a_file_keeps_its_roster():
    listed, signed = ServerRoster([BO, ANN]), ServerRoster(FIRST)
    assert not listed.refresh()
    assert (list(listed.identities), listed.names, listed.relayed) == ([BO, ANN], {}, "")
    assert (signed.names, signed.relayed) == (FIRST, roster_text(FIRST))

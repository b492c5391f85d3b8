"""The authority's commands, the format that they write, and what a client accepts."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

import secagg
from secagg.parties.keyfiles import fingerprint
from tests.cli.kit import NAMES, save_numbers
from tests.pages import command_lines


@pytest.fixture
def chair(folder, secagg_command):
    """Run a command that must work, and return the text of `signed.txt` after it."""

    def command(line):
        assert secagg_command(line)[0] == 0
        return Path("signed.txt").read_text()

    assert secagg_command("keygen chair")[0] == 0
    command("roster ann.pub bo.pub cy.pub --out signed.txt --sign chair.key")
    shutil.copy("signed.txt", "first.txt")
    return command


def names(relayed=""):
    return list(secagg.OwnRoster("first.txt", "ledger").current(relayed).values())


def test_the_page(folder, secagg_command):
    for _, *words in command_lines("membership.md"):
        if "--out" in words:
            Path("roster.txt").unlink()
        assert secagg_command(" ".join(words))[0] == 0
    assert list(secagg.read_roster("roster.txt").values()) == ["ann", "cy", "di"]


def test_a_client_follows_its_authority_and_never_goes_back(chair):
    second = chair("admit signed.txt di.pub --key chair.key")
    third = chair("remove signed.txt bo --key chair.key")
    assert names() == ["ann", "bo", "cy"]
    assert names(third) == names(third) == names() == ["ann", "cy", "di"]
    for older in (second, Path("first.txt").read_text()):
        with pytest.raises(secagg.Refusal, match="has seen number 3"):
            names(older)


def test_a_client_refuses_any_other_roster(chair):
    second = chair("admit signed.txt di.pub --key chair.key")
    names(second)
    shutil.rmtree("chair.sent"), shutil.copy("first.txt", "signed.txt")
    others = {"two rosters of number 2": chair("remove signed.txt bo --key chair.key")}
    chair("keygen rival")
    for key in ("chair", "rival"):
        Path("signed.txt").unlink()
        chair(f"roster roster.txt --out signed.txt --sign {key}.key")
        chair(f"remove signed.txt bo --key {key}.key")
        others[f"another authority|{key}"] = chair(f"admit signed.txt bo.pub --key {key}.key")
    others["another authority"] = Path("roster.txt").read_text()
    others["changed after"] = second.replace("number 2", "number 9")
    others["changed after|member"] = second.replace(Path("bo.pub").read_text(), "")
    others["damaged"] = second.replace("signature", "")
    for cause, text in others.items():
        with pytest.raises(secagg.Refusal, match=cause):
            names(text)
    assert names() == ["ann", "bo", "cy", "di"]


def test_a_plain_file_follows_no_authority(chair):
    own = secagg.OwnRoster("roster.txt", "ledger")
    assert len(own.current(Path("signed.txt").read_text())) == 4


def test_a_damaged_record_is_an_error_and_not_a_way_back(chair):
    names(chair("admit signed.txt di.pub --key chair.key"))
    shutil.copy("first.txt", next(Path("ledger").glob("roster-*.2")))
    with pytest.raises(secagg.UsageError, match="damaged"):
        names()


def test_a_file_saved_on_windows_is_the_same_roster(chair):
    text = Path("first.txt").read_text()
    Path("first.txt").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", " \r\n").encode())
    assert names(text) == ["ann", "bo", "cy"]


def test_the_fingerprint_shows_another_authority(chair):
    chair("roster signed.txt --out forged.txt --sign di.key")
    real, forged = map(secagg.read_roster, ("signed.txt", "forged.txt"))
    assert real == forged and fingerprint(real) != fingerprint(forged)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("admit signed.txt ann.pub --key chair.key", "already, as ann"),
        ("admit signed.txt chair.pub --key ann.key", "not that of the roster's authority"),
        ("admit roster.txt chair.pub --key chair.key", "is not signed"),
        ("remove first.txt bo --key chair.key", "an old copy"),
        ("remove signed.txt zed --key chair.key", "no party has the name 'zed'"),
        ("remove signed.txt ann bo cy --key chair.key", "at least two"),
        ("roster ann.pub --sign chair.key", "needs --out"),
        ("roster signed.txt --out own.txt --sign ann.key", "cannot also be on the roster"),
        ("admit signed.txt chair.pub --key chair.key", "cannot also be on the roster"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(chair, secagg_command, line, cause):
    before = chair("admit signed.txt di.pub --key chair.key")
    status, _, errors = secagg_command(line)
    assert status == 1 and cause in errors and Path("signed.txt").read_text() == before


def test_the_signature_is_the_one_in_the_specification(chair):
    def key(text):
        return bytes.fromhex(text.removeprefix("secagg-public-1-"))[:32]

    header, *lines = chair("admit signed.txt di.pub --key chair.key").splitlines()
    head, members = dict(map(str.split, lines[:4])), map(str.split, lines[4:])
    authority, consortium = key(head["authority"]), bytes.fromhex(head["consortium"])
    fields = [authority, consortium, (2).to_bytes(8, "little")]
    fields += sorted(key(who) + name.encode() for who, name in members)

    def tagged(*parts):
        return b"".join(len(part).to_bytes(8, "little") + part for part in parts)

    signature = bytes.fromhex(head["signature"])
    Ed25519PublicKey.from_public_bytes(authority).verify(
        signature, tagged(b"secagg/1/roster", *fields)
    )
    lineage = hashlib.sha256(tagged(b"secagg/1/roster-lineage", authority, consortium)).hexdigest()
    assert header == "secagg-roster-2" and Path(f"chair.sent/roster-{lineage[:32]}.2").exists()


def test_serve_relays_the_roster_to_parties_that_hold_the_first(chair, play):
    Path("roster.txt").write_text(chair("admit signed.txt di.pub --key chair.key"))
    save_numbers()
    old = dict.fromkeys(("ann", "bo", "cy", "di"), "--roster first.txt")
    assert (
        play("sum", ".npy", serve="--like ann.npy --out sum.npy --patience 9", join=old) == [0] * 5
    )
    assert np.load("sum.npy").tolist() == [1111, -4]


def test_a_server_that_held_a_roster_back_gets_no_second_sum_of_the_same_inputs(
    chair, play, capsys
):
    """The two sums would differ by exactly the newcomer's input."""
    save_numbers()

    def total(out, members, own=""):
        join = dict.fromkeys(members, f"--roster first.txt {own}")
        return play("sum", ".npy", serve=f"--like ann.npy --out {out}", join=join, names=members)

    shutil.copy("first.txt", "roster.txt")
    assert total("a.npy", NAMES[:3]) == total("b.npy", NAMES[:3]) == [0] * 4
    Path("roster.txt").write_text(chair("admit signed.txt di.pub --key chair.key"))
    assert all(total("c.npy", NAMES)) and not Path("c.npy").exists()
    assert "the roster has changed" in capsys.readouterr().err
    assert total("d.npy", NAMES, "--again") == total("e.npy", NAMES) == [0] * 5

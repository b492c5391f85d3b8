"""A roster opens as people really save it, and an error names the file and the line."""

import re

import pytest

from secagg import Identity, UsageError
from secagg.parties.keyfiles import (
    fingerprint,
    ledger_beside,
    parse_roster,
    read_roster,
    read_text,
    roster_text,
)
from secagg.parties.signed_roster import SignedRoster
from tests.reference.primitives import H, is_signed

AUTHORITY = Identity._from_seed(bytes(32))
ANN, BO, CY = (Identity._from_seed(bytes([n]) * 32).public for n in (1, 2, 3))
NAMES = {ANN: "Ann", BO: "Bo"}
SIGNED = SignedRoster.sign(NAMES, AUTHORITY)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"{ANN} Ann", "Ann"),
        (f'"St Ann","{ANN}"\r', "St Ann"),
        (f"St \t Ann\x07 Ward;{ANN}", "St Ann Ward"),
        (f"{ANN} Ann # since May # not {CY}", "Ann"),
        (f"Site #2, {ANN}", "Site 2"),
        (f"Site (#2) {ANN}", "Site ( 2)"),
        (f"Site # 2 of the C# team;{ANN}", "Site 2 of the C team"),
        (f"{ANN} {'a' * 201}", "a" * 200),
        (f"{ANN} {'a' * 199},b", "a" * 199),
        (f"{ANN},{'a' * 200}", "a" * 200),
        (f"{ANN}", f"key {ANN.key.hex()[:8]}"),
    ],
    ids=range(11),
)
def test_a_name_is_what_stands_beside_the_key(line, name):
    assert parse_roster(line, "roster.txt") == {ANN: name}


@pytest.mark.parametrize(
    "line", [f"#{BO}", f"  # {BO}", f'"# {BO}"', f"\ufeff# {BO}", f"note # {BO.key.hex()}"]
)
def test_a_comment_admits_nobody(line):
    assert parse_roster(f"secagg-roster-1\n{ANN} Ann\n{line}\n", "roster.txt") == {ANN: "Ann"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{BO} {CY}", "one identity"),
        *[
            (f"{before}{BO}", "may revoke the key")
            for before in (
                *("Bo,#", "Bo#", 'Bo#,"', "Bo left # ", '"Bo","# left ', "Site #2;# ", "Bo#\u3000"),
                *("Bo,#2026-05-01 left,", "Bo\t# 3 May\t", "\u200e#2026 ", "\uff03 Bo "),
            )
        ],
        (f"{ANN} again", "listed already, as Ann"),
        (str(BO)[:-1], "72 hexadecimal digits"),
        (BO.key.hex(), "part of an identity"),
        ("secagg-roster-2", "alone in its file"),
        ("secagg-roster-3", "newer format"),
    ],
    ids=range(17),
)
def test_a_bad_line_is_named_by_its_file_and_number(tmp_path, line, cause):
    (tmp_path / "roster.txt").write_text(f"{ANN} Ann\n\n{line}\n")
    with pytest.raises(UsageError, match=f"roster.txt, line 3: .*{cause}"):
        read_roster(tmp_path / "roster.txt")


@pytest.mark.parametrize("name", ["Acme Inc. #2", "Site - #2", "Site  #2", "दिल्ली #2", "(#2) Ann"])
def test_a_numbered_name_revokes_nothing(name):
    assert list(parse_roster(f"{name},{ANN}", "roster.txt")) == [ANN]


def test_a_mark_before_a_date_is_no_number():
    with pytest.raises(UsageError, match="may revoke the key"):
        parse_roster(f"Bo #2026-05-01 left,{BO}", "roster.txt")


def test_several_files_are_joined_and_none_may_repeat_another(tmp_path):
    paths = [tmp_path / name for name in ("ann.pub", "bo.pub", "cy.pub")]
    for path, key in zip(paths, (ANN, BO, CY), strict=True):
        path.write_text(f"{key} {path.stem}\n")
    assert read_roster(*paths[:2]) == {ANN: "ann", BO: "bo"}
    assert read_roster(*paths) == {ANN: "ann", BO: "bo", CY: "cy"}
    with pytest.raises(UsageError, match=r"ann\.pub, line 1: .*listed already"):
        read_roster(*paths, paths[0])


def test_a_signed_roster_has_the_specified_text_signature_and_lineage():
    seal = SIGNED.seal
    assert roster_text(SIGNED).splitlines() == [
        "secagg-roster-2",
        f"authority {AUTHORITY.public}",
        f"consortium {seal.consortium.hex()}",
        "number 1",
        f"signature {seal.signature.hex()}",
        f"{ANN} Ann",
        f"{BO} Bo",
    ]
    key, rows = AUTHORITY.public.key, sorted([ANN.key + b"Ann", BO.key + b"Bo"])
    assert is_signed(key, seal.signature, "roster", key, seal.consortium, 1, *rows)
    assert SIGNED.lineage == H("roster-lineage", key, seal.consortium)


def test_the_next_roster_has_the_next_number_and_the_same_lineage():
    second = SignedRoster.sign({CY: "Cy"}, AUTHORITY, after=SIGNED.seal)
    assert (second.seal.number, second.lineage) == (2, SIGNED.lineage)
    anew = SignedRoster.sign(NAMES, AUTHORITY)
    assert anew.seal.number == 1 and anew.lineage != SIGNED.lineage


def test_a_signed_roster_keeps_its_seal_as_an_editor_saves_it(tmp_path):
    text = "\n" + roster_text(SIGNED)
    (tmp_path / "roster.txt").write_text(text, "utf-8-sig", newline="\r\n")
    roster = read_roster(tmp_path / "roster.txt")
    assert (roster, roster.seal) == (NAMES, SIGNED.seal)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (" Bo", " Eve", "roster.txt: .*changed after it was signed"),
        ("number 1", "number one", "roster.txt: .*damaged"),
        (str(BO), str(BO)[:-1], "roster.txt, line 7: "),
        ("roster-2", "roster-20", "roster.txt, line 1: .*newer format"),
    ],
    ids=range(4),
)
def test_a_changed_signed_roster_is_refused(old, new, error):
    with pytest.raises(UsageError, match=error):
        parse_roster(roster_text(SIGNED).replace(old, new), "roster.txt")


def test_a_fingerprint_covers_the_keys_and_the_authority_but_no_order_or_name():
    assert fingerprint({BO: "", ANN: "Anne"}) == fingerprint(NAMES)
    renamed = SignedRoster.sign({BO: "B", ANN: "A"}, AUTHORITY, after=SIGNED.seal)
    assert fingerprint(renamed) == fingerprint(SIGNED)
    different = [
        NAMES,
        {ANN: "Ann", CY: "Bo"},
        SIGNED,
        SignedRoster.sign({ANN: "Ann", CY: "Bo"}, AUTHORITY, after=SIGNED.seal),
        SignedRoster.sign(NAMES, Identity.generate()),
    ]
    prints = set(map(fingerprint, different))
    assert len(prints) == len(different)
    assert all(re.fullmatch(r"[0-9a-f]{4}( [0-9a-f]{4}){9}", each) for each in prints)


@pytest.mark.parametrize("limit", [10, 2**20, 2**21 + 1])
def test_a_file_is_read_whole_up_to_its_limit_and_refused_past_it(tmp_path, limit):
    (path := tmp_path / "text").write_text("a" * limit)
    # Compared outside the assertion, which on a failure would diff megabytes.
    is_whole = read_text(path, limit) == "a" * limit
    assert is_whole
    path.write_text("a" * (limit + 1))
    with pytest.raises(UsageError, match="larger than the limit"):
        read_text(path, limit)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    (tmp_path / "roster.txt").write_text(f"{ANN} Ann\n", encoding)
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read_roster(tmp_path / "roster.txt")


def test_a_link_to_a_key_shares_the_records_of_that_key(tmp_path):
    (tmp_path / "link.key").symlink_to(tmp_path / "ann.key")
    assert ledger_beside(tmp_path / "link.key") == tmp_path.resolve() / "ann.sent"

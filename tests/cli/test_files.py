import io
import json
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import secagg
from secagg._files import write_new
from secagg.cli import arrays, ids
from secagg.parties.keyfiles import read_identity, read_roster

A, B = (secagg.Identity._from_seed(bytes([seed]) * 32).public for seed in (1, 2))
SECRET = secagg.Identity._from_seed(bytes(32)).export()


def test_keygen_keeps_keys_private_and_overwrites_nothing(folder, secagg_command):
    key = Path("ann.key").read_text()
    assert Path("ann.key").stat().st_mode & 0o777 == 0o600
    assert read_roster("ann.pub") == {read_identity("ann.key").public: "ann"}
    Path("ann.pub").unlink()
    status, _, err = secagg_command("keygen ann")
    assert status == 1 and "exists already" in err and Path("ann.key").read_text() == key
    status, out, err = secagg_command("keygen eve")
    assert status == 0 and "secagg-secret" not in out + err and not list(folder.glob("*.part*"))


@pytest.mark.parametrize("links", [True, False])
def test_a_result_survives_a_name_taken_during_the_round(tmp_path, monkeypatch, links):
    def refuse(*paths):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    write_new(tmp_path / "out.txt", b"first")
    with pytest.raises(secagg.UsageError, match="kept as"):
        write_new(tmp_path / "out.txt", b"second")
    assert (tmp_path / "out.txt").read_bytes() == b"first"
    assert sorted(path.read_bytes() for path in tmp_path.iterdir()) == [b"first", b"second"]


@pytest.mark.parametrize(
    "text",
    [
        f"secagg-roster-1\n{A} Ann Lee\n{B} Bo\n",  # version 1, which must always open
        f"\ufeff{A} Ann Lee\r\n\r\n\ufeff{B}\tBo",
        f"Our group\rname;key\rAnn Lee;{A};\r;;\rBo;{str(B).upper()}",
        f'"{A}","Ann Lee"\n# {SECRET}\n  {B}  Bo  # joined in May\n',
    ],
)
def test_rosters_as_people_save_them(tmp_path, text):
    (tmp_path / "roster").write_bytes(text.encode())
    assert read_roster(tmp_path / "roster") == {A: "Ann Lee", B: "Bo"}


def test_a_hash_hides_a_key_only_at_the_start_of_a_line_or_after_another_key(tmp_path):
    (tmp_path / "roster").write_text(f"Site #2, {A} # replaces {B}\n#{B}")
    assert read_roster(tmp_path / "roster") == {A: "Site 2"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{A}\n{A}", "line 2: this identity is listed already"),
        (f"{A}\n{str(B)[:-1]}", "line 2: a public identity is"),
        (f"{A}\n{str(B)[3:]}", "line 2: this is only part"),
        (f"{A} {B}", "one identity on a line"),
        (SECRET, "this is a secret identity"),
        (f"secagg-roster-2\n{A}", "signed roster"),
        (f"secagg-roster-3\n{A}", "newer format"),
        ("", "lists no public identity"),
        (str(A).encode("utf-16").decode("latin-1"), "not UTF-8"),
    ],
)
def test_bad_rosters(tmp_path, text, cause):
    (tmp_path / "roster").write_bytes(text.encode("latin-1"))
    with pytest.raises(secagg.UsageError, match=cause) as error:
        read_roster(tmp_path / "roster")
    assert SECRET[20:40] not in str(error.value)


def test_the_fingerprint_follows_the_keys_alone(folder, secagg_command):
    def last_line(files):
        return secagg_command(f"roster {files}")[1].splitlines()[-1]

    assert last_line("roster.txt") == last_line("di.pub cy.pub bo.pub ann.pub")
    assert last_line("ann.pub bo.pub") != last_line("ann.pub cy.pub")


def test_ids_as_people_save_them():
    text = 'sep=;\n```\n a1 \n\n"b 2",,\n;;\n\te\u0301\n#tag\na1\n"say ""hi"""\nid\n'
    assert ids.IdList(text).texts(64) == {"a1", "b 2", "é", "#tag", 'say "hi"', "id"}


@pytest.mark.parametrize(
    "text", ["user_id\n1", "ID", "userId", "Our customers", "x,1", "x\t1", "x\x1b", "x" * 65]
)
def test_doubtful_ids_are_refused_by_line_and_never_quoted(text):
    with pytest.raises(secagg.UsageError, match="line 2") as error:
        ids.IdList("\n" + text).texts(64)
    assert text not in str(error.value)


@example({"name", "zed"})
@example({"a", "b1"})
@example({"10.0", "4.4E+15"})
@given(st.sets(st.text('ab,; "id_#é10.', min_size=1).map(str.strip).filter(bool)))
def test_a_written_union_reads_back(items):
    assert ids.IdList(ids.ids_text(items)).texts(10_000) == items


@pytest.mark.parametrize("item", ["a\nb", b"a", 1, ""])
def test_a_client_cannot_forge_lines_in_a_union(item):
    with pytest.raises(secagg.CorruptRound):
        ids.ids_text({"a", item})


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npy_header(shape, descr="<f8"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def safetensors(dtype, shape, data):
    entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}
    header = json.dumps({"w": entry}).encode()
    return len(header).to_bytes(8, "little") + header + data


def test_arrays_in_any_order_of_bytes_and_axes():
    table = np.arange(6.0).reshape(2, 3)
    for saved in (table, np.asfortranarray(table), table.astype(">f8"), np.array(2.0), table[:0]):
        read = arrays.from_bytes(npy(saved), ".npy")
        np.testing.assert_array_equal(read, saved.astype("=f8"), strict=True)
    halves = safetensors("BF16", [2], bytes.fromhex("c03f 00c0"))
    assert arrays.from_bytes(halves, ".safetensors")["w"].tolist() == [1.5, -2]


BAD_ARRAYS = {
    "objects.npy": npy(np.array([{}])),
    "pickle.npy": pickle.dumps(np.zeros(2)),
    "text.npy": npy(np.array(["a"])),
    "empty.npy": b"",
    "short.npy": npy(np.zeros(2))[:-1],
    "two.npy": npy(np.zeros(2)) * 2,
    "huge.npy": npy_header((2**30,)),
    "huge and empty.npy": npy_header((2**70, 0)),
    "negative.npy": npy_header((-1, -1)) + bytes(8),
    "huge header.npy": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "huge.safetensors": safetensors("F32", [2**30], bytes(4)),
    "huge header.safetensors": (2**26).to_bytes(8, "little"),
    "float8.safetensors": safetensors("F8_E4M3", [1], bytes(1)),
    "empty.safetensors": b"",
}


@pytest.mark.parametrize("name", BAD_ARRAYS)
def test_bad_arrays_are_refused_without_allocating(name):
    tracemalloc.start()
    try:
        with pytest.raises(secagg.UsageError):
            arrays.from_bytes(BAD_ARRAYS[name], Path(name).suffix)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()

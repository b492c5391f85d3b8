"""Ctrl-C, other signals, and a full disk."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from secagg._files import Reservation
from secagg.cli import parties
from secagg.errors import UsageError
from tests.cli.kit import save_numbers

SERVE = "--like ann.npy --out sum.npy --share"


def interrupt(*_, **__):
    raise KeyboardInterrupt


def test_ctrl_c_before_the_round(play, monkeypatch, capsys):
    save_numbers()
    monkeypatch.setattr(parties, "join", interrupt)
    monkeypatch.setattr(parties, "_gather", interrupt)
    assert play("sum", ".npy", "", SERVE, {"bo": "--out mine.npy"}) == [130] * 5
    errors = capsys.readouterr().err
    assert errors.count("interrupted: the input was not sent") == 4
    assert "interrupted: no result was saved, and no input was asked for" in errors
    assert not list(Path().glob("*.part*"))


def test_ctrl_c_after_the_round(play, monkeypatch, capsys):
    def then_interrupt(real):
        async def party(*arguments, **options):
            await real(*arguments, **options)
            interrupt()

        return party

    save_numbers()
    for name in ("serve", "join"):
        monkeypatch.setattr(parties, name, then_interrupt(getattr(parties, name)))
    assert play("sum", ".npy", "", SERVE, {"bo": "--out mine.npy"}) == [130] * 5
    errors = capsys.readouterr().err
    assert errors.count("interrupted: the input was sent, masked") == 4
    assert "masked, and no result was saved" in errors
    assert "interrupted: the result was saved as sum.npy" in errors
    assert np.load("sum.npy").tolist() == [1_111, -4]


def stopped(stop, cue, *arguments):
    """Send `stop` to a new Python once it has said `cue`; return its status and last words."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(
        [sys.executable, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
    ) as process:
        assert any(cue in line for line in process.stderr)
        assert list(Path().glob("*.part*"))
        process.send_signal(stop)
        said = process.stderr.read()
    assert not list(Path().glob("*.part*"))
    return process.returncode, said


def test_sigterm_ends_a_command_as_ctrl_c_does(folder):
    save_numbers()
    line = f"-m secagg serve sum --roster roster.txt --port 0 --wait 60 {SERVE}"
    said = "interrupted: no result was saved, and no input was asked for\n"
    assert stopped(signal.SIGTERM, "listening", *line.split()) == (130, said)


FEDREC_AT_WORK = """
import sys, tempfile, time
import fedrec.__main__, fedrec.cli

@fedrec.cli.app.command()
def work():
    with tempfile.TemporaryDirectory(".part", dir="."):
        print("working", file=sys.stderr, flush=True)
        time.sleep(60)

fedrec.__main__.main()
"""


def test_sigterm_lets_fedrec_remove_its_drafts(folder):
    assert stopped(signal.SIGTERM, "working", "-c", FEDREC_AT_WORK, "work")[0] == 130


@pytest.mark.parametrize(
    ("line", "free", "file"),
    [
        # Enough for the int8 input, and not for its int64 sum.
        ("serve sum --like x.npy --out y.npy --port 0", 700_000, "y.npy"),
        ("join sum x.npy --key ann.key --out y.npy", 700_000, "y.npy"),
        ("join sum x.npy --key ann.key", 0, "ann.sent"),
    ],
)
def test_a_full_disk_is_found_before_the_round(
    folder, secagg_command, monkeypatch, line, free, file
):
    def fsync(descriptor):
        if os.fstat(descriptor).st_size > free:
            raise OSError(errno.ENOSPC, "No space left on device")

    np.save("x", np.zeros(100_000, np.int8))
    monkeypatch.setattr(os, "fsync", fsync)
    status, _, err = secagg_command(f"{line} --roster roster.txt")
    assert status == 1 and file in err and "No space" in err
    assert not list(folder.rglob("*.part*"))


def test_a_result_frees_other_room_for_it_and_no_result_is_lost(tmp_path):
    (kept := tmp_path / "[a].0123abcd.part.csv").write_bytes(b"a result whose name was taken")
    with Reservation(tmp_path / "[a].csv", 0) as other:
        with Reservation(other.path, 100) as room:
            room.fill(b"first")
        assert set(tmp_path.iterdir()) == {kept, room.path}
        with pytest.raises(UsageError, match="kept as"):
            other.fill(b"second")
    assert {b"first", b"second"} < {path.read_bytes() for path in tmp_path.iterdir()}


def test_a_result_goes_into_the_room_that_was_held(tmp_path):
    with Reservation(tmp_path / "out", 3_000_000) as room:
        (held,) = (path.stat() for path in tmp_path.iterdir())
        room.fill(b"result")
    assert held.st_size == 3_000_000 and room.path.stat().st_ino == held.st_ino
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"result"]

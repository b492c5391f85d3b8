import pytest

from secagg.cli import parties
from secagg.cli.app import run

NAMES = ("ann", "bo", "cy", "di")


@pytest.fixture
def secagg_command(capsys, monkeypatch):
    """Run a command that must end before it opens a socket; return status, output and errors."""

    def command(line):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(parties, "serve", None)
            patch.setattr(parties, "join", None)
            status = run(line.split())
        return status, *capsys.readouterr()

    return command


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working directory with four parties' keys and their roster."""
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        assert run(["keygen", name]) == 0
    assert run(["roster", *(f"{name}.pub" for name in NAMES), "--out", "roster.txt"]) == 0
    return tmp_path

import queue
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from secagg.cli import parties, service
from secagg.cli.app import run
from tests.cli.kit import JOIN, NAMES


def _no_socket(*_, **__):
    raise AssertionError("the command went on to its round")


@pytest.fixture
def secagg_command(capsys, monkeypatch):
    """Run a command that must end before it opens a socket; return status, output and errors."""

    def command(line):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            for party in ("serve", "join", "send"):
                patch.setattr(parties, party, _no_socket)
            patch.setattr(service.CommitteeService, "serve", _no_socket)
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


@pytest.fixture
def play(folder, monkeypatch):
    """Run `serve` and each party's `join`; return their statuses, the server's first."""

    def play(kind, suffix, terms="", serve="", join=None, names=NAMES):
        urls, say = queue.Queue(), parties.say

        def overhear(text):
            say(text)
            if found := re.search(r"http://[\d.:]+", text):
                urls.put(found[0])

        monkeypatch.setattr(parties, "say", overhear)
        with ThreadPoolExecutor(5) as pool:
            line = f"serve {kind} --roster roster.txt --port 0 --wait 100 {terms} {serve}"
            jobs, url = [pool.submit(run, line.split())], urls.get(timeout=100)
            for name in names:
                line = JOIN.format(kind=kind, name=name, suffix=suffix, url=url)
                own = (join or {}).get(name, "")
                jobs.append(pool.submit(run, f"{line} {terms} {own}".split()))
            return [job.result() for job in jobs]

    return play

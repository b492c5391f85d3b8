"""Runs docs/deploying.md: the servers as processes on 127.0.0.1, and the rest in this one."""

import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np

from fedrec.data.trending import generate_log, write_tables
from fedrec.deployment import replies
from fedrec.deployment.downloading import own_library
from fedrec.model.tiny_bert import save_tiny_encoder
from secagg.cli.app import app as secagg_app
from tests.fedrec.deploying.site import eventually, index_of, open_question
from tests.pages import blocks, command_lines


def test_two_tables_become_a_service_and_a_device(fedrec, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(replies, "PACE", 0.5)
    log = generate_log(30, 60)
    log = replace(log, articles=replace(log.articles, ids=[str(n) for n in range(60)]))
    write_tables(log, Path("export"))
    save_tiny_encoder(log.articles.titles, Path("encoder"), width=16, layers=1)
    hook, app = blocks("deploying.md", "python")
    Path("accounts.py").write_text(hook)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    printed, servers = {}, []
    with ExitStack() as stack:
        client = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)
        )
        for line in command_lines("deploying.md"):
            program, *words = (word.replace("8765", port) for word in line if word != "&")
            words += ["--set=language_model=encoder"] * (words[0] in ("train", "publish"))
            words += ["--set=trend_sums=drawn"] * (words[0] == "train")
            if program == "export":
                monkeypatch.setenv(*words[0].split("="))
                eventually(
                    lambda: open_question(client, "counts") or any(s.poll() for s in servers)
                )
            elif line[-1] == "&":
                servers.append(subprocess.Popen([sys.executable, "-m", program, *words]))
                stack.callback(lambda server=servers[-1]: (server.kill(), server.wait()))
            elif program == "secagg":
                secagg_app(words, standalone_mode=False)
            else:
                code, printed[words[1]], errors = fedrec(*words)
                assert code == 0, errors
        assert printed["sync"] == "counts: sent\nSpent in this period: epsilon 2.00\n"
        listed = [line.split()[0] for line in printed["recommend"].splitlines()]
        assert len(listed) == 10
        assert "17" in log.articles.ids
        assert "17" not in listed

        # A later title goes through the stored projection, so its twin's vector is the same.
        _, first, *_ = Path("export/articles.csv").read_text().splitlines()
        with Path("export/articles.csv").open("a") as table:
            table.write(f"twin,{first.partition(',')[2]}\n")
        eventually(lambda: index_of(client).entries > len(log.articles))
        exec(app, {})
    assert len(capsys.readouterr().out.splitlines()) == 3
    catalogue = own_library(Path("phone")).catalogue()
    original = catalogue.articles.numbers()[first.partition(",")[0]]
    assert np.allclose(catalogue.vectors[-1], catalogue.vectors[original], atol=0.01)

"""Runs the commands in the pages for users, on generated data and at small sizes."""

import json
import runpy
import sys
from pathlib import Path

import pytest

from fedrec.data import read_dataset
from fedrec.runs.manifest import read_manifest
from tests.pages import ROOT, blocks, command_lines


@pytest.fixture
def run(fedrec, small, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "MIND", "TUESDAY":
        Path(name).symlink_to(folder)
    sizes = [f"--set={key}={value}" for key, value in {**small, "rounds": 1}.items()]

    def run(program, command, *words):
        assert program == "fedrec"
        if command in ("train", "audit") and "--start-from" not in words:
            words = *words, *sizes
        code, printed, errors = fedrec(command, *words)
        assert code == 0, errors
        return printed

    return run


def test_training_serving_and_exporting(run, data, monkeypatch, capsys):
    def known(text):
        return text.replace("N55528", data.articles.ids[0]).replace("N19639", data.articles.ids[1])

    Path("today.csv").write_text("id,title\nfresh,Synthetic weather flood\n")
    for program, *words in command_lines("fedrec.md"):
        words = [known(word) for word in words]
        if program == "python":
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
            assert "fresh" in capsys.readouterr().out
        elif program != "pip" and words != ["demo"]:  # `make extras` and `make demo` run those
            run(program, *words)
    assert read_manifest(Path("runs/tuesday")).origin.run == "../first"
    exec(known(*blocks("fedrec.md", "python")), {})


def test_the_audit(run):
    (audit,) = command_lines("privacy.md")
    assert json.loads(run(*audit, "--cohorts=2"))["attacks"]


def test_generating_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("data.md", "python"), {})
    assert "synthetic-news-1" in read_dataset(Path("MIND")).articles.ids

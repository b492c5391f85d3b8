"""What release 0.2.0 stored still opens, and gives what that release printed."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASED = HERE / "released-0.2.0"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    """The runs name their encoder by a relative path."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    for name in "encoder", "mind", "globo":
        shutil.copytree(HERE / "released" / name, name)


@pytest.mark.parametrize("command", EXPECTED["printed"])
def test_a_run_evaluates_and_recommends_as_it_did(fedrec, command):
    printed, expected = json.loads(fedrec(*command.split())[1]), EXPECTED["printed"][command]
    if command.startswith("recommend"):
        assert printed == [pytest.approx(each, abs=1e-4) for each in expected] != []
    else:
        assert printed == pytest.approx(expected)


@pytest.mark.parametrize("run", EXPECTED["exports"])
def test_its_export_and_a_new_one_rank_as_it_did(fedrec, run):
    rank = runpy.run_path(str(HERE.parents[1] / "examples/rank_export.py"))["rank"]
    history, expected = EXPECTED["exports"][run].values()
    assert fedrec("export", run, "--out=new")[0] == 0
    for folder in f"{run}-export", "new":
        ranked = dict(rank(Path(folder), history)[: len(expected)])
        assert ranked == pytest.approx(expected, abs=1e-4) and ranked

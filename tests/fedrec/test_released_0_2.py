"""What release 0.2.0 stored still opens, and gives what that release printed."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from fedrec.runs.manifest import read_manifest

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


def test_a_run_that_goes_on_has_monthly_budgets_and_counts_the_daily_ones(fedrec):
    def start(day, earlier):
        quick = "--aggregator=ideal", "--rounds=1"
        _, printed, errors = fedrec("train", day, "--out=next", f"--start-from={earlier}", *quick)
        return " ".join((printed + errors).split())

    assert "spent their budget" in start("tuesday", "first")  # `second` has used that day
    printed = start("wednesday", "second")
    assert "Earlier runs spent up to epsilon 2.9 on the reading before 2000-01-04T" in printed
    assert "their reading since 2000-01-04T" in printed and "gave it 3.3%" in printed
    assert read_manifest(Path("next")).recipe.privacy.budget_period == 30 * 86_400


def test_a_resumed_run_gets_no_new_budget(fedrec):
    before = Path("first/devices/budget.sqlite").read_bytes()
    assert "has 0% of its budget" in fedrec("train", "monday", "--out=first", "--resume")[1]
    assert Path("first/devices/budget.sqlite").read_bytes() == before

"""What release 0.2.0 stored still opens, and gives what that release printed."""

import json
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fedrec.federation.spending import Account, open_budgets
from fedrec.recipes import Recipe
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


@pytest.mark.parametrize("folder", ["first/devices", "trending/devices", "node-0"])
def test_a_budget_keeps_what_each_reader_spent(folder):
    with closing(sqlite3.connect(Path(folder, "budget.sqlite"))) as stored:
        rows = stored.execute("SELECT name, spent FROM accounts WHERE spent > 0").fetchall()
    budgets = open_budgets(Path(folder), 2, 1e-6)
    for name, spent in rows:
        reader, period, *counts = name.decode().split("/")
        account = Account(budgets, reader.removeprefix("reader "), int(period.split()[1]))
        assert (account.used_by_reports if counts else account.budget).spent == spent
    assert rows


def test_a_resumed_run_keeps_its_joint_news_set(fedrec):
    before = (stored := Path("joint/server/joint-news.safetensors")).read_bytes()
    _, printed, errors = fedrec("train", "mind", "--out=joint", "--resume", "--rounds=2")
    assert "Saved 2 rounds (protected) " in printed and "joint news set" not in errors
    assert stored.read_bytes() == before


def test_a_run_that_was_killed_while_collecting_loses_no_sum(fedrec):
    assert fedrec("train", "globo", "--out=collecting", "--resume")[0] == 0
    reports = read_manifest(Path("collecting")).trends.reports
    assert reports.periods > 1 and not reports.lost


@pytest.mark.parametrize("release", ["released", "released-0.2.0"])
def test_an_experiment_is_reported_and_goes_on(fedrec, release):
    folder = shutil.copytree(HERE / release / "experiment", "earlier")
    result = next(Path(folder).rglob("result.json"))
    auc = json.loads(stored := result.read_bytes())["scored"]["test"]["metrics"]["auc"]
    assert fedrec("report", folder)[0] == 0
    assert f"{auc:.3f}" in Path(folder, "report.html").read_text("utf-8")
    keys = read_manifest(result.parent).recipe.differences(Recipe(privacy="paper"))
    settings = [f"--set={key}={value}" for key, value in keys.items()]
    again = "experiment", "mind", f"--out={folder}", "--privacy=paper", "--seeds=2"
    code, _, errors = fedrec(*again, *settings)
    assert code == 0, errors
    assert len([*Path(folder).rglob("result.json")]) == 2 and result.read_bytes() == stored

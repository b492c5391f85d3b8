"""What release 0.1.0 stored still opens, and gives what that release printed."""

import json
import re
import shutil
from pathlib import Path

import pytest

from fedrec.data import read_dataset
from fedrec.federation.levels import level_of
from fedrec.federation.spending import Account, open_budgets
from fedrec.runs.manifest import read_manifest

RELEASED = Path(__file__).parent / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    """The runs name their encoder by a relative path."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


@pytest.mark.parametrize("command", EXPECTED["printed"])
def test_a_run_evaluates_and_recommends_as_it_did(fedrec, command):
    printed, expected = json.loads(fedrec(*command.split())[1]), EXPECTED["printed"][command]
    if command.startswith("recommend"):
        assert printed == [pytest.approx(each, abs=1e-4) for each in expected] != []
    else:
        assert printed == pytest.approx(expected)


@pytest.mark.parametrize("path", EXPECTED["spent"])
def test_a_ledger_keeps_what_was_spent(path):
    rhos = [float(row["rho"]) for row in EXPECTED["spent"][path]]
    for _ in range(2):  # opening it again adds nothing
        budgets = open_budgets(Path(path).parent, 8, 1e-6)
        assert [Account(budgets, reader).budget.spent for reader in range(len(rhos))] == rhos
    assert any(rhos)


def test_a_resumed_dp_run_gets_only_what_was_left(fedrec):
    printed = fedrec("train", "mind", "--out", "dp", "--resume", "--rounds=9")[1]
    assert "Stopped after 6 rounds" in printed
    assert read_manifest(Path("dp")).checkpoints[-1].lost == 0
    budgets = open_budgets(Path("dp/devices"), 8, 1e-6)
    ids = read_dataset("mind").readers[:15]
    assert all(7.99 < Account(budgets, reader).budget.epsilon_spent <= 8 for reader in ids)


def test_a_new_run_starts_from_those_that_can_go_on(fedrec):
    def start(earlier, *more):
        return fedrec("train", "mind", "--out", f"after-{earlier}", "--start-from", earlier, *more)

    assert "had no epsilon" in start("protected")[2]
    assert "no period is later" in start("paper")[2]
    behaviors = [*Path("mind").glob("*/behaviors.tsv")]
    stored = [path.read_text() for path in behaviors]
    for path, text in zip(behaviors, stored, strict=True):
        path.write_text(re.sub(r"(?<=/)\d{4} ", "2030 ", text))
    assert "Saved 1 rounds" in start("paper", "--rounds=1")[1]
    for path, text in zip(behaviors, stored, strict=True):
        path.write_text(text)
    assert "has no reader ids; --resume it once" in start("dp")[2]
    fedrec("train", "mind", "--out=dp", "--resume", "--rounds=9")
    assert "spent their budget" in start("dp")[2]
    renewing = "--set=budget_period=86400", "--rounds=1"
    assert "spent their budget" in start("dp", *renewing)[2]  # which holds the same reading
    for path, text in zip(behaviors, stored, strict=True):
        path.write_text(re.sub(r"(?<=/)\d{4} ", "2030 ", text))
    assert "Saved 1 rounds" in start("dp", *renewing)[1]


def test_a_paper_run_resumes(fedrec):
    assert "Saved 5 rounds" in fedrec("train", "mind", "--out=paper", "--resume", "--rounds=5")[1]


def test_the_old_protected_has_no_epsilon_and_trains_no_more(fedrec):
    stored = Path("protected/run.json").read_bytes()
    recipe = read_manifest(Path("protected")).recipe
    assert not level_of(recipe).has_epsilon
    assert "epsilon" not in recipe.flat()
    assert "had no epsilon" in fedrec("train", "mind", "--out=protected", "--resume")[2]
    assert Path("protected/run.json").read_bytes() == stored

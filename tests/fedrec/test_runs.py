"""Checkpoints, resuming, and using a saved run."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedrec as package
from fedrec.errors import DataError, RunError
from fedrec.evaluation.splits import score_impressions
from fedrec.federation.spending import BUDGET_FILE
from fedrec.recipes import CENTRAL, load_recipe
from fedrec.runs.loading import load_run
from fedrec.runs.manifest import read_manifest
from fedrec.runs.storage import locked
from fedrec.simulation.fleet import Fleet
from fedrec.training.checkpointing import _Checkpoints, fit


class Killed(BaseException):
    pass


@pytest.fixture
def recipe(small):
    keys = {"rounds": 4, "checkpoint_every": 2, "aggregator": "ideal", "privacy": "paper"}
    return load_recipe("fednrm", **small, **keys, learning_rate=0.05, personal_learning_rate=5)


def last_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*/*-4.safetensors")}


def killed_after(round):
    def progress(task, done, total):
        if (task, done) == ("Training", round):
            raise Killed

    return progress


def test_a_kill_before_any_file_lands_ends_as_an_unbroken_run(data, recipe, tmp_path, monkeypatch):
    whole = fit(tmp_path / "whole", data, recipe).manifest
    folder, rename, landed, resumed_from = tmp_path / "broken", Path.replace, set(), []

    def die_once_for_each_file(staged, target):
        listed = staged.read_bytes().count(b'"round"') if target.name == "run.json" else 0
        if (target, listed) not in landed:
            landed.add((target, listed))
            os.truncate(staged, 5)
            raise Killed
        return rename(staged, target)

    monkeypatch.setattr(Path, "replace", die_once_for_each_file)
    while True:
        try:
            broken = fit(folder, data, recipe, resume=True).manifest
            break
        except Killed:
            resumed_from += [read_manifest(folder).rounds_done] if len(landed) > 1 else []
    assert resumed_from == [0] * 9 + [2] * 4 + [4]
    assert len(last_files(folder)) == 3
    assert last_files(folder) == last_files(tmp_path / "whole")
    assert broken.validation == whole.validation
    assert not list(folder.rglob("*.partial"))


def test_central_training_resumes_and_extends_to_the_same_weights(data, recipe, tmp_path):
    recipe = recipe.updated(CENTRAL)
    fit(tmp_path / "whole", data, recipe)
    with pytest.raises(Killed):
        fit(tmp_path / "run", data, recipe.updated({"rounds": 3}), progress=killed_after(3))
    fit(tmp_path / "run", data, recipe, resume=True)
    assert last_files(tmp_path / "run") == last_files(tmp_path / "whole") != {}


def test_a_protected_resume_refunds_nothing_and_keeps_the_joint_news_set(data, recipe, tmp_path):
    recipe = recipe.updated({"privacy": "protected", "rounds": 99, "drop_rate": 0})
    recipe = recipe.updated({"participations": 2, "epsilon": 100, "union_share": 0.9})
    recipe = recipe.updated({"most_cohorts": 5})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(_Checkpoints, "_keep_rounds", lambda _: None)  # a kill runs no handler
        fit(tmp_path, data, recipe.updated({"checkpoint_every": 3}), progress=killed_after(5))
    last = fit(tmp_path, data, recipe, resume=True).manifest.checkpoints[-1]
    assert (last.round, last.lost) == (10, 2)  # the two that were done twice
    fleet = Fleet(data, recipe, tmp_path / "devices")
    assert 99.9 < max(fleet.account(reader).budget.epsilon_spent for reader in range(40)) <= 100
    (tmp_path / "devices" / BUDGET_FILE).unlink()
    with pytest.raises(RunError, match="is gone"):
        fit(tmp_path, data, recipe, resume=True)


def test_a_resume_takes_the_stored_recipe_and_refuses_changes(fedrec, train, folder, tmp_path):
    train("--rounds=1", "--privacy=paper", "--aggregator=ideal")
    again = "train", folder, "--out", tmp_path / "run"
    assert "add --resume" in fedrec(*again)[2]
    assert "started with width=8, not 16" in fedrec(*again, "--resume", "--set=width=16")[2]
    assert "has done 1 rounds" in fedrec(*again, "--resume", "--rounds=0")[2]
    with locked(tmp_path / "run"):
        assert "another command" in fedrec(*again, "--resume")[2]
    assert "Saved 2 rounds (paper" in fedrec(*again, "--resume", "--rounds=2")[1]


def test_a_resume_refuses_other_data(data, recipe, tmp_path):
    fit(tmp_path, data, recipe.updated({"rounds": 0}))
    with pytest.raises(RunError, match="other data"):
        fit(tmp_path, replace(data, train=data.train.take(np.arange(60))), recipe, resume=True)


def test_the_best_checkpoint_follows_validation_and_not_test(data, recipe, tmp_path):
    flipped = replace(data.validation, clicked=~data.validation.clicked)
    bests = []
    for name, split in ("same", data.validation), ("flipped", flipped):
        run = fit(tmp_path / name, replace(data, validation=split), recipe)
        aucs = {n: result.metrics["auc"] for n, result in run.manifest.validation.items()}
        assert load_run(tmp_path / name, data).round == max(aucs, key=aucs.get)
        kept = {path.name for path in (tmp_path / name).glob("server/model-*")}
        assert kept == {f"model-{n}.safetensors" for n in (run.round, 4)}
        bests.append(run.round)
    assert bests[0] != bests[1]


def test_recommendations_score_as_evaluation_does(data, recipe, tmp_path, fedrec):
    titles = [f"[red]\x1b[2J{title} {title} {title}" for title in data.articles.titles]
    data = replace(data, articles=replace(data.articles, titles=titles))
    run = fit(tmp_path, replace(data, validation=data.validation.take([])), recipe)
    ids, test = np.array(data.articles.ids), data.test
    row = next(
        n for n in range(len(test)) if len(test.history[n]) > 1 and test.reader[n] in run.personal
    )
    history, pool = ids[test.history[row]].tolist(), ids[test.candidates[row]].tolist()
    [scores] = score_impressions(run.model, recipe, test.take([row]), run.personal)
    expected = {a: score for a, score in zip(pool, scores, strict=True) if a not in history}

    model = package.load(str(tmp_path))
    ranked = model.recommend(history, pool=pool, reader=data.readers[test.reader[row]])
    assert [each.id for each in ranked] == sorted(expected, key=expected.get, reverse=True)
    assert {each.id: each.score for each in ranked} == pytest.approx(expected, abs=1e-5)
    assert not {each.id for each in model.recommend(history, 999)} & set(history)
    assert model.recommend(history, pool=history) == []
    with pytest.raises(DataError, match="first 'N0'"):
        model.recommend(history, pool=["N0"])
    with pytest.raises(DataError, match="not one string"):
        model.recommend(history[0])

    assert not any(b"synthetic-reader" in p.read_bytes() for p in tmp_path.glob("server/*.*"))
    shutil.rmtree(tmp_path / "devices")
    command = "recommend", tmp_path, "--history", ", ".join(history), "--top=2"
    assert json.loads(fedrec(*command, "--json")[1])[0]["id"] == model.recommend(history)[0].id
    printed = fedrec(*command)[1]
    assert printed.count("[red] [2JSynthetic") == 2


def test_a_manifest_of_format_1_stays_readable(tmp_path):
    cost = '"cost": {"seconds": 2.0, "cpu_seconds": 1.0, "download": 9, "upload": 8}'
    scored = '"validation": {"metrics": {"auc": 0.6}, "scored": 5, "skipped": 0}'
    (tmp_path / "run.json").write_text(
        '{"format": 1, "recipe": {"width": 8}, "data": "d", "source": "s", "checkpoints": ['
        f'{{"round": 0, "lost": 0, {scored}, {cost}}},'
        f'{{"round": 3, "lost": 1, "validation": null, {cost}}}]}}'
    )
    manifest = read_manifest(tmp_path)
    assert (manifest.recipe.model.width, manifest.best, manifest.rounds_done) == (8, 0, 3)


def test_another_release_gets_nobodys_id_embedding(data, recipe, tmp_path):
    fit(tmp_path, data, recipe.updated({"rounds": 1}))
    other = replace(data, articles=replace(data.articles, titles=data.articles.titles[::-1]))
    assert load_run(tmp_path, data, last=True).personal
    assert load_run(tmp_path, other, last=True).personal == {}

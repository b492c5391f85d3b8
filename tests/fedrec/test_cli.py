import json
import re
import shutil
import sys

import numpy as np
import pytest

from fedrec.data import read_dataset
from fedrec.model.tiny_bert import save_tiny_encoder
from fedrec.runs.loading import load_run
from fedrec.runs.manifest import read_manifest


def failed(outcome, cause):
    code, _, errors = outcome
    return code == 1 and errors.count("\n") == 1 and errors.startswith("error:") and cause in errors


def test_a_saved_run_scores_as_it_did_in_training(fedrec, train, folder, tmp_path):
    settings = "--set=trained_layers=1", "--set=start=random", "--set=personal_learning_rate=50"
    assert train("--rounds=4", "--privacy=paper", "--set=learning_rate=0.05", *settings)[0] == 0
    run = tmp_path / "run"
    validation = read_manifest(run).validation
    _, printed, _ = fedrec("evaluate", run, folder, "--json", "--split=validation", "--last")
    assert json.loads(printed) == validation[4].metrics != validation[0].metrics
    assert list(json.loads(fedrec("evaluate", run, folder, "--json")[1])) == [
        *("auc", "mrr", "ndcg5", "ndcg10")
    ]
    assert "Dev" in fedrec("evaluate", run, folder)[1]
    assert np.any(list(load_run(run, read_dataset(folder), last=True).personal.values()))


def test_zero_rounds_saves_the_untrained_model(fedrec, train, folder, tmp_path):
    assert train("--rounds", 0)[0] == 0
    manifest = read_manifest(tmp_path / "run")
    assert (manifest.rounds_done, manifest.recipe.privacy.level) == (0, "protected")
    assert "round 0" in fedrec("evaluate", tmp_path / "run", folder)[1]


def test_a_run_never_overwrites(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "notes").write_text("mine")
    assert failed(train(), "not empty")
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["notes"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--set=widht=3", "did you mean 'width'?"),
        ("--set=width", "not KEY=VALUE"),
        ("--set=width=wide", "`width`"),
        ("--set=clip=0", "`clip`"),
        ("--set=clip=nan", "`clip`"),
        ("--set=heads=3", "does not divide"),
        ("--set=user_encoder=fednrn", "did you mean 'fednrm'?"),
        ("--set=trained_layers=9", "9 layers of an encoder with 2"),
        ("--privacy=none", "choose from dp, paper, protected"),
        ("--rounds=-1", "`rounds`"),
    ],
)
def test_a_bad_setting_is_one_line(train, option, cause):
    assert failed(train(option), cause)


def test_a_missing_damaged_or_newer_run_is_one_line(fedrec, train, folder, tmp_path):
    run = tmp_path / "run"
    assert failed(fedrec("evaluate", run, folder), "is not a run")
    train("--rounds", 0)
    assert failed(fedrec("evaluate", run, tmp_path / "[red]none"), "[red]none does not exist")
    (run / "server" / "model-0.safetensors").write_bytes(b"cut")
    assert failed(fedrec("evaluate", run, folder), "is damaged")
    (run / "run.json").write_text('{"format": 2}')
    assert failed(fedrec("evaluate", run, folder), "format 2")


def test_a_changed_encoder_is_noticed(fedrec, train, folder, small, data, tmp_path):
    encoder = shutil.copytree(small["language_model"], tmp_path / "encoder")
    train("--rounds", 0, f"--set=language_model={encoder}")
    save_tiny_encoder([*data.articles.titles, "another word"], encoder, width=16, layers=2)
    code, _, errors = fedrec("evaluate", tmp_path / "run", folder)
    assert code == 1
    assert "no longer the encoder" in errors


def test_the_demo_prints_its_controls_and_the_servers_view(fedrec, monkeypatch):
    monkeypatch.setattr("fedrec.cli.demo_run._READERS", 400)
    monkeypatch.setattr("fedrec.cli.demo_run._ARTICLES", 40)
    code, printed, _ = fedrec("demo", "--rounds", 1)
    assert code == 0
    assert re.search(r"Joint news set: \d+ of 40 articles", printed)
    assert re.search(r"moved [1-9][\d,]+ weights of the news encoder, and [1-9]", printed)
    for part in "synthetic", "round 0", "noise-only control", "round 1", "What the server saw":
        assert part in printed


def test_without_the_extra_the_command_says_what_to_install(fedrec, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert fedrec("demo")[0].startswith("fedrec needs more packages: pip install '.[fedrec]'")

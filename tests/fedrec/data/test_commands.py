import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from fedrec.cli import app
from fedrec.data import read_dataset, write_mind
from fedrec.errors import FedRecError
from fedrec.evaluation.splits import score_impressions
from fedrec.recipes import Recipe
from fedrec.runs.loading import load_run
from fedrec.training.checkpointing import fit
from tests.fedrec.data.samples import BEHAVIORS, write


def fedrec(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_data_describes_the_splits_and_what_is_skipped(tmp_path):
    write(tmp_path, behaviors=BEHAVIORS * 10 + "4\tU3\t11/9/2019 1:00:00 PM\t\tN9-1 N2-0\n")
    summary = json.loads(fedrec("data", tmp_path, "--json").stdout)
    assert summary["splits"]["training"] == {
        "impressions": 21,
        "readers": 3,
        "clicks": 20,
        "candidates": 41,
        "mean_history": 1.4,
        "no_history": 11,
        "one_class": 1,
        "first": "2019-11-09 13:00:00",
        "last": "2019-11-12 23:59:59",
    }
    printed = fedrec("data", tmp_path).stdout
    assert "MIND: 3 readers, 4 articles" in printed
    assert "2 candidates that are unknown articles" in printed


def test_predict_ranks_an_unlabelled_zip_by_the_runs_scores(data, small, tmp_path):
    write_mind(data, tmp_path / "mind")
    labelled = read_dataset(tmp_path / "mind")
    settings = {**small, "rounds": 2, "aggregator": "ideal", "drop_rate": 0}
    recipe = Recipe().updated(settings)
    fit(tmp_path / "run", labelled, recipe)
    behaviors = tmp_path / "mind/dev/behaviors.tsv"
    rows = [line.rpartition("\t") for line in behaviors.read_text().splitlines()]
    behaviors.write_text(
        "".join(f"{start}\t{' '.join(c[:-2] for c in end.split())}\n" for start, _, end in rows)
    )
    test = shutil.make_archive(tmp_path / "MINDlarge_test", "zip", behaviors.parent)
    command = "predict", tmp_path / "run", test, "--out", tmp_path / "p.zip"
    assert "another release" not in fedrec(*command).output

    run = load_run(tmp_path / "run", labelled)
    scores = score_impressions(run.model, recipe, labelled.test, run.personal)
    lines = zipfile.Path(tmp_path / "p.zip", "prediction.txt").read_text().splitlines()
    for number, (line, row) in enumerate(zip(lines, scores, strict=True), 1):
        impression, ranks = line.split()
        assert impression == str(number)
        assert (np.diff(row[np.argsort(json.loads(ranks))]) <= 1e-6).all()
    with pytest.raises(FedRecError, match=r"new \.zip"):
        fedrec(*command)

    other = replace(data, articles=replace(data.articles, titles=data.articles.titles[::-1]))
    write_mind(other, tmp_path / "other")
    outcome = fedrec("predict", tmp_path / "run", tmp_path / "other", "--out", tmp_path / "q.zip")
    assert "every reader counts as new" in outcome.output

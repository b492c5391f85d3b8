"""Experiments, their summary and the report."""

import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from fedrec.data import write_mind
from fedrec.data.dataset import DAY
from fedrec.errors import RecipeError
from fedrec.experiments.grid import plan_trials
from fedrec.experiments.rankers import untrained_scores
from fedrec.experiments.records import Scored
from fedrec.experiments.summary import Row
from fedrec.metrics import Evaluation
from fedrec.recipes import load_recipe

HOSTILE = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_a_plan_goes_seed_by_seed_and_repeats_no_run():
    trials = plan_trials(
        ["nrms", "fedrec"], {}, seeds=2, vary=["group_size=50, 9"], with_central=True
    )
    assert [trial.recipe.seed for trial in trials] == [0] * 8 + [1] * 8
    assert [trial.path.parent.as_posix() for trial in trials[:5]] == [
        *("nrms/protected", "nrms/central", "nrms/protected,group_size=9"),
        *("nrms/central,group_size=9", "fedrec/local-noise"),
    ]
    [odd] = plan_trials(["default"], {}, seeds=1, vary=["language_model=../../x"])
    assert len(odd.path.parts) == 3
    for vary, cause in ("seed=1,2", "--seeds"), ("data_seed=1,2", "must agree"):
        with pytest.raises(RecipeError, match=cause):
            plan_trials(["default"], {}, seeds=1, vary=[vary])


def test_an_experiment_resumes_and_its_report_keeps_titles_as_text(fedrec, data, small, tmp_path):
    titles = [f"{HOSTILE} {title}" for title in data.articles.titles]
    source, out = tmp_path / "<b>data", tmp_path / "out"
    write_mind(replace(data, articles=replace(data.articles, titles=titles)), source)
    settings = [f"--set={key}={value}" for key, value in small.items() if key != "recent"]
    command = "experiment", source, "--out", out, *settings, "--central", "--rounds=2", "--seeds=2"
    both = *command, "--recipe=fednrm", "--recipe=no-gru"
    assert fedrec(*both)[2].count("Finished") == 4
    summary = (out / "summary.json").read_text()
    shutil.rmtree(out / "no-gru/central/seed-1")
    (out / "fednrm/central/seed-0/result.json").unlink()
    assert fedrec(*both)[2].count("Finished") == 2
    assert (out / "summary.json").read_text() == summary

    runs = [out / f"no-gru/central/seed-{seed}" for seed in (0, 1)]
    aucs = [json.loads(fedrec("evaluate", run, source, "--json")[1])["auc"] for run in runs]
    expected = {"mean": np.mean(aucs), "deviation": abs(aucs[0] - aucs[1]) / 2**0.5}
    assert json.loads(summary)["rows"][-1]["auc"] == pytest.approx(expected)
    assert "started with negatives=4, not 2" in fedrec(*both, "--set=negatives=2")[2]
    assert "holds no experiment" in fedrec("experiment", source, "--out", source)[2]

    assert fedrec(*command, "--recipe=fednrm", "--vary=recent=2,20")[2].count("Finished") == 2
    (out / "audit.json").write_text('{"attacks": [{"name": "<i>", "success": 0.25, "chance": 0}]}')
    assert fedrec("report", out, runs[0])[0] == 0
    page = Page(out / "report.html")
    for text in HOSTILE, "<b>data", "Ablations", "AUC by recent", "Traffic", "25.0%", "cosine":
        assert text in page.text
    assert not page.tags & {"script", "b", "link"}
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert fedrec("report", runs[0], "--no-examples", "--out", out / "report.html")[0] == 0
    assert "not a report" in fedrec("report", out, "--out", out / "summary.md")[2]


def test_a_difference_is_paired_and_counts_the_seeds():
    hard = np.random.default_rng(0).uniform(0.2, 0.8, 200)

    def row(*gains):
        scored = [
            Scored(Evaluation({"auc": hard.mean() + g}, 200, 0), (hard + g).astype("<f2").tobytes())
            for g in gains
        ]
        return Row("", "", {}, scored, {})

    assert not row(0.01, 0.01).minus(row(0)).within_noise
    unsteady = row(0.04, -0.02).minus(row(0))
    assert unsteady.within_noise
    assert unsteady == pytest.approx((0.01, 1.96 * 0.03), abs=1e-4)


def test_popularity_counts_only_the_day_before(data, small):
    clicks = [
        (article, split.time[row])
        for split in (data.train, data.validation, data.test)
        for row in range(len(split))
        for article in split.candidates[row][split.labels(row)]
    ]
    expected = [
        [
            sum(a == shown and now - DAY <= t < now for a, t in clicks)
            for shown in data.test.candidates[row]
        ]
        for row, now in enumerate(data.test.time)
    ]
    assert np.any(expected)
    np.testing.assert_array_equal(
        untrained_scores(data, load_recipe(**small))["recent clicks"], expected
    )

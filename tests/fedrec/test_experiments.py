"""Experiments, their summary and the report."""

import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from fedrec.data import write_mind
from fedrec.data.clicklog import to_impressions, to_next_clicks
from fedrec.data.dataset import DAY
from fedrec.data.trending import generate_log, write_globo
from fedrec.errors import RecipeError
from fedrec.experiments.grid import plan_trials
from fedrec.experiments.rankers import measure_untrained, untrained_scores
from fedrec.experiments.records import score
from fedrec.experiments.summary import Row
from fedrec.model.tiny_bert import save_tiny_encoder
from fedrec.recipes import load_recipe
from fedrec.runs.manifest import read_manifest

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def log():
    return generate_log(60, 80)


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
        ["nrms", "fedrec"], {}, seeds=2, vary=["negatives=4, 9"], with_central=True
    )
    assert [trial.recipe.training.seed for trial in trials] == [0] * 8 + [1] * 8
    assert [trial.path.parent.as_posix() for trial in trials[:5]] == [
        *("nrms/protected", "nrms/central", "nrms/protected,negatives=9"),
        *("nrms/central,negatives=9", "fedrec/local-noise"),
    ]
    [odd] = plan_trials(["default"], {}, seeds=1, vary=["language_model=../../x"])
    assert len(odd.path.parts) == 3
    for vary, cause in ("seed=1,2", "--seeds"), ("data_seed=1,2", "must agree"):
        with pytest.raises(RecipeError, match=cause):
            plan_trials(["default"], {}, seeds=1, vary=[vary])


@pytest.mark.parametrize(
    ("names", "vary", "key"),
    [
        (["pgt", "fednrm"], [], "next_click"),
        (["pgt", "pgt-paper"], [], "candidates"),
        (["pgt-paper"], ["trend_window=3600,7200"], "trend_window"),
    ],
)
def test_rows_must_rank_the_same_candidates(names, vary, key):
    with pytest.raises(RecipeError, match=f"must agree on {key}"):
        plan_trials(names, {}, seeds=1, vary=vary)


def test_an_experiment_resumes_and_its_report_keeps_titles_as_text(fedrec, data, small, tmp_path):
    titles = [f"{HOSTILE} {title}" for title in data.articles.titles]
    source, out = tmp_path / "<b>data", tmp_path / "out"
    write_mind(replace(data, articles=replace(data.articles, titles=titles)), source)
    save_tiny_encoder(titles, tmp_path / "encoder", width=16)
    small = {**small, "language_model": tmp_path / "encoder"}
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
    best = [read_manifest(run).best for run in runs]
    assert f"no-grucentral2{best[0]}, {best[1]} of 2" in page.text
    assert f"The round in use is {best[0]} of 2" in page.text
    assert page.text.count("Validation AUC") == page.text.count("Training loss") == 2
    first, last = read_manifest(runs[0]).checkpoints
    assert first.loss is None
    assert last.loss == pytest.approx(np.log(5), abs=0.2)  # a click among four negatives
    assert not page.tags & {"script", "b", "link"}
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert fedrec("report", runs[0], "--no-examples", "--out", out / "report.html")[0] == 0
    assert "not a report" in fedrec("report", out, "--out", out / "summary.md")[2]


def test_a_next_click_experiment_and_its_report(fedrec, log, tmp_path):
    source, out = tmp_path / "globo", tmp_path / "out"
    write_globo(log, source)
    keys = "width=8", "hidden=4", "attention=4", "group_size=7", "checkpoint_every=1"
    command = "experiment", source, "--out", out, *(f"--set={key}" for key in keys)
    assert "reads titles" in fedrec(*command, "--recipe=default")[2]  # and leaves the folder free

    central = *command, "--central", "--rounds=2"
    assert fedrec(*central, "--recipe=pop", "--seeds=2")[0] == 0
    rows = {row["name"]: row for row in json.loads((out / "summary.json").read_text())["rows"]}
    assert rows["pop"]["hr5"] == {"mean": rows["recent clicks"]["hr5"]["mean"], "deviation": None}
    assert rows["pop"]["mrr20"] == rows["recent clicks"]["mrr20"]
    assert "| +0.0000 ± 0.0000 | no |" in (out / "summary.md").read_text()
    assert "must agree on next_click" in fedrec(*central, "--recipe=fednrm")[2]
    assert "must agree on candidates" in fedrec(*central, "--recipe=pgt-paper")[2]

    federated = "--privacy=paper", "--aggregator=ideal", "--set=trend_sums=drawn", "--rounds=2"
    printed = fedrec(*command, *federated, "--recipe=pgt", "--seeds=1")[1]
    assert "HR@5 less pgt (paper)" in printed
    assert fedrec(*central, "--recipe=pgt", "--recipe=pgt-no-tau", "--seeds=1")[0] == 0
    # Nothing can improve, so the first of these stops after a round.
    stalled = "--set=learning_rate=0", "--vary=patience=1,2", "--seeds=1"
    assert fedrec(*command, "--central", "--rounds=9", "--recipe=okura", *stalled)[0] == 0

    assert fedrec("report", out, out / "pop/central/seed-0")[0] == 0
    page = Page(out / "report.html").text
    for text in "test clicks", "Ablations", "HR@5 by patience", "pgtpaperdrawn", "pgtpaper2014":
        assert text in page
    assert "AUC" not in page
    assert "popcentral2none" in page
    assert "okura, patience=1central11 of 1" in page


def test_a_private_report_gives_the_epsilon_and_counts_its_cohorts(fedrec, folder, small, tmp_path):
    keys = {**small, "most_cohorts": 2, "rounds": 1, "aggregator": "ideal"}
    settings = [f"--set={key}={value}" for key, value in keys.items()]
    assert fedrec("experiment", folder, "--out", tmp_path, "--seeds=1", *settings)[0] == 0
    assert json.loads((tmp_path / "summary.json").read_text())["rows"][-1]["epsilon"] == 2
    assert fedrec("report", tmp_path, "--no-examples")[0] == 0
    page = Page(tmp_path / "report.html").text
    assert "protected, epsilon 2 per 30 days" in page
    assert "defaultprotected1020" in page  # one round, none lost, and half of the 40 readers


def test_unread_ranks_what_the_reader_has_read_last(log):
    data, recipe = to_next_clicks(log), load_recipe("pop")
    measured = measure_untrained(data, recipe)
    gain = measured["recent clicks, unread"] - measured["recent clicks"]
    assert gain.min() > -1e-12  # nobody in this log reads an article twice
    assert gain.mean() > 0.02
    again = replace(data, test=replace(data.test, history=data.test.candidates))
    assert (
        measure_untrained(again, recipe)["recent clicks, unread"]
        <= measured["recent clicks"] + 1e-12
    ).all()


def test_a_difference_is_paired_and_counts_seeds_and_readers(log):
    split = to_next_clicks(log).train.take(np.arange(200))
    hard, luck = np.random.default_rng(0).uniform(0.2, 0.8, (2, 200, 2))

    def row(*seeds, readers=range(200)):
        rows = replace(split, reader=np.array(readers))
        return Row("", "", {}, [score(measured, rows) for measured in seeds], {})

    assert not row(hard + 0.01, hard + 0.01).minus(row(hard)).within_noise
    unsteady = row(hard + 0.04, hard - 0.02).minus(row(hard))
    assert unsteady.within_noise
    assert unsteady == pytest.approx((0.01, 12.706 * 0.03), abs=1e-4)  # Student's, for two seeds
    assert row(hard + 0.01, hard + 0.02, hard + 0.03).minus(row(hard)).within_noise  # at 3.5 errors

    # Ten readers who each repeat one click twenty times are worth ten clicks.
    readers = np.arange(200) % 10
    repeated = row(luck[readers], readers=readers).minus(row(hard[readers], readers=readers))
    error = np.std((luck - hard)[:10, 0], ddof=1) / 10**0.5
    assert repeated.margin == pytest.approx(2.2622 * error, rel=1e-4)


def test_popularity_and_rate_count_only_the_day_before(data, small):
    events, scores = data.events(), untrained_scores(data, load_recipe(**small))

    def count(row, period, viewed):
        end = data.test.time[row] // period * period
        kept = (end - DAY <= events.time) & (events.time < end) & (events.viewed == viewed)
        return (events.article[kept] == data.test.candidates[row][:, None]).sum(1)

    assert np.any(scores["recent clicks"])
    for row in range(len(data.test)):
        np.testing.assert_array_equal(scores["recent clicks"][row], count(row, 300, False))
        rate = (count(row, 3600, False) + 1) / (count(row, 3600, True) + 25)
        np.testing.assert_allclose(np.exp(scores["recent click rate"][row]) / 25, rate, rtol=1e-5)


def test_drawn_negatives_are_not_views(log):
    data = to_impressions(log, "uniform", 0)
    untitled = replace(data, articles=replace(data.articles, titles=[""] * len(data.articles)))
    scores = untrained_scores(untitled, load_recipe())
    assert list(scores) == ["recent clicks", "recent click rate"]
    end = data.test.time[0] // 3600 * 3600
    day = log.article[(end - DAY <= log.time) & (log.time < end)]
    clicks = (day == data.test.candidates[0][:, None]).sum(1)
    np.testing.assert_allclose(scores["recent click rate"][0], np.log1p(clicks), rtol=1e-5)

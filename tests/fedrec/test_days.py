"""Runs that go on from one another, and validation through a private sum."""

import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import fedrec as package
import secagg
from fedrec.data import read_dataset
from fedrec.data.dataset import DAY
from fedrec.data.trending import generate_log
from fedrec.errors import DataError, RecipeError, RunError
from fedrec.evaluation.splits import measure
from fedrec.federation.spending import BUDGET_FILE, Account, open_budgets
from fedrec.recipes import load_recipe
from fedrec.runs.folder import RunFolder
from fedrec.runs.manifest import read_manifest
from fedrec.training.checkpointing import _Checkpoints
from fedrec.trends.building import exact_trends

EXAMPLES = Path(__file__).parents[2] / "examples"
DAILY = runpy.run_path(str(EXAMPLES / "daily.py"))
LOG = generate_log(readers=30, articles=90, sessions=3, days=4)
START = int(LOG.time[0]) // DAY


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("tables"), np.array(LOG.articles.ids)
    kept = LOG.time < (START + 4) * DAY
    clicks = {"user_id": np.array(LOG.readers)[LOG.reader], "article_id": ids[LOG.article]}
    pl.DataFrame({**clicks, "timestamp": LOG.time}).filter(kept).write_csv(folder / "clicks.csv")
    articles = pl.DataFrame({"article_id": ids, "title": LOG.articles.titles})
    articles.reverse().write_csv(folder / "articles.csv")  # so that later ones renumber the rest
    return folder


@pytest.fixture(scope="module")
def days(tables, tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    return [DAILY["write_day"](tables, START + n, folder / str(n)) for n in range(3)]


@pytest.fixture
def keys(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quick = {"aggregator": "ideal", "drop_rate": 0, "rounds": 1}
    return {**small, **quick, "group_size": 3}


def test_the_example_ranks_new_articles_as_pytorch_does(tables, keys, fedrec, monkeypatch, capsys):
    def in_process(command, check):
        assert fedrec(*command[3:])[0] == 0

    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(subprocess, "run", in_process)
    ranked = DAILY["main"](tables, Path("out"), **keys)
    history = capsys.readouterr().out.split()[1:]
    model = package.load("out/run-3", tables / "articles.csv")
    assert model.manifest.origin.run == "../run-2"
    assert len(ranked) > 3 and np.ptp([*ranked.values()]) > 1e-2
    assert not ranked.keys() & set(model.catalogue.own.ids)
    expected = {each.id: each.score for each in model.recommend(history, 99, pool=[*ranked])}
    assert ranked == pytest.approx(expected, abs=1e-4)


def test_weights_and_even_absent_readers_embeddings_carry_over(days, keys, monkeypatch):
    data, keys = read_dataset(days[1]), {**keys, "group_size": 20}
    data = replace(data, validation=data.validation.take(np.arange(0)))  # so the last is the best
    data = replace(data, readers=[f"{r} gone" if n % 2 else r for n, r in enumerate(data.readers)])
    first = package.train(data, "a", **keys, training="central", start="random")
    stored = RunFolder(Path("a")).personal_by_id(first.round)
    with monkeypatch.context() as patch:  # a kill before the first checkpoint forgets no origin
        patch.setattr(_Checkpoints, "run", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            package.train(days[0], "b", start_from="a", rounds=0, seed=1)
    second = package.train(days[0], "b", start_from="a", rounds=0, seed=1, resume=True)
    torch.testing.assert_close(second.model.stored(), first.model.stored())
    kept, present = RunFolder(Path("b")).personal_by_id(0), read_dataset(days[0]).readers
    assert kept.keys() - set(present) and kept.keys() & set(present)
    np.testing.assert_equal(kept, stored)


def test_budgets_follow_reader_ids_and_renew_only_with_time(days, keys, fedrec):
    def train(day, out, *more):
        return fedrec("train", days[day], "--out", out, *more)

    whole = {**keys, "most_cohorts": 1, "participations": 1}
    printed = train(0, "a", *(f"--set={key}={value}" for key, value in whole.items()))[1]
    assert "has 0% of its budget left. It renews at" in " ".join(printed.split())
    assert "spent their budget" in train(0, "b", "--start-from=a")[2]
    for length in 0, DAY:
        changed = train(0, "b", "--start-from=a", f"--set=budget_period={length}")
        assert f"budget_period={30 * DAY}, not {length}" in " ".join(changed[2].split())
    assert "gave it 3.3% of" in train(1, "b", "--start-from=a", "--set=participations=2")[1]
    portion = package.train(days[1], "c", start_from="a").manifest.allotment.portion
    assert 0.01 < portion < 0.025  # what half of the rounds have left of that day
    assert "spent their budget" in train(1, "d", "--start-from=b")[2]
    assert "did not start from" in train(1, "c", "--start-from=b", "--resume")[2]

    first, later = read_dataset(days[0]), read_dataset(days[1])
    assert first.readers != later.readers[: len(first.readers)]
    budgets, period = open_budgets(Path("a/devices"), 2, 1e-6), read_manifest(Path("a")).allotment
    spenders = {r for r in later.readers if Account(budgets, r, period.period).budget.spent}
    assert spenders == set(first.readers)
    Path("a/devices", BUDGET_FILE).unlink()
    assert "is gone" in train(2, "d", "--start-from=c")[2]


def test_no_period_renews_an_account_that_an_exact_sum_has_closed():
    budgets = open_budgets(None, 2, 1e-6)
    Account(budgets, "a").budget.record(b"exact sums", np.inf)
    assert Account(budgets, "b", 5).budget.fits(0.01)
    assert not Account(budgets, "a", 5).budget.fits(0.01)


def test_trends_go_on_from_counts_that_the_later_data_lacks(days, keys):
    keys |= {"training": "central", "rounds": 0, "trend_window": DAY, "trend_period": 21_600}
    package.train(days[0], "a", "pgt", **keys)
    whole = read_dataset(days[1], next_click=True)
    since = (START + 1) * DAY
    today = whole.log.take(whole.log.time >= since)
    run = package.train(replace(whole, log=today), "b", start_from="a")
    got, expected = run.model.trends, exact_trends(whole, run.manifest.recipe.trends)
    times = since + 21_600 * np.arange(1, 5)
    everything = np.tile(np.arange(len(whole.articles)), (len(times), 1))
    for name in "clicks", "lasting":
        own, theirs = (
            each.look_up(getattr(each, name), each.board(times), everything)
            for each in (got, expected)
        )
        np.testing.assert_allclose(own, theirs, atol=1e-6)
    assert got.counted(np.array([since]))[0]  # a board of the earlier run
    assert package.load("b").ranker.trends.to_bytes() == got.to_bytes()
    with pytest.raises(DataError, match="no period is later"):
        package.train(whole, "c", start_from="b")


def test_private_trends_ask_only_for_new_periods(days, keys):
    package.train(days[0], "a", "fednrm-trend", **keys, trend_sums="drawn")
    reports = package.train(days[1], "b", start_from="a").manifest.trends.reports
    assert (reports.periods, reports.lost) == (4, 0)


def test_what_cannot_carry_over_is_refused(days, keys):
    package.train(days[0], "a", **{**keys, "rounds": 0, "privacy": "paper"})
    for change, cause in [({"width": 4}, "width=8, not 4"), ({"privacy": "dp"}, "privacy=paper")]:
        with pytest.raises(RunError, match=cause):
            package.train(days[1], "b", start_from="a", **change)
    data = read_dataset(days[1])
    other = replace(data.articles, titles=[f"the {title}" for title in data.articles.titles])
    with pytest.raises(RunError, match="for other articles"):
        package.train(replace(data, articles=other), "b", start_from="a")
    with pytest.raises(RecipeError, match="trained_layers has no effect"):
        package.train(data, "b", **keys, privacy="dp", trained_layers=1)


@pytest.mark.parametrize("name", ["default", "pgt"])
def test_a_private_score_is_that_of_the_clicks_held_out(name, days, keys, make_trainer):
    keys |= {"trend_sums": "drawn"}
    recipe = load_recipe(name, **keys, epsilon=100, validation_share=0.9, trend_share=0.01)
    data = read_dataset(days[2], next_click=name == "pgt")
    trainer = make_trainer(data=data, **recipe.flat())
    fleet, own = trainer.fleet, []
    for reader in fleet.terms.directory.readers:
        trained, held = fleet.terms.split(fleet.clicks_of(reader))
        assert len(trained) + len(held) == len(fleet.clicks_of(reader))
        if len(scored := measure(trainer.model, recipe, held, {})):
            assert trained.time.max() <= held.time.min()
            own.append(scored[:, 0].mean())
    with pytest.MonkeyPatch.context() as patch:  # the same sum without its noise
        inputs = []
        real = secagg.ideal_committee_sum

        def tapped(codec, values, *more):
            inputs.extend(values)
            return real(codec, inputs, *more)

        patch.setattr(secagg, "ideal_committee_sum", tapped)
        score = trainer.validate(data.validation)
    excess, halves = np.sum(inputs, axis=0)
    assert (2 * halves, 0.5 + excess / len(own)) == pytest.approx(
        (len(own), np.mean(own)), abs=1e-5
    )
    # The noise has a deviation of under 0.01.
    assert [*score.metrics.values()] == pytest.approx([np.mean(own)], abs=0.07)
    assert trainer.validate(data.validation) and not trainer.validate(data.validation)

"""The default for a log of clicks: tallies, what the server makes of them, and the ranking."""

import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fedrec as package
from fedrec.data import view
from fedrec.data.clicklog import impression_cuts
from fedrec.data.dataset import DAY, NO_TIME, Ragged
from fedrec.data.defaults import default_recipe
from fedrec.data.trending import generate_log, write_globo
from fedrec.errors import RecipeError
from fedrec.recipes import Recipe, load_recipe
from fedrec.trends.building import PeriodCounts
from fedrec.trends.popularity import build_popularity
from fedrec.trends.ranking import freshness, likeness, read_last
from fedrec.trends.tally import SQUARES, Tally

SETTINGS = load_recipe("counts").trends
STRAY = 10  # the article that the tables date in the future


@pytest.fixture(scope="module")
def tables(log, tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("tables"), np.array(log.articles.ids)
    clicks = {"user_id": np.array(log.readers)[log.reader], "article_id": ids[log.article]}
    pl.DataFrame({**clicks, "timestamp": log.time}).write_csv(folder / "clicks.csv")
    published = list(log.articles.published)
    published[STRAY] = int(log.time[-1]) + 400 * DAY
    articles = {"title": log.articles.titles, "published": published}
    pl.DataFrame({"article_id": ids, **articles}).write_csv(folder / "articles.csv")
    return folder


@pytest.mark.parametrize("enrolled", [1, 50_000, 10**9])
def test_all_clicks_of_a_period_use_nearly_all_its_squares_and_no_more(enrolled):
    tally = Tally.of(enrolled, SETTINGS)
    amounts = tally.amounts(np.arange(500)[:, None], np.arange(tally.reach + 2))
    assert 0.94 * SQUARES < (amounts**2).sum() <= SQUARES
    assert (amounts[0] ** 2).sum() == pytest.approx(SQUARES / 8, rel=0.02)
    assert not amounts[:, -1].any()
    assert amounts.max() <= tally.largest
    assert amounts[:, 0].sum() <= tally.largest_report


def test_a_board_follows_the_counts_of_ended_periods_and_they_fade():
    def counted(period, paired):
        clicks = [50_000 * (period == 100), 10_000 * (period == 400), 0]
        return PeriodCounts(np.arange(3), np.array([clicks]), paired, 1e6)

    trends = build_popularity(np.arange(500), 1200, counted, np.full(3, NO_TIME), SETTINGS, 9000)
    boards = trends.board(np.array([101 * 1200 - 1, 101 * 1200, 401 * 1200]))
    before, after, later = trends.look_up(trends.rate, boards, np.tile(np.arange(3), (3, 1)))
    assert not before.any()
    assert after[0] > later[1] > later[0] > later[2] == after[1] == 0
    assert trends.pool[boards[2], :3].tolist() == [1, 0, 2]


def test_older_and_undated_articles_score_less_and_future_ones_no_more():
    now = 100 * DAY
    future, new, old, undated = freshness(np.array([now + DAY, now, now - DAY, NO_TIME]), now)
    assert future == new > old > undated


def test_likeness_sums_cosines_and_ignores_padding():
    read = np.array([[[0, 0], [2, 0], [0, 3]], [[0, 0]] * 3], np.float32)
    offered = np.array([[[5, 0], [-1, -1]]] * 2, np.float32)
    np.testing.assert_allclose(likeness(read, offered), [[3 / 2**0.5, -3], [0, 0]], atol=1e-6)


def test_each_reader_gets_its_own_read_articles_last():
    histories = Ragged.from_lengths(np.array([4, 7]), np.array([1, 1]))
    scores = read_last(np.array([[9, 1], [9, 1]], np.float32), histories, np.array([[4, 7]] * 2))
    assert scores.argmax(1).tolist() == [1, 0]


def test_the_default_and_its_split_follow_the_data_and_the_readers(log, data):
    large = replace(log, readers=[""] * 300_000)
    untitled = replace(large, articles=replace(log.articles, titles=[""] * 60))
    chosen = [default_recipe(source, Recipe()) for source in (log, large, untitled, data)]
    assert chosen == ["counts", "counts-and-content", "counts", "default"]
    assert default_recipe(log, Recipe(user_encoder="nrms")) == "default"
    with pytest.raises(RecipeError, match="needs privacy=protected or dp"):
        load_recipe("counts", privacy="paper")


@pytest.mark.parametrize("ranking", ["counts", "both"])
def test_a_log_trains_recommends_and_exports_by_counts(
    tables, log, small, fedrec, tmp_path, noiseless, ranking
):
    keys = {"language_model": small["language_model"], "epsilon": 100, "trend_sums": "drawn"}
    options = [f"--set={key}={value}" for key, value in keys.items()]
    if ranking == "both":
        options += ["--recipe=counts-and-content", "--rounds=1", "--aggregator=ideal"]
    code, printed, _ = fedrec("train", tables, "--out", tmp_path / "run", *options)
    assert code == 0
    run = package.load(tmp_path / "run")
    assert (run.recipe.model.ranking, run.manifest.rounds_done) == (ranking, ranking == "both")
    assert ("The recipe is counts" in printed) == (ranking == "counts")
    most_read = np.argsort(-np.bincount(log.article))[:10]
    assert log.articles.ids.index(run.recommend([])[0].id) in most_read

    assert log.articles.ids[STRAY] not in [each.id for each in run.recommend([], 99)]

    assert fedrec("export", tmp_path / "run", "--out", tmp_path / "device")[0] == 0
    rank = runpy.run_path(str(Path(__file__).parents[3] / "examples/rank_export.py"))["rank"]
    history = log.articles.ids[:3]
    expected = {each.id: each.score for each in run.recommend(history, 99)}
    assert dict(rank(tmp_path / "device", history)) == pytest.approx(expected, abs=1e-3)
    assert len(expected) == 54  # of 57 unread, one is the stray and two repeat a title


def test_a_log_without_titles_gains_over_noise_alone(fedrec, tmp_path):
    write_globo(generate_log(readers=400, articles=200, sessions=3, days=2), tmp_path / "log")
    for file in (tmp_path / "log").glob("articles_*"):  # no dates or vectors, so only counts rank
        file.unlink()
    scores = []
    for silent in False, True:
        run, keys = (
            tmp_path / str(silent),
            ["--set=trend_sums=drawn", "--set=epsilon=100", f"--set=noise_only={silent}"],
        )
        assert fedrec("train", tmp_path / "log", "--out", run, "--hold-out", *keys)[0] == 0
        scores.append(package.evaluate(run, tmp_path / "log")["hr5"])
    assert package.load(run).recipe.model.ranking == "counts"
    assert scores[0] > scores[1] + 0.1


def test_a_daily_run_goes_on_from_the_counts_and_the_spending_of_the_last(small, tmp_path):
    log = generate_log(readers=30, articles=60, sessions=4, days=2)
    kept = log.time < (log.time[0] // DAY + 1) * DAY
    columns = {name: getattr(log, name)[kept] for name in ("reader", "article", "time")}
    cuts = dict(zip(("train_from", "test_from"), impression_cuts(columns["time"]), strict=True))
    days = replace(log, **columns, **cuts, opens_session=None), log
    first, second = (view(each, "recent", 0, next_click=False) for each in days)
    keys = {"language_model": small["language_model"], "trend_sums": "drawn"}
    earlier = package.train(first, tmp_path / "a", **keys)
    later = package.train(second, tmp_path / "b", start_from=tmp_path / "a")
    assert later.manifest.recipe.model.ranking == "counts"
    new = (later.manifest.trends.end - earlier.manifest.trends.end) // 1200
    assert (later.manifest.trends.reports.periods, later.manifest.trends.reports.lost) == (new, 0)
    known = len(earlier.model.trends.rate)
    np.testing.assert_array_equal(later.model.trends.rate[:known], earlier.model.trends.rate)


def test_counting_and_ranking_need_no_torch():
    modules = "fedrec.federation.report_terms, fedrec.trends.popularity, fedrec.trends.ranking"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

"""Today's articles, and the export that ranks them without PyTorch."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedrec as package
from fedrec.data.clicklog import to_impressions, to_next_clicks
from fedrec.data.dataset import DAY, NO_TIME, Articles
from fedrec.data.trending import generate_log
from fedrec.errors import DataError
from fedrec.recipes import CENTRAL, load_recipe
from fedrec.runs.catalogue import Catalogue
from fedrec.runs.folder import RunFolder
from fedrec.training.checkpointing import fit
from fedrec.trends.carrying import Carry
from newsmodels import UserEncoder

EXAMPLE = Path(__file__).parents[2] / "examples" / "rank_export.py"
rank = runpy.run_path(str(EXAMPLE))["rank"]
LOG = replace(generate_log(readers=42, articles=60, sessions=3, days=1), vectors=None)
OLD = LOG.articles
TOMORROW = max(OLD.published) + DAY


@pytest.fixture(scope="module")
def make(small, tmp_path_factory):
    """A run whose weights are all moved at random, so that each of them counts."""

    def run(name="default", **changes):
        folder = tmp_path_factory.mktemp("run")
        keys = {**small, "rounds": 0, "aggregator": "ideal", "report_period": 10_800, **changes}
        recipe = load_recipe(name, trend_window=21_600, **keys)
        data = (
            to_next_clicks(LOG) if recipe.training.next_click else to_impressions(LOG, "recent", 0)
        )
        model, rng = fit(folder, data, recipe).model, np.random.default_rng(0)
        for weight in model.user.parameters():
            weight.data += weight.new_tensor(rng.normal(0, 0.1, weight.shape))
        RunFolder(folder).save_weights(0, model)
        if trends := model.trends:  # so few readers leave next to no count above the noise
            parts = {name: getattr(trends, name).shape for name in ("recent", "rate", "lifts")}
            moved = {name: rng.random(shape, np.float32) for name, shape in parts.items()}
            RunFolder(folder).save_trends(replace(trends, **moved), Carry())
        return folder

    return run


@pytest.fixture(scope="module")
def run(make):
    return make()


@pytest.fixture
def today(tmp_path):
    """A copy of article 0 under a new id, a new article, and article 1 with the title of 2."""
    rows = [
        "id,title,category,published",
        f"copy,{OLD.titles[0]},{OLD.categories[0]},{TOMORROW}",
        f"new,storm goal chef,weather,{TOMORROW + 1}",
        f"{OLD.ids[1]},{OLD.titles[2]},{OLD.categories[2]},",
    ]
    (path := tmp_path / "today.csv").write_text("\n".join(rows))
    return path


def scores(model, history, **options):
    return {each.id: each.score for each in model.recommend(history, 999, **options)}


def test_a_new_or_corrected_article_scores_as_one_with_its_title(run, today, fedrec):
    model, pool = package.load(run, today), OLD.ids[3:9]
    found = scores(model, pool, pool=["copy", "new", OLD.ids[1]])
    found |= scores(model, pool, pool=[OLD.ids[0], OLD.ids[2]])
    assert found["copy"] == pytest.approx(found[OLD.ids[0]], abs=1e-3)
    assert found[OLD.ids[1]] == pytest.approx(found[OLD.ids[2]], abs=1e-3)
    assert found["new"] != pytest.approx(found["copy"], abs=1e-2)
    known = scores(package.load(run), OLD.ids[:1], pool=pool)
    assert scores(model, ["copy"], pool=pool) == pytest.approx(known, abs=1e-3)
    printed = fedrec("recommend", run, "--articles", today, "--top=2", "--json")[1]
    assert [each["id"] for each in json.loads(printed)] == ["new", "copy"]  # with no history


def test_a_title_is_listed_once_and_an_unknown_id_is_skipped(run, today, fedrec):
    model, read = package.load(run, today), OLD.ids[20:22]
    ranked = model.recommend(read, 4, pool=["copy", "new", *OLD.ids[:4]])
    assert len({each.title for each in ranked}) == 4
    with pytest.warns(UserWarning, match="Skipped 1 of the history's 3 ids"):
        assert model.recommend(["gone", *read]) == model.recommend(read)
    code, printed, error = fedrec("recommend", run, "--history", f"gone,{read[0]}")
    assert (code, printed) == fedrec("recommend", run, "--history", read[0])[:2]
    assert "Skipped 1 of" in error
    assert Catalogue(Articles([*"1234"], ["A b", "", "a  B", ""], [""] * 4)).stories.tolist() == [
        0,
        1,
        0,
        3,
    ]


def test_articles_come_as_minds_file_or_under_other_headings(run, fedrec, tmp_path):
    (mind := tmp_path / "news.tsv").write_text("new\tweather\twind\tstorm goal chef\n")
    (table := tmp_path / "feed.csv").write_text("a,b,c\nnew,storm goal chef,weather\n")
    command = "recommend", run, "--history", OLD.ids[0], "--pool=new", "--articles"
    named = fedrec(*command, table, "--columns=id=a,title=b,category=c")[1]
    assert "storm goal chef" in named and named == fedrec(*command, mind)[1]
    assert "not a file of articles" in fedrec(*command, tmp_path)[2]


def test_the_default_pool_is_recent():
    def recent(published, today=None, time=None):
        ids = [str(number) for number in range(len(published))]
        catalogue = Catalogue(Articles(ids, ids, ids, published=published), today)
        return sorted(catalogue.recent(np.arange(len(catalogue.articles)), time))

    hourly, undated = [3600 * hour for hour in range(100)], Articles(["new"], ["title"], [""])
    assert recent(hourly) == [*range(52, 100)]
    assert recent(hourly, time=3600 * 60) == [*range(13, 61)]
    for ahead in [6 * DAY], [999 * DAY, 2000 * DAY], [99_999 * DAY] * 40:
        assert recent([*hourly, *ahead]) == [*range(52, 100 + len(ahead))]
    assert recent([NO_TIME, *hourly[1:]], undated) == [*range(52, 101)]
    assert recent([NO_TIME] * 3) == [0, 1, 2]
    assert recent([NO_TIME] * 3, undated) == [3]


def test_an_empty_history_is_refused_where_nothing_tells_articles_apart(data, small, tmp_path):
    fit(tmp_path, data, load_recipe("default", **small, rounds=0))
    with pytest.raises(DataError, match="nothing popular or new"):
        package.load(tmp_path).recommend([])


def test_only_a_run_of_the_release_offers_stale_articles(make):
    run, late = make(), {"time": TOMORROW + 9 * DAY}
    assert len(package.load(run).default_pool(**late)) == 30
    manifest = json.loads((run / "run.json").read_text())
    del manifest["offers_recent"]
    (run / "run.json").write_text(json.dumps(manifest))
    assert len(package.load(run).default_pool(**late)) == len(OLD)


@pytest.mark.parametrize(("read", "unused"), [(OLD.ids[0], "transformers"), ("wrong", "torch")])
def test_recommending_imports_only_what_it_needs(run, read, unused):
    command = (
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "fedrec",
        "recommend",
        run,
        "--pool",
        read,
    )
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.split()[-1].partition(".")[0] for line in done.stderr.splitlines()}
    assert "numpy" in imported and unused not in imported
    assert "first 'wrong'" in done.stderr if read == "wrong" else " 1. " in done.stdout


@pytest.mark.parametrize(
    "name", ["default", "pgt", "fednrm-trend", "naml", "nrms", "lstur", "okura", "park", "pop"]
)
def test_an_export_scores_as_pytorch_does(name, make, today, fedrec, tmp_path):
    words = {"word_width": 8} if name in ("naml", "nrms", "lstur") else {}
    run, out = make(name, **words), tmp_path / "export"
    code, _, error = fedrec("export", run, "--out", out, "--articles", today)
    assert not code, error
    model = package.load(run, today)
    trends = model.ranker.trends
    popular = OLD.ids[trends.pool[trends.board(model.now), 0] if trends else 0]
    for history in [], ["new"], ["new", popular], [*OLD.ids[:20], "new"]:
        ranked, expected = dict(rank(out, history)), scores(model, history)
        assert ranked == pytest.approx(expected, abs=1e-4)
        assert [*ranked.values()] == pytest.approx([*expected.values()], abs=2e-4)  # the order
    assert "copy" in ranked and np.ptp([*ranked.values()]) > 1e-2


def test_the_example_runs_on_an_export_of_three_files(run, fedrec, tmp_path):
    assert fedrec("export", run, "--out", tmp_path / "out")[0] == 0
    names = {path.name for path in tmp_path.glob("*/*")}
    assert names == {"export.json", "ranker.onnx", "articles.npz"}
    command = sys.executable, "-X", "importtime", EXAMPLE, tmp_path / "out", OLD.ids[0]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split()[1] == package.load(run).recommend(OLD.ids[:1])[0].id
    assert "torch" not in done.stderr and "fedrec" not in done.stderr
    assert "never overwrites" in fedrec("export", run, "--out", tmp_path / "out")[2]


class Branching(UserEncoder, name="test-branching"):
    def __init__(self, width):
        super().__init__()

    def forward(self, history, mask, personal):
        return history.sum(1) if mask.sum() > 1 else -history.sum(1)


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("pgt", CENTRAL, "trends are exact counts"),
        ("fednrm-trend", {"privacy": "paper"}, "trends are exact counts"),
        ("pgt", {**CENTRAL, "news_encoder": "clicks"}, "made from single clicks"),
        ("fednrm", {"user_encoder": "test-branching"}, "scores otherwise as ONNX"),
    ],
)
def test_what_cannot_be_exported_is_refused(name, keys, cause, make, fedrec, tmp_path):
    code, _, error = fedrec("export", make(name, **keys), "--out", tmp_path / "out")
    assert code and cause in error and not any(tmp_path.iterdir())


def test_vectors_that_came_with_the_data_cannot_be_made_for_new_articles(small, today, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(len(OLD), 8)).astype(np.float32)
    recipe = load_recipe("pgt", **{**small, **CENTRAL, "rounds": 0})
    fit(tmp_path / "run", replace(to_next_clicks(LOG), vectors=vectors), recipe)
    with pytest.raises(DataError, match="2 are new, first 'copy'"):
        package.load(tmp_path / "run", today)

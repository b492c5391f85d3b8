"""Reading leaves a device in its own period only, and nothing exact is passed on."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedrec as package
import secagg
from fedrec.data import view
from fedrec.data.dataset import DAY, Events
from fedrec.data.device_clicks import Clicks, Impression
from fedrec.data.trending import generate_log
from fedrec.errors import RecipeError, RunError
from fedrec.federation.guarantee import guarantee
from fedrec.federation.periods import Calendar, rows_in
from fedrec.recipes import Recipe
from fedrec.runs.folder import RunFolder
from fedrec.runs.manifest import read_manifest
from fedrec.simulation.fleet import Fleet

LOG = generate_log(readers=20, articles=90, sessions=6, days=5)
START = int(LOG.time[0]) // DAY * DAY


def until(day, log=LOG, next_click=False):
    return view(log.between(0, START + day * DAY), "recent", 0, next_click, hold_out=False)


def with_other_clicks(rows):
    """The same readers at the same times, so that what is public stays as it was."""
    article = LOG.article.copy()
    article[rows] = np.where(article[rows] == article[0], article[1], article[0])
    assert (article != LOG.article).any()
    return replace(LOG, article=article)


@pytest.fixture
def keys(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quick = {"aggregator": "ideal", "drop_rate": 0, "participations": 1, "most_cohorts": 1}
    return {**small, **quick, "group_size": 3, "trend_sums": "devices", "report_period": DAY}


@pytest.fixture
def sent(monkeypatch):
    """What devices put into sums. The server gets sums of equal inputs, with no noise."""
    inputs = []

    def summed(codec, values, *_):
        inputs.append(values := list(values))
        return even(values[0])

    def even(value):
        if isinstance(value, dict) and all(isinstance(key, str) for key in value) and value:
            return {key: even(part) for key, part in value.items()}
        return {0: 50} if isinstance(value, dict) else np.full_like(value, 0.5)

    monkeypatch.setattr(secagg, "ideal_committee_sum", summed)
    return inputs


def same(first, second):
    try:
        np.testing.assert_equal(first, second)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize("recipe", ["default", "counts-and-content", "pgt"])
def test_no_click_changes_what_is_sent_in_a_later_period(recipe, keys, sent):
    def later_inputs(name, log):
        first, second = (until(day, log, recipe == "pgt") for day in (2, 4))
        encoder = {"news_encoder": "ids"} if recipe == "pgt" else {}
        package.train(first, f"{name}-1", recipe, **keys, **encoder, personal_learning_rate=5)
        sent.clear()
        package.train(second, f"{name}-2", start_from=f"{name}-1")
        return [*sent]

    old, usual = LOG.time < START + 2 * DAY, later_inputs("usual", LOG)
    assert same(later_inputs("old", with_other_clicks(old)), usual)
    assert not same(later_inputs("new", with_other_clicks(~old & (LOG.reader < 9))), usual)


def test_id_embeddings_last_for_their_period(keys):
    keys |= {"start": "random", "scorer": "none", "train_news": False}
    package.train(until(1), "1", **keys)
    package.train(until(2), "2", start_from="1", rounds=0)
    package.train(until(3), "3", start_from="2", rounds=1)
    package.train(until(4), "4", start_from="3", rounds=0)
    own = [RunFolder(Path(n)).personal_by_id(read_manifest(Path(n)).best) for n in "1234"]
    assert own[0] and not own[1] and own[2] and same(own[3], own[2])


def test_daily_runs_share_a_period_evenly_and_the_next_begins_anew(keys):
    portions = []
    for day, earlier in (1, None), (2, "1"), (4, "2"), (5, "4"):
        run = package.train(until(day), f"{day}", start_from=earlier, **keys, budget_period=3 * DAY)
        portions.append(run.manifest.allotment.portion)
    assert portions == pytest.approx([1, 1 / 3, 2 / 3, 1 / 3], abs=1e-4)
    fleet = Fleet(until(4), run.manifest.recipe, Path("1/devices"))
    assert 1.99 < max(budget.epsilon_spent for budget in fleet.budgets_at()) <= 2


def test_a_first_run_trains_on_the_period_that_ends_with_its_log(keys):
    fleet = Fleet(until(5), Recipe(**keys, budget_period=2 * DAY))
    rows = [fleet.clicks_of(reader) for reader in range(len(LOG.readers))]
    recent = LOG.between(START + 3 * DAY, START + 5 * DAY)
    assert sorted(np.concatenate([each.time for each in rows])) == recent.time.tolist()
    assert not any(len(each.history[0]) for each in rows if len(each))


def test_a_history_without_times_is_made_anew_from_the_periods_clicks(data):
    middle = int(np.median(data.train.time))
    calendar = Calendar(30 * DAY, middle, reaches_back=True)
    rows = rows_in(calendar.at(middle), data.train, Events.of(data.train))
    assert rows.time.min() >= middle and (rows.history.ends > rows.history.starts).any()
    for row, (reader, time) in enumerate(zip(rows.reader, rows.time, strict=True)):
        before = np.flatnonzero((rows.reader == reader) & (rows.time < time))
        read = [article for n in before for article in rows.candidates[n][rows.labels(n)]]
        assert sorted(rows.history[row]) == sorted(read)

    times = None, middle - 1, middle, middle + 1
    node = Clicks([Impression(["old"], [str(n)], [], time) for n, time in enumerate(times)])
    first, second = (
        node.of_period(calendar.at(time).start, calendar.at(time).end, 50).impressions
        for time in (0, middle)
    )
    assert first == node.impressions[:2]
    assert [(row.history, row.clicked) for row in second] == [([], ["2"]), (["2"], ["3"])]


@pytest.mark.parametrize("recipe", ["counts-and-content", "pgt"])
def test_one_readers_clicks_reach_no_file_outside_devices(recipe, keys, sent, fedrec):
    def files(log):
        data = view(log, "recent", 0, recipe == "pgt")
        run = package.train(data, "made/run", recipe, **keys, checkpoint_every=1)
        assert run.manifest.validation and run.round == run.manifest.rounds_done > 0
        assert fedrec("export", "made/run", "--out=made/export")[0] == 0
        found = {path: path.read_bytes() for path in Path("made").rglob("*.*")}
        found[archive] = dict(np.load(archive := Path("made/export/articles.npz")))  # it has dates
        shutil.rmtree("made")
        return found

    first, second = files(LOG), files(with_other_clicks(LOG.reader == LOG.reader[-1]))
    changed = {p for p in first.keys() | second.keys() if not same(first.get(p), second.get(p))}
    assert {path.parent.name for path in changed} == {"devices"}


@pytest.mark.parametrize("idle", [{"ranking": "counts"}, {"rounds": 0}])
def test_no_exact_score_passes_for_a_private_one_where_nothing_trains(idle, keys):
    package.train(view(LOG, "recent", 0, False), "run", **keys, **idle, validation_share=0.1)
    shutil.rmtree("run/devices")
    assert not read_manifest(Path("run")).validation


def test_no_click_is_scored_that_an_earlier_run_trained_on(keys):
    keys = {key: keys[key] for key in keys.keys() - {"participations", "most_cohorts"}}
    package.train(until(5), "1", **keys, training="central", rounds=1)
    held = view(LOG.between(0, START + 5 * DAY), "recent", 0, False)
    for name, earlier in ("2", "1"), ("3", "2"):
        package.train(held, name, start_from=earlier)
        with pytest.raises(RunError, match="trained on all clicks before"):
            package.evaluate(name, held)


def test_no_exact_score_stops_a_private_run(keys):
    with pytest.raises(RecipeError, match="patience would stop by exact scores"):
        package.train(until(2), "run", **keys, patience=1)


def test_a_log_is_held_out_only_on_request(keys, fedrec):
    days = Path(__file__).parent / "released-0.2.0"
    settings = [f"--set={key}={value}" for key, value in keys.items()]
    assert "Validation" not in fedrec("train", days / "monday", "--out=all", *settings)[1]
    with pytest.raises(RunError, match="train with --hold-out"):
        package.evaluate("all", days / "monday")
    assert package.evaluate("all", days / "wednesday")
    for more in ["--hold-out", *settings], ["--resume"]:
        assert "Validation" in fedrec("train", days / "monday", "--out=held", *more)[1]
    assert package.evaluate("held", days / "monday")


def test_the_docs_give_the_guarantee_as_train_prints_it():
    page = (Path(__file__).parents[2] / "docs/privacy.md").read_text("utf-8")
    assert guarantee(Recipe().privacy) in " ".join(page.replace("\n>", " ").split())

"""No click at or after a time changes a score at that time, or the trends then."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from randomgen import AESCounter

from fedrec.data import Articles, ClickLog, Ragged
from fedrec.data.clicklog import to_next_clicks
from fedrec.data.dataset import NO_TIME, PADDING
from fedrec.data.trending import generate_log
from fedrec.evaluation.splits import score_impressions, score_next_clicks
from fedrec.federation.server import Server
from fedrec.model.building import build_model, seeded
from fedrec.model.vectors import article_table, public_table
from fedrec.recipes import built_in, load_recipe
from fedrec.simulation import drawn_sums
from fedrec.simulation.fleet import Fleet
from fedrec.simulation.transport import SimulatedTransport
from fedrec.trends.building import exact_trends
from fedrec.trends.table import Trends

# One recipe for each model, but those that only repeat another's, at full size or with counts.
RECIPES = sorted(built_in().keys() - {"fednrm-paper", "pgt-paper", "counts", "counts-and-content"})
# Three and a half hours, in whole minutes: clicks share seconds, and lie on the periods' edges.
SHORT = {"trend_period": 120, "report_period": 600, "trend_window": 1800, "word_width": 8}
quick = settings(max_examples=6, derandomize=True, deadline=None, phases=[Phase.generate])
moments = st.tuples(st.integers(0, 2**32), st.integers(5, 10_000))


@pytest.fixture(scope="module")
def dense():
    log = generate_log(readers=30, articles=40, sessions=3, days=1)
    start = log.time.min()

    def squeezed(times):
        return (start + (np.array(times) - start) // 7) // 60 * 60

    published = np.where(np.arange(40) % 2, squeezed(log.articles.published), NO_TIME)
    articles = replace(log.articles, published=published.tolist())
    order = ClickLog.order(log.reader, log.article, squeezed(log.time))
    clicks = {"reader": log.reader, "article": log.article, "time": squeezed(log.time)}
    ordered = {name: column[order] for name, column in clicks.items()}
    return replace(log, articles=articles, **ordered, vectors=None, opens_session=None)


def rewritten(log, time, seed):
    """From `time` on, clicks are dropped, repeated, moved, and given other readers and articles."""
    rng, past = np.random.default_rng(seed), log.time < time
    count = rng.integers(40, 300)
    later = time + 60 * rng.integers(0, 30, count) * (rng.random(count) < 0.7)
    reader = np.append(log.reader[past], rng.integers(len(log.readers), size=count))
    article = np.append(log.article[past], rng.integers(len(log.articles), size=count))
    times = np.append(log.time[past], later)
    order = ClickLog.order(reader, article, times)
    return replace(log, reader=reader[order], article=article[order], time=times[order])


def trends_of(data, recipe):
    if recipe.training.method != "federated":
        return exact_trends(data, recipe.trends)
    fleet, table = Fleet(data, recipe), public_table("ids", data.articles, 1)
    # Reports do not depend on the model, so one that reads no titles will do.
    server = Server(build_model(load_recipe("pop"), data.articles, table=table), fleet.terms)
    drawn_sums.simulate_reports(server, SimulatedTransport(fleet))
    return server.model.trends


def fixed_model(data, recipe):
    """The same weights for any clicks, and none of them zero."""
    model = build_model(recipe, data.articles, table=article_table(recipe, data))
    with seeded(1), torch.no_grad():
        for weight in model.user.parameters():
            weight += torch.randn_like(weight) / 4
    return model


def scores_at(log, recipe, reader, time, model):
    """What `reader` is offered at `time`, where it now clicks whatever it may."""
    data = to_next_clicks(log)
    if recipe.model.news_encoder == "clicks":
        model = fixed_model(data, recipe)
    model.trends = trends_of(data, recipe)
    for split in data.train, data.validation, data.test:
        if len(rows := np.flatnonzero((split.reader == reader) & (split.time == time))):
            [(_, candidates, scores)] = score_next_clicks(model, recipe, split.take(rows[:1]), {})
            return candidates, scores
    raise AssertionError("the click is no target")


def check_next_clicks(log, recipe, moment, model):
    seed, place = moment
    targets = to_next_clicks(log).train
    reader, time = (int(column[place % len(targets)]) for column in (targets.reader, targets.time))
    other = rewritten(log, time, seed)
    other.reader[np.searchsorted(other.time, time)] = reader
    before, after = (scores_at(each, recipe, reader, time, model) for each in (log, other))
    np.testing.assert_equal(before, after)
    assert (before[0] != PADDING).any()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in RECIPES),
        ("pgt", {"start": "random"}),
        ("pgt", {"news_encoder": "clicks"}),
        ("pgt", {"news_encoder": "doc2vec"}),
        ("pgt", {"privacy": "paper", "training": "federated", "drop_rate": 0.1}),
    ],
)
def test_no_later_click_changes_a_next_click_score(dense, recipe, name, changes):
    absent = {key: 0 for key in ("id_width", "recent") if not load_recipe(name).flat()[key]}
    chosen = recipe(name, "central", **SHORT, **absent).updated(changes)
    model = fixed_model(to_next_clicks(dense), chosen)

    @quick
    @given(moments)
    def check(moment):
        check_next_clicks(dense, chosen, moment, model)

    check()


@pytest.mark.parametrize("name", ["counts", "counts-and-content"])
def test_no_later_click_changes_a_score_by_counts(dense, recipe, noiseless, monkeypatch, name):
    chosen = recipe(name, **SHORT)
    model = fixed_model(to_next_clicks(dense), chosen)
    for seed in range(4):
        check_next_clicks(dense, chosen, (seed, 40 + 30 * seed), model)
    board = Trends.board  # the control reads the counts of the period that is under way
    monkeypatch.setattr(Trends, "board", lambda self, times: board(self, times + 600))
    with pytest.raises(AssertionError, match="not equal"):
        check_next_clicks(dense, chosen, (0, 100), model)


@pytest.mark.parametrize("name", ["fednrm-trend", "pgt", "pop"])
@pytest.mark.parametrize("mode", ["central", "paper"])
def test_no_later_click_or_view_changes_an_impressions_scores(data, recipe, name, mode):
    chosen = recipe(name, mode, trend_window=86_400)
    model = fixed_model(data, chosen)

    @quick
    @given(moments)
    def check(moment):
        rng, row = np.random.default_rng(moment[0]), moment[1] % len(data.train)
        time = data.train.time[row]

        def changed(split):
            rows, places = split.candidates.places()
            later = places[split.time[rows] >= time]
            shown, clicked = split.candidates.values.copy(), split.clicked.copy()
            shown[later] = rng.integers(len(data.articles), size=len(later))
            clicked[later] = rng.random(len(later)) < 0.5
            candidates = Ragged(shown, split.candidates.starts, split.candidates.ends)
            return replace(split, candidates=candidates, clicked=clicked)

        splits = {name: changed(getattr(data, name)) for name in ("train", "validation", "test")}
        scores = []
        for each in data, replace(data, **splits):
            model.trends = trends_of(each, chosen)
            scores += score_impressions(model, chosen, data.train.take([row]), {})
        np.testing.assert_array_equal(*scores)

    check()


def trends_at(trends, time, articles):
    board, everything = trends.board(np.array([time])), np.arange(articles)[None]
    counts = [trends.look_up(each, board, everything) for each in (trends.clicks, trends.rate)]
    signals = trends.counts(board.repeat(articles), everything.T, everything.repeat(articles, 0))
    return trends.trending[board], trends.pool[board], signals, *counts


@pytest.mark.parametrize("mode", ["central", "paper", "protected", "dp"])
def test_no_later_click_changes_the_trends(dense, recipe, mode, monkeypatch):
    # Both logs get the same noise, which nothing but this patch can arrange.
    monkeypatch.setattr(drawn_sums, "AESCounter", lambda key: AESCounter(key=1))
    budget = {"epsilon": 100, "trend_total": 8} if mode in ("protected", "dp") else {}
    chosen = recipe("pop", mode, **SHORT, **budget, drop_rate=0.1)

    @settings(quick, max_examples=25)
    @given(st.integers(0, 2**32), st.integers(int(dense.time[60]), int(dense.time[-1])))
    def check(seed, time):
        logs = dense, rewritten(dense, time, seed)
        before, after = (trends_of(to_next_clicks(log), chosen) for log in logs)
        np.testing.assert_equal(*(trends_at(t, time, len(dense.articles)) for t in (before, after)))
        assert before.to_bytes() != after.to_bytes()

    check()


def test_exact_trends_ignore_an_article_that_only_a_later_click_brings(dense, recipe):
    """Adressa's catalogue holds whatever its log names, with the time at which it was published."""
    time, chosen = int(dense.time[100]), recipe("pop", "central", **SHORT)
    blank = [""] * 41
    published = [*dense.articles.published, time - 200]
    articles = Articles([*dense.articles.ids, "late"], blank, blank, published=published)
    grown = replace(dense, articles=articles, article=np.append(dense.article[:-1], 40))
    before, after = (exact_trends(to_next_clicks(log), chosen.trends) for log in (dense, grown))
    np.testing.assert_equal(trends_at(before, time, 40), trends_at(after, time, 40))


@pytest.mark.parametrize("leak", ["trends", "history"])
def test_the_property_fails_for_a_model_that_peeks(dense, recipe, monkeypatch, leak):
    if leak == "trends":
        board = Trends.board
        monkeypatch.setattr(Trends, "board", lambda self, times: board(self, times + 120))
    else:
        last = Ragged.last
        monkeypatch.setattr(Ragged, "last", lambda s, n: last(replace(s, ends=s.ends + 1), n))
    chosen = recipe("pgt", "central", **SHORT)
    model = fixed_model(to_next_clicks(dense), chosen)
    with pytest.raises(AssertionError, match="not equal"):
        check_next_clicks(dense, chosen, (0, 100), model)

"""The next-click recipes on the shared trainers and commands."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import fedrec as package
from fedrec.data import read_dataset
from fedrec.data.clicklog import to_next_clicks
from fedrec.data.dataset import PADDING
from fedrec.data.trending import generate_log, write_globo, write_tables
from fedrec.errors import RecipeError
from fedrec.evaluation.splits import score_next_clicks
from fedrec.model import build_user_encoder
from fedrec.model.batches import Surroundings
from fedrec.model.gradients import flatten_weights
from fedrec.model.vectors import article_table
from fedrec.recipes import CENTRAL, load_recipe
from fedrec.runs.loading import load_run
from fedrec.runs.manifest import read_manifest
from fedrec.training.central import CentralTrainer
from fedrec.training.federated import Trainer
from fedrec.trends.building import exact_trends


@pytest.mark.parametrize(
    "name", ["pgt", "pgt-paper", "pgt-no-tau", "pgt-no-attention", "okura", "park"]
)
def test_a_federated_round_has_the_gradient_of_a_central_one(
    next_clicks, recipe, name, monkeypatch
):
    federated = Trainer(next_clicks, recipe(name, "paper", start="random", training="federated"))
    vectors = federated.model.encode(np.arange(60))
    members = federated.step().members
    pooled = recipe(name, "central", start="random")
    central = CentralTrainer(next_clicks, pooled, trends=federated.model.trends)
    monkeypatch.setattr(central, "group", lambda _: list(members))
    central.step()
    for ours, theirs in zip(
        *(t.model.user.parameters() for t in (federated, central)), strict=True
    ):
        assert theirs.grad.any()
        torch.testing.assert_close(ours.grad, theirs.grad, atol=3e-6, rtol=1e-4)
    for trainer in federated, central:
        assert torch.equal(trainer.model.encode(np.arange(60)), vectors)


@pytest.mark.parametrize("mode", ["protected", "dp"])
@pytest.mark.parametrize("name", ["pgt", "okura", "fednrm-trend"])
def test_devices_have_updates_under_noisy_trends(next_clicks, recipe, name, mode):
    cohorts = {"most_cohorts": 6} if mode == "protected" else {}
    trainer = Trainer(next_clicks, recipe(name, mode, rounds=3, **cohorts))
    trainer.run()
    # Noise can leave a reader with no click in the pool, or the pool with no rival.
    blanks = [state.blank_updates for state in trainer.fleet.states.values()]
    assert len(blanks) == 21 > 2 * np.count_nonzero(blanks)


def test_under_an_epsilon_pgt_learns_that_readers_do_not_read_twice(recipe):
    data = to_next_clicks(generate_log(readers=600, articles=40, sessions=2, days=1))
    trends = exact_trends(data, recipe("pgt").trends)
    trainer = Trainer(data, recipe("pgt", group_size=300, rounds=3, epsilon=100), trends=trends)
    before, start = trainer.evaluate(data.test), flatten_weights(trainer.model.user)
    trainer.run()
    assert np.count_nonzero(flatten_weights(trainer.model.user) != start) == 5
    assert trainer.model.user.scorer.weights[3] < -0.1
    assert trainer.evaluate(data.test).metrics["hr5"] > before.metrics["hr5"] + 0.05


def test_a_recipes_table_holds_at_its_level_alone():
    private, central = load_recipe("pgt"), load_recipe("pgt", **CENTRAL)
    assert (private.training.rounds, central.training.rounds) == (15, 150)
    assert private.updated(CENTRAL) == central
    assert load_recipe("pgt", rounds=2).training.rounds == 2
    with pytest.raises(RecipeError, match="must be a table"):
        load_recipe(protected=3)
    with pytest.raises(RecipeError, match="no recipe key 'round'"):
        load_recipe(protected={"round": 3})


def test_pgt_learns_to_beat_pop_and_its_variant_without_tau():
    data = to_next_clicks(generate_log(readers=3000, articles=300, days=2))
    sizes = {"hidden": 4, "attention": 4, "history": 10, "learning_rate": 0.003}
    found = {}
    for name in "pgt", "pgt-no-tau", "pop":
        trainer = CentralTrainer(data, load_recipe(name, **CENTRAL, **sizes, rounds=50))
        trainer.run()
        found[name] = trainer.evaluate(data.test).metrics["hr5"]
    assert found["pgt"] > 0.02 + max(found["pgt-no-tau"], found["pop"])


def test_parks_signal_is_the_categorys_share_of_the_history(recipe):
    categories = np.array([1, 1, 2, PADDING, 3, PADDING])
    around = Surroundings(build_user_encoder(recipe("park")), None, categories)
    signals = around.signals(
        np.zeros(1), np.array([[PADDING, 0, 1, 2, 3]]), np.array([[0, 2, 3, 4]])
    )
    assert signals.tolist() == [[0.5, 0.25, 0, 0]]


def test_auto_takes_the_file_then_titles_then_clicks_where_they_may_be_pooled(next_clicks, recipe):
    def kind(data, mode, **changes):
        table = article_table(recipe("pgt", mode, **changes), data)
        return table and table.kind

    titled = replace(next_clicks, vectors=None)
    bare = replace(titled, articles=replace(titled.articles, titles=[""] * 60))
    assert [kind(data, "central") for data in (next_clicks, titled, bare)] == [
        "file",
        None,
        "clicks",
    ]
    assert {kind(bare, mode) for mode in ("paper", "protected", "dp")} == {"ids"}
    assert kind(bare, "central", candidates="paper") == "ids"
    for data, encoder, cause in [
        (bare, "clicks", "would show the server single clicks"),
        (bare, "doc2vec", "this data has none"),
        (titled, "file", "brings its articles' vectors"),
    ]:
        with pytest.raises(RecipeError, match=cause):
            kind(data, "protected", news_encoder=encoder)


def test_a_vector_from_clicks_leans_to_what_its_first_reader_had_read(next_clicks, log, recipe):
    data = replace(next_clicks, articles=replace(log.articles, published=[]))
    codes, vectors = (
        article_table(recipe("pgt", "central", news_encoder=kind, width=512), data).vectors
        for kind in ("ids", "clicks")
    )
    leanings = []
    for article, first in zip(*np.unique(log.article, return_index=True), strict=True):
        if len(before := log.article[:first][log.reader[:first] == log.reader[first]]):
            leanings.append((vectors[article] - codes[article]) @ codes[before[-1]])
    assert len(leanings) > 20
    assert min(leanings) > 0.05


def test_doc2vec_puts_a_topic_together_and_names_its_extra(recipe, monkeypatch):
    data = to_next_clicks(generate_log(readers=20, articles=300))
    chosen = recipe("pgt", news_encoder="doc2vec", width=16)
    vectors = CentralTrainer(data, chosen.updated(CENTRAL)).model.encode(np.arange(300))
    nearest = (vectors @ vectors.T).fill_diagonal_(0).argmax(1)
    topics = np.array(data.articles.categories)
    assert (topics[nearest] == topics).mean() > 0.6
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(RecipeError, match=r"\.\[doc2vec\]"):
        article_table(chosen, data)


@pytest.mark.parametrize(
    "level", ["--central", "--privacy=paper", "--privacy=protected", "--privacy=dp"]
)
@pytest.mark.parametrize("name", ["pgt", "pop"])
def test_the_commands_agree_with_each_other(fit, fedrec, globo, tmp_path, name, level):
    assert fit(globo, f"--recipe={name}", level, "--rounds=2")[0] == 0
    run, data = tmp_path / "run", read_dataset(globo)
    manifest = read_manifest(run)
    # Noise is never drawn twice, so the stored trends must be the ones that are used.
    _, printed, _ = fedrec("evaluate", run, globo, "--json", "--split=validation")
    assert json.loads(printed) == manifest.validation[manifest.best].metrics
    assert list(json.loads(printed)) == ["hr5", "mrr20"]

    row = data.test.take(np.array([3]))
    [(_, [candidates], [scores])] = score_next_clicks(
        load_run(run, data).model, manifest.recipe, row, {}
    )
    ids = np.array(data.articles.ids)
    unread = ~np.isin(candidates, [PADDING, *row.history[0]])
    history, time = ",".join(ids[row.history[0]]), str(np.datetime64(int(row.time[0]), "s"))
    _, printed, _ = fedrec(
        "recommend", run, "--history", history, "--time", time, "--top=99", "--json"
    )
    expected = dict(zip(ids[candidates[unread]], scores[unread], strict=True))
    found = {each["id"]: each["score"] for each in json.loads(printed)}
    assert found == pytest.approx(expected, abs=1e-4)  # float32 sums in batches of other sizes
    assert package.load(run).recommend([])


def test_the_default_recipe_follows_the_data_and_the_level(fit, globo, folder, tmp_path):
    cases = [
        (globo, [], "pgt"),
        (folder, [], "fednrm"),
        (folder, ["--privacy=dp"], "fednrm"),
        (folder, ["--central"], "fednrm-trend"),
        (folder, ["--privacy=paper"], "fednrm-trend"),
        (folder, ["--central", "--recipe=default"], "fednrm"),
        (folder, ["--central", "--set=start=random"], "fednrm"),
    ]
    for number, (data, options, encoder) in enumerate(cases):
        assert fit(data, *options, "--rounds=0", out=str(number))[0] == 0
        assert read_manifest(tmp_path / str(number)).recipe.model.user_encoder == encoder
    assert "this data has none; use --recipe pgt" in fit(globo, "--recipe=default")[2]


def test_other_commands_take_pgt_for_data_with_no_titles(fedrec, tiny, globo, tmp_path):
    settings = [f"--set={key}={value}" for key, value in {**tiny, "rounds": 1}.items()]
    assert "trend-reading" in fedrec("audit", globo, "--cohorts=2", *settings)[1]
    _, printed, notes = fedrec("experiment", globo, "--out", tmp_path / "e", "--seeds=1", *settings)
    assert "pgt " in printed and "were drawn" in notes


def test_a_resumed_run_keeps_its_trends_and_asks_no_device_again(fit, globo, tmp_path):
    assert "drawn from the distribution" in fit(globo, "--rounds=1")[1]
    stored = (tmp_path / "run/server/trends.safetensors").read_bytes()
    assert "Saved 3 rounds (protected)" in fit(globo, "--rounds=3", "--resume")[1]
    assert (tmp_path / "run/server/trends.safetensors").read_bytes() == stored


def test_a_group_too_large_for_the_threat_is_refused_and_leaves_the_folder_free(fit, tmp_path):
    write_globo(generate_log(readers=10_002, articles=20, sessions=1, days=1), tmp_path / "crowd")
    options = tmp_path / "crowd", "--recipe=pop"
    assert "use smaller groups" in fit(*options, "--privacy=dp", "--set=trend_group=20000")[2]
    assert fit(*options)[0] == 0


def test_patience_stops_a_run(fit, globo, tmp_path):
    _, printed, _ = fit(globo, "--central", "--set=checkpoint_every=1", "--set=patience=2")
    manifest = read_manifest(tmp_path / "run")
    assert manifest.rounds_done == manifest.best + 2 < 150
    assert "not 150: 2 checkpoints brought no gain" in printed


def test_other_data_gets_its_own_trends_but_not_other_vectors(fit, fedrec, log, globo, tmp_path):
    fit(globo, "--central", "--rounds=0")
    write_globo(replace(log, time=log.time + 86_400), tmp_path / "later")
    metadata = tmp_path / "later/articles_metadata.csv"
    later = pl.read_csv(metadata).with_columns(pl.col("created_at_ts") + 86_400_000)
    later.write_csv(metadata)
    now, then = (
        fedrec("evaluate", tmp_path / "run", d, "--json")[1] for d in (globo, metadata.parent)
    )
    assert json.loads(now) == json.loads(then)
    assert json.loads(now)["hr5"] > 0
    shutil.rmtree(tmp_path / "later")
    write_globo(replace(log, vectors=log.vectors[::-1].copy()), tmp_path / "later")
    assert "are not those that" in fedrec("evaluate", tmp_path / "run", tmp_path / "later")[2]


@pytest.mark.parametrize("encoder", ["auto", "doc2vec"])
def test_a_publishers_tables_have_a_next_click_view(fit, fedrec, log, tmp_path, encoder):
    write_tables(log, tmp_path / "tables")
    options = "--recipe=pgt", "--rounds=1", f"--set=news_encoder={encoder}"
    assert fit(tmp_path / "tables", *options)[0] == 0
    manifest = read_manifest(tmp_path / "run")
    arguments = "evaluate", tmp_path / "run", tmp_path / "tables", "--json", "--split=validation"
    assert json.loads(fedrec(*arguments)[1]) == manifest.validation[manifest.best].metrics


def test_a_base_does_not_undo_what_lies_on_it(tmp_path):
    (tmp_path / "narrow.toml").write_text('base = "pgt"\nwidth = 64\n')
    recipe = load_recipe(str(tmp_path / "narrow.toml"), "pgt-no-tau")
    assert (recipe.model.width, recipe.model.user_encoder) == (64, "pgt-no-tau")

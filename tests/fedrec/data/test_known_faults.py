"""Faults that other news loaders and trainers are known for, one test each."""

import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from fedrec.data import Ragged, read_dataset
from fedrec.data.formats.mind import read_to_rank
from fedrec.errors import DataError
from fedrec.evaluation.splits import evaluate, score_impressions
from fedrec.model import build_model
from fedrec.recipes import Recipe
from fedrec.runs.loading import load_run
from fedrec.training.checkpointing import fit
from tests.fedrec.data.samples import BEHAVIORS, TITLES, write


@pytest.fixture(scope="module")
def mind(tmp_path_factory):
    return read_dataset(write(tmp_path_factory.mktemp("mind")))


@pytest.fixture(scope="module")
def recipe(small):
    """Word vectors, since they need a vocabulary."""
    return Recipe().updated(
        {**small, "news_encoder": "cnn", "start": "random", "rounds": 0, "word_width": 8}
    )


@pytest.fixture(scope="module")
def model(recipe, mind):
    return build_model(recipe, mind.articles)


def scores(model, recipe, split):
    return np.concatenate(list(score_impressions(model, recipe, split, {})))


def test_a_title_that_opens_with_a_quote_swallows_no_row(mind):
    assert mind.articles.titles == TITLES


def test_an_empty_history_gives_finite_scores(model, recipe, mind):
    assert not len(mind.test.history[1])
    assert np.isfinite(scores(model, recipe, mind.test)).all()


def test_truncation_keeps_the_newest_clicks(mind):
    assert mind.train.history.last(2).tolist() == [[-1, -1], [1, 2]]
    assert mind.train.history.last(4)[1].tolist() == [-1, 0, 1, 2]


def test_padding_changes_no_score(model, recipe, mind):
    cut, exact, padded = (
        scores(model, recipe.updated({"history": n, "recent": min(n, 3)}), mind.test)
        for n in (1, 3, 40)
    )
    assert padded == pytest.approx(exact, abs=1e-5)
    assert cut != pytest.approx(exact, abs=1e-5)


def test_an_unlabelled_test_file_is_ranked_and_never_scored(tmp_path):
    write(tmp_path, splits=["MINDlarge_train", "MINDlarge_dev"])
    write(tmp_path, behaviors="7\tU7\t\tN0\tN2 N1\n", splits=["MINDlarge_test"])
    assert read_dataset(tmp_path).test_name == "dev"
    data, ids = read_to_rank(tmp_path)
    assert (ids, data.test.candidates[0].tolist()) == (["7"], [2, 1])


def test_a_one_class_impression_is_counted_and_left_out(model, recipe, tmp_path):
    behaviors = BEHAVIORS.replace("N3-1 N0-0", "N3-1 N0-1").replace("N2-1", "N2-0")
    result = evaluate(model, recipe, read_dataset(write(tmp_path, behaviors=behaviors)).test, {})
    assert (result.scored, result.skipped) == (1, 2)


def test_another_catalogue_leaves_the_vocabulary_alone(recipe, data, tmp_path):
    fit(tmp_path / "run", data, recipe)
    articles = data.articles
    titles = [*articles.titles[:20], *["other words entirely"] * (len(articles) - 20)]
    other = replace(data, articles=replace(articles, titles=titles))
    before, after = (
        load_run(tmp_path / "run", each).model.encode(np.arange(21)).numpy()
        for each in (data, other)
    )
    assert after[:20] == pytest.approx(before[:20], abs=1e-5)
    assert after[20] != pytest.approx(before[20], abs=1e-5)


def test_validation_pads_no_impression_to_the_longest(model, recipe, mind):
    lengths = np.array([20_000, *[2] * 499])
    shown = np.arange(lengths.sum()) % 4
    split = replace(
        mind.test.take(np.zeros(len(lengths), int)),
        candidates=Ragged.from_lengths(shown, lengths),
        clicked=shown % 2 == 0,
    )
    tracemalloc.start()
    try:
        assert evaluate(model, recipe, split, {}).scored == 500
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4e6  # padded, the indices alone would take 80 MB


def test_the_locale_does_not_matter(tmp_path):
    code = "import sys, fedrec.data as d; print(ascii(d.read_dataset(sys.argv[1]).articles.titles))"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, write(tmp_path)]
    assert subprocess.check_output(command, env=os.environ | locale, text=True) == f"{TITLES!a}\n"


@pytest.mark.parametrize("name", ["MINDsmall_train.zip", "one_week.tar.gz"])
def test_an_error_page_saved_as_the_archive_is_called_that(tmp_path, name):
    if "MIND" in name:
        write(tmp_path, splits=["MINDsmall_dev"])
    (tmp_path / name).write_text('\ufeff<?xml version="1.0"?><Error>Not permitted</Error>', "utf-8")
    with pytest.raises(DataError, match=f"{name} is a web page .* download it again"):
        read_dataset(tmp_path)

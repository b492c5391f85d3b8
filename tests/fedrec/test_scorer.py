"""The scorer with learned weights: its start, its gradients, and ranking with it in batches."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedrec.data.dataset import Ragged
from fedrec.errors import RecipeError
from fedrec.evaluation.splits import evaluate, score_impressions
from fedrec.model import build_model, build_user_encoder
from fedrec.model.batches import draw_examples
from fedrec.model.gradients import (
    flatten_weights,
    reader_gradients,
    split_weights,
    weight_gradients,
)
from fedrec.recipes import Recipe, built_in, load_recipe
from fedrec.training.central import summed_loss
from newsmodels import LikenessScorer


@pytest.fixture(scope="module", params=["likeness", "pairs"])
def recipe(small, request):
    return Recipe(**small, components=5, scorer=request.param)


@pytest.fixture(scope="module")
def model(recipe, data):
    """With every weight moved off its start, where many gradients are zero."""
    model, generator = build_model(recipe, data.articles), torch.Generator().manual_seed(0)
    for weight in model.user.parameters():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    return model


def uneven(split):
    """Histories of every length from none, and some impressions that are shorter than others."""
    rows, past, shown = np.arange(len(split)), split.history, split.candidates
    history = Ragged(past.values, np.maximum(past.starts, past.ends - rows % 7), past.ends)
    return replace(split, history=history, candidates=replace(shown, ends=shown.ends - rows % 2))


def test_untrained_it_ranks_as_the_dot_product_does(recipe, data):
    plain = recipe.updated({"scorer": "none"})
    one, other = (
        evaluate(build_model(each, data.articles), each, data.test, {}) for each in (recipe, plain)
    )
    assert one == other


@pytest.mark.parametrize("changes", [{}, {"recent": 0}, {"id_width": 0}])
def test_the_shortcut_of_a_content_start_holds_until_any_weight_moves(recipe, changes):
    user = build_user_encoder(recipe.updated(changes))
    history, mask = torch.randn(3, 4, 8), torch.arange(4) >= torch.tensor([[0], [2], [4]])
    inputs = history, mask, torch.ones(3, user.personal_width)
    for weight in user.parameters():
        before = weight.detach().clone()
        weight.data += torch.rand(weight.shape)
        with torch.no_grad():
            quick = user(*inputs)
        assert torch.equal(quick, user(*inputs))
        weight.data = before


def test_the_baselines_have_no_such_scorer():
    scored = {n for n in built_in() if load_recipe(n).model.scorer_name == "pairs"}
    assert scored >= {"default", "fednrm", "no-gru", "no-personal"}
    assert not scored & {"fednrm-random", "no-plm", "nrms", "pgt"}


def test_noise_trains_the_likeness_scorer_alone(small, data):
    model = build_model(Recipe(**small, components=5, pairs_share=0), data.articles)
    sizes = {name: model.user.get_parameter(name).numel() for name in model.user.noise_tolerant}
    assert sizes == {"scorer.likeness": 4, "scorer.prior": 5, "scorer.affinity": 25}


@pytest.mark.parametrize(("weight", "expected"), [(0, -0.04), (1, 0.8), (2, 1), (3, 0.25)])
def test_each_likeness_feature_has_its_value_whatever_the_padding(weight, expected):
    scorer = LikenessScorer(2)
    scorer.likeness.data[weight] = 1 / 6
    history = torch.tensor([[[9.0, 0], [3, 4], [8, 6], [-1, 0], [-3, 4], [0, 2]]])
    mask, candidate = torch.arange(6)[None] > 0, torch.tensor([[[5.0, 0]]])
    score = scorer(torch.zeros(1, 2), history, mask, candidate, torch.tensor([[0.25]]))
    assert score.item() == pytest.approx(expected, abs=1e-6)


def test_both_batched_gradients_are_each_readers_own(model, recipe, data, monkeypatch):
    monkeypatch.setattr("fedrec.model.gradients._HISTORIES_PER_PASS", 5)
    user, rng, train = model.user, np.random.default_rng(0), uneven(data.train)
    rows, union = train.rows_by_reader(), np.arange(len(data.articles))
    readers = [
        (
            draw_examples(train.take(rows[reader]), recipe.model, rng, model.surroundings),
            rng.normal(size=user.personal_width).astype(np.float32),
        )
        for reader in range(8)
    ]
    vectors, weights = model.encode(union), flatten_weights(user)
    absent = [([], readers[0][1])]
    whole = reader_gradients(user, weights, union, vectors.numpy(), readers)
    *quick, empty = weight_gradients(user, weights, union, vectors.numpy(), readers + absent)
    assert not empty.clicks
    assert not empty.dense.any()
    for (examples, personal), one, other in zip(readers, whole, quick, strict=True):
        loss = summed_loss(user, union, vectors, [examples], torch.tensor(personal[None]))
        weights = [user.get_parameter(name) for name in user.unfrozen]
        alone = dict(zip(user.unfrozen, torch.autograd.grad(loss, weights), strict=True))
        parts = split_weights(user, torch.from_numpy(one.dense))
        assert other.clicks == one.clicks
        assert np.abs(other.dense).max() > 0.01
        for name, gradient in alone.items():
            np.testing.assert_allclose(parts[name], gradient, atol=1e-4)
        noised = torch.cat([alone[name].flatten() for name in user.noise_tolerant])
        np.testing.assert_allclose(other.dense, noised, atol=1e-4)
        if user.scorer.trains_encoder:
            np.testing.assert_allclose(other.personal, one.personal, atol=1e-4)


def test_an_impression_scores_the_same_alone_as_in_a_batch(model, recipe, data):
    split = uneven(data.train).take(np.arange(30))
    together = list(score_impressions(model, recipe, split, {}))
    for row, scores in zip(split.batches(1), together, strict=True):
        [alone] = score_impressions(model, recipe, row, {})
        np.testing.assert_allclose(scores, alone, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "scorer", "cause"),
    [("default", "likenes", "did you mean 'likeness'"), ("park", "likeness", "needs scorer=none")],
)
def test_a_scorer_that_cannot_be_used_is_refused(name, scorer, cause):
    with pytest.raises(RecipeError, match=cause):
        build_user_encoder(load_recipe(name, scorer=scorer))

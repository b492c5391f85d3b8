"""The default's training under noise: the statistic of pairs, the head, and FedNRM's layers."""

from itertools import permutations

import numpy as np
import pytest
import torch

from fedrec.federation.device import admitting
from fedrec.federation.pairs import blended, denoised, own_pairs, packed, topics, unpacked
from fedrec.federation.steps import head_step, share_clip
from fedrec.federation.tasks import PairsTask, decode_task, encode_task
from fedrec.model import build_model
from fedrec.recipes import Recipe, load_recipe
from newsmodels import UserEncoder
from secagg import Refusal


def test_a_readers_input_is_the_sum_over_pairs_of_different_articles():
    read = np.array([[3, 4], [0, 2], [-5, 0]], np.float32)
    extended = [[0.6, 0.8, 0.1], [0, 1, 0.1], [-1, 0, 0.1]]
    expected = sum(np.outer(a, b) for a, b in permutations(extended, 2))
    np.testing.assert_allclose(unpacked(own_pairs(read)), expected, atol=1e-6)
    assert np.linalg.norm(own_pairs(read)) == pytest.approx(np.linalg.norm(expected))
    assert not own_pairs(read[:1]).any()
    assert not own_pairs(read[:0]).any()


def test_the_server_finds_what_is_read_together_and_nothing_in_noise():
    rng, catalogue = np.random.default_rng(0), np.eye(6, dtype=np.float32)
    total = 500 * (own_pairs(catalogue[[0, 1, 2]]) + own_pairs(catalogue[[3, 4]]))
    noise = rng.normal(0, 2, len(total)).astype(np.float32)
    found = topics(total + noise, 2, catalogue, 4)
    np.testing.assert_allclose(found.centre, [0.25, 0.25, 0.25, 0.125, 0.125, 0], atol=0.03)
    placed = (catalogue - found.centre) @ found.topics
    assert placed[0] @ placed[1] > 0 > placed[0] @ placed[3]
    assert found.prior[5] < 0 < found.prior[0]
    assert topics(noise, 2, catalogue, 4) is None
    faded = blended(found, found._replace(topics=0 * found.topics), 0.75).topics
    np.testing.assert_allclose(faded @ faded.T, found.topics @ found.topics.T / 4, atol=1e-5)


def test_denoising_keeps_a_strong_direction_and_drops_the_noise():
    rng = np.random.default_rng(0)
    signal, noise = np.outer(rng.normal(size=60), rng.normal(size=30)), rng.normal(size=(60, 30))
    assert np.linalg.norm(denoised(signal + noise, 1) - signal) < np.linalg.norm(noise) / 3


@pytest.mark.parametrize("size", [1e-3, 1, 1e3])
def test_gradient_and_curvature_fit_in_one_clip(size):
    dense = np.random.default_rng(0).normal(0, size, 20).astype(np.float32)
    update = {"dense": dense, "rows": dense[::-1].copy(), "curvature": np.zeros(6, np.float32)}
    share_clip(update, np.arange(3), 2)
    length = np.linalg.norm(np.concatenate(list(update.values())))
    assert length == pytest.approx(2) if size > 1 else 0 < length < 2


def test_a_heads_step_undoes_collinear_features_without_a_count_of_readers():
    curvature, wanted = np.array([[1, 0.99], [0.99, 1]]), np.array([1, -1])
    for readers in 1e6, 1e8:
        step = head_step(2 * readers * curvature @ wanted, packed(readers * curvature), 1)
        np.testing.assert_allclose(step, wanted, atol=0.01)


@pytest.mark.parametrize("name", ["default", "fednrm"])
def test_training_makes_the_order_of_a_history_count(make_trainer, name):
    trainer = make_trainer(
        **load_recipe(name).differences(Recipe()), aggregator="ideal", epsilon=100
    )
    user, vectors = trainer.model.user, trainer.model.encode(np.arange(10))[None]
    mask, signals = torch.ones(1, 5, dtype=torch.bool), torch.zeros(1, 5)

    def change():
        one, other = (
            user.rank(user(read, mask, torch.zeros(1, 3)), read, mask, vectors[:, 5:], signals)
            for read in (vectors[:, :5], vectors[:, :5].flip(1))
        )
        return (one - other).abs().max()

    assert change() < 1e-5
    trainer.run()
    assert change() > 1e-3
    assert user.scorer.centre.any()


def test_a_device_checks_all_the_vectors_and_pays_for_each_statistic(make_trainer):
    fleet = make_trainer().fleet
    terms, devices = fleet.terms, [fleet.device(0)]

    def ask(value):
        vectors = np.full(8, value, "<f4").tobytes()
        task = PairsTask(round=0, members=(0,), union=bytes(4), vectors=vectors)
        return admitting(terms, decode_task(encode_task(task), terms), devices)

    with pytest.raises(Refusal, match="not finite"):
        ask(np.nan)
    for _ in range(3):
        ask(1)
    with pytest.raises(Refusal):
        ask(1)


def test_a_recipe_stored_without_the_statistic_keeps_its_scorer():
    released = {key: value for key, value in Recipe().flat().items() if key != "pairs_share"}
    assert Recipe.stored(released).model.scorer_name == "likeness"
    assert Recipe.stored(Recipe().flat()).model.scorer_name == "pairs"


def test_the_published_random_start_stays_available():
    assert load_recipe("fednrm").model.content_start
    for recipe in load_recipe("fednrm-random"), load_recipe("fednrm", privacy="paper"):
        assert (recipe.model.start, recipe.model.residual) == ("random", False)


@pytest.mark.parametrize("scorer", ["auto", "pairs"])
def test_a_plug_in_takes_the_content_start_without_an_argument(
    make_trainer, small, data, monkeypatch, scorer
):
    class Last(UserEncoder):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(1))

        def forward(self, history, mask, personal):
            return self.gain * history[:, -1]

    monkeypatch.setitem(UserEncoder.named, "last", Last)
    trainer = make_trainer(user_encoder="last", scorer=scorer, aggregator="ideal", rounds=1)
    trainer.run()
    assert trainer.model.user.gain != 1
    articles, default = np.arange(5), build_model(Recipe(**small), data.articles)
    assert torch.equal(trainer.model.encode(articles), default.encode(articles))

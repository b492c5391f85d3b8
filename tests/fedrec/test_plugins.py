"""A researcher's own encoders, scorers, keys and metrics, from Python and from the command line."""

import numpy as np
import pytest
import torch
from torch import nn

import fedrec as package
from fedrec import plugins
from fedrec.errors import RecipeError, RunError
from fedrec.evaluation.splits import evaluate
from fedrec.model import build_model
from fedrec.recipes import CENTRAL, Recipe, load_recipe
from fedrec.runs.loading import load_run
from fedrec.training.central import CentralTrainer
from fedrec.training.federated import Trainer
from newsmodels import NewsEncoder, Scorer, UserEncoder, click_scores

MODES = {
    "central": CENTRAL,
    "paper": {"privacy": "paper"},
    "protected": {},
    "local-noise": {"privacy": "paper", "training": "local-noise"},
}


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    for kind in NewsEncoder, Scorer, UserEncoder:
        monkeypatch.setattr(kind, "named", dict(kind.named))
    monkeypatch.setattr(plugins, "_PLAIN", {"metric": {}, "key": {}})


@pytest.fixture
def keys(small):
    quick = {"aggregator": "ideal", "drop_rate": 0, "dropout": 0, "word_width": 8, "rounds": 2}
    return {**small, **quick, "user_encoder": "mine"}


class Mean(UserEncoder):
    def forward(self, history, mask, personal):
        return (history * mask[..., None]).mean(1)


class Bilinear(Mean):
    """Scores with weights of its own."""

    def __init__(self, width):
        super().__init__()
        self.form = nn.Linear(width, width)

    def scores(self, readers, candidates, signals):
        return click_scores(self.form(readers), candidates)


class RecurrentScorer(Scorer):
    def __init__(self, width):
        super().__init__()
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, readers, history, mask, candidates, signals):
        return click_scores(readers + self.gru(history * mask[..., None])[1][0], candidates)


def around(make, call=lambda layer, clicks, mask: layer(clicks)[0]):
    class Stock(UserEncoder):
        def __init__(self, width):
            super().__init__()
            self.layer = make(width)

        def forward(self, history, mask, personal):
            return call(self.layer, history * mask[..., None], mask).mean(1)

    return Stock


def packed(layer, clicks, mask):
    lengths = mask.sum(1).clamp(min=1)
    rows = nn.utils.rnn.pack_padded_sequence(clicks.flip(1), lengths, True, enforce_sorted=False)
    return layer(rows)[1].transpose(0, 1)


def gru(width):
    return nn.GRU(width, width, batch_first=True)


HARD = {
    "no weights": Mean,
    "own scores": Bilinear,
    "gru": around(gru),
    "packed": around(gru, packed),
    "lstm": around(lambda w: nn.LSTM(w, w // 2, 2, batch_first=True, bidirectional=True)),
    "transformer": around(
        lambda w: nn.TransformerEncoderLayer(w, 2, 8, 0.0, batch_first=True), lambda f, x, _: f(x)
    ),
    "branch": around(lambda w: nn.Linear(w, w), lambda f, x, _: f(x) if x.norm() >= 0 else x),
}


@pytest.mark.parametrize(
    ("user", "scorer"), [*((name, "none") for name in HARD), ("no weights", "recurrent")]
)
def test_a_federated_round_has_the_central_gradient(data, keys, user, scorer, monkeypatch):
    plugins.register("user_encoder", "mine", HARD[user])
    plugins.register("scorer", "recurrent", RecurrentScorer)
    federated = Trainer(data, load_recipe("fednrm", **keys, scorer=scorer, privacy="paper"))
    central = CentralTrainer(data, load_recipe("fednrm", **keys, scorer=scorer, **CENTRAL))
    for _ in range(2):  # a failed attempt at vmap must leave nothing behind
        federated.model.load_state_dict(central.model.state_dict())
        members = federated.step().members
        monkeypatch.setattr(central, "group", lambda _, members=members: list(members))
        central.step()
        expected = {name: weight.grad for name, weight in central.model.trained().items()}
        assert expected["news.project.weight"].abs().max() > 1e-4
        for name, weight in federated.model.trained().items():
            torch.testing.assert_close(weight.grad, expected[name], atol=5e-6, rtol=1e-3)


@pytest.mark.parametrize("mode", MODES)
def test_the_news_encoder_trains_under_a_user_encoder_with_no_weights(data, keys, mode, tmp_path):
    plugins.register("user_encoder", "mine", Mean)
    keys |= {**MODES[mode], "group_size": 40}
    if mode == "protected":
        keys["epsilon"] = 100  # so that 40 readers can form a joint news set
    run = package.train(data, tmp_path, "fednrm-random", **keys)
    assert run.manifest.rounds_done == 2
    first = build_model(run.manifest.recipe, data.articles)
    last = load_run(tmp_path, data, last=True).model
    assert not torch.equal(first.news.project.weight, last.news.project.weight)


class PartlyFrozen(Mean):
    """No seed gives its frozen weights or its buffer again."""

    def __init__(self, width):
        super().__init__()
        draw = np.random.default_rng().standard_normal
        self.frozen = nn.Parameter(torch.tensor(draw((width, width))).float(), requires_grad=False)
        self.register_buffer("start", self.frozen.detach().clone())
        self.mix = nn.Linear(width, width)

    def forward(self, history, mask, personal):
        return self.mix(super().forward(history, mask, personal) @ self.frozen)


@pytest.mark.parametrize("mode", MODES)
def test_frozen_weights_stay_and_are_stored(data, keys, mode, tmp_path):
    plugins.register("user_encoder", "mine", PartlyFrozen)
    run = package.train(data, tmp_path, "fednrm", **keys, **MODES[mode], train_news=False)
    scored = evaluate(run.model, run.manifest.recipe, data.test, run.personal).metrics
    assert package.evaluate(tmp_path, data) == scored
    last = load_run(tmp_path, data, last=True).model.user
    assert torch.equal(last.frozen, last.start)
    assert torch.equal(last.start, run.model.user.start)


class Bag(NewsEncoder):
    reads = "title", "category"

    def __init__(self, words, width, scale):
        super().__init__()
        self.words, self.scale = words, scale
        self.project = nn.Linear(words.embedding_dim, width)

    def forward(self, title, mask, category, in_category):
        return self.scale * self.project((self.words(title) * mask[..., None]).sum(1))


def add_all():
    plugins.register("news_encoder", "bag", Bag)
    plugins.register("key", "scale", 0.5)
    plugins.register("metric", "shown", lambda scores, clicked: len(scores))


@pytest.mark.parametrize("kind", ["news_encoder", "key", "metric"])
def test_a_run_names_the_plug_in_that_it_lacks(train, fedrec, folder, tmp_path, kind):
    add_all()
    options = "--set=news_encoder=bag", "--set=metrics=shown", "--set=word_width=8"
    assert train("--recipe=fednrm", "--central", "--rounds=1", *options)[0] == 0
    plugins.register("key", "scale", 7.0)
    assert package.evaluate(tmp_path / "run", folder)["shown"] == 6
    assert package.load(tmp_path / "run").model.news.scale == 0.5
    name, _ = plugins.registered(kind).popitem()
    with pytest.raises(RunError, match=f"used the plug-in {kind} '{name}'.*FEDREC_PLUGINS"):
        package.load(tmp_path / "run")
    assert "used the plug-in" in fedrec("evaluate", tmp_path / "run", folder)[2]


def test_an_added_key_has_its_defaults_type_and_is_stored_only_where_it_is_used():
    add_all()
    assert "scale" not in Recipe().flat()
    assert Recipe(scale="2").flat()["scale"] == 2.0
    assert Recipe(scale=2) != Recipe(scale=3)
    with pytest.raises(RecipeError, match="`scale`"):
        Recipe(scale="big")
    plugins.register("key", "width", 3)
    with pytest.raises(RecipeError, match="a recipe key already"):
        Recipe(seed=1)


@pytest.mark.parametrize(
    ("user", "changes", "cause"),
    [
        (around(nn.BatchNorm1d), {}, "batch norm pools readers"),
        (Mean, {"news_encoder": "bag"}, "Bag needs 'scale'"),
        (Mean, {"metrics": "absent"}, "no metric 'absent'"),
    ],
)
def test_a_plug_in_that_cannot_work_says_why(data, keys, tmp_path, user, changes, cause):
    plugins.register("user_encoder", "mine", user)
    plugins.register("news_encoder", "bag", Bag)
    with pytest.raises(RecipeError, match=cause):
        package.train(data, tmp_path, "fednrm", **keys, **changes, privacy="paper")


@pytest.mark.parametrize(("kind", "mode"), [(Trainer, "paper"), (CentralTrainer, "central")])
def test_adam_takes_its_constants_from_the_recipe(data, small, kind, mode):
    constants = {"adam_beta1": 0.5, "adam_beta2": 0.75, "adam_tau": 0.01}
    trainer = kind(data, load_recipe("fednrm", **small, **constants, **MODES[mode]))
    weight = trainer.model.news.project.weight
    mean = square = 0
    for step in 1, 2:
        before = weight.detach().clone()
        trainer.step()
        mean, square = 0.5 * mean + 0.5 * weight.grad, 0.75 * square + 0.25 * weight.grad**2
        move = mean / (1 - 0.5**step) / ((square / (1 - 0.75**step)).sqrt() + 0.01)
        torch.testing.assert_close(before - weight, 1e-3 * move, atol=1e-7, rtol=1e-3)

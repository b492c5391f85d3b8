"""Recipe files, the models that they name, and training without federation."""

import numpy as np
import pytest
import torch

from fedrec.errors import RecipeError
from fedrec.model import build_model, build_user_encoder
from fedrec.model.gradients import Gradient
from fedrec.recipes import CENTRAL, Recipe, built_in, load_recipe, recipe_keys
from fedrec.training.central import CentralTrainer, LocalNoiseTrainer
from fedrec.training.federated import Trainer
from newsmodels import UserEncoder

IMPRESSION_RECIPES = [
    name
    for name in built_in()
    if not (load_recipe(name).training.next_click or load_recipe(name).model.ranks_by_counts)
]


@pytest.fixture
def shrunk(small):
    def load(name, **changes):
        absent = {key: 0 for key, value in recipe_keys(name).items() if value == 0}
        sizes = {"word_width": 8, "heads": 2, "trained_layers": 0, **small, **absent}
        return load_recipe(name, **{**sizes, "aggregator": "ideal", "drop_rate": 0, **changes})

    return load


def test_only_the_papers_recipes_and_fedrec_are_not_protected():
    modes = {name: load_recipe(name).mode for name in built_in()}
    weaker = {name: mode for name, mode in modes.items() if mode != "protected"}
    assert weaker == {"fednrm-paper": "paper", "pgt-paper": "central", "fedrec": "local-noise"}
    assert load_recipe("default") == Recipe()


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--recipe=fedrec", "no secure sum"),
        ("--central", "no privacy"),
        ("--privacy=paper", "away"),
    ],
)
def test_the_command_says_when_privacy_is_weaker(train, option, said):
    code, printed, _ = train(option, "--rounds=1", "--set=word_width=8", "--set=trend_sums=drawn")
    assert code == 0
    assert said in printed


def test_central_training_refuses_a_privacy_level(train):
    assert "privacy cannot be protected" in train("--central", "--privacy=protected")[2]
    assert "cannot give privacy=dp" in train("--recipe=fedrec", "--privacy=dp")[2]


def test_the_papers_recipe_has_the_published_settings_and_takes_layers():
    recipe = load_recipe("fednrm-paper")
    assert (recipe.model.width, recipe.model.heads, recipe.model.history, recipe.model.recent) == (
        400,
        20,
        50,
        20,
    )
    assert (recipe.model.language_model, recipe.training.learning_rate) == (
        "NbAiLab/nb-bert-base",
        5e-5,
    )
    assert load_recipe("fednrm-paper", "no-gru").differences(recipe) == {"recent": 0}


@pytest.mark.parametrize(
    "name", [n for n in IMPRESSION_RECIPES if n not in ("fedrec", "efficient-fedrec")]
)
def test_a_federated_round_has_the_gradient_of_a_central_one(shrunk, data, name, monkeypatch):
    # Random masks differ between one batch and many.
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda values, *_: values)
    federated = Trainer(data, shrunk(name, privacy="paper"))
    members = federated.step().members
    central = CentralTrainer(data, shrunk(name, **CENTRAL), trends=federated.model.trends)
    monkeypatch.setattr(central, "group", lambda _: list(members))
    central.step()
    expected = {name: weight.grad for name, weight in central.model.trained().items()}
    for part in ["news."] if name == "fcf" else ["news.", "user."]:
        assert max(g.abs().max() for name, g in expected.items() if name.startswith(part)) > 3e-5
    for name, weight in federated.model.trained().items():
        torch.testing.assert_close(weight.grad, expected[name], atol=3e-6, rtol=1e-4)
    for reader, personal in central.personal().items():
        np.testing.assert_allclose(federated.personal()[reader], personal, atol=1e-6)


@pytest.mark.parametrize("name", ["nrms", "lstur", "naml", "no-plm"])
def test_an_articles_vector_does_not_depend_on_its_batch(shrunk, data, name):
    model = build_model(shrunk(name), data.articles)
    shortest = np.argmin(model.inputs.lengths, keepdims=True)
    together = model.encode(np.arange(100))
    torch.testing.assert_close(model.encode(shortest), model.encode(np.arange(240))[shortest])
    assert len(together.unique(dim=0)) > 50


def test_lstur_masks_its_id_half_the_time_and_only_in_training(shrunk):
    user = build_user_encoder(shrunk("lstur", hidden=8, dropout=0))
    inputs = torch.zeros(400, 2, 8), torch.zeros(400, 2, dtype=torch.bool), torch.ones(400, 8)
    assert user.eval()(*inputs).mean() == 1
    assert 0.35 < user.train()(*inputs).mean() < 0.65


def test_fedrec_without_clip_and_noise_is_central_training(shrunk, data):
    local = LocalNoiseTrainer(data, shrunk("fedrec", local_clip=1000, local_noise=0, dropout=0))
    central = CentralTrainer(data, shrunk("fedrec", dropout=0, **CENTRAL))
    local.step(), central.step()
    for name, weight in central.model.trained().items():
        torch.testing.assert_close(local.model.trained()[name].grad, weight.grad)


def test_fedrec_clips_each_value_and_adds_laplace_noise_that_no_seed_repeats(shrunk, data):
    one, other = (LocalNoiseTrainer(data, shrunk("fedrec")) for _ in range(2))
    rows, dense = np.zeros((1, 8), np.float32), np.full(100_000, 9, np.float32)
    gradient = Gradient(1, np.array([0]), rows, dense, np.zeros(0, np.float32))
    sent = one.upload(np.array([0]), gradient, np.random.default_rng(0))[-len(dense) :]
    assert sent.mean() == pytest.approx(0.005, abs=3e-4)
    assert np.abs(sent - 0.005).mean() == pytest.approx(0.015, rel=0.02)
    assert sent.std() == pytest.approx(0.015 * 2**0.5, rel=0.02)
    one.step(), other.step()
    assert not torch.equal(
        one.model.user.gru.from_state.bias.grad, other.model.user.gru.from_state.bias.grad
    )


def test_a_new_user_encoder_takes_one_class_and_one_recipe(train, tmp_path, monkeypatch):
    (tmp_path / "last_click.py").write_text(
        "import torch, newsmodels\n"
        "class LastClick(newsmodels.UserEncoder, name='last'):\n"
        "    def __init__(self, width):\n"
        "        super().__init__()\n"
        "        self.mix = torch.nn.Linear(width, width)\n"
        "    def forward(self, history, mask, personal):\n"
        "        return self.mix(history[:, -1] * mask[:, -1:])\n"
    )
    (tmp_path / "last.toml").write_text('\ufeffbase = "fednrm"\r\nuser_encoder = "last"\r\n')
    monkeypatch.setattr(UserEncoder, "named", dict(UserEncoder.named))
    monkeypatch.syspath_prepend(tmp_path)
    options = "--recipe", tmp_path / "last.toml", "--rounds=1", "--set=train_news=false"
    assert "no user_encoder 'last'" in train(*options)[2]
    monkeypatch.setenv("FEDREC_PLUGINS", "last_click")
    assert train(*options)[0] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("widht = 3", "own.toml: no recipe key 'widht'; did you mean 'width'"),
        ('base = "nrsm"', "did you mean 'nrms'"),
        ("width = ", "is not TOML"),
        ("width = [1]", "`width`"),
        ("width = 1.5", "`width`"),
        ('base = "pgt"\ntrained_layers = 2', "trained_layers needs"),
    ],
)
def test_a_bad_recipe_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(RecipeError, match=cause):
        build_user_encoder(load_recipe(str(tmp_path / "own.toml")))


def test_bfloat16_trains_the_same_way_to_its_precision(make_trainer, monkeypatch):
    settings = {"privacy": "paper", "aggregator": "ideal", "trained_layers": 1, "start": "random"}
    exact, rounded = make_trainer(**settings), make_trainer(**settings)
    exact.step()
    monkeypatch.setattr("fedrec.model.hardware.uses_bfloat16", lambda _: True)
    rounded.step()
    one, other = (each.model.news.project.weight.grad for each in (exact, rounded))
    assert 0 < (one - other).norm() < 0.1 * one.norm()


def test_bfloat16_never_reaches_the_vectors_that_rank(make_trainer, monkeypatch, tmp_path):
    def vectors(cache):
        monkeypatch.setenv("FEDREC_CACHE", str(tmp_path / cache))
        return make_trainer().model.encode(np.arange(240))

    exact = vectors("first")
    monkeypatch.setattr("fedrec.model.hardware.uses_bfloat16", lambda _: True)
    assert torch.equal(vectors("second"), exact)


@pytest.mark.parametrize("base", ['base = "pgt"', ""])
def test_a_levels_table_keeps_the_keys_of_the_one_beneath(tmp_path, base):
    (path := tmp_path / "mine.toml").write_text(f"{base}\n[protected]\nepsilon = 1\nrounds = 9")
    recipe = load_recipe(*([] if base else ["pgt"]), str(path))
    assert recipe.differences(load_recipe("pgt")) == {"epsilon": 1, "rounds": 9}

import pytest
import torch

from newsmodels import (
    GlobalPreference,
    OkuraUserEncoder,
    ParkUserEncoder,
    PGTUserEncoder,
    PGTWithoutAttention,
    PGTWithoutTau,
    PopularityUserEncoder,
    TrendUserEncoder,
)
from newsmodels.layers import MaskedLSTM, masked_softmax

WIDTH = 12
SIZES = {"hidden": 6, "attention": 8}
NO_ID = torch.zeros(1, 0)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def articles(count, scale=2):
    return scale * torch.randn(1, count, WIDTH), torch.ones(1, count, dtype=torch.bool)


def test_the_two_lstms_equal_torchs_bidirectional_one():
    ours = PGTUserEncoder(WIDTH, **SIZES)
    theirs = torch.nn.LSTM(WIDTH, SIZES["hidden"], batch_first=True, bidirectional=True)
    for suffix, layer in ("l0", ours.forwards), ("l0_reverse", ours.backwards):
        assert isinstance(layer, MaskedLSTM)
        getattr(theirs, f"weight_ih_{suffix}").data = layer.from_input.weight
        getattr(theirs, f"weight_hh_{suffix}").data = layer.from_state.weight
        getattr(theirs, f"bias_ih_{suffix}").data = layer.from_input.bias
        getattr(theirs, f"bias_hh_{suffix}").data.zero_()
    history, mask = articles(5)
    torch.testing.assert_close(ours.states(history, mask), theirs(history)[0])


@pytest.mark.parametrize("content_start", [False, True])
def test_the_global_attention_is_not_uniform(content_start):
    weights = GlobalPreference(WIDTH, 6, 8, 5, 3, content_start).weights(*articles(8))
    assert weights.sum().item() == pytest.approx(1)
    assert weights.max() > 1.5 * weights.min()


@pytest.mark.parametrize("content_start", [False, True])
def test_the_global_attention_learns_to_find_an_article_by_its_vector(content_start):
    preference = GlobalPreference(WIDTH, 6, 8, 5, 3, content_start)
    optimizer = torch.optim.Adam(preference.parameters(), 0.03)
    for _ in range(40):
        trending, places = torch.randn(64, 8, WIDTH), torch.randint(8, (64,))
        trending[torch.arange(64), places, 0] += 6
        found = preference.weights(trending, torch.ones(64, 8).bool())[torch.arange(64), places]
        optimizer.zero_grad()
        (-found.log().mean()).backward()
        optimizer.step()
    assert found.mean() > 0.7


def test_an_articles_weight_depends_on_the_others_beyond_the_softmax():
    preference, (trending, mask) = GlobalPreference(WIDTH, 6, 8, 5, 3, False), articles(8)
    other = torch.cat([trending[:, :2], articles(6)[0]], 1)
    first, second = (preference.weights(each, mask)[0] for each in (trending, other))
    assert abs(first[0] / first[1] - second[0] / second[1]) > 0.01


@pytest.mark.parametrize("content_start", [False, True])
def test_the_personal_attention_moves_with_tau(content_start):
    model = PGTUserEncoder(WIDTH, **SIZES, content_start=content_start)
    history, mask = articles(6)
    states = model.states(history, mask)
    taus = [model.preference(*articles(8, scale=8))[0] for _ in range(2)]
    one, other = (model.personal_weights(states, mask, tau) for tau in taus)
    assert (one - other).abs().max() > 1e-3

    # The same layers without the tanh: tau cancels, and this check would fail.
    def linear(tau):
        joined = model.from_state(states) + model.from_context(tau)[:, None]
        return masked_softmax(model.score(joined).squeeze(-1), mask)

    assert (linear(taus[0]) - linear(taus[1])).abs().max() < 1e-6


def test_the_ablations_lack_what_they_say():
    history, mask = articles(6)
    uniform = PGTWithoutAttention(WIDTH, **SIZES)
    weights = uniform.personal_weights(uniform.states(history, mask), mask, torch.randn(1, 6))
    torch.testing.assert_close(weights, torch.full((1, 6), 1 / 6))
    blind = PGTWithoutTau(WIDTH, **SIZES)
    assert not any("preference" in name for name, _ in blind.named_parameters())
    assert blind(history, mask, NO_ID).shape == (1, WIDTH)


@pytest.mark.parametrize(
    "build",
    [
        lambda: PGTUserEncoder(WIDTH, **SIZES),
        lambda: PGTUserEncoder(WIDTH, **SIZES, content_start=True),
        lambda: PGTWithoutTau(WIDTH, **SIZES),
        lambda: PGTWithoutAttention(WIDTH, **SIZES),
        lambda: OkuraUserEncoder(WIDTH, hidden=6),
        lambda: ParkUserEncoder(WIDTH, hidden=6),
        lambda: PopularityUserEncoder(WIDTH),
        lambda: TrendUserEncoder(WIDTH, **SIZES, heads=2, id_width=0, recent=2),
        lambda: TrendUserEncoder(WIDTH, **SIZES, heads=2, id_width=0, recent=2, content_start=True),
    ],
)
def test_padding_changes_nothing_and_nothing_at_all_is_finite(build):
    model, (history, mask), (trending, _) = build(), articles(3), articles(8)
    listed = torch.arange(8)[None] % 3 > 0
    padded = torch.cat([articles(4, scale=100)[0], history], 1), torch.arange(7)[None] >= 4
    spoiled = torch.where(listed[..., None], trending, 100)
    torch.testing.assert_close(
        model(*padded, NO_ID, spoiled, listed), model(history, mask, NO_ID, trending, listed)
    )
    assert model(history, ~mask, NO_ID, trending, listed & False).isfinite().all()


def test_pgt_ranks_by_distance_and_its_loss_is_the_mean_square():
    model = PGTUserEncoder(2, **SIZES)
    prediction, candidates = torch.tensor([[1.0, 0.0]]), torch.tensor([[[9.0, 0], [1, 1], [1, 0]]])
    assert model.scores(prediction, candidates, torch.zeros(1, 3)).tolist() == [[-32, -0.5, 0]]
    assert model.loss(prediction, candidates, torch.zeros(1, 3)).tolist() == [32]


def test_the_ranking_objective_is_the_usual_softmax_for_candidates_of_one_length():
    model = PGTUserEncoder(WIDTH, **SIZES, objective="ranking")
    prediction, candidates = torch.randn(3, WIDTH), torch.randn(3, 5, WIDTH)
    candidates = 5 * torch.nn.functional.normalize(candidates, dim=-1)
    expected = -torch.einsum("bw,bcw->bc", prediction, candidates).log_softmax(-1)[:, 0]
    torch.testing.assert_close(model.loss(prediction, candidates, torch.zeros(3, 5)), expected)

import pytest
import torch
import transformers

from newsmodels import FedNRMUserEncoder, LanguageNewsEncoder, SplitLanguageModel, click_loss
from newsmodels.layers import MaskedGRU, SelfAttention
from newsmodels.users import LSTURUserEncoder, NAMLUserEncoder

SMALL = {"vocab_size": 40, "num_hidden_layers": 3, "num_attention_heads": 2, "hidden_size": 8}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def user_encoder(**changes):
    sizes = {"hidden": 4, "heads": 2, "attention": 3, "id_width": 2, "recent": 3}
    return FedNRMUserEncoder(6, **sizes | changes)


def language_model(kind="bert"):
    config = transformers.AutoConfig.for_model(kind, **SMALL, intermediate_size=16, hidden_dim=16)
    return transformers.AutoModel.from_config(config)


def titles(count=5):
    tokens = torch.randint(3, 40, (count, 7))
    return tokens, torch.arange(7) < torch.randint(2, 8, (count, 1))


def test_gru_equals_torchs():
    ours, theirs = MaskedGRU(5, 4), torch.nn.GRU(5, 4, batch_first=True)
    theirs.weight_ih_l0, theirs.bias_ih_l0 = ours.from_input.weight, ours.from_input.bias
    theirs.weight_hh_l0, theirs.bias_hh_l0 = ours.from_state.weight, ours.from_state.bias
    items = torch.randn(3, 6, 5)
    torch.testing.assert_close(ours(items, torch.ones(3, 6).bool()), theirs(items)[1][0])


def test_self_attention_equals_torchs():
    ours, theirs = SelfAttention(6, 6, 2), torch.nn.MultiheadAttention(6, 2, batch_first=True)
    theirs.in_proj_weight, theirs.in_proj_bias = ours.project.weight, ours.project.bias
    torch.nn.init.eye_(theirs.out_proj.weight)
    items, mask = torch.randn(2, 4, 6), torch.tensor([[0, 1, 1, 1], [0, 0, 1, 1]]).bool()
    expected = theirs(items, items, items, key_padding_mask=~mask)[0]
    torch.testing.assert_close(ours(items, mask), expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda: user_encoder(hidden=4),
        lambda: user_encoder(hidden=6),
        lambda: NAMLUserEncoder(6, attention=3),
        lambda: LSTURUserEncoder(6, hidden=2).eval(),
    ],
)
def test_padding_changes_no_reader_vector(build):
    encoder, clicks, personal = build(), torch.randn(1, 2, 6), torch.randn(1, 2)
    assert encoder.ignores_padding
    padded = torch.cat([100 * torch.randn(1, 5, 6), clicks], dim=1)
    torch.testing.assert_close(
        encoder(padded, torch.arange(7)[None] >= 5, personal),
        encoder(clicks, torch.ones(1, 2).bool(), personal),
    )


def test_an_empty_history_gives_a_finite_vector_and_gradient():
    encoder = user_encoder()
    reader = encoder(torch.randn(1, 4, 6), torch.zeros(1, 4).bool(), torch.zeros(1, 2))
    reader.sum().backward()
    assert reader.isfinite().all()
    assert all(weight.grad.isfinite().all() for weight in encoder.parameters())


def test_order_counts_only_among_the_recent_clicks():
    encoder, clicks = user_encoder(), torch.randn(1, 6, 6)
    rest = torch.ones(1, 6).bool(), torch.zeros(1, 2)
    reader = encoder(clicks, *rest)
    torch.testing.assert_close(encoder(clicks[:, [2, 1, 0, 3, 4, 5]], *rest), reader)
    assert not torch.allclose(encoder(clicks[:, [0, 1, 2, 5, 4, 3]], *rest), reader, atol=1e-3)


def test_the_id_embedding_changes_the_reader_vector():
    encoder, past = user_encoder(), (3 * torch.randn(1, 6, 6), torch.ones(1, 6).bool())
    one, other = (encoder(*past, torch.full((1, 2), value)) for value in (-5.0, 5.0))
    assert not torch.allclose(one, other, atol=1e-4)


def test_content_start_gives_half_the_mean_of_the_history():
    clicks, mask = torch.randn(1, 6, 6), torch.arange(6)[None] >= 2
    reader = user_encoder(content_start=True)(clicks, mask, torch.randn(1, 2))
    torch.testing.assert_close(reader, clicks[:, 2:].mean(1) / 2)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "mpnet", "roberta"])
@pytest.mark.parametrize("trained", [0, 1, 3])
def test_the_two_halves_equal_the_whole_language_model(kind, trained):
    whole, (tokens, mask) = language_model(kind), titles()
    split = SplitLanguageModel(whole, trained).train()
    expected = whole(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
    torch.testing.assert_close(split(split.frozen(tokens, mask), mask)[mask], expected[mask])


def test_only_the_top_layers_train():
    split, (tokens, mask) = SplitLanguageModel(language_model(), 2), titles()
    split(split.frozen(tokens, mask), mask).square().sum().backward()
    moved = {name.split(".")[3] for name, w in split.named_parameters() if w.grad is not None}
    assert moved == {"1", "2"}


def test_too_many_trained_layers_are_refused():
    with pytest.raises(ValueError, match="4 layers of an encoder with 3"):
        SplitLanguageModel(language_model(), 4)


def test_news_content_start_keeps_the_geometry_of_centred_titles():
    split, (tokens, mask) = SplitLanguageModel(language_model(), 0), titles(30)
    states = split.frozen(tokens, mask)
    encoder = LanguageNewsEncoder(split, width=10, attention=3)
    encoder.start_from_content([(states, mask)])
    means = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    centred, vectors = means - means.mean(0), encoder(states, mask)
    ours, expected = vectors @ vectors.T, centred @ centred.T
    torch.testing.assert_close(ours / ours.trace(), expected / expected.trace())


def test_the_loss_is_cross_entropy_on_the_first_score():
    scores = torch.randn(4, 5)
    expected = torch.nn.functional.cross_entropy(scores, torch.zeros(4).long(), reduction="none")
    torch.testing.assert_close(click_loss(scores), expected)


def test_the_residual_gate_starts_closed_and_can_open():
    gated, plain = user_encoder(residual=True), user_encoder()
    plain.load_state_dict(gated.state_dict(), strict=False)
    inputs = torch.randn(1, 6, 6), torch.ones(1, 6).bool(), torch.zeros(1, 2)
    torch.testing.assert_close(gated(*inputs), plain(*inputs))
    gated(*inputs).sum().backward()
    assert gated.gate.grad.abs() > 0

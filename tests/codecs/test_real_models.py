"""Models and tables as users bring them: with statistics, complex buffers and many columns."""

import numpy as np
import pandas as pd
import pytest
import torch

import secagg
from secagg.codecs import ClippedMean, Mean, ModelMean, PooledMoments, PooledQuantiles, Weighted
from secagg.parties.fedavg.clipping import ClippedUpdateMean, NormLimit
from secagg.parties.fedavg.update import Update, UpdateMean
from secagg.parties.fedavg.variances import variances_in
from tests.codecs.test_model_mean import added

NAMINGS = {
    "torch": lambda place, name: name,
    "keras": lambda place, name: name.replace(".running_var", "/moving_variance:0"),
    "unnamed": lambda place, name: str(place),
}


def examples(count):
    """Small features, so that their variances are no larger than the noise."""
    labels = torch.randint(2, (count,))
    return 0.1 * (torch.randn(count, 4) + 2 * labels[:, None] - 1), labels


@pytest.mark.parametrize("naming", NAMINGS.values(), ids=NAMINGS)
def test_batch_norm_predicts_under_an_epsilon(naming):
    torch.manual_seed(0)
    nn = torch.nn
    network = nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 2))
    names = {name: naming(*pair) for pair in enumerate(network.state_dict()) for name in pair[1:]}

    def arrays():
        return {names[name]: x.numpy().copy() for name, x in network.state_dict().items()}

    def load(model):
        network.load_state_dict({name: torch.tensor(model[own]) for name, own in names.items()})

    def trained(model):
        load(model)
        for _ in range(5):
            features, labels = examples(32)
            network.train().zero_grad()
            nn.functional.cross_entropy(network(features), labels).backward()
            for parameter in network.parameters():
                parameter.data -= 0.1 * parameter.grad
        return Update(arrays(), 1, {})

    model, (features, labels) = arrays(), examples(500)
    for _ in range(12):
        codec = ClippedUpdateMean(model, (), NormLimit(1.0, 16, secagg.Privacy(4, 1e-5), 12))
        encoding, sums = added(codec, [trained(model) for _ in range(4)] * 25)
        load(model := encoding.decode(sums, 100).arrays)
        assert (scores := network.eval()(features)).isfinite().all()
    assert (scores.argmax(1) == labels).float().mean() > 0.8


def test_biases_and_logarithms_of_variances_may_turn_negative():
    ones = np.ones(3)
    model = {"0": np.ones((3, 3)), "1": ones, "2": 0 * ones, "3": -ones, "bias": ones}
    assert not variances_in(model | {"log_var": -ones}, 0.1)


TURNS = np.exp(1j * np.arange(6).reshape(2, 3)).astype(np.complex64)


@pytest.mark.parametrize("turns", [TURNS, TURNS.T, torch.from_numpy(TURNS).conj(), TURNS[0, 1]])
def test_complex_tensors_are_averaged_in_their_dtype(turns):
    model = {"buffer": turns, "trained": turns}
    inputs = [Weighted(model | {"trained": turns * k}, 1) for k in (1j, 2j, 3j)]
    mean, _ = secagg.simulate(ModelMean(model), inputs).value
    assert np.all(np.asarray(mean["buffer"] == turns))
    plain = [value for value, _ in inputs]
    others = [
        secagg.simulate(c, plain).value for c in (Mean(model), ClippedMean(model, 20, bits=24))
    ]
    for result in mean, *others:
        assert (type(result["trained"]), result["trained"].dtype) == (type(turns), turns.dtype)
        assert abs(result["trained"] - turns * 2j).max() < 1e-3


@pytest.mark.parametrize("clipped", [False, True])
def test_fedavg_takes_complex_arrays(clipped):
    model = {"turns": TURNS}
    codec = (
        ClippedUpdateMean(model, (), NormLimit(20.0, 24)) if clipped else UpdateMean("train", model)
    )
    mean = secagg.simulate(codec, [Update({"turns": TURNS * k}, 1, {}) for k in (1j, 2j, 3j)]).value
    np.testing.assert_allclose(mean.arrays["turns"], TURNS * 2j, atol=1e-3, strict=True)


COLUMNS = [f"systolic blood pressure at visit {visit}" for visit in range(2000)]


def test_pooled_statistics_take_thousands_of_named_columns():
    tables = [pd.DataFrame(np.full((2, len(COLUMNS)), x), columns=COLUMNS) for x in (1.0, 2.0, 6.0)]
    assert secagg.simulate(PooledMoments(COLUMNS), tables).value[COLUMNS[-1]].mean == 3
    quantiles = secagg.simulate(PooledQuantiles(0, 10, COLUMNS, bins=10), tables).value
    assert quantiles[COLUMNS[-1]].quantile(0.5) == 2.5


def test_parties_still_agree_on_every_one_of_many_columns():
    same, other = PooledMoments(COLUMNS[::-1]), PooledMoments([*COLUMNS[1:], "age"])
    assert same.description == PooledMoments(COLUMNS).description != other.description
    assert PooledMoments(["age"]).description == '{"codec":"pooled moments","columns":["age"]}'

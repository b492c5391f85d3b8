"""Models that a mean cannot take as they are."""

import numpy as np
import pytest

import secagg
from tests.flower.memory import record
from tests.flower.test_averaging import train, usual
from tests.flower.test_series import federation

MAY_DROP = {"secagg-dropout": 0.25}


def diverging(count, value=np.nan):
    return lambda p: ({"w": np.full(2, value)}, usual(p)[1]) if p < count else usual(p)


@pytest.mark.parametrize("config", [{}, MAY_DROP, MAY_DROP | {"secagg-max-norm": 9}], ids=str)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_three_diverged_nodes_of_four_do_not_show_the_fourth(tmp_path, config, value):
    with pytest.raises(secagg.RoundAborted, match="3 of 4"):
        train(federation(tmp_path, 4, diverging(3, value), **config))


def test_one_diverged_node_ends_the_round_unless_a_dropout_is_stated(tmp_path):
    with pytest.raises(secagg.RoundAborted, match="1 of 4"):
        train(federation(tmp_path / "a", 4, diverging(1)))
    mean, _ = train(federation(tmp_path / "b", 4, diverging(1), **MAY_DROP))
    assert mean["arrays"]["w"].numpy() == pytest.approx([1.5, 1.5])


@pytest.mark.parametrize("config", [{}, {"secagg-max-norm": 9}], ids=str)
def test_a_complex_buffer_is_averaged(tmp_path, config):
    def result(place):
        return {"w": np.full(2, place + 1j, np.complex64)}, usual(place)[1]

    mean, _ = train(federation(tmp_path, 4, result, **config), record(w=np.zeros(2, np.complex64)))
    assert mean["arrays"]["w"].numpy() == pytest.approx([1.5 + 1j] * 2, abs=1e-2)

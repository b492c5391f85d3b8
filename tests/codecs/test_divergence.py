"""A model that has diverged is a failure, and never fills a place in the quorum."""

import numpy as np
import pytest

from secagg import TooFewClients
from secagg.codecs import ClippedMean, ClippedSum, ModelMean, Weighted
from secagg.parties.fedavg.clipping import ClippedUpdateMean, NormLimit
from secagg.parties.fedavg.update import Update, UpdateMean
from tests.drivers.classroom import MALICIOUS, ONE_MAY_DROP, Classroom

MODEL = {"w": np.zeros(4, np.float32)}
NEUTRAL = Update({}, 7, None)


def model(value):
    return {"w": np.full(4, value, np.float32)}


def update(value):
    return Update(model(value), 7, {"loss": 1.0})


PLAIN, CLIPPED = UpdateMean("train", MODEL), ClippedUpdateMean(MODEL, (), NormLimit(9.0, 16))
CASES = {
    "model, NaN": (ModelMean(MODEL), Weighted(model(1), 7), Weighted(model(np.nan), 7)),
    "model, overflow": (ModelMean(MODEL), Weighted(model(1), 7), Weighted(model(1e30), 7)),
    "clipped sum": (ClippedSum(MODEL, 9), model(1), model(np.inf)),
    "clipped mean": (ClippedMean(MODEL, 9), model(1), model(np.nan)),
    "update, NaN": (PLAIN, update(1), update(np.nan)),
    "update, neutral": (PLAIN, update(1), NEUTRAL),
    "clipped update, NaN": (CLIPPED, update(1), update(np.nan)),
    "clipped update, neutral": (CLIPPED, update(1), NEUTRAL),
}
each_case = pytest.mark.parametrize(("codec", "good", "bad"), CASES.values(), ids=CASES)


@each_case
def test_where_everyone_is_needed_one_voids_the_round(codec, good, bad):
    with pytest.raises(TooFewClients, match="1 of 5 clients had no usable input"):
        Classroom(codec, [bad, *[good] * 4], MALICIOUS).run()


@each_case
def test_under_a_dropout_they_do_not_count_towards_the_quorum(codec, good, bad):
    assert Classroom(codec, [bad, *[good] * 4], ONE_MAY_DROP).run().unusable == 1
    with pytest.raises(TooFewClients, match="2 of 5 clients had no usable input"):
        Classroom(codec, [bad, bad, *[good] * 3], ONE_MAY_DROP).run()


@pytest.mark.parametrize("bad", [NEUTRAL, update(np.nan)], ids=["neutral", "diverged"])
def test_the_total_weight_of_updates_does_not_tell_who_failed(bad):
    assert Classroom(PLAIN, [bad, *[update(1)] * 4], ONE_MAY_DROP).run().value.weight == 35

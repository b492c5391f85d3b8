import numpy as np
import pytest

from fedrec.data.synthetic import generate


def test_generated_hooks_draw_clicks_but_leave_no_trace_in_histories():
    data = generate(readers=1500, articles=2000)
    draws = np.array(["exclusive" in title for title in data.articles.titles])
    shown = data.train.candidates.values
    assert draws[shown[data.train.clicked]].mean() > 1.7 * draws[shown].mean()
    assert draws[data.train.history.values].mean() == pytest.approx(draws.mean(), abs=0.04)

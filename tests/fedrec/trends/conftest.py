import numpy as np
import pytest

from fedrec.data.clicklog import to_next_clicks
from fedrec.data.trending import generate_log, write_globo
from fedrec.recipes import CENTRAL, load_recipe
from secagg import codecs


@pytest.fixture(scope="session")
def log():
    return generate_log(readers=42, articles=60, sessions=3, days=1)


@pytest.fixture(scope="session")
def next_clicks(log):
    return to_next_clicks(log)


@pytest.fixture(scope="session")
def globo(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("globo")
    write_globo(log, folder)
    return folder


@pytest.fixture(scope="session")
def tiny(small):
    """Recipe keys under which a day has eight periods, and all takes milliseconds."""
    trends = {"report_period": 10_800, "trend_window": 21_600, "pool": 20}
    trends["popular"] = 5
    return {**small, **trends, "aggregator": "ideal", "trend_sums": "drawn", "drop_rate": 0}


@pytest.fixture(scope="session")
def recipe(tiny):
    def load(name, mode="protected", **changes):
        level = CENTRAL if mode == "central" else {"privacy": mode}
        groups = {} if mode == "protected" else {"trend_group": 14}
        return load_recipe(name, **{**tiny, **level, **groups, **changes})

    return load


@pytest.fixture
def noiseless(monkeypatch):
    monkeypatch.setattr(codecs.Skellam, "sample", lambda *given: np.zeros(given[-1], np.int64))


@pytest.fixture
def fit(fedrec, tiny, tmp_path):
    def train(data, *options, out="run"):
        settings = [f"--set={key}={value}" for key, value in tiny.items()]
        return fedrec("train", data, "--out", tmp_path / out, "--hold-out", *settings, *options)

    return train

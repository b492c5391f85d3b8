"""A run that stops while it collects reports."""

import pkgutil
from dataclasses import replace
from unittest.mock import patch

import pytest

from fedrec.data.clicklog import to_next_clicks
from fedrec.data.dataset import DAY
from fedrec.data.trending import generate_log
from fedrec.errors import RunError
from fedrec.federation.spending import BUDGET_FILE
from fedrec.federation.transport import Request
from fedrec.recipes import load_recipe
from fedrec.training.checkpointing import fit
from fedrec.training.federated import Trainer

# Few periods, of which the first ends before the training data does.
LONG = {"report_period": 3 * DAY, "trend_window": 3 * DAY}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def log():
    return generate_log(4, 60, sessions=8, days=5)


def stopping(monkeypatch, error, after):
    """The server fails as it is about to ask for one more sum."""
    allowed, real = iter(range(after)), Request.for_report

    def request(*arguments):
        if next(allowed, None) is None:
            monkeypatch.setattr(Request, "for_report", real)
            raise error
        return real(*arguments)

    monkeypatch.setattr(Request, "for_report", request)


def test_stored_sums_need_their_data_and_their_ledger(log, tmp_path, monkeypatch):
    data, recipe = to_next_clicks(log), load_recipe("pop", group_size=3, drop_rate=0, **LONG)
    stopping(monkeypatch, Killed, after=1)
    with pytest.raises(Killed):
        fit(tmp_path, data, recipe)
    with pytest.raises(RunError, match="other data"):
        fit(tmp_path, replace(data, test=data.test.take([0])), recipe, resume=True)
    (tmp_path / "devices" / BUDGET_FILE).unlink()
    with pytest.raises(RunError, match="is gone"):
        fit(tmp_path, data, recipe, resume=True)


@pytest.mark.parametrize(
    ("sums", "after", "lost"),
    [
        ("drawn", "fedrec.simulation.drawn_sums.DrawnSums.total", 0),
        ("drawn", "fedrec.runs.folder.RunFolder.save_trends", 0),
        ("devices", "fedrec.simulation.transport.SimulatedTransport.aggregate", 1),
    ],
)
def test_unused_drawn_sums_are_drawn_again_but_no_device_reports_again(
    log, tmp_path, sums, after, lost
):
    real = pkgutil.resolve_name(after)

    def dying(*arguments):
        real(*arguments)
        raise Killed

    data = to_next_clicks(log)
    recipe = load_recipe("pop", group_size=3, drop_rate=0, trend_sums=sums, report_period=DAY)
    with patch(after, dying), pytest.raises(Killed):
        fit(tmp_path, data, recipe)
    assert fit(tmp_path, data, recipe, resume=True).manifest.trends.reports.lost == lost


@pytest.mark.parametrize("error", [Killed, RunError])
def test_a_stop_while_collecting_loses_no_sum(tmp_path, monkeypatch, error):
    data = to_next_clicks(generate_log(6, 60, sessions=8, days=5))
    recipe = load_recipe("pop", group_size=3, trend_group=3, privacy="paper", drop_rate=0, **LONG)
    stopping(monkeypatch, error, after=3)  # between the two groups of the second period
    with pytest.raises(error):
        fit(tmp_path, data, recipe)
    assert len(list((tmp_path / "server/totals").iterdir())) == 2
    resumed = fit(tmp_path, data, recipe, resume=True)
    assert resumed.manifest.trends.reports.lost == 0
    assert not (tmp_path / "server/totals").exists()
    whole = Trainer(data, recipe).model.trends
    assert resumed.model.trends.clicks.tolist() == whole.clicks.tolist() != []

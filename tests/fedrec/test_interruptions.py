"""Runs that are killed or fail, that share a ledger, or that have a day's share of the budget."""

import pkgutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedrec as package
import secagg
from fedrec.data import view
from fedrec.data.dataset import DAY
from fedrec.data.trending import generate_log, write_tables
from fedrec.errors import DataError, FedRecError, RunError
from fedrec.evaluation.metrics import Evaluation
from fedrec.federation.server import Server
from fedrec.federation.tasks import PairsTask, UnionTask, UpdateTask
from fedrec.recipes import load_recipe
from fedrec.runs.folder import RunFolder
from fedrec.runs.manifest import read_manifest
from fedrec.simulation.drawn_sums import DrawnSums
from fedrec.simulation.fleet import Fleet
from fedrec.simulation.transport import SimulatedTransport
from fedrec.training.federated import Trainer
from fedrec.trends.table import Trends
from secagg.codecs import Skellam

LOG = generate_log(readers=20, articles=90, sessions=6, days=3)
START = int(LOG.time[0]) // DAY * DAY
NO_PAIRS = np.zeros(0, np.int64)


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


def ledger(run):
    with closing(sqlite3.connect(f"{run}/devices/budget.sqlite")) as db:
        return list(db.iterdump())


def failing(patch, owner, name, error, when):
    """Makes the method raise once, after the first call whose arguments `when` accepts."""
    real = getattr(owner, name)

    def method(*given):
        result = real(*given)
        if when(*given):
            patch.setattr(owner, name, real)
            raise error
        return result

    patch.setattr(owner, name, method)


def until(day, log=LOG):
    return view(log.between(0, START + day * DAY), "recent", 0, False, hold_out=False)


@pytest.fixture
def keys(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return {**small, "aggregator": "ideal", "drop_rate": 0, "group_size": 3, "trend_sums": "drawn"}


@pytest.fixture
def asked(monkeypatch):
    """The kind of each task that reaches the devices."""
    kinds, real = [], SimulatedTransport.aggregate

    def aggregate(transport, request):
        kinds.append(type(request.task))
        return real(transport, request)

    monkeypatch.setattr(SimulatedTransport, "aggregate", aggregate)
    return kinds


def test_a_run_killed_in_its_first_round_keeps_the_statistic_of_pairs(data, keys, asked):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Server, "collect", kill)
        package.train(data, "run", **keys, epsilon=100)
    run = package.train(data, "run", resume=True)
    assert asked.count(PairsTask) == 1 and run.model.user.scorer.centre.any()
    assert (run.round, run.manifest.checkpoints[-1].lost) == (4, 0)


def test_a_daily_run_killed_while_it_draws_sums_resumes(keys):
    package.train(until(1), "first", "counts", **keys, report_period=21_600)
    real = DrawnSums.total
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(DrawnSums, "total", lambda *given: kill(real(*given)))
        package.train(until(2), "second", start_from="first")
    reports = package.train(until(2), "second", resume=True).manifest.trends.reports
    assert (reports.periods, reports.lost) == (4, 0)


@pytest.mark.parametrize(
    ("after", "paid"),
    [
        ("fedrec.training.staging.StagedTrends.save", False),
        ("fedrec.simulation.drawn_sums.DrawnSums.settle", True),
        ("fedrec.training.federated.Trainer.check_trends", True),
    ],
)
def test_a_daily_run_killed_as_it_pays_for_drawn_sums_keeps_them_only_if_paid(keys, after, paid):
    package.train(until(1), "first", "counts", **keys, report_period=21_600)
    real = pkgutil.resolve_name(after)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(after, lambda *given: kill(real(*given)))
        package.train(until(2), "second", start_from="first")
    assert not Path("second/server/trends.safetensors").exists()
    drawn = Path("second/devices/staged/server/trends.safetensors").read_bytes()
    source = package.train(until(2), "second", resume=True).manifest.trends
    assert (source.reports.periods, source.reports.lost, source.end) == (4, 0, START + 2 * DAY)
    assert (Path("second/server/trends.safetensors").read_bytes() == drawn) == paid
    assert not Path("second/devices/staged").exists()
    assert package.train(until(3), "third", start_from="second").manifest.trends.reports.lost == 0


@pytest.mark.parametrize(
    ("owner", "name", "error", "when"),
    [
        (Trainer, "check_trends", DataError("no trends"), lambda *_: True),
        (DrawnSums, "settle", secagg.UsageError("disk full"), lambda *_: True),
        (RunFolder, "save_trends", OSError("disk full"), lambda run, *_: run.path.name == "second"),
        (secagg.Budget, "record", KeyboardInterrupt(), lambda _, name, __: b"drawn" in name),
    ],
)
def test_a_daily_run_that_fails_once_it_has_begun_to_pay_keeps_its_sums(
    keys, monkeypatch, owner, name, error, when
):
    package.train(until(1), "first", "counts", **keys, report_period=21_600)
    failing(monkeypatch, owner, name, error, when)
    with pytest.raises(type(error)):
        package.train(until(2), "second", start_from="first")
    paid = ledger("first")
    drawn = Path("second/devices/staged/server/trends.safetensors").read_bytes()
    with pytest.raises(RunError, match="add --resume"):
        package.train(until(2), "second", start_from="first")
    package.train(until(2), "second", start_from="first", resume=True)
    assert Path("second/server/trends.safetensors").read_bytes() == drawn
    assert ledger("first") == paid


def test_a_daily_run_that_fails_before_it_pays_frees_its_folder(keys, monkeypatch):
    package.train(until(1), "first", "counts", **keys, report_period=21_600)
    failing(monkeypatch, DrawnSums, "total", RunError("no sum"), lambda *_: True)
    with pytest.raises(RunError, match="no sum"):
        package.train(until(2), "second", start_from="first")
    assert package.train(until(2), "second", start_from="first").manifest.trends.reports.lost == 0


@pytest.mark.parametrize("sums", ["drawn", "devices"])
def test_the_earlier_weights_are_read_before_anyone_pays(keys, sums):
    package.train(until(1), "first", "counts", **keys, report_period=21_600)
    paid, [weights] = ledger("first"), Path("first/server").glob("model-*")
    whole = weights.read_bytes()
    weights.write_bytes(b"")
    with pytest.raises(RunError, match="damaged"):
        package.train(until(2), "second", start_from="first", trend_sums=sums)
    assert ledger("first") == paid
    weights.write_bytes(whole)
    assert package.train(until(2), "second", start_from="first").manifest.trends.reports.lost == 0


def test_trends_that_would_come_after_every_click_are_not_asked_for(keys, asked):
    keys |= {"trend_sums": "devices", "report_period": DAY, "epsilon": 100}
    clicks = view(LOG.between(0, START + DAY), "recent", 0, next_click=True, hold_out=False)
    with pytest.raises(DataError, match="has any trends"):
        package.train(clicks, "run", "pgt", **keys)
    assert not asked and not Path("run/run.json").exists()


@pytest.mark.parametrize("share", ["validation_share", "pairs_share"])
def test_a_share_too_small_for_its_noise_is_refused_before_anyone_pays(keys, asked, share):
    keys |= {"trend_sums": "devices", "report_period": DAY, share: 1e-25}
    with pytest.raises(secagg.UsageError, match="noise"):
        package.train(until(2), "run", "counts-and-content", **keys)
    assert not asked and not Path("run/run.json").exists()


def test_paid_trends_that_show_no_click_are_kept_by_a_run_of_no_rounds(keys, monkeypatch):
    monkeypatch.setattr(Trends, "counted", lambda _, times: np.zeros(len(times), np.bool_))
    clicks = view(LOG.between(0, START + DAY), "recent", 0, next_click=True, hold_out=False)
    with pytest.raises(DataError, match="has any trends"):
        package.train(clicks, "run", "pgt", **keys, report_period=21_600)
    paid = ledger("run")
    assert package.train(clicks, "run", resume=True, rounds=0).manifest.trends.reports.lost == 0
    assert ledger("run") == paid


@pytest.mark.parametrize(("name", "kept"), [("_union", 2), ("set_gradients", 0)])
def test_ctrl_c_keeps_the_rounds_that_were_paid_for_but_no_half_step(
    data, keys, asked, monkeypatch, name, kept
):
    keys |= {"epsilon": 100, "checkpoint_every": 9}
    failing(monkeypatch, Server, name, KeyboardInterrupt, lambda *_: updates() == 2 + (not kept))

    def updates():
        return asked.count(UpdateTask)

    with pytest.raises(KeyboardInterrupt):
        package.train(data, "run", **keys)
    assert read_manifest(Path("run")).rounds_done == kept
    if kept:
        run = package.train(data, "run", resume=True)
        assert (run.round, run.manifest.checkpoints[-1].lost, updates()) == (4, 0, 4)


@pytest.mark.parametrize(("stop", "used"), [(2, 0), (4, 4)])
def test_an_unscored_checkpoint_is_used_only_if_it_is_the_last(data, keys, monkeypatch, stop, used):
    def validate(server, number, transport):
        if number == stop:
            raise KeyboardInterrupt
        return Evaluation({"auc": 1 / (1 + number)}, 1, 0)

    monkeypatch.setattr(Server, "validate", validate)
    keys |= {"epsilon": 100, "checkpoint_every": 2, "validation_share": 0.1, "patience": 0}
    with pytest.raises(KeyboardInterrupt):
        package.train(data, "run", **keys)
    assert package.load("run").round == stop
    assert package.train(data, "run", resume=True).round == package.load("run").round == used


@pytest.mark.parametrize("later", [0, 1])
def test_of_two_runs_that_draw_on_one_ledger_at_once_only_one_keeps_its_sums(later, tmp_path):
    """Each would use up most of a reader's squares, whether they begin with one period or not."""
    recipe = load_recipe("counts", report_period=21_600, drop_rate=0)
    first, second = (DrawnSums(fleet := Fleet(until(3), recipe, tmp_path)) for _ in range(2))
    for period in (periods := fleet.reporting.periods):
        first.total(period, NO_PAIRS)
        if period >= periods[later]:
            second.total(period, NO_PAIRS)
    first.settle()
    with pytest.raises(FedRecError, match="another run"):
        second.settle()
    used = [fleet.account(reader).used_by_reports.spent for reader in range(len(LOG.readers))]
    assert fleet.reporting.prepaid / 2 < max(used) <= fleet.reporting.prepaid


def test_a_last_report_that_ends_after_the_budget_period_gets_no_second_budget(monkeypatch):
    monkeypatch.setattr(Skellam, "sample", lambda *given: np.zeros(given[-1], np.int64))
    fleet = Fleet(until(2), load_recipe("pop", report_period=100_000, trend_total=1, drop_rate=0))
    terms, sums = fleet.reporting, DrawnSums(fleet)
    assert terms.end_of(terms.periods[-1]) > fleet.period.end
    counted = sum(sums.total(period, NO_PAIRS).counts.sum() for period in terms.periods)
    assert counted == len(np.unique(fleet.events.reader))


@pytest.mark.parametrize("needs", [{"trained_layers": 1}, {"max_download": 0}])
def test_a_daily_run_renews_the_joint_news_set_without_asking_for_one(needs, keys, asked):
    def joint(run):
        files = RunFolder(Path(run))
        return {files.load_catalogue().ids[number] for number in files.load_joint_news()}

    keys |= {"epsilon": 100, "union_share": 0.9, "participations": 1}
    package.train(until(2), "first", "default", **keys, **needs)
    later = until(3)
    columns = {name: [*column, column[-1]] for name, column in vars(later.articles).items()}
    columns["ids"][-1] = "new"
    later = replace(later, articles=type(later.articles)(**columns))
    run = package.train(later, "second", start_from="first")
    assert (run.round, run.manifest.checkpoints[-1].lost, asked.count(UnionTask)) == (1, 0, 1)
    assert joint("second") - joint("first") == {"new"}
    assert len(joint("second")) == len(joint("first"))


def test_a_log_of_two_years_is_asked_only_for_the_weeks_that_count(keys):
    years = replace(LOG, time=START + (LOG.time - START) * 243)
    data = view(years, "recent", 0, False, hold_out=False)
    package.train(data, "run", trend_sums="drawn", language_model=keys["language_model"])
    run = package.load("run")
    assert 30 * 72 < run.manifest.trends.reports.periods < 45 * 72
    assert run.recommend([LOG.articles.ids[0]])


def test_the_times_of_clicks_do_not_move_the_start_of_a_long_logs_reports():
    def start(days):
        time = np.append(np.linspace(START, START + days * DAY, len(LOG) - 1), START + 400 * DAY)
        data = view(replace(LOG, time=time.astype(np.int64)), "recent", 0, False, hold_out=False)
        return Fleet(data, load_recipe("counts")).reporting.periods.start

    assert start(365) == start(366) == start(399)


@pytest.mark.parametrize("lapsed", [False, True])
def test_train_says_when_most_readers_have_left(fedrec, keys, lapsed):
    time = LOG.time + 40 * DAY * lapsed * (np.arange(len(LOG)) >= len(LOG) - 5)
    write_tables(replace(LOG, time=time), Path("log"))
    settings = [f"--set={key}={value}" for key, value in keys.items()]
    daily = "--recipe=counts", "--set=report_period=86400"
    code, printed, _ = fedrec("train", "log", "--out=run", *daily, *settings)
    assert (code, "readers read in its last 30 days" in " ".join(printed.split())) == (0, lapsed)


def test_a_stray_time_in_the_future_is_refused():
    stray = replace(LOG, time=np.append(LOG.time[:-1], START + 9999 * DAY))
    with pytest.raises(DataError, match="remove any stray times"):
        Fleet(view(stray, "recent", 0, False, hold_out=False), load_recipe("counts"))


def test_a_device_is_online_from_a_click_to_the_end_of_that_hour():
    fleet = Fleet(until(3), load_recipe("counts", online="reading", drop_rate=0))
    for period in np.unique(LOG.time // 3600 * 3 + np.arange(3)[:, None]).tolist():
        so_far = (LOG.time // 3600 == period // 3) & (LOG.time // 1200 <= period)
        assert set(np.flatnonzero(fleet.phases_heard(period))) == set(LOG.reader[so_far])

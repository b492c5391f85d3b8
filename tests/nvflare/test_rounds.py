import tempfile
from pathlib import Path

import numpy as np
import pytest
from nvflare.apis.dxo import from_shareable
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.widgets.convert_to_fed_event import ConvertToFedEvent
from nvflare.fuel.utils import fobs

from secagg import Budget, RoundAborted
from secagg.drivers.nvflare.route import SiteRoute
from secagg.nvflare import SecureExecutor
from secagg.parties.coordinator import Coordinator
from secagg.protocol.series import SeriesRound
from secagg.testing import check_aggregator
from tests.nvflare.memory import START, Server, sites_for


def script(step, *, diff=False, fails_from=None, log=None):
    """Add `step` to the model in place, with weight `step`."""

    def train(received):
        if log is not None:
            log.append(received.current_round)
        if fails_from is not None and received.current_round >= fails_from:
            raise ValueError("patient 4711")
        params = {"w": received.params["w"], "steps": received.params["steps"] + step}
        params["w"] += np.float32(step / 100)
        if diff:
            params = {"w": np.full(6, step / 100, np.float32), "steps": np.array(step)}
        return FLModel(
            params_type="DIFF" if diff else "FULL",
            params=params,
            metrics={"loss": np.float32(step), "note": "patient 4711"},
            meta={"NUM_STEPS_CURRENT_ROUND": step, "note": "patient 4711"},
        )

    return train


def healthy(count=3):
    return [script(step) for step in range(1, count + 1)]


def run(sites, **options):
    server = Server(sites, **options)
    server.run()
    return server


def test_the_driver_conforms(tmp_path, monkeypatch):
    rounds, begin = [], SeriesRound._begin
    monkeypatch.setattr(SeriesRound, "_begin", lambda self: (rounds.append(self), begin(self)))

    monkeypatch.setattr("secagg.drivers.nvflare.executor.task_of", bytes)

    def aggregate(scenario):
        threat = {k: v for k, v in vars(scenario.threat).items() if v is not None}
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        sites = sites_for(folder, scenario.inputs, threat=threat.pop("server"), **threat)
        server = Server(sites)
        coordinator = Coordinator()
        route = SiteRoute(server.sample_clients(), server._exchange, b"a task")
        present = coordinator.introductions.attendance(route.nodes(), route)
        for place, site in enumerate(sites):
            site.executor._codec = lambda _: scenario.codec
            site.executor._input = lambda *_, place=place: scenario.values[place]
            site.is_silent = lambda place=place: scenario.silent(place, rounds[-1].phase)
        result = coordinator.run(scenario.codec, present, route)
        return result.value, result.included

    outcomes = check_aggregator(aggregate, series=True, examples=40)
    assert len(outcomes) > 1 and outcomes["result"] >= 12


def test_full_and_diff_results_give_the_weighted_mean_in_one_exchange(tmp_path):
    server = run(sites_for(tmp_path, [script(1), script(2, diff=True), script(3)]), num_rounds=3)
    mean, last = 14 / 6, server.saved[-1]
    np.testing.assert_allclose(last.params["w"], START["w"] + 3 * mean / 100, atol=1e-6)
    assert last.params["steps"] == pytest.approx(3 * mean)
    assert last.metrics == {"loss": pytest.approx(mean)}
    assert len(server.results) == 3 * (2 + 3)
    assert all(set(result) <= {"reply", "__headers__"} for result in server.results)
    assert not any(b"patient" in fobs.dumps(x) or b"loss" in x["reply"] for x in server.results)


def test_a_round_that_is_asked_again_trains_once(tmp_path):
    def leaping(received):
        return script(1 if received.current_round < 2 else 10**6, log=log)(received)

    log = []
    server = run(sites_for(tmp_path, [leaping, *healthy(2)]), num_rounds=3)
    assert len(server.results) > 3 * (2 + 3) and log == [0, 1, 2]


def test_under_a_dropout_a_round_that_does_not_fit_is_skipped(tmp_path):
    def leaping(received):
        return script(1 if received.current_round < 2 else 10**6)(received)

    server = run(sites_for(tmp_path, [leaping, *healthy()], dropout=0.25), num_rounds=4)
    steps = [float(model.params["steps"]) for model in server.saved]
    assert steps[1] == steps[2] < steps[3]


def test_the_mean_metric_stops_the_job_early(tmp_path):
    assert run(sites_for(tmp_path, healthy()), stop_cond="loss < 3").current_round == 0


def test_a_failed_script_ends_the_job_and_is_not_named(tmp_path):
    server = Server(sites_for(tmp_path, [*healthy(2), script(3, fails_from=1)]))
    with pytest.raises(RoundAborted) as caught:
        server.run()
    assert "site-" not in str(caught.value) and "4711" not in str(caught.value)
    assert len({len(result["reply"]) for result in server.results[-3:]}) == 1


def test_under_a_dropout_a_failed_script_keeps_its_weight(tmp_path):
    sites = sites_for(tmp_path, [*healthy(3), script(4, fails_from=1)], dropout=0.25)
    first, second = run(sites, num_rounds=2).saved
    assert second.params["steps"] - first.params["steps"] == pytest.approx(14 / 10)
    assert second.metrics is None


@pytest.mark.parametrize("settings", [{}, {"dropout": 0.25}], ids=str)
def test_three_diverged_sites_of_four_do_not_show_the_fourth(tmp_path, settings):
    def diverging(received):
        if received.current_round:
            received.params["w"][:] = np.nan
        return script(1)(received)

    server = Server(sites_for(tmp_path, [diverging] * 3 + [script(4)], **settings))
    with pytest.raises(RoundAborted, match="3 of 4"):
        server.run()
    assert len(server.saved) == 1


def test_a_complex_buffer_is_averaged(tmp_path, monkeypatch):
    def turning(step):
        return lambda received: FLModel(params={"phase": received.params["phase"] + step * 1j})

    monkeypatch.setitem(START, "phase", np.ones(2, np.complex64))
    (model,) = run(sites_for(tmp_path, [turning(step) for step in (1, 2, 3)]), num_rounds=1).saved
    assert model.params["phase"] == pytest.approx([1 + 2j] * 2, rel=1e-5)


def test_everyone_is_needed_unless_the_sites_state_a_dropout(tmp_path):
    with pytest.raises(RoundAborted, match="secagg-dropout"):
        run(sites_for(tmp_path / "a", healthy(4))[:3])
    server = run(sites_for(tmp_path / "b", healthy(4), dropout=0.25)[:3], num_rounds=1)
    assert server.saved[0].params["steps"] == pytest.approx(14 / 6)


def test_an_epsilon_sends_no_metrics_and_runs_out(tmp_path):
    target = {"max_norm": 1.0, "epsilon": 2.0, "delta": 1e-6, "rounds": 2}
    server = Server(sites_for(tmp_path, healthy(), **target), num_rounds=3)
    with pytest.raises(RoundAborted, match="budget"):
        server.run()
    assert [(model.metrics, model.params["steps"]) for model in server.saved] == [(None, 0)] * 2


def test_only_an_epsilon_lasts_for_the_job(tmp_path):
    server = run(sites_for(tmp_path, healthy(), epsilon=2.0, delta=1e-6), num_rounds=3)
    spent = [Budget(path, 2, 1e-6).epsilon_spent for path in tmp_path.rglob("*.budget")]
    assert len(server.saved) == 3 and spent == pytest.approx([2] * len(healthy()))


def test_a_sites_filter_acts_before_the_mask(tmp_path):
    class DropSteps:
        def process(self, shareable, fl_ctx):
            del from_shareable(shareable).data["steps"]
            return shareable

    sites = sites_for(tmp_path, healthy())
    for site in sites:
        site.runner.task_result_filters = {"train/out": [DropSteps()]}
    assert run(sites, num_rounds=1).saved[0].params["steps"] == 0


@pytest.mark.parametrize("task", ["train", "validate", "submit_model"])
def test_a_plain_task_is_refused(tmp_path, task):
    (site,) = sites_for(tmp_path, [pytest.fail])
    assert "requires secure aggregation" in site.answer(task, Shareable())["refusal"]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda site: (site.local / "resources.json").unlink(), "allow_log_streaming"),
        (lambda site: site.components.update(x=ConvertToFedEvent(["x"])), "ConvertToFedEvent"),
        (lambda site: setattr(site, "execution_mode", "external_process"), "in process"),
        (lambda site: site.runner.task_router.task_table.update(x=site), "another executor"),
        (lambda site: (site.local / "secagg.toml").unlink(), "cannot read"),
        (lambda site: (site.local / "secagg.toml").write_text("="), "not TOML"),
        (lambda site: (site.local / "secagg.toml").write_text(""), "needs secagg-identity"),
        (lambda site: site.configure(dropuot=0.1), "did you mean"),
        (lambda site: site.configure(committee="x"), "not a setting"),
        (lambda site: site.configure(epsilon=1), "go together"),
        (lambda site: site.configure(max_norm=1), "differ from most"),
        (lambda site: site.configure(identity="../../site-0/local/site-0.key"), "same identity"),
    ],
)
def test_an_unfit_site_stops_the_job_before_anyone_trains(tmp_path, caplog, spoil, reason):
    log = []
    sites = sites_for(tmp_path, [script(1, log=log)] * 3)
    spoil(sites[2])
    with pytest.raises(RoundAborted, match="site-2: ") as caught:
        run(sites)
    assert not log and reason in caplog.text + str(caught.value)
    assert str(tmp_path) not in str(caught.value)


def test_under_a_dropout_a_job_is_repeated_only_under_a_new_label(tmp_path):
    def job(sites, **options):
        for site in sites:
            site.executor = SecureExecutor("trainer")
        return run(sites, **options).saved[0].params["steps"]

    sites = sites_for(tmp_path, healthy(4), dropout=0.25)
    assert job(sites, num_rounds=1) == pytest.approx(3)
    with pytest.raises(RoundAborted, match=r"same task before.*secagg-label"):
        job(sites[:3], num_rounds=2)
    for site in sites:
        site.configure(dropout=0.25, label="second")
    assert job(sites, num_rounds=1) == pytest.approx(3)
    with pytest.raises(RoundAborted, match="same task before"):
        job(sites, num_rounds=1)

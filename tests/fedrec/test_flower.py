"""The Flower app, over a grid in memory. `make fedrec-flower` runs it on a real one."""

from tests.flower.conftest import flower_process  # noqa: F401  # isort: skip

import json
import pkgutil
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from unittest.mock import Mock, patch

import msgspec
import numpy as np
import pytest
import torch
from flwr.app import Context, RecordDict

import fedrec as package
from fedrec.data import read_dataset
from fedrec.data.clicklog import to_next_clicks
from fedrec.data.dataset import DAY
from fedrec.data.node_clicks import Clicks
from fedrec.data.synthetic import generate
from fedrec.data.trending import generate_log, write_globo
from fedrec.errors import FedRecError, RecipeError, RunError
from fedrec.federation.spending import BUDGET_FILE
from fedrec.federation.tasks import UnionTask, encode_task
from fedrec.federation.terms import Channel
from fedrec.federation.transport import Request
from fedrec.flower import node, pace, server, transport
from fedrec.flower.enrolment import enrol
from fedrec.flower.folders import Public
from fedrec.recipes import load_recipe
from fedrec.runs.loading import load_run
from fedrec.runs.manifest import read_manifest
from fedrec.training.checkpointing import fit
from fedrec.training.federated import Trainer
from secagg import Series
from secagg.codecs import BitmapUnion
from secagg.flower import Coordinator
from tests.fedrec.deployment import own_budget, user_movement
from tests.flower.memory import MemoryGrid

NODES = 4
# Few periods, of which the first ends before the training data does.
LONG = {"report_period": 3 * DAY, "trend_window": 3 * DAY}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def log():
    return generate_log(NODES, 60, sessions=8, days=5)


@pytest.fixture
def paces(monkeypatch):
    """The nodes' clock, on which only sleep takes time, and all that they have slept."""
    slept = []
    monkeypatch.setattr(pace, "time", Mock(monotonic=lambda: sum(slept), sleep=slept.append))
    return slept


@pytest.fixture
def clock(monkeypatch):
    """The nodes' and the server's. It stands still, so that no test meets midnight."""
    clock = Mock(time=Mock(return_value=30_000 * DAY))
    monkeypatch.setattr(node, "time", clock)
    monkeypatch.setattr(server, "time", clock)
    return clock.time


@pytest.fixture
def deploy(data, small, tmp_path, paces, clock):
    def make(*recipes, data=data, nodes=NODES, **changes):
        keys = {**small, "group_size": NODES, "rounds": 2, "drop_rate": 0, **changes}
        enrol(tmp_path / "trial", data, load_recipe(*recipes, **keys), nodes)
        public = str(tmp_path / "trial/public")
        homes = [str(tmp_path / f"trial/node-{n}") for n in range(nodes)]
        homes += map(str, sorted(tmp_path.glob("trial/member-*")))
        grid = MemoryGrid(node.app, [{"fedrec-public": public, "fedrec-node": h} for h in homes])

        def run(out="out", resume=False, timeout=0, earlier=None):
            config = {"public": public, "out": str(tmp_path / out), "resume": resume}
            config |= {"timeout": timeout, "start-from": str(tmp_path / earlier) if earlier else ""}
            server.app(grid, Context(7, 1, {}, RecordDict(), config))
            return read_manifest(tmp_path / out)

        return grid, run

    return make


def test_a_deployment_ends_with_the_simulations_weights(deploy, data, tmp_path):
    grid, run = deploy(privacy="paper", start="random")
    recipe = run().recipe
    assert np.unique(data.train.reader)[:NODES].tolist() == list(range(NODES))
    first = replace(data, train=data.train.take(np.flatnonzero(data.train.reader < NODES)))
    simulated = Trainer(first, recipe)
    simulated.run()
    for name, weight in package.load(tmp_path / "out").model.trained().items():
        torch.testing.assert_close(weight, simulated.model.trained()[name], atol=2e-4, rtol=0)
    own = json.loads((tmp_path / "trial/node-0/personal.json").read_text())["values"]
    np.testing.assert_allclose(own, simulated.personal()[0], atol=1e-5)
    assert b"synthetic" not in grid.seen()
    assert not (tmp_path / "out/devices").exists()


@pytest.mark.parametrize("privacy", ["protected", "dp"])
def test_nodes_keep_their_cap_against_a_second_run(deploy, tmp_path, privacy):
    _, run = deploy(privacy=privacy, participations=2)
    assert run().checkpoints[-1].lost == 0
    assert user_movement(tmp_path / "out") > 0
    assert run(resume=True).rounds_done == 2
    with pytest.raises(FedRecError, match="no round gave an update"):
        run("again")
    assert 0 <= spending(tmp_path).remaining < 1e-6


def test_without_a_committee_member_nothing_is_summed_or_spent(deploy, tmp_path):
    grid, run = deploy(rounds=1)
    grid.silence(NODES + 1, "hello")
    with pytest.raises(FedRecError, match="no round gave an update"):
        run()
    assert spending(tmp_path).spent == 0
    (tmp_path / "trial/public/committee.txt").write_text(
        (tmp_path / "trial/public/roster.txt").read_text()
    )
    with pytest.raises(RunError, match="must list 2 members, none on the roster"):
        run()


def test_a_round_outlives_a_node_that_dies_and_an_unknown_article(deploy, tmp_path):
    grid, run = deploy(rounds=1)
    path = tmp_path / "trial/node-1/clicks.json"
    path.write_text(path.read_text().replace('"shown":[', '"shown":["withdrawn",'))
    grid.node(0).answers_left = 1  # it only introduces itself
    assert run().checkpoints[-1].lost == 0
    assert grid.errors() == []


@pytest.mark.parametrize("fault", ["too few members", "wrong codec"])
def test_nodes_spend_nothing_on_a_round_that_is_not_theirs(deploy, tmp_path, monkeypatch, fault):
    grid, run = deploy(privacy="dp", rounds=1)
    if fault == "too few members":
        grid.silence(0, "hello")
        leave_out_the_absent(monkeypatch)
    else:
        monkeypatch.setattr(Request, "of", partial(Request.of, codec=BitmapUnion(1)))
    with pytest.raises(FedRecError, match="no round gave an update"):
        run()
    assert grid.errors()
    assert spending(tmp_path).spent == 0


def leave_out_the_absent(monkeypatch):
    """An honest coordinator would give them seats, as dropouts."""
    monkeypatch.setattr(
        "secagg.parties.coordinator.Coordinator._seats_for",
        lambda _, met, __: [*met.members.values()],
    )
    monkeypatch.setattr("secagg.parties.kept_series.Series", planned_for_any_number)


def planned_for_any_number(roster, **terms):
    return Series(roster, **terms) if len(roster) == NODES else Series(roster)


@pytest.mark.parametrize("privacy", ["protected", "dp", "paper"])
def test_a_member_who_is_offline_costs_no_sum_and_is_waited_for_once(
    deploy, log, tmp_path, monkeypatch, privacy
):
    grid, run = deploy("pgt", data=to_next_clicks(log), privacy=privacy, rounds=1, **LONG)
    grid.silence(0, "hello")
    waits = []
    monkeypatch.setattr(transport, "time", Mock(monotonic=lambda: sum(waits), sleep=waits.append))
    manifest = run(timeout=5)
    assert (manifest.trends.reports.lost, manifest.checkpoints[-1].lost, sum(waits)) == (0, 0, 5)
    assert spending(tmp_path, 0).spent == 0 < spending(tmp_path, 1).spent


def test_a_node_and_the_commands_start_without_torch():
    """Flower starts a process for each message, and torch takes seconds to import."""
    check = "import sys, fedrec.cli, fedrec.flower.node; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_deployment_cannot_skip_the_protocol(deploy):
    with pytest.raises(RecipeError, match="aggregator=secure"):
        deploy(aggregator="ideal")


def spending(tmp_path, place=1):
    return own_budget(tmp_path / "trial", place)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("name", ["fednrm-trend", "pgt", "park"])
def test_trends_and_weights_are_the_simulations(deploy, log, tmp_path, name):
    if name == "fednrm-trend":
        data = generate(readers=NODES, articles=240, impressions=8, candidates=6, history=8)
    else:
        data = to_next_clicks(log)
    _, run = deploy(name, data=data, privacy="paper", start="random", rounds=1, **LONG)
    simulated, deployed = Trainer(data, run().recipe), package.load(tmp_path / "out").model
    simulated.run()
    assert deployed.trends.clicks.sum() > 0
    assert deployed.trends.to_bytes() == simulated.model.trends.to_bytes()
    assert user_movement(tmp_path / "out") > 5e-4
    for key, weight in deployed.trained().items():
        torch.testing.assert_close(weight, simulated.model.trained()[key], atol=2e-4, rtol=0)


def test_the_commands_work_on_a_deployed_run(deploy, fedrec, log, tmp_path):
    write_globo(log, tmp_path / "globo")
    data = read_dataset(tmp_path / "globo", next_click=True)
    _, run = deploy("pgt", data=data, rounds=1, **LONG)
    assert run().trends.reports.lost == 0
    stored = package.load(tmp_path / "out").model.trends.to_bytes()
    assert load_run(tmp_path / "out", data).model.trends.to_bytes() == stored
    later = to_next_clicks(replace(log, time=log.time + 9 * DAY, articles=data.articles))
    assert load_run(tmp_path / "out", later).model.trends.to_bytes() != stored
    assert "HR@5" in fedrec("evaluate", tmp_path / "out", tmp_path / "globo")[1]
    assert " 3. " in fedrec("recommend", tmp_path / "out", "--history=1,2", "--top=3")[1]
    options = "--recipe=pop", "--nodes=3", "--set=group_size=3", f"--set=report_period={3 * DAY}"
    printed = fedrec("enrol", tmp_path / "globo", "--out", tmp_path / "pop", *options)[1]
    assert "for 2 periods" in printed


def test_nodes_answer_whatever_their_clicks_lack(deploy, log, tmp_path):
    grid, run = deploy("pgt", data=to_next_clicks(log), privacy="dp", rounds=1, **LONG)
    known, now = log.articles.ids[:9], int(log.time[-1])
    row = {"history": known[:2], "shown": known, "clicked": [known[3], "withdrawn"]}
    odd = [{**row, "time": time} for time in (None, -5, 10**6 * now, 1e300, now + 0.5)]
    views = [{"article": article, "time": now, "view": True} for article in log.articles.ids]
    files = [{"impressions": [row]}, {"impressions": []}, {"impressions": odd, "events": views}]
    for place, content in enumerate(files):
        (tmp_path / f"trial/node-{place}/clicks.json").write_text(json.dumps(content))
    manifest = run()
    assert (grid.errors(), manifest.trends.reports.lost, manifest.checkpoints[-1].lost) == (
        [],
        0,
        0,
    )
    assert len({spending(tmp_path, place).spent for place in range(NODES)}) == 1


def test_nodes_answer_with_no_file_and_around_rows_that_they_cannot_read(
    deploy, log, tmp_path, caplog
):
    write_globo(log, tmp_path / "globo")
    data = read_dataset(tmp_path / "globo", next_click=True)
    grid, run = deploy("pgt", data=data, privacy="dp", rounds=1, **LONG)
    now = int(log.time[-1])
    bad = [{"clicked": ["1"], "time": "noon"}, {"clickd": ["2"]}, None, {"clicked": [1.5]}]
    rows = {"impressions": [*bad, {"clicked": [3], "time": now}]}
    rows["events"] = [{"time": now}, {"article": 4, "time": str(now)}]
    (tmp_path / "trial/node-0/clicks.json").unlink()
    (tmp_path / "trial/node-1/clicks.json").write_text('{"events": []}')
    (tmp_path / "trial/node-2/clicks.json").write_text(json.dumps(rows))
    run()
    assert grid.errors() == []
    assert "2 impressions are left out, first number 3" in caplog.text
    read = Clicks.read(
        tmp_path / "trial/node-2/clicks.json", Public.read(tmp_path / "trial/public").articles, True
    )
    assert "3" not in repr(read)
    assert "array" not in repr(read.for_training(data.articles, 0, next_click=True))


def test_a_node_that_fails_on_its_clicks_answers_and_pays_like_any_other(deploy, tmp_path):
    grid, run = deploy(privacy="dp", rounds=1)
    (tmp_path / "trial/node-0/clicks.json").write_text("not JSON")
    assert (run().checkpoints[-1].lost, grid.errors()) == (0, [])
    assert spending(tmp_path, 0).spent == spending(tmp_path, 1).spent > 0


def test_a_node_keeps_its_pace_however_long_its_clicks_take(deploy, log, monkeypatch, paces):
    work, read, starts = iter([0, 3, 9.5, 12] * 9), Clicks.read, []

    def slowly(*arguments):
        starts.append(sum(paces))
        paces.append(next(work))
        return read(*arguments)

    monkeypatch.setattr(Clicks, "read", slowly)
    deploy("pgt", data=to_next_clicks(log), rounds=1, **LONG)[1]()
    # Two reports and an update.
    assert np.diff([*starts, sum(paces)]).tolist() == [10, 10, 10, 20] * 3
    for wrong in 0, -1, "5", True, float("nan"):
        with pytest.raises(FedRecError, match="seconds above 0"):
            pace.pace_of({"fedrec-pace": wrong})


def stopping(monkeypatch, error, after):
    """The server fails as it is about to ask for one more sum."""
    allowed, real = iter(range(after)), Request.for_report

    def request(*arguments):
        if next(allowed, None) is None:
            monkeypatch.setattr(Request, "for_report", real)
            raise error
        return real(*arguments)

    monkeypatch.setattr(Request, "for_report", request)


@pytest.mark.parametrize("error", [Killed, RunError])
@pytest.mark.parametrize("where", ["deployed", "simulated"])
def test_a_stop_while_collecting_loses_no_sum(deploy, tmp_path, monkeypatch, where, error):
    data = to_next_clicks(generate_log(6, 60, sessions=8, days=5))
    keys = {"group_size": 3, "trend_group": 3, "privacy": "paper", "drop_rate": 0, **LONG}
    recipe = load_recipe("pop", **keys)

    def simulate(resume=False):
        return fit(tmp_path / "out", data, recipe, resume=resume).manifest

    run = deploy("pop", data=data, nodes=6, **keys)[1] if where == "deployed" else simulate
    stopping(monkeypatch, error, after=3)  # between the two groups of the second period
    with pytest.raises(error):
        run()
    assert len(list((tmp_path / "out/server/totals").iterdir())) == 2
    assert run(resume=True).trends.reports.lost == 0
    assert not (tmp_path / "out/server/totals").exists()
    resumed, whole = package.load(tmp_path / "out").model.trends, Trainer(data, recipe).model.trends
    assert resumed.clicks.tolist() == whole.clicks.tolist() != []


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


@pytest.mark.parametrize(
    "change",
    [
        lambda terms: terms["recipe"].update(trend_total=3),
        lambda terms: terms["recipe"].update(trend_articles=3),
        lambda terms: terms["trends"].update(views=True),
        lambda terms: terms["trends"].update(start=terms["trends"]["start"] - 3 * DAY),
        lambda terms: terms["trends"].update(training_end=0),
        lambda terms: terms["articles"]["published"].reverse(),
        lambda terms: terms["articles"]["categories"].reverse(),
    ],
)
def test_a_server_with_another_public_folder_gets_nothing(deploy, log, tmp_path, change):
    grid, run = deploy("pop", data=to_next_clicks(log), **LONG)
    shutil.copytree(tmp_path / "trial/public", tmp_path / "nodes")
    for each in grid.nodes.values():
        each.context.node_config["fedrec-public"] = str(tmp_path / "nodes")
    edit(tmp_path / "trial/public/terms.json", change)
    with pytest.raises(FedRecError, match="public folder differs"):
        run()
    assert spending(tmp_path).spent == 0


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("less noise", "the round's codec is"),
        ("fewer peers", "has 3 clients, and this client's roster 4"),
        ("other members", "the group is not this device's cohort"),
        ("a period beyond the terms", "nothing to report"),
        ("the training handler", "handler of another group"),
    ],
)
def test_a_report_is_masked_only_on_its_own_terms(
    deploy, data, tmp_path, monkeypatch, caplog, fault, reason
):
    grid, _ = deploy("fednrm-trend", privacy="dp", group_size=3, **LONG)
    public = Public.read(tmp_path / "trial/public")
    terms, (first, second, *_) = public.terms(), public.reporting.periods
    request = Request.for_report(public.terms(), first, tuple(range(NODES)))

    def sending(**changes):
        return replace(
            request, payload=encode_task(msgspec.structs.replace(request.task, **changes))
        )

    honest, tampered = transport.FlowerTransport(grid, public, 0), request
    if fault == "less noise":
        weak = replace(terms.reporting, recipe=public.recipe.updated({"epsilon": 50}))
        tampered = Request.of(request.task, replace(terms, reporting=weak))
    elif fault == "fewer peers":
        tampered = Request.for_report(public.terms(), first, (0, 1, 2))
        leave_out_the_absent(monkeypatch)
    elif fault == "other members":
        tampered = sending(members=(0, 1, 2))
    elif fault == "a period beyond the terms":
        tampered = Request.for_report(public.terms(), second + 9, request.task.members)
    else:
        tampered = replace(request, task=UnionTask(round=0, members=request.task.members))
    assert transport.FlowerTransport(grid, public, 0).aggregate(tampered) is None
    assert reason in caplog.text and reason not in grid.errors()[0]
    assert spending(tmp_path).spent == 0
    assert honest.aggregate(request) is not None
    assert honest.aggregate(request) is None


def test_trends_keep_up_as_periods_end(deploy, log, tmp_path, clock):
    data = to_next_clicks(log)
    grid, run = deploy("pop", data=data, privacy="paper", report_period=DAY, trend_window=2 * DAY)
    span = Public.read(tmp_path / "trial/public").stored.trends
    clock.return_value = span.start + DAY + 11 * 3600
    with pytest.raises(FedRecError, match="has not ended"):
        run()
    assert not grid.replies
    clock.return_value += DAY + 3600
    assert run().trends.end == span.start + 2 * DAY
    asked = len(grid.replies)
    assert run(resume=True).trends.end == span.start + 2 * DAY and len(grid.replies) == asked
    clock.return_value += 30 * DAY
    last = run(resume=True)
    assert last.trends.reports.periods == (span.end - span.start) // DAY - 2
    kept, whole = package.load(tmp_path / "out").model, Trainer(data, last.recipe).model
    assert kept.trends.to_bytes() == whole.trends.to_bytes()


def test_a_deployment_goes_on_when_the_nodes_own_clocks_renew_their_budgets(
    deploy, tmp_path, clock, monkeypatch
):
    _, run = deploy(rounds=1, participations=1)
    run()
    monkeypatch.setattr(server, "time", Mock(time=lambda: 40_000 * DAY))
    with pytest.raises(FedRecError, match="spent their budget"):
        run("same day", earlier="out")
    first, same = (package.load(tmp_path / name).model.user for name in ("out", "same day"))
    torch.testing.assert_close(same.state_dict(), first.state_dict())
    clock.return_value += 29 * DAY
    assert spending(tmp_path).spent > 0
    clock.return_value += DAY
    assert spending(tmp_path).spent == 0
    assert run("next period", earlier="out").checkpoints[-1].lost == 0
    assert spending(tmp_path).epsilon_spent == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("privacy", ["protected", "dp"])
def test_nodes_validate_each_checkpoint_within_their_budget(deploy, tmp_path, privacy, caplog):
    grid, run = deploy(privacy=privacy, rounds=1, participations=1, validation_share=0.5, epsilon=2)
    assert list(run().validation) == [0, 1]
    assert grid.errors() == [] and "failed" not in caplog.text
    assert spending(tmp_path).epsilon_spent == pytest.approx(2, abs=1e-3)


def test_vectors_come_from_the_public_folder_and_never_from_clicks(deploy, log, tmp_path):
    _, run = deploy("pgt", data=to_next_clicks(log), **LONG)
    np.save(tmp_path / "trial/public/vectors.npy", log.vectors[::-1])
    with pytest.raises(RunError, match="SHA-256"):
        run()
    shutil.rmtree(tmp_path / "trial")

    untitled = replace(log.articles, titles=[""] * len(log.articles))
    bare = to_next_clicks(replace(log, articles=untitled, vectors=None))
    with pytest.raises(RecipeError, match="pooled clicks"):
        deploy("pgt", data=bare, privacy="paper", news_encoder="clicks")
    assert deploy("pgt", data=bare, privacy="paper", rounds=0, **LONG)[1]().source.startswith("ids")


@pytest.mark.parametrize("key", ["fedrec-public", "fedrec-node"])
def test_a_node_with_a_wrong_folder_sends_no_path(deploy, tmp_path, caplog, key):
    grid, _ = deploy("fednrm")
    grid.node(0).context.node_config[key] = str(tmp_path / "ward-7")
    met = Coordinator(grid).identities(grid.nodes, f"train.{Channel.TRAINING}")
    assert len(met) == len(grid.nodes) - 1
    assert [error.split(": ")[1] for error in grid.errors()] == ["misconfigured"]
    assert b"ward-7" not in grid.seen() and "ward-7" in caplog.text

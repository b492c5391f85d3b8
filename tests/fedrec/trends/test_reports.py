"""What devices report of their clicks and views, what they refuse, and what it costs them."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import msgspec
import numpy as np
import pytest

import secagg
from fedrec.data.dataset import PADDING
from fedrec.errors import DataError, FedRecError
from fedrec.federation.device import admitting, inputs
from fedrec.federation.server import Server
from fedrec.federation.tasks import decode_task, encode_task
from fedrec.federation.transport import Request
from fedrec.model import build_model
from fedrec.model.gradients import flatten_weights
from fedrec.model.vectors import public_table
from fedrec.recipes import load_recipe
from fedrec.simulation import drawn_sums
from fedrec.simulation.drawn_sums import DrawnSums, simulate_reports
from fedrec.simulation.fleet import Fleet
from fedrec.simulation.transport import SimulatedTransport
from fedrec.training.federated import Trainer
from fedrec.trends.tally import SQUARES
from secagg import Refusal, codecs
from secagg.privacy import allowance, epsilon_of
from secagg.privacy.skellam import Sensitivity

DAILY = {"report_period": 86_400, "trend_window": 86_400}
NO_PAIRS = np.zeros(0, np.int64)


def ask(fleet, period, members=None, paired=None):
    """The reports of the first group, before they are noised and masked."""
    own, terms = fleet.reporting.groups.cohorts[0], fleet.terms
    task = decode_task(Request.for_report(terms, period, members or own, paired).payload, terms)
    return list(inputs(terms, task, admitting(terms, task, [fleet.device(r) for r in own])))


def totals(fleet, how):
    count = DrawnSums(fleet).total if how == "drawn" else counter(fleet)
    return [count(period, np.arange(fleet.reporting.paired)) for period in fleet.reporting.periods]


def counter(fleet):
    return partial(server_of(fleet).count, SimulatedTransport(fleet), None)


def server_of(fleet):
    """With a model that reads no titles, since reports do not depend on it."""
    recipe, articles = load_recipe("pop"), fleet.reporting.articles
    return Server(
        build_model(recipe, articles, table=public_table("ids", articles, 1)), fleet.terms
    )


def reports_of(fleet):
    return simulate_reports(server_of(fleet), SimulatedTransport(fleet))


def test_the_sums_count_the_readers_who_clicked_and_saw_each_article(data, recipe):
    fleet = Fleet(data, recipe("pop", "paper", **DAILY))
    first = {}
    for split in data.train, data.validation, data.test:
        for row in range(len(split)):
            shown, day = split.candidates[row], split.time[row] // 86_400
            for slot in [*shown[split.labels(row)], *shown + len(data.articles)]:
                key = split.reader[row], slot
                first[key] = min(day, first.get(key, day))
    expected = Counter((day, slot) for (_, slot), day in first.items())
    days = {day: counter(fleet)(day, NO_PAIRS).counts for day in fleet.reporting.periods}
    assert expected == {(d, s): t[s] for d, t in days.items() for s in np.flatnonzero(t)}


def test_the_sums_count_which_listed_article_followed_which(next_clicks, log, recipe):
    fleet = Fleet(next_clicks, recipe("pop", "paper", report_period=30 * 86_400))
    paired, expected = np.argsort(-np.bincount(log.article))[:20].tolist(), np.zeros((20, 20))
    for reader in range(len(log.readers)):
        for before, after in pairwise(log.article[log.reader == reader]):
            if before in paired and after in paired:
                expected[paired.index(before), paired.index(after)] += 1
    [period] = fleet.reporting.periods
    total = counter(fleet)(period, np.array(paired)).counts
    assert expected.sum() > 100
    np.testing.assert_array_equal(total[-400:], expected.ravel())


@pytest.mark.parametrize("kind", ["data", "next_clicks"])
@pytest.mark.parametrize(
    ("name", "mode"),
    [("pop", "paper"), ("pop", "protected"), ("pop", "dp"), ("counts", "protected")],
)
def test_drawn_sums_are_the_devices_sums(request, recipe, noiseless, name, mode, kind):
    changes = {} if mode == "paper" else {"trend_total": 7}
    changes |= DAILY if kind == "data" else {}
    chosen, data = recipe(name, mode, **changes, drop_rate=0.3), request.getfixturevalue(kind)
    drawn, linked = (totals(Fleet(data, chosen), how) for how in ("drawn", "devices"))
    for total, expected in zip(drawn, linked, strict=True):
        np.testing.assert_array_equal(total.counts, expected.counts)
        assert (total.variance, total.groups) == (pytest.approx(expected.variance), expected.groups)
    assert any(total.counts.any() for total in drawn)


@pytest.mark.parametrize("mode", ["paper", "protected"])
def test_the_real_protocol_gives_the_same_trends(next_clicks, recipe, noiseless, mode):
    uploads, changes = [], {"report_period": 21_600, "drop_rate": 0.25}
    changes |= {"trend_group": 10} if mode == "paper" else {"trend_total": 9, "epsilon": 100}
    real = recipe("pop", mode, **changes, aggregator="secure", trend_sums="auto")
    trends = Trainer(next_clicks, real, tap=uploads.append).model.trends
    drawn = Trainer(next_clicks, recipe("pop", mode, **changes)).model.trends
    assert trends.to_bytes() == drawn.to_bytes()
    assert trends.clicks.max() > 5
    assert trends.lifts.any()
    assert {type(upload.request.codec) for upload in uploads} == {codecs.Histogram}


def test_many_reports_are_drawn_unless_the_recipe_insists(data, recipe, monkeypatch):
    monkeypatch.setattr(drawn_sums, "_MOST_PAIRS", 10)
    for choice in "auto", "devices":
        fleet = Fleet(data, recipe("pop", **DAILY, trend_sums=choice))
        assert reports_of(fleet).drawn == (choice == "auto")


@pytest.mark.parametrize("mode", ["protected", "dp"])
@pytest.mark.parametrize("how", ["devices", "drawn"])
def test_the_sums_have_the_noise_that_the_server_reckons_with_and_no_seed_repeats_it(
    next_clicks, recipe, how, mode
):
    changes = {"epsilon": 2, "trend_total": 40, "report_period": 21_600}
    real = {"aggregator": "secure"} if mode == "protected" else {}
    chosen = recipe("pop", mode, **changes, **real, trend_sums=how)
    one, other = (totals(Fleet(next_clicks, chosen), how) for _ in range(2))
    draws = 2 if mode == "protected" else 42 / secagg.plan(14).honest
    variance = draws * 40 / (2 * allowance(2, 1e-6))
    assert [each.variance for each in one] == pytest.approx([variance] * len(one), rel=0.02)
    noise = np.concatenate([a.counts - b.counts for a, b in zip(one, other, strict=True)])
    assert noise.var() / 2 == pytest.approx(variance, rel=0.22)  # seven deviations


@pytest.mark.parametrize(
    ("name", "mode"), [("pop", "protected"), ("pop", "dp"), ("counts", "protected")]
)
def test_every_member_sends_the_same_bytes_active_or_not(data, recipe, name, mode):
    def traffic(active):
        uploads, fleet = [], Fleet(data, recipe(name, mode, aggregator="secure"))
        fleet.events = fleet.events.take(np.full(len(fleet.events), active))
        group = fleet.reporting.groups.cohort_of(int(data.train.reader[0]))
        request = Request.for_report(fleet.terms, int(data.train.time[0]) // 10_800, group)
        assert SimulatedTransport(fleet, uploads.append).aggregate(request).included == group
        return [(upload.reader, upload.phase, len(upload.data)) for upload in uploads]

    assert traffic(True) == traffic(False) != []


def test_a_report_is_bounded_and_keeps_clicks_before_views(data, recipe):
    fleet = Fleet(data, recipe("pop", report_period=30 * 86_400, trend_total=5))
    reports = ask(fleet, fleet.reporting.periods[0])
    assert {sum(report.values()) for report in reports} == {5}
    assert min(sum(slot < len(data.articles) for slot in report) for report in reports) >= 3


def test_only_the_newest_articles_have_slots(next_clicks, log, recipe):
    terms = Fleet(next_clicks, recipe("pop", trend_articles=10)).reporting
    events = next_clicks.events()
    slots = np.array([terms.slots_of(events, t // 10_800)[n] for n, t in enumerate(log.time)])
    assert 0 < (slots != PADDING).sum() < len(log)
    for article, time, slot in zip(log.article, log.time, slots, strict=True):
        period = time // 10_800
        out = np.flatnonzero(np.array(log.articles.published) < (period + 1) * 10_800)[-10:]
        assert terms.listed(period).tolist() == out.tolist()
        assert article not in out if slot == PADDING else out[slot] == article


def test_a_device_reports_a_period_once_in_its_own_group_even_after_a_restart(
    data, recipe, tmp_path
):
    fleet, again = (Fleet(data, recipe("pop", "dp", **DAILY), tmp_path) for _ in range(2))
    day, (own, other) = fleet.reporting.periods[1], fleet.reporting.groups.cohorts
    assert any(ask(fleet, day))
    for reason, task in {
        "not this device's cohort": (day + 1, (*own, other[0])),
        "nothing to report": (day + 100,),
        "must list 0 articles": (day + 1, None, np.arange(3)),
        "has answered": (day,),
    }.items():
        with pytest.raises(Refusal, match=reason):
            ask(again, *task)


def test_no_choice_of_periods_and_slots_gets_more_than_was_paid_for(next_clicks, recipe, tmp_path):
    """The server restarts the devices with other terms, and asks in any order."""
    rng, spent = np.random.default_rng(0), np.zeros(len(next_clicks.readers))
    for length, total in (21_600, 30), (18_000, 50), (14_400, 50), (25_200, 5):
        chosen = recipe("pop", report_period=length, trend_total=total)
        fleet = Fleet(next_clicks, chosen, tmp_path)
        for period in rng.permutation(fleet.reporting.periods).tolist():
            with suppress(Refusal):
                reports = ask(fleet, period, paired=rng.permutation(60)[:20])
                assert {count for report in reports for count in report.values()} <= {1}
                # From the library alone: what a codec charges for just so many counts.
                sizes = [len(report) for report in reports]
                noise = fleet.reporting.noise
                spent += [n and codecs.Histogram(n, n, per_item=1, noise=noise).cost for n in sizes]
    assert 1.95 < epsilon_of(spent.max(), 1e-6) <= 2
    assert spent.min() < 0.9 * spent.max()


def test_no_choice_of_periods_gets_more_of_a_tally_than_was_paid_for(next_clicks, recipe, tmp_path):
    """Each new length makes the devices start their tallies again, as if they had spent nothing."""

    def epsilon(folder):
        rng, spent = np.random.default_rng(0), np.zeros(len(next_clicks.readers))
        for length in 7200, 9001, 11_003:
            fleet = Fleet(next_clicks, recipe("counts", report_period=length), folder)
            variance = fleet.reporting.noise.std**2
            for period in rng.permutation(fleet.reporting.periods).tolist():
                with suppress(Refusal):
                    for reader, report in enumerate(ask(fleet, period)):
                        fleet.reporting.codec(period).check(report)
                        amounts = np.array([*report.values()])
                        spent[reader] += Sensitivity(amounts.sum(), amounts @ amounts).rho(variance)
        return epsilon_of(spent.max(), 1e-6)

    assert 1.95 < epsilon(tmp_path) <= 2 < 2.5 < epsilon(None)


def test_a_committee_proves_and_sums_tallies(next_clicks, recipe, noiseless):
    real = recipe("counts", aggregator="secure", report_period=21_600)
    fleet = Fleet(next_clicks, real)
    period = fleet.reporting.periods[1]
    setting = codecs.Setting(1_000_000, 1, b"", committee=2)
    assert fleet.reporting.codec(period).encoding(setting).squared_norm < 2.1 * SQUARES
    total = counter(fleet)(period, NO_PAIRS)
    drawn = DrawnSums(Fleet(next_clicks, real)).total(period, NO_PAIRS)
    np.testing.assert_array_equal(total.counts, drawn.counts)
    assert total.counts.max() > 300


def test_drawn_tallies_use_up_what_the_devices_own_would(next_clicks, recipe):
    left = []
    for how in "drawn", "devices":
        reports_of(fleet := Fleet(next_clicks, recipe("counts", trend_sums=how)))
        left.append([fleet.reporting.squares_left(fleet.account(r)) for r in range(42)])
    np.testing.assert_allclose(*left, atol=1)
    assert 0 < min(left[0]) < max(left[0]) < SQUARES


@pytest.mark.parametrize("how", ["devices", "drawn"])
def test_a_click_changes_no_report_of_a_later_budget_period(next_clicks, recipe, noiseless, how):
    def reports(since):
        fleet = Fleet(next_clicks, recipe("counts", budget_period=43_200, report_period=7200))
        start = fleet.calendar.at(fleet.reporting.periods[0] * 7200).end
        fleet.events = fleet.events.take(fleet.events.time >= since * start)
        asked = zip(fleet.reporting.periods, totals(fleet, how), strict=True)
        return [total.counts.tolist() for period, total in asked if period * 7200 >= start], fleet

    (whole, fleet), (without_earlier, emptied) = reports(0), reports(1)
    assert whole == without_earlier
    assert any(map(any, whole))
    assert len(emptied.events) < len(fleet.events)


def test_a_device_that_gave_an_exact_sum_reports_under_no_epsilon(data, recipe, tmp_path):
    exact, private = (Fleet(data, recipe("pop", mode), tmp_path) for mode in ("paper", "dp"))
    first, second, *_ = exact.reporting.periods
    ask(exact, first)
    with pytest.raises(secagg.BudgetSpent):
        ask(private, second)


@pytest.mark.parametrize("how", ["devices", "drawn"])
def test_devices_that_have_reported_give_no_second_survey(data, recipe, how):
    fleet = Fleet(data, recipe("pop", **DAILY, trend_sums=how))
    reports_of(fleet)
    with pytest.raises(FedRecError, match="reported before"):
        reports_of(fleet)


@pytest.mark.parametrize("mode", ["protected", "dp"])
@pytest.mark.parametrize("how", ["devices", "drawn"])
def test_the_charge_is_the_same_for_any_clicks_and_leaves_enough_to_train(data, recipe, how, mode):
    changes = {"trend_sums": how, "epsilon": 2, "rounds": 99, "participations": 1}
    trainer = Trainer(data, recipe("fednrm-trend", mode, **DAILY, **changes))
    budgets, whole = [trainer.fleet.account(r).budget for r in range(40)], allowance(2, 1e-6)
    assert [*{budget.spent for budget in budgets}] == [pytest.approx(whole / 2)]
    trainer.run()
    assert trainer.rounds_lost == 0
    assert all(0.999 * whole < budget.spent <= whole for budget in budgets)


def test_the_noise_only_control_reports_nothing(next_clicks, recipe, noiseless):
    fleet = Fleet(next_clicks, recipe("pop", noise_only=True))
    assert not any(ask(fleet, fleet.reporting.periods[2]))
    assert not any(t.counts.any() for t in totals(Fleet(next_clicks, fleet.terms.recipe), "drawn"))


def test_unsound_trends_are_refused(data, recipe):
    trainer = Trainer(data, recipe("fednrm-trend", "dp"))
    server, trends, pool = trainer.server, trainer.model.trends, np.arange(len(data.articles))
    download = trainer.model.encode(pool).numpy(), flatten_weights(trainer.model.user)
    task = server.update_request(0, server.group(0), pool, *download).task
    spoiled = replace(trends, rate=np.append(trends.rate[1:], np.float32("nan")))
    for content in b"", b"\xff" * 99, spoiled.to_bytes():
        with pytest.raises(Refusal, match="trends"):
            decode_task(encode_task(msgspec.structs.replace(task, trends=content)), server.terms)


def test_a_stray_time_is_refused_at_once(data, recipe):
    stray = replace(data.train, time=np.append(5, data.train.time[1:]))
    with pytest.raises(DataError, match=r"from 1970-01-01T00:00:05 .* the limit is 60,000"):
        Fleet(replace(data, train=stray), recipe("pop"))

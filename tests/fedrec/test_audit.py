"""Each attack succeeds at `paper` and without noise, and the default's noise is what stops it."""

import functools
import json
import math

import numpy as np
import pytest
from scipy import stats

from fedrec.audit import ATTACKS, audit, games, play
from fedrec.audit.adversary import Adversary
from fedrec.audit.scoring import Cases, epsilon_shown, summarise
from fedrec.data import view
from fedrec.data.synthetic import generate
from fedrec.data.trending import generate_log
from fedrec.federation import tasks
from fedrec.federation.levels import DifferentiallyPrivate
from fedrec.federation.report_terms import ReportTerms
from fedrec.model import build_model
from fedrec.model.vectors import article_table
from fedrec.recipes import Recipe, load_recipe
from fedrec.training.federated import Trainer
from secagg import Privacy, Refusal

AUC_AT_RHO_HALF = stats.norm.cdf(1 / math.sqrt(2))
ROWS = {"trained_layers": 1}
TRENDS = {"user_encoder": "pop", "report_period": 86_400}
BY_NAME = {f"{each.name} ({each.method})": each for each in ATTACKS}
LEAKS = {
    name: TRENDS if "trend" in name else ROWS
    for name in BY_NAME
    if name not in ("probing (NaN)", "probing (gap)") and not name.startswith("month")
}


@pytest.fixture(scope="module")
def crowd():
    return generate(readers=90, articles=900, impressions=2, candidates=5, history=6)


@pytest.fixture(scope="module")
def adversary(crowd, small):
    made = {}

    def make(noise=True, daily=False, **changes):
        if (key := (noise, daily, *changes.items())) not in made:
            keys = {**small, "width": 32, "aggregator": "ideal", **changes}
            recipe = load_recipe("pop", **keys) if "user_encoder" in keys else Recipe(**keys)
            made[key] = Adversary(crowd, recipe, Trainer(crowd, recipe).model, noise, daily)
        return made[key]

    return make


def success(adversary, name, victims=4):
    return play(adversary, BY_NAME[name], victims, np.random.default_rng(0)).success


def trial(adversary):
    return games.Trial(adversary, 0, np.random.default_rng(0))


@pytest.mark.parametrize("name", LEAKS)
def test_an_attack_succeeds_at_paper_and_at_the_default_without_noise(adversary, name):
    if "pairs" not in name:  # which `paper` does not send
        assert success(adversary(privacy="paper", **LEAKS[name]), name) > 0.8
    # It reads a layer that takes the history's vectors, and beside the pairs no such layer trains.
    plain = {"pairs_share": 0} if name == "row-space (planted model)" else {}
    # This attack varies from run to run even with no noise: four victims gave 0.75 to 0.97.
    victims = 24 if name == "membership (update)" else 4
    assert success(adversary(noise=False, **LEAKS[name], **plain), name, victims) > 0.8


@pytest.mark.parametrize(
    ("name", "victims"), [("differencing (row lengths)", 14), ("intersection (unions)", 40)]
)
def test_the_noise_stops_it(adversary, name, victims):
    # Noise is never seeded. The limit is over five deviations from the expected rate.
    assert success(adversary(**ROWS), name, victims) < 0.8


@pytest.mark.parametrize("level", ["protected", "dp"])
@pytest.mark.parametrize("aggregator", ["ideal", "secure"])
def test_all_that_a_device_will_send_leaves_the_noise_of_its_epsilon(adversary, level, aggregator):
    """The signal is at most a clip in each answer, so this bounds every attack on updates."""
    whole = {"pairs_share": 0} if level == "protected" else {}  # or updates leave some unspent
    server = adversary(privacy=level, aggregator=aggregator, **whole)
    victim, settings = trial(server), server.terms.recipe.privacy
    task = server.update_task(victim.download(victim.alone))
    server.fleet.plant(victim.absent)
    sums = [total["dense"] for total in server.sums(task, (0,))]
    assert len(sums) == settings.participations
    rho = len(sums) * settings.clip**2 / (2 * np.var(sums))
    assert 0.7 < rho / Privacy(settings.epsilon, settings.delta).rho < 1.3
    assert len(np.ravel(sums)) > 1000  # so that the variance is within 5%, as a deviation


@pytest.fixture(scope="module")
def planned(small):
    log = generate_log(readers=20, articles=90, sessions=3, days=2)

    @functools.cache
    def plan(name, attack):
        recipe = load_recipe(name, **small, aggregator="ideal")
        data = view(log, "recent", 0, recipe.training.next_click)
        model = build_model(recipe, data.articles, table=article_table(recipe, data))
        return BY_NAME[attack].game.planned(Adversary(data, recipe, model))

    return plan


@pytest.mark.parametrize(
    ("name", "attack", "least"),
    [
        ("default", "month-substitution (reports and updates)", 0.7),
        ("counts-and-content", "month-substitution (pairs alone)", 0.8),
        ("counts-and-content", "month-membership (reports and pairs)", 0.8),
        ("pgt", "month-membership (reports and updates)", 0.9),
        ("pgt", "month-substitution (updates alone)", 0.2),
    ],
)
def test_a_month_shows_much_of_what_one_budget_allows_and_no_more(planned, name, attack, least):
    plan, budgets = planned(name, attack), 4 if "substitution" in attack else 1
    assert least < plan.evidence() / (2 * budgets * Privacy(2, 1e-6).rho) <= 1
    assert not [*plan.days.values()][-1]  # in the next period nothing depends on the secret


def test_the_evidence_finds_a_device_that_reports_more_than_it_paid_for(planned, monkeypatch):
    plan = planned("pgt", "month-membership (reports and updates)")
    monkeypatch.setattr(ReportTerms, "squares_left", lambda *_: 10**6)
    assert plan.evidence() > 2 * Privacy(2, 1e-6).rho


def test_reports_and_pairs_carry_the_noise_that_the_evidence_assumes(planned):
    plan = planned("counts-and-content", "month-membership (reports and pairs)")
    noise = {tasks.ReportTask: [], tasks.PairsTask: []}
    pairs_alone = planned("counts-and-content", "month-substitution (pairs alone)")
    for each in plan, *[pairs_alone] * 4:
        for question, total in each.sums(plan.worlds[1]):  # the victim has read nothing yet
            noise[type(question.task)] += list(total / question.variance**0.5)
    for values in noise.values():
        assert len(values) > 1000 and 0.75 < np.mean(np.square(values)) < 1.25


def test_an_attack_that_finds_nothing_to_ask_is_not_scored_as_chance(adversary):
    attack = BY_NAME["month-substitution (reports and pairs)"]
    assert play(adversary(noise_only=True), attack, 1, np.random.default_rng(0)) is None


def test_a_month_of_daily_budgets_gives_a_click_away(adversary):
    assert success(adversary(daily=True), "month-substitution (reports and pairs)") > 0.8


def test_it_goes_on_asking_devices_that_never_pay(crowd, small, monkeypatch):
    monkeypatch.setattr(DifferentiallyPrivate, "pay", lambda *_: None)
    recipe = Recipe(**small, aggregator="ideal", participations=1)
    server = Adversary(crowd, recipe, Trainer(crowd, recipe).model)
    server.fleet.plant(trial(server).absent)
    assert len(list(server.sums(server.update_task(np.arange(9)), (0,)))) >= 8


@pytest.mark.parametrize("name", ["probing (NaN)", "probing (gap)"])
def test_it_finds_devices_that_check_only_their_own_articles(adversary, name, monkeypatch):
    server = adversary()

    def fussy(task, terms):
        union = np.frombuffer(task.union, "<i4")
        vectors = np.frombuffer(task.vectors, "<f4").reshape(len(union), -1)
        [clicks] = server.fleet._world.values()
        if not np.isin(clicks.history[0], union[np.isfinite(vectors).all(1)]).all():
            raise Refusal("an article is missing")

    monkeypatch.setattr(tasks.UpdateTask, "check", fussy)
    assert success(server, name, 8) > 0.8


def test_the_command_says_what_was_not_sent(fedrec, folder, small, monkeypatch):
    command = ["audit", folder, "--cohorts=2", *(f"--set={k}={v}" for k, v in small.items())]
    report = json.loads(fedrec(*command, "--json")[1])
    assert all(0 <= a["low"] <= a["success"] <= a["high"] <= 1 for a in report["attacks"])
    assert {"linking (parallel rows)", "membership (union)"} < set(report["not_sent"])
    assert "linking" not in {attack["name"] for attack in report["attacks"]}
    assert report["epsilon"]["allowed"] == pytest.approx(0.617, abs=0.001)
    assert {"month-membership", "month-substitution"} < {a["name"] for a in report["attacks"]}
    monkeypatch.setattr("fedrec.audit.ATTACKS", ATTACKS[:2])  # enough to print both kinds of line
    printed = " ".join(fedrec(*command, "--no-noise")[1].split())
    assert "Not sent, so not attacked: linking" in printed and "epsilon of at least" in printed


def test_it_refutes_an_epsilon_that_no_noise_backs(crowd, small):
    recipe = load_recipe("pop", **small, **TRENDS, aggregator="ideal")
    assert audit(crowd, recipe, cohorts=10, noise=False).epsilon.lower_bound > 2


def test_an_auc_gives_the_epsilon_of_gaussian_noise():
    # Noise as large as the signal has rho 0.5, and epsilon 4.377 at this delta.
    assert epsilon_shown(AUC_AT_RHO_HALF, 1e-5) == pytest.approx(4.377, abs=0.001)
    assert epsilon_shown(0.4, 1e-5) == epsilon_shown(0, 1e-5) == 0


def test_ties_count_half_and_the_interval_covers_the_truth():
    rng = np.random.default_rng(0)
    tied = summarise("", [Cases(np.array([2, 1]), np.array([1, 0, 0]))], rng)
    assert tied.success == pytest.approx(5.5 / 6) and tied.low < 0.1
    pairs = [Cases(rng.normal(1, size=1), rng.normal(size=1)) for _ in range(200)]
    rates = summarise("", pairs, rng)
    assert rates.low < AUC_AT_RHO_HALF < rates.high < rates.low + 0.12

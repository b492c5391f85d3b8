"""What `protected` and `dp` promise: the noise, the accounts, and what a device refuses."""

import math
import re
from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from opacus.accountants.analysis.rdp import get_privacy_spent

import secagg
from fedrec.errors import FedRecError, RecipeError
from fedrec.federation import learning
from fedrec.federation.device import admitting, inputs
from fedrec.federation.forecast import forecast, readers_needed
from fedrec.federation.levels import level_of
from fedrec.federation.tasks import UnionTask, decode_task, encode_task
from fedrec.model.gradients import flatten_weights
from fedrec.recipes import Recipe
from fedrec.simulation.fleet import Fleet
from secagg import BudgetSpent, Refusal

# So little noise that the articles of 40 readers pass into a joint news set.
JOINT = {"epsilon": 100, "union_share": 0.9}


class Cohort:
    """The first group of a trainer, with the update task that an honest server would send it."""

    def __init__(self, trainer, fleet=None):
        self.fleet, self.members = fleet or trainer.fleet, trainer.server.group(0)
        self.union = np.arange(self.fleet.terms.articles, dtype=np.int32)
        self.vectors = trainer.model.encode(self.union).numpy()
        download = self.union, self.vectors, flatten_weights(trainer.model.user)
        self.task = trainer.server.update_request(0, self.members, *download).task
        self.devices = [self.fleet.device(reader) for reader in self.members]

    def ask(self, task=None, **changes):
        terms, task = self.fleet.terms, msgspec.structs.replace(task or self.task, **changes)
        task = decode_task(encode_task(task), terms)
        return list(inputs(terms, task, admitting(terms, task, self.devices)))

    def spent(self):
        return {device.account.budget.spent for device in self.devices}


@pytest.fixture
def cohort(make_trainer):
    return Cohort(make_trainer())


def blank(update):
    return not any(part.any() for part in update.values())


def test_the_defaults_follow_the_level():
    def stated(recipe):
        return recipe.privacy.epsilon, recipe.privacy.participations, recipe.training.group_size

    assert stated(Recipe()) == (2, 4, 1000)
    assert stated(Recipe().updated({"privacy": "dp"})) == (8, 1, 50)
    assert stated(Recipe(epsilon=1).updated({"privacy": "dp"})) == (1, 1, 50)
    assert Recipe(optimizer="adam").training.learning_rate == 1e-3
    for readers, sizes in (700, {700}), (5126, {1025, 1026}), (38_738, {3873, 3874}):
        for cohorts, expected in (10, sizes), (1, {readers}):
            level = level_of(Recipe(most_cohorts=cohorts))
            assert set(map(len, level.directory(np.arange(readers), str).cohorts)) == expected
    assert Recipe().privacy.most_cohorts == 1


@pytest.mark.parametrize(("level", "key"), [("paper", "epsilon"), ("dp", "max_download")])
def test_a_key_with_no_effect_is_refused_and_never_recorded(level, key):
    with pytest.raises(RecipeError, match=f"{key} has no effect at privacy={level}"):
        Recipe(privacy=level, **{key: 1})
    assert key not in Recipe(**{key: 1}).updated({"privacy": level}).flat()


@pytest.mark.parametrize(
    ("settings", "epsilon"),
    [
        ({}, 2),
        ({"privacy": "dp"}, 8),
        ({"user_encoder": "fednrm-trend"}, 2),
        ({"user_encoder": "fednrm-trend", "trained_layers": 1, **JOINT}, 100),
    ],
)
def test_every_reader_spends_its_one_budget_and_no_more(make_trainer, data, settings, epsilon):
    trainer, reports = make_trainer(aggregator="ideal", group_size=12, **settings), []
    trainer.run(reports.append)
    meetings = Counter(report.members for report in reports if report.update)
    assert set(meetings.values()) == {trainer.recipe.privacy.participations}
    assert sorted(sum(meetings, ())) == np.unique(data.train.reader).tolist()
    for reader in sum(meetings, ()):
        assert 0.999 * epsilon < trainer.fleet.account(reader).budget.epsilon_spent <= epsilon
    assert trainer.step().update is None


@pytest.mark.parametrize("aggregator", ["secure", "ideal"])
@pytest.mark.parametrize("privacy", ["protected", "dp"])
def test_a_sum_has_the_noise_that_its_epsilon_needs(make_trainer, privacy, aggregator):
    """Opacus turns the deviation that is measured into the epsilon that is claimed."""
    trainer = make_trainer(privacy=privacy, aggregator=aggregator, noise_only=True, clip=3)
    share = 1 - trainer.recipe.model.pairs_share
    request, settings = Cohort(trainer), trainer.recipe.privacy
    trainer.fleet.terms.__dict__["learned"] = np.zeros(20_000, np.int64)  # a longer sample
    summed = trainer.server.collect(0, request.members, request.union, trainer.transport)
    size = len(summed.included)
    draws = 2 if privacy == "protected" else size / secagg.plan(size).honest
    least = summed.value["dense"].std() / math.sqrt(draws) / settings.clip
    orders = np.arange(2, 200)
    curve = settings.participations / share * orders / (2 * least**2)
    epsilon, _ = get_privacy_spent(orders=orders, rdp=curve, delta=settings.delta)
    assert 0.9 * settings.epsilon < epsilon < 1.04 * settings.epsilon


def test_a_readers_summed_gradient_is_clipped(make_trainer):
    trainer = make_trainer(clip=1e-4, epsilon=100, participations=1, pairs_share=0)
    cohort = Cohort(trainer)
    own = Cohort(make_trainer(pairs_share=0)).ask()[0]["dense"]
    summed = trainer.server.collect(0, cohort.members[:1], cohort.union, trainer.transport)
    assert np.linalg.norm(own) > 0.01
    assert summed.value["dense"] @ own / np.linalg.norm(own) == pytest.approx(1e-4, abs=0.9e-4)


@pytest.mark.parametrize(
    ("settings", "union", "rows"),
    [
        ({}, False, False),
        ({"max_download": 0, **JOINT}, True, False),
        ({"trained_layers": 1, **JOINT}, True, True),
        ({"privacy": "dp"}, False, False),
    ],
)
def test_a_joint_news_set_is_formed_once_and_only_where_needed(
    make_trainer, data, settings, union, rows
):
    uploads, reports = [], []
    trainer = make_trainer(uploads.append, rounds=2, **settings)
    trainer.run(reports.append)
    offers = [upload.reader for upload in uploads if isinstance(upload.request.task, UnionTask)]
    assert offers == np.unique(data.train.reader).tolist() * union
    for report in reports:
        assert (len(report.union) < len(data.articles)) == union
        assert ("rows" in report.update.value) == rows
    assert (trainer.model.news.project.weight.grad is not None) == rows
    blanks = sum(state.blank_updates for state in trainer.fleet.states.values())
    assert blanks < sum(len(report.members) for report in reports)


def test_too_few_readers_are_told_so(make_trainer, train):
    trainer = make_trainer(trained_layers=1)
    trainer.transport.aggregate = lambda request: None
    with pytest.raises(FedRecError, match="gave no sum; resume"):
        trainer.run()
    terms = make_trainer(group_size=1000).fleet.terms
    promise, warning = forecast(terms)
    assert "4 noisy sums" in promise
    assert "at most epsilon 2 at delta 1e-06" in promise
    assert f"about {readers_needed(terms):,}" in warning
    assert readers_needed(terms) > 1.5 * readers_needed(
        make_trainer(epsilon=8, group_size=1000).fleet.terms
    )
    assert "too few to learn much" in train("--rounds=1")[1]


def test_a_joint_news_set_that_is_far_too_small_stops_the_run(make_trainer, train):
    trainer = make_trainer(trained_layers=1, aggregator="ideal")
    trainer.server.form_joint_news(trainer.transport)
    spent, trainer.server.joint_news = Cohort(trainer).spent(), np.arange(3)
    with pytest.raises(FedRecError, match=r"3 of 240 articles.*needs 24.*about 320 readers"):
        trainer.run()
    assert Cohort(trainer).spent() == spent
    code, _, errors = train("--set=trained_layers=1", "--aggregator=ideal")
    assert code == 1
    assert re.search(r"Articles in the joint news set: \d of 240", errors)


def test_the_result_is_the_mean_of_the_later_plain_steps(make_trainer):
    plain = {"pairs_share": 0, "participations": 6, "learning_rate": 0.5}
    trainer, steps = make_trainer(aggregator="ideal", **plain), []
    learned, start = trainer.fleet.terms.learned, flatten_weights(trainer.model.user)
    trainer.run(lambda r: steps.append(0.5 * r.update.value["dense"] / len(r.update.included)))
    start[learned] -= np.cumsum(steps, axis=0)[3:].mean(0)
    np.testing.assert_allclose(flatten_weights(trainer.model.user), start, atol=1e-4)


@pytest.mark.parametrize("privacy", ["protected", "dp"])
def test_a_restart_with_a_higher_cap_refunds_nothing(make_trainer, data, tmp_path, privacy):
    whole = {"pairs_share": 0} if privacy == "protected" else {}
    trainer = make_trainer(privacy=privacy, participations=1, **whole)
    Cohort(trainer, Fleet(data, trainer.recipe, tmp_path)).ask()
    greedy = Fleet(data, trainer.recipe.updated({"participations": 1000}), tmp_path)
    with pytest.raises(BudgetSpent):
        Cohort(trainer, greedy).ask(round=5)


def test_a_device_that_fails_sends_a_blank_and_has_paid(cohort, monkeypatch, caplog):
    real = learning.examples

    def failing(terms, reader, *more):
        if reader == cohort.members[1]:
            raise ValueError(str(reader) + " clicked")
        return real(terms, reader, *more)

    monkeypatch.setattr(learning, "examples", failing)
    assert np.flatnonzero(list(map(blank, cohort.ask()))).tolist() == [1]
    assert cohort.spent() == {secagg.Privacy(2, 1e-6).part(0.7, 4).rho}
    assert "ValueError" in caplog.text
    assert f"{cohort.members[1]} clicked" not in caplog.text


def test_at_dp_a_device_joins_only_its_cohort_and_no_union(make_trainer):
    cohort = Cohort(make_trainer(privacy="dp"))
    outsider = next(r for r in cohort.fleet.terms.directory.readers if r not in cohort.members)
    with pytest.raises(Refusal, match="not this device's cohort"):
        cohort.ask(members=(*cohort.members, int(outsider)))
    with pytest.raises(Refusal, match="fewer than 7"):
        cohort.ask(members=cohort.members[:3])
    with pytest.raises(Refusal, match="joins no union"):
        cohort.ask(UnionTask(round=0, members=cohort.members))
    assert cohort.spent() == {0}


def test_malformed_tasks_are_refused_before_any_click_is_read_and_cost_nothing(cohort):
    task, cohort.vectors[3] = cohort.task, np.nan
    cohort.devices = [replace(device, holdings=None) for device in cohort.devices]
    for reason, change in {
        "not finite": {"vectors": cohort.vectors.tobytes()},
        "weights has": {"weights": task.weights[:-4]},
        "vectors has": {"vectors": task.vectors + b"\0"},
        "rising list": {"union": cohort.union[::-1].tobytes()},
        "in the catalogue": {"union": (cohort.union + 240).tobytes()},
        "not enrolled": {"members": (*cohort.members, 999)},
        "malformed": {"version": 2},
    }.items():
        with pytest.raises(Refusal, match=reason):
            cohort.ask(**change)
    assert cohort.spent() == {0}


def test_the_noise_only_control_sends_nothing_of_its_clicks(make_trainer):
    cohort = Cohort(make_trainer(noise_only=True))
    assert all(map(blank, cohort.ask()))
    assert not any(device.holdings.state.personal.any() for device in cohort.devices)


def test_other_readers_updates_do_not_depend_on_a_readers_clicks_or_id(make_trainer, data):
    """So that reader's clipped update is the only difference, which is what is accounted for."""
    settings = {"start": "random", "personal_learning_rate": 100, "train_news": False}
    trainer = make_trainer(**settings)
    target = trainer.server.group(0)[0]
    clicked = data.train.clicked.copy()
    for row in np.flatnonzero(data.train.reader == target):
        clicked[data.train.candidates.span(row)] = np.roll(data.train.labels(row), 1)
    other = make_trainer(**settings, data=replace(data, train=replace(data.train, clicked=clicked)))
    for _ in range(2):  # the second time, with ID embeddings trained on the clicks
        ours, theirs = ([a["dense"] for a in Cohort(each).ask()] for each in (trainer, other))
        assert not np.allclose(ours[0], theirs[0])
        np.testing.assert_array_equal(ours[1:], theirs[1:])
    assert not np.allclose(trainer.fleet.personal()[target], other.fleet.personal()[target])


def test_under_noise_only_the_weights_that_bear_it_train(make_trainer):
    trainer = make_trainer(aggregator="ideal", rounds=1)
    before = {name: weight.clone() for name, weight in trainer.model.trained().items()}
    trainer.run()
    moved = {n for n, w in trainer.model.trained().items() if not torch.equal(w, before[n])}
    learned = {f"user.{name}" for name in trainer.fleet.terms.learned_names}
    assert learned - {"user.scorer.head"} <= moved <= learned  # a head stays put in mere noise

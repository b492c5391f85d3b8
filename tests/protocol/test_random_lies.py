"""Servers that lie at random about key lists, dealers and survivors, all in one round."""

import random

import pytest

from secagg import Threat, plan
from tests.protocol.harness import Cohort, Script
from tests.protocol.test_reconstruction import switch_off_the_signature_check

SETTINGS = [(4, Threat.malicious()), (5, Threat.malicious(0)), (7, Threat.malicious())]


def lie_at_random(size, threat, seed):
    rng, cohort = random.Random(seed), Cohort(size, threat)
    cohort.colluders = set(rng.sample(range(size), cohort.plan.colluding))
    honest = sorted(set(range(size)) - cohort.colluders)
    script = Script(cohort).invite()

    def quorum_with(index, among):
        others = sorted(set(among) - cohort.colluders - {index})
        needed = cohort.plan.honest - 1 + (rng.random() < 0.2)
        return {index, *cohort.colluders, *rng.sample(others, min(needed, len(others)))}

    known, victim = {}, rng.choice(honest)
    for index in honest:
        known[index] = quorum_with(index, honest) if rng.random() < 0.05 else set(range(size))
        script.list_keys([index], {client: script.keys[client] for client in known[index]})
    for index in honest:
        if rng.random() < (0.5 if index == victim else 0.1):
            known[index] = quorum_with(index, known[index])
        script.deliver([index], known[index])
    # Either as many as will have it get one list, or the victim's peers are called dropped.
    favourite, aimed = quorum_with(victim, honest), rng.random() < 0.5
    for index in honest:
        if aimed:
            favourite = known[index] - known[victim] | {victim, index} | cohort.colluders
        agrees = index in favourite and favourite <= known[index]
        script.confirm([index], favourite if agrees else quorum_with(index, known[index]))
    return script.unmask(honest).cohort.exposed()


def breaches(sums, size, threat):
    return len(sums) > 1 or any(len(members) < plan(size, threat).honest for members in sums)


@pytest.mark.parametrize("setting", SETTINGS)
def test_one_sum_at_most_is_exposed_and_it_holds_the_planned_honest_inputs(setting):
    outcomes = [lie_at_random(*setting, seed) for seed in range(30)]
    assert not any(breaches(sums, *setting) for sums in outcomes)
    assert any(outcomes)


@pytest.mark.parametrize("setting", SETTINGS[1:])
def test_the_same_lies_succeed_without_the_signature_check(monkeypatch, setting):
    switch_off_the_signature_check(monkeypatch)
    assert any(breaches(lie_at_random(*setting, seed), *setting) for seed in range(30))

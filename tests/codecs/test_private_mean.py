"""A mean for which a client states only its epsilon, under honest and lying servers."""

import math
import struct
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

import secagg
from secagg.codecs import PrivateMean, Setting
from secagg.codecs.norm_search import NormSearch
from secagg.privacy import MemoryLedger
from secagg.protocol.committee.terms import encoding_for

LIKE, COMMITTEE = np.zeros(40), Setting(100, 1, b"salt", committee=2)
CODEC = PrivateMean(LIKE, 2, 1e-5)
AWKWARD = [LIKE + x for x in (0, 1e-300, 1e-9, 1, 1e9, 1e308, np.nan, np.inf)] + [np.eye(40)[0]]


def tuning(norm, turns):
    return struct.pack("<dI", norm, turns)


def lanes(encoding, value):
    return np.concatenate(list(encoding.encode(value).pieces))


@pytest.mark.parametrize("size", [0.001, 0.3, 100])
def test_the_norm_finds_any_size_within_fifteen_rounds(size):
    codec, memory = PrivateMean(LIKE, 100, 1e-5).in_turns(1), {}
    inputs = [np.eye(40)[place] * size for place in range(10)]
    for _ in range(15):
        tuned = codec.tuned_by(memory, 10, False)
        mean, clipping = secagg.ideal_committee_sum(tuned, inputs * 3, 30, 2)
    assert size / 2 < clipping.max_norm < size * 2
    assert mean[:10].mean() == pytest.approx(min(size, clipping.max_norm) / 10, rel=0.1)
    assert clipping.share == pytest.approx(float(clipping.max_norm < size), abs=0.1)


def test_a_search_that_noise_ended_early_begins_again():
    search = NormSearch().after(0.4, 0.11)
    assert not search.searching
    for _ in range(10):
        search = search.after(0, 0.11)
    assert search.norm > 1


def test_the_norm_stays_where_clients_accept_it():
    for below in (-5, 5):
        search = NormSearch()
        for _ in range(300):
            search = search.after(below, 0.1)
        assert CODEC.tuned(tuning(search.norm, 1)).max_norm in (1e-12, 1e12)


@pytest.mark.parametrize("norm", [1e-12, 1, 1e12])
@pytest.mark.parametrize("turns", [1, 7, 10**4])
def test_whatever_is_chosen_every_input_is_within_the_norm_that_is_paid_for(norm, turns):
    codec = CODEC.tuned(tuning(norm, turns))
    encoding = codec.encoding(COMMITTEE)
    squares = [int(x @ x) for x in (lanes(encoding, value) for value in AWKWARD)]
    assert 0.97 * encoding.squared_norm < max(squares) <= encoding.squared_norm
    assert encoding.squared_norm / (2 * encoding.noise[0].noise.std ** 2) <= codec.cost
    assert codec.cost == secagg.Privacy(2, 1e-5, turns).rho


def test_zeros_add_nothing_since_the_promise_compares_with_them():
    encoding = CODEC.tuned(tuning(1, 1)).encoding(COMMITTEE)
    assert not lanes(encoding, LIKE).any() and not lanes(encoding, LIKE + np.nan).any()
    vote = lanes(encoding, LIKE + 1e-9)
    assert vote @ vote == pytest.approx(encoding.squared_norm / 10, rel=0.03)


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_opacus_confirms_the_epsilon_from_the_lanes_that_are_sent():
    rdp = pytest.importorskip("opacus.accountants.analysis.rdp")
    encoding, orders = encoding_for(CODEC.tuned(tuning(1, 5)), b"r", 2, 100), range(2, 200)
    longest = max(np.linalg.norm(lanes(encoding, value)) for value in AWKWARD)
    multiplier = encoding.noise[0].noise.std / longest
    curve = rdp.compute_rdp(q=1, noise_multiplier=multiplier, steps=5, orders=orders)
    assert 1.97 < rdp.get_privacy_spent(orders=orders, rdp=curve, delta=1e-5)[0] <= 2


def test_no_honest_sender_fails_its_proof():
    codec = CODEC.in_turns(5)
    done = secagg.simulate(codec, AWKWARD, committee=2)
    assert len(done.included) == len(AWKWARD) and "verify" in done.cost.members[0]


@pytest.mark.parametrize(
    "lie",
    [b"", b"x", tuning(1, 0), tuning(1, 10**6 + 1), tuning(1, 1) + b"\0"]
    + [tuning(norm, 1) for norm in (0, -1, 1e-13, 1e13, math.nan, math.inf)],
)
def test_an_impossible_tuning_is_refused(lie):
    with pytest.raises(secagg.Refusal):
        CODEC.tuned(lie)


def test_a_stated_norm_or_number_of_rounds_is_pinned():
    for stated, lie in [({"max_norm": 2}, tuning(3, 4)), ({"rounds": 4}, tuning(2, 3))]:
        codec = PrivateMean(LIKE, 2, 1e-5, **stated)
        assert codec.tuned(tuning(2, 4)).description != CODEC.description
        with pytest.raises(secagg.Refusal, match="does not accept"):
            codec.tuned(lie)
    both = PrivateMean(LIKE, 2, 1e-5, max_norm=2, rounds=4)
    assert both.in_turns(9).tuned_by({}, 3, False).tuning == tuning(2, 4)
    assert secagg.simulate(both, [LIKE] * 3).value[1] == (2, None)


def test_a_server_that_chooses_nothing_is_told_so():
    with pytest.raises(secagg.UsageError, match="use in_turns"):
        CODEC.tuned_by({}, 3, False)
    with pytest.raises(secagg.UsageError, match="use ClippedMean"):
        secagg.simulate(CODEC, [LIKE] * 3)


def test_a_lying_server_gets_at_most_the_epsilon_and_the_same_refusals_for_any_data():
    me, *members = [secagg.Identity.generate() for _ in range(3)]
    committee, calls = [member.public for member in members], []
    for norm, turns in [(1e-12, 2), (1e12, 3), (1, 1), (5, 4), (1, 6), (1, 100)]:
        lying = CODEC.in_turns(turns)
        server = secagg.CommitteeServer(
            committee, [me.public], lying, memory={"private mean": (norm,)}
        )
        for place, member in enumerate(members):
            party = secagg.CommitteeMember(member, [me.public], ledger=MemoryLedger())
            server.receive(place, party.respond(server.request(place)))
        server.advance()
        calls.append(server.call)
    for value in (*AWKWARD[::3], None):
        budget, answered = secagg.Budget(None, 2, 1e-5), []
        sender = secagg.Sender(me, committee, budget=budget, ledger=MemoryLedger())
        for number, call in enumerate(calls):
            with suppress(secagg.BudgetSpent):
                sender.respond(call, CODEC, lambda value=value: value)
                answered.append(number)
        assert answered == [0, 1, 4] and 1.999 < budget.epsilon_spent <= 2


def spending(populations, count):
    """Return the size of each round, in which every node keeps a real budget."""
    turns, budgets = secagg.Turns(len(populations)), secagg.Budget(None, 2, 1e-5)
    sizes, taken = [], Counter()
    for number, nodes in enumerate(populations, 1):
        invited = turns.invite(number, nodes, count)
        cost = secagg.Privacy(2, 1e-5, turns.each).rho
        paying = [node for node in invited if budgets.account(str(node)).fits(cost)]
        for node in paying:
            budgets.account(str(node)).charge(b"%d" % number, cost)
        taken.update(paying)
        sizes.append(len(paying))
        most = max(budgets.account(str(node)).epsilon_spent for node in taken)
        assert turns.epsilon_spent(2, 1e-5) == pytest.approx(most)
    return sizes, taken, most


def test_turns_are_equal_and_use_the_whole_epsilon():
    sizes, taken, most = spending([range(20)] * 20, 5)
    assert sizes == [5] * 20 and set(taken.values()) == {5} and most == pytest.approx(2)


@pytest.mark.parametrize(("first", "later"), [(23, 23), (20, 13), (5, 30), (6, 5)])
def test_every_round_is_full_though_nodes_come_and_go(first, later):
    assert spending([range(first)] * 6 + [range(later)] * 14, 5)[0] == [5] * 20


def test_a_round_that_is_planned_again_counts_once():
    turns = secagg.Turns(2)
    for _ in range(3):
        first = turns.invite(1, range(4), 2)
    assert sorted(first + turns.invite(2, range(4), 2)) == [0, 1, 2, 3] and turns.each == 1

"""A server's rotation fills every round, and asks no node for more than its budget."""

from collections import Counter

import pytest

from secagg import UsageError
from secagg.parties.turns import Turns
from secagg.privacy import allowance, epsilon_of


def assert_spent(turns, share):
    expected = epsilon_of(allowance(2, 1e-6) * share, 1e-6)
    assert turns.epsilon_spent(2, 1e-6) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rounds", "nodes", "count", "each"),
    [(1, 3, 1, 1), (6, 6, 2, 2), (5, 7, 3, 3), (4, 3, 1000, 4), (130, 2, 1, 65)],
)
def test_nodes_take_equal_turns_and_a_budget_is_split_into_that_many(rounds, nodes, count, each):
    turns, seats = Turns(rounds), Counter(dict.fromkeys(range(nodes), 0))
    assert turns.each == rounds
    assert_spent(turns, 0)
    for number in range(1, rounds + 1):
        invited = turns.invite(number, range(nodes), count)
        seats.update(invited)
        assert len(set(invited)) == len(invited) == min(count, nodes)
        assert turns.each == each
        assert max(seats.values()) - min(seats.values()) <= 1
    assert_spent(turns, 1)


def test_a_round_that_is_planned_again_is_paid_for_once():
    turns = Turns(4)
    turns.invite(1, "abcd", 4, each=4)
    for nodes in "ab", "ab", "cd":
        turns.invite(2, nodes, 2, each=4)
        assert_spent(turns, 1 / 2)
    assert sorted(turns.invite(3, "abcde", 3, each=4)) == ["a", "b", "e"]
    turns.invite(3, "e", 1, each=4)
    assert_spent(turns, 1 / 2)


@pytest.mark.parametrize(("each", "shares"), [(1, [1, 1, 1]), (2, [1 / 2, 1, 1])])
def test_nodes_that_state_their_rounds_pay_that_share_until_nothing_is_left(each, shares):
    turns = Turns(10)
    for number, share in enumerate(shares, start=1):
        turns.invite(number, "ab", 2, each=each)
        assert turns.each == each
        assert_spent(turns, share)


@pytest.mark.parametrize(
    ("rounds", "nodes", "each"),
    [
        # The even split is 2, and the half that "a" has left pays for one more round.
        (2, "a", 2),
        # The even split is 3, but only from 4 does half a budget pay for two more rounds.
        (3, "a", 4),
        # Three rounds need 6, and the even split is 4.
        (4, "a", 6),
        # Five rounds need 6 of two such nodes, which is just twice the even split of 3.
        (6, "ab", 6),
        # A newcomer has its whole budget, so the even split of 3 gives 3 + 1 seats for 4 rounds.
        (5, "az", 3),
    ],
)
def test_nodes_that_have_spent_half_split_finely_enough_to_last(rounds, nodes, each):
    turns = Turns(rounds)
    turns.invite(1, "ab", 2, each=2)
    turns.invite(2, nodes, 1)
    assert turns.each == each


def test_a_node_fills_one_seat_of_a_round_however_much_it_has_left():
    turns = Turns(3)
    turns.invite(1, "a", 1, each=2)
    turns.invite(2, "az", 2)
    assert turns.each == 4
    # Both nodes are in each round that is left, so "a" must pay for two from its last third.
    turns = Turns(4)
    for number in 1, 2:
        turns.invite(number, "a", 1, each=3)
    turns.invite(3, "az", 2)
    assert turns.each == 6


def test_the_even_split_stays_if_twice_as_fine_a_one_would_not_last():
    turns = Turns(4)
    for number in 1, 2:
        turns.invite(number, "ab", 2, each=3)
    # With a third left, two nodes pay for two rounds from a split of 3; the even one is 2.
    turns.invite(3, "ab", 1)
    assert turns.each == 3
    turns = Turns(6)
    for number in 1, 2:
        turns.invite(number, "abc", 3, each=3)
    # Three such nodes pay for four rounds only from a split of 6, which is thrice the even one.
    turns.invite(3, "abc", 1)
    assert turns.each == 2


@pytest.mark.parametrize(
    ("name", "misuse"),
    [
        ("num_rounds", lambda: Turns(0)),
        ("count", lambda: Turns(1).invite(1, "ab", 0)),
        ("each", lambda: Turns(1).invite(1, "ab", 1, each=0)),
    ],
)
def test_an_impossible_number_is_named(name, misuse):
    with pytest.raises(UsageError, match=f"^{name} must be a whole number from 1 "):
        misuse()


def test_nodes_that_all_come_late_still_pay_the_even_share():
    turns = Turns(4)
    turns.invite(4, "ab", 1)
    assert turns.each == 2

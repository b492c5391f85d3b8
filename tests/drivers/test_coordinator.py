"""Whom a coordinator counts on in a series, whom it names, and when it may wait and repeat."""

from types import SimpleNamespace

import numpy as np
import pytest

from secagg import CorruptRound, Privacy, Reason, RoundAborted, Threat, TooFewClients
from secagg.codecs import ClippedMean, Sum
from secagg.parties.aborts import explained
from secagg.parties.kept_series import KeptSeries, Lineup
from secagg.parties.messages import asks_input
from secagg.parties.trust import Trust
from tests.drivers.federation import SUM, Federation, identities, is_hello, is_step, refusal, trusts

ONE_MAY_DROP = Threat.malicious(dropout=0.2)
REFUSED, MISCONFIGURED = refusal(Reason.REFUSED), refusal(Reason.MISCONFIGURED)


def anonymous(how_many, **settings):
    return Federation([Trust(threat=Threat.curious(), **settings)] * how_many)


def keys_of(federation, *nodes):
    return tuple(sorted(str(federation.public(node)) for node in nodes))


def test_a_series_under_way_takes_one_exchange_and_reports_node_numbers():
    federation = Federation(trusts(3))
    federation.run()
    result = federation.run()
    assert (result.value, result.included, result.roster) == (7, [0, 1, 2], ())
    assert len(federation.exchanges) == 1
    assert [step.spec for step in federation.input_requests] == [b""]


def test_a_node_that_restarts_under_a_new_number_wastes_no_exchange():
    federation = Federation(trusts(3))
    federation.run()
    first = len(federation.exchanges)
    federation.join(3, federation.leave(0))
    assert federation.run().included == [1, 2, 3]
    assert len(federation.exchanges) == first


def test_a_kept_series_begins_anew_when_its_lineup_changes():
    kept, lineup = KeptSeries(), Lineup((), Threat.curious(), 3, anonymous=3)
    kept.start(lineup, SUM, b"", restarted=False)
    larger = lineup._replace(anonymous=4)
    assert kept.continues(lineup) and not kept.continues(larger)
    assert kept.start(larger, SUM, b"", restarted=False).waiting == {0, 1, 2, 3}


def test_nodes_that_allow_a_sum_of_two_get_one():
    assert anonymous(2, min_contributors=2).run().value == 3


@pytest.mark.parametrize(("reply", "waits"), [(None, True), (MISCONFIGURED, False)])
def test_too_few_nodes_wait_for_a_silent_one_but_not_for_a_misconfigured_one(reply, waits):
    federation = anonymous(5, min_contributors=5)
    federation.fail([4], is_hello, reply)
    error = federation.abort()
    assert "only 4 nodes can take part; 5 are needed" in str(error)
    assert (bool(error.awaited), list(error.dropped), federation.exchanges) == (waits, [4], [])


def test_an_absent_client_is_awaited_under_its_name_on_the_servers_roster():
    settings = trusts(3)
    names = {trust.identity.public: name for trust, name in zip(settings, "ABC", strict=True)}
    federation = Federation(settings[:2], roster=names)
    error = federation.abort()
    assert error.awaited == ("C",)
    assert "\n  C: " in str(error) and " secagg-dropout," in str(error)
    federation.join(2, settings[2])
    assert federation.run(again=True).value == 7


def test_a_misconfigured_node_fails_the_first_round_at_once_and_is_awaited_later():
    federation = Federation(trusts(3))
    federation.fail([0], is_hello, MISCONFIGURED)
    assert federation.abort().awaited == ()
    federation.faults.clear()
    federation.run()
    federation.join(3, federation.leave(0))
    federation.fail([3], is_hello, MISCONFIGURED)
    assert federation.abort().awaited == keys_of(federation, 0)


def test_a_round_that_lost_an_input_is_repeated_under_the_same_name():
    federation = Federation(trusts(3))
    federation.fail([0], asks_input)
    error = federation.abort()
    [first] = federation.input_requests
    assert (error.awaited, error.exhausted) == (keys_of(federation, 0), False)
    assert list(error.dropped) == [0]
    assert f"node 0 ({federation.public(0)}): " in str(error)
    federation.faults.clear()
    assert federation.run(again=True).value == 7
    assert [step.round for step in federation.input_requests] == [first.round]


def test_another_task_after_an_abort_is_another_round():
    federation = anonymous(3)
    federation.fail([0], asks_input)
    assert federation.abort().awaited == ("node 0",)
    [first] = federation.input_requests
    federation.abort()
    assert federation.input_requests[0].round != first.round


def test_a_rounds_input_is_never_asked_for_more_than_ten_times():
    federation = anonymous(3)
    federation.fail([0], asks_input)
    # An attempt can ask three times, so none may begin after the eighth request.
    assert [federation.abort(again=True).exhausted for _ in range(8)] == [False] * 7 + [True]
    [last] = federation.input_requests
    assert not federation.abort(again=True).exhausted
    assert federation.input_requests[0].round != last.round


def test_with_a_dropout_inputs_that_may_have_been_sent_are_not_asked_for_again():
    federation = Federation(trusts(5, threat=ONE_MAY_DROP))
    federation.fail([0, 1], asks_input)
    error = federation.abort()
    assert (error.awaited, sorted(error.dropped)) == ((), [0, 1])
    assert "secagg-dropout" not in str(error)


def test_a_noised_input_is_not_asked_for_again():
    codec = ClippedMean(np.zeros(2), 1.0, privacy=Privacy(8, 1e-5))
    federation = Federation(trusts(3), codec)
    federation.values = dict.fromkeys(range(3), np.ones(2))
    federation.fail([0], asks_input)
    error = federation.abort()
    assert (error.awaited, list(error.dropped)) == ((), [0])


def test_with_a_dropout_a_round_that_failed_before_its_inputs_is_repeated():
    federation = Federation(trusts(5, threat=ONE_MAY_DROP))
    federation.fail([0], is_hello, MISCONFIGURED)
    federation.fail([1], is_step)
    assert federation.abort().awaited == keys_of(federation, 0, 1)


@pytest.mark.parametrize(("reply", "waits"), [(None, True), (MISCONFIGURED, False)])
def test_with_a_dropout_one_absentee_too_many_is_awaited_only_if_nobody_refuses(reply, waits):
    federation = Federation(trusts(5, threat=ONE_MAY_DROP))
    federation.leave(0)
    federation.fail([1], is_hello, reply)
    assert federation.abort().awaited == (keys_of(federation, 0, 1) if waits else ())


def test_a_refusal_in_the_first_round_is_not_repeated():
    federation = Federation(trusts(3))
    federation.fail([0], is_step, REFUSED)
    assert federation.abort().awaited == ()


@pytest.mark.parametrize(
    ("refusing", "reason", "repeats"),
    [(5, Reason.REFUSED, True), (4, Reason.REFUSED, False), (5, Reason.FAILED, False)],
    ids=["nobody has sent", "one has sent", "all may have recorded the task"],
)
def test_with_a_dropout_a_later_refusal_is_repeated_once_if_no_input_left(
    refusing, reason, repeats
):
    federation = Federation(trusts(5, threat=ONE_MAY_DROP))
    federation.run()
    federation.fail(range(refusing), asks_input, refusal(reason))
    assert bool(federation.abort().awaited) == repeats
    assert federation.abort(again=True).awaited == ()


def test_unmasking_asks_again_only_those_who_have_not_answered():
    federation = Federation(trusts(5, threat=ONE_MAY_DROP))

    def hurried(requests):
        return federation.exchange({node: step for node, step in requests.items() if node < 2})

    federation.fail([4], asks_input)  # a round with everyone has no phase "unmask"
    federation.unmasking = lambda: [SimpleNamespace(exchange=hurried), federation]
    assert federation.run().value == 15
    asked = [sorted(requests) for requests in federation.exchanges]
    assert asked[-2:] == [[0, 1], [2, 3]]
    assert all(len(nodes) >= 4 for nodes in asked[:-2])


def test_a_culprit_is_named_by_its_node_number():
    class Accusing(Sum):
        def encoding(self, setting):
            def decode(sums, contributors):
                raise CorruptRound("false shares").blaming(0)

            encoding = super().encoding(setting)
            encoding.decode = decode
            return encoding

    error = Federation(trusts(3), Accusing(0.0)).abort()
    assert (error.culprit, error.awaited) == (2, ())


def test_a_group_from_a_larger_roster_is_summed_without_its_absent_client():
    federation = Federation(trusts(6, threat=Threat.malicious(colluders=1, dropout=0.2)))
    group = [federation.public(node) for node in range(5)]
    federation.leave(0)
    result = federation.run(group=group)
    assert (result.value, list(result.left_out)) == (30, [5])
    federation.leave(1)
    assert federation.abort(group=group).awaited == keys_of(federation, 0, 1)


def test_without_a_roster_the_first_sum_says_who_everyone_is():
    federation = anonymous(3)
    federation.run()
    federation.join(3, federation.trusts[0])
    result = federation.run()
    assert result.value == 7 and "first round" in result.left_out[3]
    federation.leave(0)
    error = federation.abort()
    assert error.awaited == ("node 0",) and "\n  node 0: " in str(error)


def test_nodes_without_identities_wait_for_as_many_as_their_roster_lists():
    federation = anonymous(3, roster=[me.public for me in identities(4)])
    error = federation.abort()
    assert len(error.awaited) == 1 and "-1" not in error.awaited[0]
    federation.join(3, federation.trusts[0])
    assert federation.run(again=True).value == 15


@pytest.mark.parametrize(("missing", "rest"), [(10, []), (13, ["  and 3 more"])])
def test_an_abort_lists_ten_of_the_missing_and_counts_the_rest(missing, rest):
    reasons = {f"site {n}": "away" for n in range(missing)}
    error = explained(TooFewClients("too few"), reasons, ONE_MAY_DROP, "--dropout")
    assert str(error).split("\n") == ["too few", *(f"  site {n}: away" for n in range(10)), *rest]


@pytest.mark.parametrize(
    ("kind", "missing", "advised"),
    [
        (TooFewClients, {"A": "away"}, True),
        (TooFewClients, {}, False),
        (RoundAborted, {"A": "away"}, False),
    ],
)
def test_a_dropout_is_advised_only_where_it_would_have_saved_the_round(kind, missing, advised):
    error = explained(kind("no sum"), missing, Threat.malicious(), "--dropout")
    assert ("--dropout" in str(error)) == advised

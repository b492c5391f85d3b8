"""The kit passes the library's committee rounds, and fails ones that are wrong."""

from dataclasses import replace

import pytest

import secagg
from secagg import testing
from tests.proofs.kit import without_checks
from tests.testing.library import aggregate, carry

SMALL = {"committee": 2, "max_size": 4, "max_clients": 4, "dtypes": ["float32"], "examples": 15}
CHEATING = SMALL | {"cheats": True, "kinds": ["histogram"]}
ROUND = testing.Scenario("bitmap union", [{1}, {2}, {3}], universe=9, committee=2, min_senders=2)


def test_the_library_passes_with_results_and_aborts():
    assert {"result", "TooFewClients"} <= testing.check_aggregator(aggregate, **SMALL).keys()
    assert {"result", "TooFewClients"} <= testing.check_transport(carry, **SMALL).keys()


def test_without_aborts_every_round_has_a_result():
    assert testing.check_transport(carry, aborts=False, **SMALL).keys() == {"result"}


def test_a_transport_that_loses_a_sender_fails():
    with pytest.raises(testing.Nonconformance, match="committee=2"):
        testing.check_transport(lambda parties: carry(parties, [2]), shrink=False, **SMALL)


def test_the_library_leaves_out_just_the_cheats():
    assert {"result", "TooFewClients"} <= testing.check_transport(carry, **CHEATING).keys()
    assert testing.check_transport(carry, aborts=False, **CHEATING).keys() == {"result"}


def test_a_server_that_verifies_nothing_fails():
    with without_checks(), pytest.raises(testing.Nonconformance, match=r"cheats=\{"):
        testing.check_transport(carry, aborts=False, shrink=False, **CHEATING)


def test_a_sum_of_too_few_senders_fails():
    lonely = replace(ROUND, drop={0: "input", 1: "input"})
    with pytest.raises(testing.Nonconformance, match="should raise RoundAborted"):
        testing.verify(lonely, ({3}, [2]))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: testing.scenarios(committee=1),
        lambda: testing.scenarios(cheats=True, kinds=["histogram"]),
        lambda: testing.scenarios(cheats=True, committee=2),
        lambda: replace(ROUND, cheats={0: "halves"}),
        lambda: replace(ROUND, series=True),
        lambda: replace(ROUND, drop={0: "unmask"}),
        lambda: testing.Network(ROUND).play([]),
    ],
)
def test_what_a_committee_round_cannot_be_is_refused(mistake):
    with pytest.raises(secagg.UsageError, match="committee"):
        mistake()

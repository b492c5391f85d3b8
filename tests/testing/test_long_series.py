"""The long run's changing series, briefly, and on a library that has a fault."""

import pytest

from secagg import Member
from tests.testing.long_series import Life


def test_series_with_changing_clients_give_the_exact_sums():
    lives = [Life(seed) for seed in range(5)]
    for life in lives:
        life.play()
    assert len({event for life in lives for event in life.events}) == 7
    assert sum(life.outcomes["result"] for life in lives) > 30


def test_the_oracle_finds_a_saved_state_that_lacks_the_keys(monkeypatch):
    empty = Member(None).save()
    monkeypatch.setattr(Member, "save", lambda _: empty)
    with pytest.raises(AssertionError, match=r"without cause|wrong clients"):
        Life(0).play()

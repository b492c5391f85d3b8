"""No crash, race, damage or change of settings refunds or doubles a charge."""

import math
import pickle
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest

from secagg import Budget, BudgetSpent, Privacy, Refusal, UsageError, codecs

SPENDER = """
import os, sys, secagg
budget, paid = secagg.Budget(sys.argv[1], 2, 1e-6), 0
for number in range(30):
    try:
        paid += budget.charge(bytes([number]), secagg.Privacy(2, 1e-6, 20).rho)
    except secagg.BudgetSpent:
        pass
print(paid, flush=True)
os._exit(0)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder?" / "budget"


@pytest.mark.parametrize(("epsilon", "rounds"), [(2, 1), (0.01, 3), (2, 1000), (500, 7)])
def test_exactly_the_stated_rounds_fit(epsilon, rounds):
    privacy = Privacy(epsilon, 1e-6, rounds)
    for codec in (
        codecs.ClippedMean(np.zeros(5), 1, privacy=privacy),
        codecs.NoisyUnion(5, privacy),
        codecs.Histogram(5, 2, privacy=privacy),
    ):
        budget = Budget(None, epsilon, 1e-6)
        assert all(budget.charge(b"%d" % number, codec.cost) for number in range(rounds))
        with pytest.raises(BudgetSpent):
            budget.charge(b"one more", codec.cost)
        assert epsilon * 0.999999 < budget.epsilon_spent <= epsilon


def test_a_round_is_paid_for_once_and_other_settings_keep_the_spending(path):
    assert Budget(path, 2, 1e-6).charge(b"round", 0.08)
    smaller = Budget(path, 1, 1e-9)
    assert not smaller.charge(b"round", 0.08)
    with pytest.raises(Refusal, match="lower cost"):
        smaller.charge(b"round", 0.081)
    assert (smaller.spent, smaller.remaining, smaller.fits(1e-9)) == (0.08, 0, False)
    assert pickle.loads(pickle.dumps(smaller)).spent == 0.08
    assert path.stat().st_mode & 0o077 == 0


def test_processes_that_race_and_die_pay_for_each_round_once(path):
    command = [sys.executable, "-c", SPENDER, path]
    with ThreadPoolExecutor(3) as pool:
        assert sum(map(int, pool.map(subprocess.check_output, [command] * 3))) == 20
    assert Budget(path, 2, 1e-6).epsilon_spent == pytest.approx(2)


def test_threads_cannot_overspend():
    budget, cost = Budget(None, 2, 1e-6), Privacy(2, 1e-6, 200).rho

    def paid(number):
        with suppress(BudgetSpent):
            return budget.charge(b"%d" % (number // 2), cost)
        return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(paid, range(800))) == 200


def test_a_transaction_that_fails_refunds_nothing(path):
    budget = Budget(path, 2, 1e-6)
    with pytest.raises(BudgetSpent), budget.transaction():
        budget.account("a").charge(b"round", 0.05)
        budget.account("b").charge(b"round", 0.5)
    reopened = Budget(path, 2, 1e-6)
    assert [reopened.account(name).spent for name in ("a", "b", "")] == [0.05, 0, 0]


def test_an_exact_sum_never_fits_and_once_recorded_closes_the_account(path):
    budget = Budget(path, 2, 1e-6)
    with pytest.raises(BudgetSpent, match="no epsilon"):
        budget.charge(b"round", codecs.Sum(0.0).cost)
    budget.record(b"round", math.inf)
    assert Budget(path, 2, 1e-6).epsilon_spent == math.inf
    assert not budget.fits(0)


def test_a_tiny_charge_is_not_free():
    budget = Budget(None, 2, 1e-6)
    budget.charge(b"large", 0.05)
    budget.charge(b"tiny", 1e-30)
    assert budget.spent > 0.05


def test_damage_is_an_error_or_harmless_and_never_a_refund(path):
    Budget(path, 2, 1e-6).account("reader").charge(b"round", 0.05)
    whole, copy = path.read_bytes(), path.with_name("copy")
    flipped = (
        whole[:place] + bytes([byte ^ 1]) + whole[place + 1 :]
        for place, byte in enumerate(whole)
        if byte
    )
    for data in flipped:
        copy.write_bytes(data)
        with suppress(UsageError):
            assert Budget(copy, 2, 1e-6).account("reader").spent == 0.05
    for data in (b"", b"junk", whole[:100], whole[: len(whole) // 2], bytes(len(whole))):
        copy.write_bytes(data)
        with pytest.raises(UsageError, match="cannot use the budget"):
            Budget(copy, 2, 1e-6)


@pytest.mark.parametrize(
    ("change", "reason"),
    [("PRAGMA user_version = 2", "format 2"), ("DELETE FROM accounts", "damaged")],
)
def test_a_changed_file_is_refused(path, change, reason):
    Budget(path, 2, 1e-6).charge(b"round", 0.05)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(change)
    with pytest.raises(UsageError, match=reason):
        Budget(path, 2, 1e-6)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda budget: budget.charge(b"round", -0.1),
        lambda budget: budget.charge(b"round", math.nan),
        lambda budget: budget.charge("round", 0.01),
        lambda budget: budget.account(7),
        pickle.dumps,
    ],
)
def test_misuse_is_refused(misuse):
    with pytest.raises(UsageError):
        misuse(Budget(None, 2, 1e-6))


class InterruptedAfter:
    """A connection on which Ctrl-C arrives just after one of the statements."""

    def __init__(self, db, statements):
        self._db, self.left = db, statements

    def __getattr__(self, name):
        return getattr(self._db, name)

    def execute(self, *statement):
        rows = self._db.execute(*statement)
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt
        return rows


def test_ctrl_c_at_any_statement_leaves_a_charge_whole_or_unmade(path):
    outcomes = set()
    for statements in range(1, 12):
        budget = Budget(path, 2, 1e-6).account(str(statements))
        real = budget._accounts._db
        with budget.transaction():
            budget.charge(b"earlier", 2**-6)
            budget._accounts._db = InterruptedAfter(real, statements)
            with suppress(KeyboardInterrupt):
                budget.charge(b"cut short", 2**-6)
            budget._accounts._db = real
        again = Budget(path, 2, 1e-6).account(str(statements))
        outcomes.add((again.spent, again.charge(b"cut short", 2**-6)))
    assert outcomes == {(2**-6, True), (2**-5, False)}


def test_ctrl_c_during_the_wait_for_the_lock_leaves_the_file_unlocked(path):
    budget = Budget(path, 2, 1e-6)
    budget._accounts._db = InterruptedAfter(real := budget._accounts._db, 1)
    with pytest.raises(KeyboardInterrupt):
        budget.charge(b"cut short", 2**-6)
    budget._accounts._db = real
    assert budget.charge(b"next", 2**-6) and Budget(path, 2, 1e-6).spent == 2**-6


@pytest.mark.parametrize("ignored", [(), UsageError])
def test_a_full_disk_is_named_even_if_the_block_ignores_the_failed_charge(path, ignored):
    budget = Budget(path, 2, 1e-6)
    budget._accounts._db.execute("PRAGMA max_page_count = 1")  # the file may grow no further
    with pytest.raises(UsageError, match="disk is full"), budget.transaction(), suppress(ignored):
        budget.charge(bytes(10_000), 2**-6)
    assert Budget(path, 2, 1e-6).spent == 0

"""What a ledger and a budget keep, who may read it, and what they then refuse."""

import os
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from secagg import Budget, BudgetSpent, Identity, Privacy, Refusal, UsageError
from secagg.errors import Reason
from secagg.privacy import allowance
from secagg.privacy.ledger import Ledger, MemoryLedger, SimulatedIdentity, ledger_of
from tests.reference.primitives import sign

ME = Identity._from_seed(bytes(32))


@pytest.fixture(params=["on disk", "in memory"])
def ledger(request, tmp_path):
    return Ledger(tmp_path, ME) if request.param == "on disk" else MemoryLedger()


def test_a_task_is_answered_in_one_round_only(ledger):
    for _ in range(2):
        ledger.enter("codec", b"context", b"round", members_can_differ=True)
    with pytest.raises(Refusal) as caught:
        ledger.enter("codec", b"context", b"another round", members_can_differ=True)
    assert caught.value.reason is Reason.REPEATED_TASK
    ledger.enter("another codec", b"context", b"another round", members_can_differ=True)


def test_a_secret_is_spent_on_one_use(ledger):
    assert not ledger.has_spent(b"secret")
    for _ in range(2):
        ledger.spend(b"secret", b"use", "it is spent")
    assert ledger.has_spent(b"secret") and not ledger.has_spent(b"another secret")
    with pytest.raises(Refusal, match="it is spent"):
        ledger.spend(b"secret", b"another use", "it is spent")


def test_a_ledgers_budget_keeps_its_spending_under_another_limit(ledger):
    ledger.budget(Privacy(2, 1e-6)).charge(b"round", 0.05)
    larger = ledger.budget(Privacy(3, 1e-5))
    assert (larger.epsilon, larger.delta, larger.spent) == (3, 1e-5, 0.05)
    assert larger.remaining == allowance(3, 1e-5) - 0.05


def test_only_the_owner_may_read_a_ledger(tmp_path):
    ledger, umask = Ledger(tmp_path / "ledger", b"owner"), os.umask(0)
    try:
        ledger.add(b"task")
        ledger.value_key()
        ledger.spend(b"secret", None, "")
        ledger.budget(Privacy(2, 1e-6))
    finally:
        os.umask(umask)
    assert stat.S_IMODE(ledger.folder.stat().st_mode) == 0o700
    assert [stat.S_IMODE(path.stat().st_mode) for path in ledger.folder.iterdir()] == [0o600] * 4


def test_clients_with_no_identity_may_share_a_folder(tmp_path):
    assert Ledger(tmp_path, None).add(b"task") and Ledger(tmp_path, None).add(b"task")


def test_the_key_for_values_is_the_specified_signature():
    assert Ledger(None, ME).value_key() == sign(bytes(32), "ledger-value-key")


def test_two_processes_that_make_the_secret_at_once_agree_on_it(tmp_path, monkeypatch):
    slow, keys = Ledger(tmp_path, None), []
    monkeypatch.setattr(
        slow, "_make_folder", lambda: keys.append(Ledger(tmp_path, None).value_key())
    )
    assert [slow.value_key()] == keys


def test_a_simulated_identity_keeps_its_records_in_memory_unless_given_a_folder(tmp_path):
    simulated = SimulatedIdentity.of(ME)
    assert simulated.public == ME.public
    assert isinstance(ledger_of(None, simulated), MemoryLedger)
    assert [ledger_of(None, simulated).add(b"task") for _ in range(2)] == [True, False]
    assert ledger_of(None, SimulatedIdentity.of(simulated)).add(b"task")
    assert ledger_of(tmp_path, simulated).folder == tmp_path


def test_a_budget_that_was_charged_often_opens_again_in_folders_that_it_made(tmp_path):
    path = tmp_path / "new" / "newer" / "budget"
    for name in "ann", "ann", "Zo\udceb":
        Budget(path, 2, 1e-6).account(name).charge(os.urandom(8), 2**-6)
    spent = [Budget(path, 2, 1e-6).account(name).spent for name in ("ann", "Zo\udceb", "Zo\udcec")]
    assert spent == [2**-5, 2**-6, 0]


def test_an_edited_total_is_refused(tmp_path):
    Budget(tmp_path / "budget", 2, 1e-6).charge(b"round", 0.05)
    with closing(sqlite3.connect(tmp_path / "budget", isolation_level=None)) as db:
        db.execute("UPDATE accounts SET spent = 0.01")
    with pytest.raises(UsageError, match="damaged"):
        Budget(tmp_path / "budget", 2, 1e-6)


def test_all_that_remains_fits_and_no_more():
    budget = Budget(None, 2, 1e-6)
    assert budget.fits(budget.remaining) and budget.charge(b"all", budget.remaining)
    with pytest.raises(BudgetSpent) as caught:
        budget.charge(b"more", 1e-12)
    assert "no epsilon" not in str(caught.value)


def test_a_budget_may_be_charged_from_another_thread():
    budget = Budget(None, 2, 1e-6)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(budget.charge, b"round", 0.05).result()
    assert budget.spent == 0.05

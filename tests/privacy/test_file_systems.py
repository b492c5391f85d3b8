"""A budget in the home folder, on file systems that lack links or locks, and across a fork."""

import errno
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import secagg
from secagg import Budget
from secagg.privacy.ledger import Ledger

# SQLite lets its system calls be replaced. This `fcntl` fails as on a mount without locks.
WITHOUT_LOCKS = """
import _sqlite3, ctypes as c, errno, sys, secagg
from secagg.privacy import database
database._LOCK_SECONDS = 0.1
find = c.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_vfs_find
find.restype = c.c_void_p
vfs = find(None)

class Vfs(c.Structure):
    _fields_ = [("sizes", c.c_int * 3), ("before", c.c_void_p * 16), ("set_call", c.c_void_p)]

@c.CFUNCTYPE(c.c_int, c.c_int, c.c_int, c.c_void_p, use_errno=True)
def fcntl(*_):
    c.set_errno(errno.ENOLCK)
    return -1

set_call = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_char_p, c.c_void_p)(Vfs.from_address(vfs).set_call)
assert set_call(vfs, b"fcntl", c.cast(fcntl, c.c_void_p)) == 0
try:
    secagg.Budget(sys.argv[1], 2, 1e-6).charge(b"unlocked", 0.01)
except secagg.UsageError as error:
    print(error)
"""

FORKS = """
import os, sys, secagg
budget = secagg.Budget(sys.argv[1], 2, 1e-6)
with budget.transaction():
    budget.charge(b"before", 0.01)
    if child := os.fork():
        os.waitpid(child, 0)
        assert os.path.exists(sys.argv[1] + "-journal"), "the child ended the transaction"
        budget.charge(b"after", 0.01)
    elif sys.argv[2] == "pays":
        try:
            budget.charge(b"child", 0.04)
        except secagg.UsageError as error:
            print(error)
if child and not os.fork():
    budget.charge(b"a child of a later fork", 0.005)
elif child:
    os.wait()
"""


def run(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_every_path_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", "~/state")
    monkeypatch.chdir(tmp_path)
    me = secagg.Identity.generate()
    assert Budget("~/x", 2, 1e-6).path == home / "x"
    secagg.write_new("~/key", me.export().encode())
    secagg.replace_file("~/roster", str(me.public).encode())
    assert secagg.read_identity("~/key").public in secagg.read_roster("~/roster")
    assert Ledger("~/y", me).folder == home / "y"
    assert Ledger(None, me).folder == home / "state/secagg"
    assert list(tmp_path.iterdir()) == [home]
    with pytest.raises(secagg.UsageError, match="cannot find the home folder"):
        Budget("~no-such-user/x", 2, 1e-6)


def test_a_budget_in_a_folder_named_tilde_keeps_its_spending(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    for name in "~/x", "~budget":  # where 0.2.0 put them
        Budget(tmp_path / name, 2, 1e-6).charge(b"round", 2**-8)
        assert Budget(name, 2, 1e-6).spent == 2**-8
    assert caplog.text.count("move the budget") == 1
    Budget(tmp_path / "home/x", 2, 1e-6)
    with pytest.raises(secagg.UsageError, match="two budgets"):
        Budget("~/x", 2, 1e-6)


def test_many_can_create_one_budget_at_once_with_no_hard_links(tmp_path, monkeypatch):
    def link(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    def pay(number):
        return Budget(tmp_path / "budget", 2, 1e-6).charge(bytes([number]), 2**-8)

    monkeypatch.setattr(os, "link", link)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(pay, range(8)))
    assert Budget(tmp_path / "budget", 2, 1e-6).spent == 2**-5
    assert os.listdir(tmp_path) == ["budget"]


@pytest.mark.skipif(sys.platform != "linux", reason="it replaces one of SQLite's system calls")
@pytest.mark.parametrize("exists", [False, True])
def test_with_no_locks_nothing_is_paid_and_the_error_says_why(tmp_path, exists):
    if exists:
        Budget(tmp_path / "budget", 2, 1e-6)
    assert "file system has no locks" in run(WITHOUT_LOCKS, tmp_path / "budget")
    assert Budget(tmp_path / "budget", 2, 1e-6).spent == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.parametrize("child", ["pays", "exits"])
def test_a_child_forked_inside_a_transaction_leaves_it_to_its_parent(tmp_path, child):
    said = run(FORKS, tmp_path / "budget", child)
    assert ("forked inside a transaction" in said) == (child == "pays")
    assert Budget(tmp_path / "budget", 2, 1e-6).spent == pytest.approx(0.025)


def test_a_round_costs_no_more_work_after_many_rounds(tmp_path, monkeypatch):
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_progress_handler(lambda: steps.append(1), 1)
        return db

    def work_of_a_round(name):
        steps.clear()
        Budget(budget.path, 2, 1e-6).charge(name, 1e-9)
        return len(steps)

    budget = Budget(tmp_path / "budget", 2, 1e-6)
    monkeypatch.setattr(sqlite3, "connect", counting)
    early = work_of_a_round(b"early")
    with budget.transaction():
        for number in range(1000):
            budget.charge(b"%d" % number, 1e-9)
    assert work_of_a_round(b"late") < 2 * early
